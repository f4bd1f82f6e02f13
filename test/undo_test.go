package test

import (
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
)

const revocablePayment = `action_type: bank_pay
risk_class: low
recovery: {mode: compensate, tool: bank_revoke, arguments: '{"ref": args.ref}'}
`

// paidAndStopped returns a branch whose run has made one payment that can be revoked.
func paidAndStopped(t *testing.T, more string) *branch {
	b := newBranch(t, "", noHold+"contracts: [pay.yaml]\n"+more, "pay.yaml", revocablePayment)
	b.runs("bank_pay", ref("rent"))
	b.Run("stop", b.grant.Run)
	return b
}

func TestAnUndoThatDiesWaitingHasUndoneNothing(t *testing.T) {
	t.Parallel()
	b := paidAndStopped(t, "rules: [{name: careful, tools: [bank_revoke], effect: ask}]\n")
	undo := b.Command("undo", b.grant.Run, "--yes")
	if err := undo.Start(); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "it asks", func() bool { return len(testbed.Lines[api.Approval](b.Project, "approvals")) > 0 })
	_ = undo.Process.Kill()
	_ = undo.Wait()
	b.saw("revoke", 0)
	testbed.Match(t, b.Try("undo", b.grant.Run, "--dry-run").String(), api.UndoPlanned)
}

func TestAnUndoWhoseReplyIsLostWaitsForAPerson(t *testing.T) {
	t.Parallel()
	b := paidAndStopped(t, "")
	undo := func() string { return b.Try("undo", b.grant.Run, "--yes").String() }
	b.bank.Misbehave(func(testbed.BankCall) testbed.Fault { return testbed.Drop })
	undo()
	b.bank.Misbehave(nil)
	lost := b.events("--outcome", "unknown")[0].Action
	testbed.Match(t, undo(), api.UndoManual, "writ resolve "+lost)
	b.saw("revoke", 1)

	b.Run("resolve", lost, "--outcome", "failed")
	undo()
	testbed.Match(t, undo(), api.UndoEarlier)
	b.saw("revoke", 2)
}
