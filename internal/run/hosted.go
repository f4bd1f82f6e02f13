package run

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/workspace"
)

const (
	// reportEvery is how often a host reports, and so how soon it hears of a stop.
	reportEvery = 500 * time.Millisecond
	// hostLease is how long a hosted run lasts without a report.
	hostLease = 30 * time.Second
	// sureLease is how much of it is left after any report, since the node does not write each one down.
	sureLease = 20 * time.Second
)

// A Report is what the machine that hosts an agent tells its node. With nothing in it, it only says that the host lives.
type Report struct {
	Sandbox *Walls          `json:"sandbox,omitzero" doc:"How the agent is confined. Give it before the agent starts."`
	Changes []ledger.Change `json:"changes,omitzero" doc:"Files that the agent changed directly."`
	Changed int             `json:"changed,omitzero" doc:"How many there were in all."`
	Status  store.Status    `json:"status,omitzero" doc:"How the agent ended: succeeded, failed, stopped or expired."`
	Reason  string          `json:"reason,omitzero" doc:"Why."`
}

// Walls say how a process is confined.
type Walls struct {
	Isolated bool   `json:"isolated"`
	Limits   string `json:"limits,omitzero"`
}

// Orders are a node's answer to a report: whether the run goes on, and what its sandbox may show.
type Orders struct {
	Status store.Status    `json:"status"`
	Reason string          `json:"reason,omitzero"`
	Grants []config.Grants `json:"grants"`
	Access policy.Access   `json:"access" doc:"To the workspace: 0 none, 1 read, 2 read and write."`
}

// OrdersOf returns the orders of a live run. They have no mounts, which name paths of the node's own machine.
func OrdersOf(run *gate.Run) Orders {
	judge := run.Judge()
	o := Orders{Status: store.Running, Access: judge.Direct()}
	for _, g := range judge.Grants() {
		g.Mounts = nil
		o.Grants = append(o.Grants, g)
	}
	return o
}

// A Host runs an agent on this machine for a node elsewhere.
type Host struct {
	Machine *launch.Machine
	// Report tells the node. An error that wraps [gate.ErrEnded] says that it will never listen again.
	Report func(context.Context, Report) (Orders, error)
}

// Run runs the agent to its end, or the run's. A host that cannot reach its node
// for as long as the lease lasts kills the agent, since it could not hear of a stop.
func (h *Host) Run(ctx context.Context, agent launch.Agent, expires time.Time, streams Streams) (sandbox.Exit, error) {
	p, err := h.Machine.OpenAgent(agent)
	if err != nil {
		return sandbox.Exit{}, errors.Join(err, h.finish(ctx, Report{Status: store.Failed, Reason: "its agent could not be started"}))
	}
	defer p.Close()
	orders, err := h.Report(ctx, Report{Sandbox: &Walls{p.Setup.Isolated, p.Enforced()}})
	if err = errors.Join(err, orders.ended()); err != nil {
		return sandbox.Exit{}, err
	}
	before := p.Plan.Snapshot()

	life, end := context.WithCancelCause(ctx)
	defer end(nil)
	var narrowed atomic.Bool
	go func() {
		end(h.attend(life, Orders{Status: store.Running, Grants: agent.Grants, Access: agent.Access}, func(now Orders) {
			if !sameMounts(h.Machine.View(agent.Config, agent.Grants...), h.Machine.View(agent.Config, now.Grants...), agent.Access, now.Access) {
				narrowed.Store(true)
			}
		}))
	}()
	exit, how := supervise(ctx, p, leash{life, expires, narrowed.Load}, streams.Signals)
	cause := context.Cause(life)
	changes := before.Changes(func(string) workspace.Recorded { return workspace.Recorded{} })
	err = h.finish(ctx, Report{Changes: worstFirst(changes), Changed: len(changes), Status: how.status, Reason: how.reason})
	if cause != nil && err != nil {
		return exit, cause
	}
	return exit, err
}

func (h *Host) finish(ctx context.Context, r Report) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hostLease)
	defer cancel()
	_, err := h.Report(ctx, r)
	return err
}

func (o Orders) ended() error {
	if o.Status == "" || o.Status == store.Running {
		return nil
	}
	return fmt.Errorf("%w (%s)", gate.ErrEnded, o.Reason)
}

// attend reports until the run is over, and says why it is. heed is given the orders whenever they change.
func (h *Host) attend(ctx context.Context, last Orders, heed func(Orders)) error {
	for heard := time.Now(); ctx.Err() == nil; time.Sleep(reportEvery) {
		asked := time.Now()
		asking, cancel := context.WithDeadline(ctx, heard.Add(sureLease))
		orders, err := h.Report(asking, Report{})
		cancel()
		switch {
		case errors.Is(err, gate.ErrEnded):
			return err
		case err != nil && time.Since(heard) > sureLease:
			return fmt.Errorf("the agent was ended, since its node has not answered for %s: %w", sureLease, err)
		case err != nil:
			continue
		case orders.ended() != nil:
			return orders.ended()
		case !reflect.DeepEqual(orders, last):
			heed(orders)
		}
		heard, last = asked, orders
	}
	return nil
}
