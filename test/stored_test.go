package test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
)

var storeAs = flag.String("store-as", "", "add what this version stores to testdata/stored, under this name")

// Each folder of testdata/stored was made by a released version, and must never be changed.
// Its key protects nothing.
func TestWhatEarlierVersionsStoredStillOpens(t *testing.T) {
	t.Parallel()
	if *storeAs != "" {
		makeStored(t, filepath.Join(testbed.Root(), "test/testdata/stored", *storeAs))
	}
	folders, _ := filepath.Glob(filepath.Join(testbed.Root(), "test/testdata/stored/*"))
	if len(folders) == 0 {
		t.Fatal("there is no stored state")
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			testbed.Engines(t, func(t *testing.T, database string) { openStored(t, folder, database) })
		})
	}
}

func openStored(t *testing.T, folder, database string) {
	p := testbed.New(t, "")
	if err := os.CopyFS(p.Dir+"/old", os.DirFS(folder)); err != nil || os.Remove(p.Dir+"/writ.yaml") != nil || os.Chmod(p.Dir+"/old/state/key", 0o600) != nil {
		t.Fatal(err)
	}
	testbed.Match(t, p.Run("audit", "verify", "--bundle", "old/bundle.jsonl", "--public-key", "old/public-key"), `bundle verified`)
	if p.State = p.Dir + "/old/state"; database != "" {
		p.Run("store", "move", database)
		p.Env = []string{"WRIT_DATABASE=" + database}
	}
	p.Run("audit", "verify", "--checkpoint", "old/checkpoint")
	if events := p.Run("investigate", "--json"); !strings.HasPrefix(events, p.Read("old/events.jsonl")) {
		t.Errorf("its events now read:\n%s", events)
	}
	run := testbed.Lines[api.Run](p, "runs")[0].ID
	testbed.Match(t, p.Run("audit", run), `authorised by dana`, `status stopped.*ledger verified`, `bank_pay +ok`, `bank_refund +ok, edited, approved by lee`,
		`bank_pay +refused by budget`)
	testbed.Match(t, p.Run("audit", run, "--json"), `"ref":"退款"`)
	testbed.Match(t, p.Run("approvals", "--all", "--json"), `"state":"executed"`)
	testbed.Match(t, p.Run("incidents"), `It paid too soon`)
	testbed.Match(t, p.Run("autonomy"), `teller: supervised`)

	// It can be written too, and its policy holds.
	testbed.Match(t, p.Run("explain", "teller", "bank_revoke"), `^ask`)
	p.Run("grant", "teller")
	p.Run("audit", "verify")
}

func makeStored(t *testing.T, folder string) {
	b := newBranch(t, "", `evidence: {retention: 36500d}
approvals: {hold: 0s, trust_asserted: true}
limits: [{name: budget, tools: [bank_pay], per: agent, max: 1}]
rules: [{name: refunds, tools: [bank_refund], effect: ask, approval: {role: finance}}]
`)
	b.runs("bank_pay", ref(1))
	b.refused("bank_pay", ref(2))
	b.Run("approve", b.held("bank_refund", ref(3)), "--as", "lee", "--edit", ref("退款"))
	b.runs("bank_refund", ref(3))
	b.Run("stop", b.grant.Run)
	b.Run("incidents", "open", "--run", b.grant.Run, "--message", "It paid too soon.")
	b.node.Stop()
	b.Run("store", "backup", filepath.Join(folder, "state"))
	for name, command := range map[string][]string{"bundle.jsonl": {"audit", "export", b.grant.Run}, "public-key": {"audit", "key"},
		"checkpoint": {"audit", "checkpoint"}, "events.jsonl": {"investigate", "--json"}} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(b.Run(command...)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
