package test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/testbed"
)

func TestReplayListsExactlyWhatTheGateThenRefuses(t *testing.T) {
	t.Parallel()
	const rules = noHold + "rules:\n  - {name: cap, tools: [bank_pay], when: args.amount > 90, effect: deny}\n"
	b := newBranch(t, "", rules)
	random := rand.New(rand.NewPCG(7, 8))
	calls, allowed := make([][2]string, 60), make([]bool, 60)
	for i := range calls {
		calls[i] = [2]string{[]string{"bank_pay", "bank_balance"}[random.IntN(2)], fmt.Sprintf(`{"amount":%d.5,"to":"%c"}`, random.IntN(100), 'a'+random.IntN(3))}
		allowed[i] = b.call(calls[i][0], calls[i][1]).OK
	}
	var asked []string
	for _, e := range b.events("--run", b.grant.Run) {
		if e.Type == "action.started" || e.Type == "action.refused" {
			asked = append(asked, e.Action)
		}
	}
	b.runs("bank_balance", `{"to":"a","ref":"`+strings.Repeat("x", 5000)+`"}`)
	waiting := b.held("bank_refund", `{"to":"b"}`)
	if plan := testbed.Lines[api.Planned](b.Project, "plan")[0]; plan.Flipped != 0 || plan.Replayed != 61 || plan.NotReplayed != 1 || len(plan.Changes) > 0 {
		t.Fatalf("against the same policy: %+v", plan)
	}

	b.configure(rules + "  - {name: tighter, when: 'args.to == \"b\" || args.amount > 70', effect: deny}\n")
	plan := testbed.Lines[api.Planned](b.Project, "apply", "--no-widen")[0]
	var predicted, refused []string
	for _, flip := range plan.Flips {
		predicted = append(predicted, flip.ID)
	}
	for i, call := range calls {
		if allowed[i] && !b.call(call[0], call[1]).OK {
			refused = append(refused, asked[i])
		}
	}
	if len(refused) == 0 || !slices.Equal(predicted[:len(predicted)-1], refused) { // the last is the held call
		t.Errorf("the plan listed %v, and the gate refused %v", predicted, refused)
	}
	if !slices.Equal(plan.Runs, []string{b.grant.Run}) || len(plan.Approvals) != 1 || plan.Approvals[0].ID != waiting {
		t.Errorf("touched: %v and %v", plan.Runs, plan.Approvals)
	}
}

func TestThePayrollPackIsWholeAndVerifiesAlone(t *testing.T) {
	t.Parallel()
	testbed.NeedSandbox(t)
	b := newPayroll(t)
	testbed.Match(t, b.Run("evidence", "-o", t.TempDir()), `MISSING +Drills`, `No undo has succeeded`)

	b.Try("run", "payer", "--as", "dana", "--scene", "tenant=tenant_42", "--input", `{"total":201,"rows":[`+strings.Repeat(`{"id":"e1","amount":1},`, 200)+`{"id":"e1","amount":1}]}`)
	b.Run("approve", b.held(submit, soundBatch), "--as", "lee")
	b.runs(submit, soundBatch)
	b.Run("stop", b.grant.Run)
	b.Run("undo", b.grant.Run)
	b.Run("incidents", "open", "--run", b.grant.Run, "-m", "<b>a drill</b>")

	elsewhere := testbed.New(t, "")
	pack := testbed.Lines[audit.Pack](b.Project, "evidence", "-o", elsewhere.Dir)[0]
	for _, part := range pack.Parts {
		if len(part.Missing) > 0 || len(part.Rows) == 0 {
			t.Errorf("%s: missing %v", part.Title, part.Missing)
		}
	}
	if err := os.Remove(filepath.Join(elsewhere.Dir, "writ.yaml")); err != nil || len(pack.Parts) != 6 {
		t.Fatalf("%d parts, %v", len(pack.Parts), err)
	}
	verify := []string{"audit", "verify", "--bundle", "bundle.jsonl", "--public-key", strings.TrimSpace(b.Run("audit", "key"))}
	testbed.Match(t, elsewhere.Run(verify...), `bundle verified \(3 runs\)`)
	elsewhere.Write("index.html", "all is well")
	elsewhere.Fails(`index.html is not the file that was signed`, verify...)
}

func TestBackupRestoreAndMove(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		const limit = noHold + "limits: [{name: two, tools: [bank_pay], per: agent, max: 2}]\n"
		b := newBranch(t, "", limit)
		b.runs("bank_pay", ref(1))
		id := b.held("bank_refund", ref(2))
		b.Write("checkpoint", b.Run("audit", "checkpoint"))
		if database != "" {
			testbed.Match(t, b.Run("store", "move", database), `ledger verified`)
			b.refused("bank_pay", ref("through the old node"), `moved to PostgreSQL`)
			b.Fails(`moved to PostgreSQL`, "runs")
			b.node.Kill()
			b.Env = append(b.Env, "WRIT_DATABASE="+database)
			b.node = b.Serve()
			b.Run("approve", id)
			b.runs("bank_refund", ref(2))
		}
		backup := filepath.Join(t.TempDir(), "backup")
		b.Run("store", "backup", backup)
		b.Fails(`not empty`, "store", "restore", backup)
		b.node.Kill()

		b.State, b.Env = filepath.Join(t.TempDir(), "restored"), nil
		b.Run("store", "restore", backup)
		b.Run("audit", "verify", "--checkpoint", "checkpoint")
		b.Fails(`resume --all`, "grant", "teller")
		b.Run("resume", "--all")
		b.node, b.grant = b.Serve(), b.Grant("teller")
		b.runs("bank_pay", ref(3))
		b.refused("bank_pay", ref(4), `\(two\)`)
	})
}

func TestRetentionAndKeptCheckpoints(t *testing.T) {
	t.Parallel()
	var posted atomic.Value
	witness := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posted.Store(string(body))
	}))
	defer witness.Close()
	file := filepath.Join(t.TempDir(), "checkpoints")
	b := newBranch(t, "", noHold+fmt.Sprintf("evidence: {retention: 1s}\ncheckpoints: {file: %q, url: %q, every: 1s}\n", file, witness.URL))

	follow := b.Command("investigate", "--follow", "--csv", "--outcome", "refused")
	lines, _ := follow.StdoutPipe()
	if err := follow.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = follow.Process.Kill(), follow.Wait() }()
	b.refused("=cmd()", `{}`)
	followed := bufio.NewScanner(lines)
	if followed.Scan(); !followed.Scan() || !strings.Contains(followed.Text(), ",'=cmd(),") {
		t.Errorf("followed %q", followed.Text())
	}

	const private = "words to forget"
	b.runs("bank_pay", ref(private))
	b.Run("reject", b.held("bank_refund", ref(private)))
	db := b.db("")
	testbed.Eventually(t, "the evidence is erased", func() bool {
		var n int
		err := db.QueryRow(`SELECT count(*) FROM (SELECT doc FROM evidence UNION ALL SELECT doc FROM records) WHERE instr(doc, ?)`, private).Scan(&n)
		return err == nil && n == 0
	})
	b.node.Stop()
	b.Write("posted", posted.Load().(string))
	b.Run("audit", "verify", "--checkpoint", file, "--checkpoint", "posted")
	if latest := b.Run("audit", "checkpoint"); posted.Load() != latest {
		t.Errorf("the last checkpoint sent was\n%s\nand the ledger ends at\n%s", posted.Load(), latest)
	}
}

func TestAHigherRiskThatLeavesALimitWidens(t *testing.T) {
	t.Parallel()
	const config = "version: 1\ntools: {pay: {risk: %s}}\nagents: {a: {tools: [pay]}}\nlimits: [{name: writes, risk: [write], per: agent, max: 1}]\n"
	p := testbed.New(t, fmt.Sprintf(config, "write"))
	p.Run("apply")
	p.Write("writ.yaml", fmt.Sprintf(config, "destructive"))
	testbed.Match(t, p.Run("plan"), `widens +tools.pay.risk`)
}
