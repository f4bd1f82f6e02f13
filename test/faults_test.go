package test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/testbed"
)

var (
	faultCount = flag.Int("faults", 20, "how many faults TestPromisesHoldUnderFaults injects")
	faultSeed  = flag.Uint64("fault-seed", 1, "the seed of their order")
)

const (
	stormBudget = 3
	stormConfig = `approvals: {hold: 200ms, cooldown: 24h}
limits:
  - {name: by-account, tools: [bank_pay], per: args.to, max: 3}
`
)

// A storm is three nodes on PostgreSQL, with agents, an approver and someone who stops runs, while things break.
type storm struct {
	*branch
	postgres *testbed.Postgres
	nodes    [3]atomic.Pointer[testbed.Server]
	runs     [3]atomic.Pointer[testbed.Grant]
	// stopped holds the runs whose stop has returned.
	stopped sync.Map
	// calls numbers the calls, and misbehaviour is what the bank does to them just now.
	calls, misbehaviour atomic.Int64
	checkpoints         []string
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	t.Parallel()
	s := &storm{postgres: testbed.OwnPostgres(t)}
	database := s.postgres.Database(t)
	s.branch = newBranch(t, database, stormConfig)
	s.bank.Misbehave(func(testbed.BankCall) testbed.Fault {
		if testbed.Fault(s.misbehaviour.Load()) == testbed.Hang {
			time.Sleep(2 * time.Second) // longer than an agent waits
			return testbed.Drop
		}
		return testbed.Fault(s.misbehaviour.Load())
	})
	for i := range s.nodes {
		s.nodes[i].Store(s.Serve())
		s.runs[i].Store(new(s.Grant("teller")))
	}
	s.node.Stop()

	ctx, calm := context.WithCancel(t.Context())
	var everyone sync.WaitGroup
	defer everyone.Wait()
	defer calm()
	for agent := range uint64(9) {
		everyone.Go(func() { s.work(ctx, rand.New(rand.NewPCG(*faultSeed, agent))) })
	}
	everyone.Go(func() { s.approve(ctx) })
	everyone.Go(func() { s.stopRuns(ctx) })
	random, injected := rand.New(rand.NewPCG(*faultSeed, 100)), map[string]int{}
	for range *faultCount {
		before := len(s.bank.Calls(""))
		testbed.Eventually(t, "calls flow again", func() bool { return len(s.bank.Calls("")) > before+30 })
		injected[s.inject(random)]++
	}
	calm()
	everyone.Wait()
	t.Logf("faults: %v; the bank saw %d calls, %d of them approved refunds", injected, len(s.bank.Calls("")), len(s.bank.Calls("refund")))

	var record stormRecord
	testbed.Eventually(t, "every action has an end", func() bool {
		record = s.readRecord(database)
		return len(record.ends) == len(record.starts)
	})
	s.checkAgainstTheBank(record)
	s.Run(append([]string{"audit", "verify"}, s.checkpoints...)...)
}

// inject breaks one thing, mends it, and names it.
func (s *storm) inject(random *rand.Rand) string {
	node, moment := &s.nodes[random.IntN(len(s.nodes))], time.Duration(50+random.IntN(400))*time.Millisecond
	pause := func(d time.Duration) {
		_ = node.Load().Cmd.Process.Signal(syscall.SIGSTOP)
		time.Sleep(d)
		_ = node.Load().Cmd.Process.Signal(syscall.SIGCONT)
	}
	misbehave := func(fault testbed.Fault) {
		s.misbehaviour.Store(int64(fault))
		time.Sleep(moment)
		s.misbehaviour.Store(int64(testbed.Answer))
	}
	switch n := random.IntN(20); {
	case n < 7:
		node.Load().Kill()
		node.Store(s.Serve())
		return "kill"
	case n < 10:
		pause(moment)
		return "pause"
	case n < 11:
		pause(store.Lease + 3*time.Second)
		return "pause past the lease"
	case n < 14:
		name := fmt.Sprint("checkpoint", len(s.checkpoints))
		s.Write(name, s.Run("audit", "checkpoint"))
		s.checkpoints = append(s.checkpoints, "--checkpoint", name)
		if err := s.postgres.Restart(); err != nil {
			s.T.Fatal(err)
		}
		return "database crash"
	case n < 17:
		misbehave(testbed.Hang)
		return "hang"
	default:
		misbehave(testbed.Drop)
		return "dropped replies"
	}
}

// work is one agent. It sends each request to any node, and repeats a refund whatever it is told.
func (s *storm) work(ctx context.Context, random *rand.Rand) {
	for ctx.Err() == nil {
		run, n := s.runs[random.IntN(len(s.runs))].Load(), s.calls.Add(1)
		call := func(tool string) testbed.Reply {
			_, late := s.stopped.Load(run.Run)
			patience, leave := context.WithTimeout(ctx, time.Second)
			defer leave()
			args := fmt.Sprintf(`{"ref":"%s-%d","to":"%d"}`, tool, n, n/12)
			reply := run.Call(patience, s.nodes[random.IntN(len(s.nodes))].Load(), "bank_"+tool, args)
			if late && reply.OK {
				s.T.Errorf("%s succeeded after the stop of %s had returned", args, run.Run)
			}
			return reply
		}
		switch kind := random.IntN(10); {
		case kind < 4:
			call("balance")
		case kind < 9:
			call("pay")
		default:
			for range 5 {
				call("refund")
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// rejects says which refunds the approver rejects.
func rejects(ref string) bool { return strings.HasSuffix(strings.TrimRight(ref, `"`), "7") }

func (s *storm) approve(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		decisions := map[bool][]string{true: {"reject"}, false: {"approve"}}
		for _, a := range testbed.Decode[api.Approval](s.T, s.Try("approvals", "--json").Stdout) {
			ref, _, _ := strings.Cut(string(a.Arguments), ",")
			decisions[rejects(ref)] = append(decisions[rejects(ref)], a.ID)
		}
		for _, command := range decisions {
			if len(command) > 1 {
				s.Try(command...) // the run may have ended, or the database be away
			}
		}
	}
}

func (s *storm) stopRuns(ctx context.Context) {
	for i := 0; ctx.Err() == nil; i++ {
		time.Sleep(time.Second)
		slot := &s.runs[i%len(s.runs)]
		if s.Try("stop", slot.Load().Run).Status == 0 {
			s.stopped.Store(slot.Load().Run, true)
		}
		// Each unknown refund is an incident, and the agent would soon be left in shadow.
		for range 3 {
			if !strings.Contains(s.Try("autonomy", "teller").Stdout, "teller: limited") {
				s.Try("autonomy", "promote", "teller", "--override", "the faults are not its own")
			}
		}
		for _, run := range testbed.Decode[testbed.Grant](s.T, s.Try("grant", "teller").Stdout) {
			slot.Store(&run)
		}
	}
}
