package test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/testbed"
)

func TestPromiseNothingIsAllowedByDefault(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "  idle: {}\nrules:\n  - {name: odd, tools: [bank_pay], when: args.amount > 5, effect: deny}\n")
	testbed.Match(t, b.Grant("idle").Call(t.Context(), b.node, "bank_balance", `{}`).Text, `not among idle's tools`)
	b.refused("bank_mint", `{}`, `not among teller's tools`)
	b.refused("bank_pay", `{}`, `\(odd\): it could not be evaluated`)
	testbed.Match(t, testbed.Grant{Token: b.grant.Token + "0"}.Call(t.Context(), b.node, "bank_balance", `{}`).Text, `^401`)
	b.saw("", 0)

	// The checker and the door give one answer, and the ledger tells three outcomes apart.
	testbed.Match(t, b.Run("explain", "teller", "bank_pay", `{"amount":6}`), `^deny \(odd\)`)
	b.refused("bank_pay", `{"amount":6}`, `refused by policy \(odd\)`)
	b.runs("bank_pay", `{"amount":5}`)
	b.bank.Misbehave(func(testbed.BankCall) testbed.Fault { return testbed.Fail })
	b.refused("bank_pay", `{"amount":4}`, `the bank said no`)
	for outcome, rule := range map[string]string{"ok": "autonomy", "failed": "autonomy", "refused": "odd"} {
		e := b.events("--tool", "bank_pay", "--outcome", outcome, "--person", "dana", "--since", "1h")
		if len(e) == 0 || e[0].Agent != "teller" || e[0].Rule != rule {
			t.Errorf("%s: %+v", outcome, e)
		}
	}
}

func TestPromiseAMandateNeverGrows(t *testing.T) {
	t.Parallel()
	const denyPay, denyBalance = "rules: [{name: a, tools: [bank_pay], effect: deny}]\n", "rules: [{name: b, tools: [bank_balance], effect: deny}]\n"
	b := newBranch(t, "", denyPay)
	b.configure(denyBalance)
	b.Run("apply")
	b.refused("bank_pay", `{}`, `\(a\)`)
	b.refused("bank_balance", `{}`, `\(b\)`)
	b.grant = b.Grant("teller")
	b.runs("bank_pay", `{}`)
}

// Each round kills the node under 64 connections.
func TestPromiseNothingPassesOffTheRecord(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "")
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 20 {
		ctx, stop := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		node, before := b.node, len(b.bank.Calls(""))
		for caller := range 64 {
			callers.Go(func() {
				for n := 0; ctx.Err() == nil; n++ {
					b.grant.Call(ctx, node, []string{"bank_balance", "bank_pay"}[n%2], ref(round, caller, n))
				}
			})
		}
		enough := before + 64 + random.IntN(64)
		testbed.Eventually(t, "calls flow", func() bool { return len(b.bank.Calls("")) > enough })
		node.Kill()
		stop()
		callers.Wait()
		b.node = b.Serve()
	}
	recorded := b.startedRefs("")
	for _, call := range b.bank.Calls("") {
		if recorded[call.Args.String("ref")] == nil {
			t.Errorf("%s reached the bank with no action.started", call.Args.Bytes())
		}
	}
	b.Run("audit", "verify")
}

func (b *branch) db(database string) *sql.DB {
	b.T.Helper()
	driver := "pgx"
	if database == "" {
		driver, database = "sqlite", filepath.Join(b.State, "writ.db")+"?_pragma=busy_timeout(10000)"
	}
	db, err := sql.Open(driver, database)
	if err != nil {
		b.T.Fatal(err)
	}
	b.T.Cleanup(func() { _ = db.Close() })
	return db
}

// startedRefs returns the action.started events of each call, by the ref in their evidence.
func (b *branch) startedRefs(database string) map[string][]ledger.Event {
	b.T.Helper()
	rows, err := b.db(database).Query(`SELECT line, doc FROM events JOIN evidence USING (seq) WHERE line LIKE '%"action.started"%' ORDER BY seq`)
	if err != nil {
		b.T.Fatal(err)
	}
	defer rows.Close()
	started := map[string][]ledger.Event{}
	for rows.Next() {
		var line, doc string
		if err := rows.Scan(&line, &doc); err != nil {
			b.T.Fatal(err)
		}
		e, _ := ledger.Parse([]byte(line))
		_, rest, _ := strings.Cut(doc, `"ref":"`)
		name, _, _ := strings.Cut(rest, `"`)
		started[name] = append(started[name], e)
	}
	if err := rows.Err(); err != nil {
		b.T.Fatal(err)
	}
	return started
}

func TestAFullDiskRefusesAndTurnsHealthRed(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "")
	b.runs("bank_pay", ref("before"))
	// A limit on the size of the node's files makes its writes fail as a full disk does.
	limit := func(size string) {
		if out, err := exec.Command("prlimit", "--pid", fmt.Sprint(b.node.Cmd.Process.Pid), "--fsize="+size+":").CombinedOutput(); err != nil {
			testbed.Skip(t, "needs prlimit: %v %s", err, out)
		}
	}
	health := func() int {
		resp, err := http.Get(b.node.URL + "/healthz")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	limit("1")
	b.refused("bank_pay", ref("during"), `nothing runs unless it is recorded`)
	if b.saw("pay", 1); health() != http.StatusServiceUnavailable {
		t.Error("the node says that it is healthy")
	}
	limit("unlimited")
	b.runs("bank_pay", ref("after"))
	if health() != http.StatusOK {
		t.Error("the node has not recovered")
	}
	b.Run("audit", "verify")
}

func TestPromiseStopMeansStop(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		b := newBranch(t, database, "")
		nodes := []*testbed.Server{b.node, b.Serve(), b.Serve()}
		b.bank.Misbehave(func(c testbed.BankCall) testbed.Fault {
			return map[bool]testbed.Fault{true: testbed.Hang}[c.Args.String("ref") == "slow"]
		})
		var stopped atomic.Bool
		var callers sync.WaitGroup
		callers.Go(func() { b.call("bank_pay", ref("slow")) })
		testbed.Eventually(t, "one call is in flight", func() bool { return len(b.bank.Calls("")) == 1 })
		for caller := range 12 {
			callers.Go(func() {
				for late := 0; late < 5; {
					after := stopped.Load()
					if reply := b.grant.Call(t.Context(), nodes[caller%3], "bank_balance", ref(after)); after {
						if late++; reply.OK {
							t.Error("a call succeeded after stop had returned")
						}
					}
				}
			})
		}
		testbed.Eventually(t, "calls flow", func() bool { return len(b.bank.Calls("")) > 50 })
		exit := b.Try("stop", "--agent", "teller")
		stopped.Store(true)
		callers.Wait()
		testbed.Match(t, exit.String(), `status 0`, `already in flight: bank_pay`)
		end := b.events("--type", "run.finished")[0].Seq
		if starts := b.events("--type", "action.started"); starts[len(starts)-1].Seq > end {
			t.Error("an action started after the run's end")
		}
		b.Fails(`resume --agent teller`, "grant", "teller")
		b.configure("# changed\nscene: {x: y}\n")
		b.Run("apply")
		b.Fails(`resume --agent teller`, "grant", "teller")
		b.Run("resume", "--agent", "teller")
		b.refused("bank_balance", `{}`, `ended`)
		b.grant = b.Grant("teller")
		b.runs("bank_balance", `{}`)
	})
}

func TestPromiseLimitsHold(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		const limits = `limits:
  - {name: budget, tools: [bank_balance], per: agent, window: day, max: 100}
  - {name: by-account, tools: [bank_pay], per: args.to, window: 1h, sum: args.amount, max: 0.3}
  - {name: single-file, tools: [bank_pay], per: person, concurrent: true, max: 1}
`
		b := newBranch(t, database, limits)
		nodes, runs := []*testbed.Server{b.node, b.Serve(), b.Serve()}, []testbed.Grant{b.grant, b.Grant("teller")}
		slots := make(chan struct{}, 96)
		admitted := race(1000, func(i int) testbed.Reply {
			slots <- struct{}{}
			defer func() { <-slots }()
			return runs[i%2].Call(t.Context(), nodes[i%3], "bank_balance", ref(i))
		})
		if b.saw("balance", 100); admitted != 100 {
			t.Errorf("%d calls were admitted", admitted)
		}

		b.runs("bank_pay", `{"to":"a","amount":0.1}`)
		b.runs("bank_pay", `{"to":"a","amount":0.2}`)
		b.refused("bank_pay", `{"to":"b","amount":-1}`, `\(by-account\): it could not be evaluated`)
		b.node.Stop()
		b.configure(limits + "scene: {changed: yes}\n")
		b.Run("apply")
		b.node = b.Serve()
		b.refused("bank_pay", `{"to":"a","amount":0.01}`, `\(by-account\).*resets at `)
		b.refused("bank_balance", `{}`, `\(budget\).*resets at `+time.Now().UTC().AddDate(0, 0, 1).Format(time.DateOnly)+`T00:00:00Z`)

		b.bank.Misbehave(func(testbed.BankCall) testbed.Fault { return testbed.Hang })
		ctx, leave := context.WithCancel(t.Context())
		go b.grant.Call(ctx, nodes[1], "bank_pay", `{"to":"b","amount":0.1}`)
		testbed.Eventually(t, "one call is in flight", func() bool { return len(b.bank.Calls("pay")) == 3 })
		b.bank.Misbehave(nil)
		b.refused("bank_pay", `{"to":"c","amount":0.1}`, `\(single-file\).*at once`)
		leave()
		b.Run("stop", b.grant.Run)
		b.grant = b.Grant("teller", "--as", "dana")
		testbed.Eventually(t, "its slot is free", func() bool { return b.call("bank_pay", `{"to":"c","amount":0.1}`).OK })
	})
}

func TestPromiseTamperingShows(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "")
	b.runs("bank_pay", ref("private words"))
	b.Run("stop", b.grant.Run)
	first := b.grant.Run
	b.node.Stop()
	database := filepath.Join(b.State, "writ.db")
	older, _ := os.ReadFile(database)
	b.node, b.grant = b.Serve(), b.Grant("teller")
	b.runs("bank_pay", ref(2))
	b.node.Stop()
	b.Write("key.txt", b.Run("audit", "key"))
	b.Write("checkpoint.txt", "\ufeff"+strings.ReplaceAll(b.Run("audit", "checkpoint"), "\n", "\r\n"))
	testbed.Match(t, b.Run("audit", "verify", "--checkpoint", "checkpoint.txt"), `ledger verified \(10 events\)`)
	sound, _ := os.ReadFile(database)
	restore := func(content []byte) {
		if err := os.WriteFile(database, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	// A bundle needs only the public key, holds no arguments, and shows any change.
	bundle := b.Run("audit", "export", first)
	lines := strings.SplitAfter(bundle, "\n")
	verify := []string{"audit", "verify", "--bundle", "bundle", "--public-key", "key.txt", "--state", t.TempDir(), "--config", "none"}
	b.Write("bundle", bundle)
	if testbed.Match(t, b.Run(verify...), `bank_pay +ok`, `bundle verified`); strings.Contains(bundle, "private words") {
		t.Error("the bundle holds arguments")
	}
	for i := range len(lines) - 1 {
		b.Write("bundle", strings.Join(lines[:i], "")+strings.Join(lines[i+1:], ""))
		b.Fails(`.`, verify...)
	}
	b.Write("bundle", strings.Replace(bundle, `"outcome":"ok"`, `"outcome":"failed"`, 1))
	b.Fails(`at event 5`, verify...)

	for statement, seq := range map[string]int{
		`UPDATE events SET line = replace(line, '"ok"', '"failed"') WHERE seq = 5`:                                                  5,
		`DELETE FROM events WHERE seq = 4`:                                                                                          4,
		`DELETE FROM events WHERE seq = 10`:                                                                                         10,
		`DELETE FROM events WHERE line LIKE '%` + first + `%'; DELETE FROM runs WHERE id = '` + first + `'`:                         3,
		`UPDATE events SET seq = 0 WHERE seq = 4; UPDATE events SET seq = 4 WHERE seq = 5; UPDATE events SET seq = 5 WHERE seq = 0`: 4,
		`DELETE FROM checkpoints`: 1,
	} {
		restore(sound)
		db := b.db("")
		if _, err := db.Exec(statement); err != nil || db.Close() != nil {
			t.Fatal(err)
		}
		b.Fails(fmt.Sprintf(`verification failed at event %d:`, seq), "audit", "verify")
	}

	// That is an incident, and changes now wait for a person.
	testbed.Match(t, b.Run("incidents"), `verification`)
	testbed.Match(t, b.Run("explain", "teller", "bank_pay"), `^ask \(ledger\)`)

	restore(older)
	b.Run("audit", "verify")
	b.Fails(`an older copy was restored`, "audit", "verify", "--checkpoint", "checkpoint.txt")
}
