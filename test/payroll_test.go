package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/testbed"
)

const (
	submit     = "payroll_batch_submit"
	soundBatch = `{"rows":[{"id":"e1","amount":0.1},{"id":"e2","amount":0.2}],"total":0.3}`
)

// newPayroll serves a copy of examples/payroll, with a run of dana's.
func newPayroll(t *testing.T) *branch {
	t.Helper()
	server := testbed.Build(t, "./examples/payroll/payroll-server", "payroll-server")
	b := &branch{Project: testbed.New(t, "")}
	b.Env = []string{"PATH=" + filepath.Dir(server) + ":" + os.Getenv("PATH")}
	for _, name := range []string{"writ.yaml", "employees.json", "contracts/batch_submit.yaml"} {
		data, err := os.ReadFile(filepath.Join(testbed.Root(), "examples/payroll", name))
		if err != nil {
			t.Fatal(err)
		}
		b.Write(name, strings.Replace(string(data), "hold: 10m", "hold: 0s", 1))
	}
	b.node = b.Serve()
	b.grant = b.Grant("payer", "--as", "dana", "--scene", "tenant=tenant_42")
	return b
}

func TestPayrollFromProposalToReceipt(t *testing.T) {
	t.Parallel()
	b := newPayroll(t)
	many := `{"total":201,"rows":[` + strings.Repeat(`{"id":"e1","amount":1},`, 200) + `{"id":"e1","amount":1}]}`
	b.refused(submit, many, `max_records\): it would touch 201 records`)
	b.refused(submit, strings.Replace(soundBatch, "0.3", "0.30000000000000004", 1), `batch_totals_reconciled`)
	b.refused(submit, strings.Replace(soundBatch, "e2", "e9", 1), `employee_ids_resolved`)
	b.refused("payroll_batch_preview", soundBatch, `not among payer's tools`)
	for pattern, flags := range map[string][]string{
		`required_role`: {"--as", "kim", "--scene", "tenant=tenant_42"},
		`tenant_id`:     {"--as", "dana", "--scene", "tenant=tenant_7"},
	} {
		testbed.Match(t, b.Grant("payer", flags...).Call(t.Context(), b.node, submit, soundBatch).Text, `refused by policy \(`+submit+`.`+pattern)
	}
	b.Fails(`depends on tenant`, "grant", "payer")

	// The account changes between the approval and the call.
	testbed.Match(t, b.Run("approve", b.held(submit, soundBatch), "--as", "lee"), `records +2`, `account 0002-3456`, `payroll_batch_recall`)
	b.Write("employees.json", `{"e1":{"account":"0001-2345"},"e2":{"account":"6666"},"e3":{"account":"3","frozen":true}}`)
	b.refused(submit, soundBatch, `preview changed after it was approved`)

	testbed.Match(t, b.Run("approve", b.held(submit, soundBatch), "--as", "lee"), `account 6666`)
	b.runs(submit, soundBatch, `"batch":"batch-a-`)
	lines := testbed.Lines[audit.Receipt](b.Project, "audit", b.grant.Run)[0].Lines
	receipts := 0
	for _, l := range lines {
		if l.Tool == submit && strings.Contains(string(l.Receipt), "batch-"+l.Action) {
			receipts++
		}
	}
	if receipts != 1 {
		t.Errorf("%d business receipts are stored with their action, want 1", receipts)
	}

	// The payroll system skips a frozen account, so its receipt is short.
	short := strings.Replace(soundBatch, "e2", "e3", 1)
	b.Run("approve", b.held(submit, short), "--as", "lee")
	b.refused(submit, short, `ledger_matches_receipt`, `the run is stopped`)
	b.refused(submit, soundBatch, `ended`)
	testbed.Match(t, b.Run("incidents"), `postcondition +payer`)

	undone := testbed.Lines[api.UndoStep](b.Project, "undo", b.grant.Run)
	if len(undone) != 2 || undone[0].State != api.UndoDone || undone[1].State != api.UndoDone {
		t.Fatalf("undo did %s", fmt.Sprint(undone))
	}
	recalled, _ := filepath.Glob(filepath.Join(b.State, "*", "payroll", "*-recalled.json"))
	if len(recalled) != 2 {
		t.Errorf("the payroll system recalled %v", recalled)
	}
	testbed.Match(t, b.Run("undo", b.grant.Run), `already undone`)
	b.Run("audit", "verify")
}

func TestAContractCapsADeleteByItsPreview(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", noHold+"contracts: [c.yaml]\nlimits:\n  - {name: rows, sum: records, max: 15}\n", "c.yaml", `action_type: bank_pay
risk_class: low
scope: {max_records: 10}
recovery: {mode: manual_compensation}
bind: {preview: {tool: bank_balance}, records: answer.amount}
`)
	b.refused("bank_pay", `{"amount":11}`, `max_records`)
	b.runs("bank_pay", `{"amount":10}`)
	b.refused("bank_pay", `{"amount":6}`, `\(rows\)`)
	b.saw("pay", 1)
	testbed.Match(t, b.Run("undo", b.grant.Run), `bank_pay +needs a person`)
}
