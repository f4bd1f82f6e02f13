package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/node"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// fill gives a project's store so many events, with a live run and a waiting
// approval for every hundred. They pass the real gate, with no upstream behind it.
func (p *project) fill(events int) (n *node.Node, runs []*gate.Run) {
	ctx := context.Background()
	p.run("apply")
	check(os.Setenv("BENCH_KEY", providerKey))
	n = must(node.Open(ctx, store.Options{Dir: p.state}))
	check(n.Gate.Start(ctx))
	runs = make([]*gate.Run, events/100)
	var filling errgroup.Group
	filling.SetLimit(256)
	for i := range runs {
		filling.Go(func() (err error) {
			runs[i], err = n.Gate.Accept(ctx, gate.Application{Application: policy.Application{Actor: identity.Local(), Agent: "caller", Basis: mandate.Basis{Ground: mandate.Command}}})
			for j := 0; j < 49 && err == nil; j++ {
				outcome := map[bool]action.Outcome{true: action.Failed, false: action.OK}[(i+j)%17 == 0]
				_, err = n.Gate.Pass(ctx, runs[i], &gate.Call{Action: action.Action{Tool: fmt.Sprint("up_t", 1+(i*31+j*7)%999), Args: fmt.Appendf(nil, `{"message":"%d of %d"}`, j, i)},
					Do: func(context.Context, gate.Dispatch) action.Result { return action.Text(outcome, "done") }})
			}
			return err
		})
	}
	check(filling.Wait())
	n.Gate.Drain() // so that each of these is answered "pending" at once
	for _, run := range runs {
		filling.Go(func() error {
			_, err := n.Gate.CallTool(ctx, run, "up_risky", []byte(`{"message":"waits"}`))
			if refusal, ok := errors.AsType[*action.Refusal](err); ok && refusal.Cause == action.Pending {
				return nil
			}
			return fmt.Errorf("it was not held: %w", err)
		})
	}
	check(filling.Wait())
	return n, runs
}

// approvalDelay is the time from a decision on another node to the waiting call's result.
func approvalDelay(n *node.Node, t *target) string {
	ctx, c := context.Background(), t.connect(0)
	delays := make([]time.Duration, 9)
	for i := range delays {
		answered := make(chan error)
		go func() { answered <- c.call(t, load{kind: "tool", tool: "up_risky"}, fmt.Sprint("held ", i)) }()
		time.Sleep(time.Duration(200+7*i) * time.Millisecond)
		waiting := must(gate.Approvals().Latest(n.Store.Read(ctx), store.Query{}))
		start := time.Now()
		must(api.Decide.Call(ctx, api.Client{Service: n.API, Actor: identity.Local()}, gate.Answer{ID: waiting.ID, Decision: config.Approve}))
		check(<-answered)
		delays[i] = time.Since(start)
	}
	return milliseconds(median(delays))
}

// large measures reading and calling on stores of two sizes.
func (r *rig) large() {
	var full *target
	columns := [][]string{{"`writ audit RUN`", "`writ investigate --run`", "`writ investigate --tool --outcome`", "`writ investigate --since --limit 100`",
		"`writ runs --limit 50`", "`writ autonomy`", "`writ plan`", "`writ audit verify`", "An approval reaches its call"}}
	for _, events := range []int{r.events / 10, r.events} {
		p := r.newProject(1000, 100)
		n, runs := p.fill(events)
		run := runs[len(runs)/2].Run()
		times := []string{p.timedRun("audit", run), p.timedRun("investigate", "--run", run), p.timedRun("investigate", "--tool", "up_t500", "--outcome", "failed"),
			p.timedRun("investigate", "--since", "3s", "--limit", "100"), p.timedRun("runs", "--limit", "50"), p.timedRun("autonomy")}
		start := time.Now()
		p.run("plan")
		times, start = append(times, milliseconds(time.Since(start))), time.Now()
		verify := p.command("audit", "verify", "--json")
		verified := must(rawjson.Decimal(string(must(rawjson.Parse(must(verify.Output()))).Get("events"))))
		times = append(times, fmt.Sprintf("%.0f events a second", verified.InexactFloat64()/time.Since(start).Seconds()))
		full = p.serve("large store, 64 of its runs")
		columns = append(columns, append(times, approvalDelay(n, full)))
		full.tokens = nil
		for _, run := range runs[:min(64, len(runs))] {
			full.tokens = append(full.tokens, run.Token().Reveal())
		}
		check(n.Close())
	}
	table("On a store of", fmt.Sprint(r.events/10, " events"), fmt.Sprint(r.events, " events"))
	for i, name := range columns[0] {
		row(name, columns[1][i], columns[2][i])
	}
	fresh := r.newProject(98, 100)
	empty := fresh.serve("empty store, 64 runs")
	for range 63 {
		empty.tokens = append(empty.tokens, fresh.grant("caller"))
	}
	r.compare([]load{smallCall}, empty, full)
}
