package test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/testbed"
)

// A branch is a project with a bank behind it, a node, and one granted run.
type branch struct {
	*testbed.Project
	bank  *testbed.Bank
	node  *testbed.Server
	grant testbed.Grant
}

const branchConfig = `version: 1
roles: {finance: [lee, sam], support: [dana]}
servers:
  bank:
    url: BANK
    trust: internal
    tools:
      balance: {risk: read}
      pay: {risk: write}
      refund: {risk: critical}
      revoke: {risk: destructive}
agents:
  teller:
    roles: [support]
    tools: ["bank_*", ask_human]
`

// newBranch appends more to the config, and adds files in pairs of name and content.
func newBranch(t *testing.T, database, more string, files ...string) *branch {
	t.Helper()
	b := &branch{Project: testbed.New(t, ""), bank: testbed.NewBank(t)}
	b.Env = []string{"WRIT_DATABASE=" + database, "HOOK_SECRET=dummy-webhook-secret"}
	for i := 0; i < len(files); i += 2 {
		b.Write(files[i], files[i+1])
	}
	b.configure(more)
	b.node = b.Serve()
	b.grant = b.Grant("teller", "--as", "dana")
	return b
}

func (b *branch) configure(more string) {
	b.Write("writ.yaml", strings.Replace(branchConfig, "BANK", b.bank.URL, 1)+more)
}

func (b *branch) call(tool, args string) testbed.Reply {
	return b.grant.Call(b.T.Context(), b.node, tool, args)
}

// runs makes a call that must succeed, with text that matches the patterns.
func (b *branch) runs(tool, args string, patterns ...string) {
	b.T.Helper()
	reply := b.call(tool, args)
	if !reply.OK {
		b.T.Fatalf("%s %s: %s", tool, args, reply.Text)
	}
	testbed.Match(b.T, reply.Text, patterns...)
}

// refused makes a call that must give an error result that matches the patterns.
func (b *branch) refused(tool, args string, patterns ...string) string {
	b.T.Helper()
	reply := b.call(tool, args)
	if reply.OK {
		b.T.Fatalf("%s %s succeeded: %s", tool, args, reply.Text)
	}
	testbed.Match(b.T, reply.Text, patterns...)
	return reply.Text
}

var approvalID = regexp.MustCompile(`ap-[0-9a-f]+`)

// held makes a call that must be held, and returns its approval's id.
func (b *branch) held(tool, args string) string {
	b.T.Helper()
	return approvalID.FindString(b.refused(tool, args, `pending approval ap-\w+, not executed`))
}

func (b *branch) saw(tool string, want int) {
	b.T.Helper()
	if calls := b.bank.Calls(tool); len(calls) != want {
		b.T.Fatalf("the bank saw %d calls of %q, want %d", len(calls), tool, want)
	}
}

func (b *branch) state(approval string) string {
	b.T.Helper()
	return string(testbed.Lines[api.Approval](b.Project, "approvals", approval)[0].State)
}

func (b *branch) events(flags ...string) []ledger.Event {
	b.T.Helper()
	return testbed.Lines[ledger.Event](b.Project, append([]string{"investigate"}, flags...)...)
}

// race runs n calls at once, and returns how many succeeded.
func race(n int, call func(i int) testbed.Reply) (succeeded int) {
	replies := make([]testbed.Reply, n)
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { replies[i] = call(i) })
	}
	callers.Wait()
	for _, reply := range replies {
		if reply.OK {
			succeeded++
		}
	}
	return succeeded
}

func ref(parts ...any) string {
	return fmt.Sprintf(`{"ref":%q}`, strings.TrimSpace(fmt.Sprintln(parts...)))
}
