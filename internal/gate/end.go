package gate

import (
	"context"
	"fmt"
	"slices"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// Finish ends a run and its children, unless it has ended already.
func (g *Gate) Finish(ctx context.Context, run string, status store.Status, reason string) error {
	return g.Store.Write(ctx, func(tx *store.Tx) error {
		_, err := g.End(tx, run, status, reason)
		return err
	})
}

// End ends a run and its children inside a write, and returns those that were still running.
func (g *Gate) End(tx *store.Tx, id string, status store.Status, reason string) (endedRuns []string, err error) {
	row, err := tx.Run(id)
	if err != nil || row.Status != store.Running && status != store.Stopped {
		return nil, err
	}
	// A stop also reaches the proposals of runs that are over.
	children, err := tx.Runs(store.RunFilter{Parent: id})
	if err != nil {
		return nil, err
	}
	for _, child := range children {
		if child.Status == store.Running || status == store.Stopped {
			below, err := g.End(tx, child.ID(), store.Stopped, "its parent ended")
			if endedRuns = append(endedRuns, below...); err != nil {
				return nil, err
			}
		}
	}
	if err := g.cancelApprovals(tx, store.Query{Run: id}, func(a *Approval) bool { return !a.Proposal || status == store.Stopped || status == store.Revoked }); err != nil {
		return nil, err
	}
	if row.Status != store.Running {
		return endedRuns, nil
	}
	if err := g.closeUnreported(tx, id); err != nil {
		return nil, err
	}
	if row, err = tx.Run(id); err != nil {
		return nil, err
	}
	row.Status, row.Reason, row.Finished = status, reason, tx.Now
	tx.SaveRun(row)
	e := Event(row.Mandate, ledger.RunFinished)
	e.Outcome, e.Reason = string(status), reason
	tx.Append(e)
	return append(endedRuns, id), nil
}

// A Target is what to stop or resume: one run, one agent, or everything.
type Target struct {
	Run   string `json:"run,omitzero" doc:"A run, with its children."`
	Agent string `json:"agent,omitzero" doc:"Every run of an agent."`
	All   bool   `json:"all,omitzero" doc:"Every run."`
}

// Stopped is what a stop found.
type Stopped struct {
	Runs []string `json:"runs"`
	// InFlight holds the start of each action that was authorised before the stop, and has not finished.
	InFlight []ledger.Event `json:"in_flight"`
}

// Stop revokes mandates. Once it returns, no node authorises an action of those
// runs or their children. Stopping an agent, or all, also blocks new runs.
func (g *Gate) Stop(ctx context.Context, by identity.Actor, t Target) (stopped Stopped, err error) {
	err = g.Store.Write(ctx, func(tx *store.Tx) error {
		stopped = Stopped{}
		rows, err := g.halt(tx, by, t)
		if err != nil {
			return err
		}
		for _, row := range slices.Backward(rows) { // parents first
			if row, err = tx.Run(row.ID()); err != nil {
				return err
			} else if row.Status == store.Running {
				tx.Append(EventBy(by, row.Mandate, ledger.RunStopped))
			}
			runs, err := g.End(tx, row.ID(), store.Stopped, "stopped by "+by.Name)
			if stopped.Runs = append(stopped.Runs, runs...); err != nil {
				return err
			}
		}
		stopped.InFlight, err = inFlight(tx, stopped.Runs)
		return err
	})
	return stopped, err
}

// halt blocks the target's new runs, and returns the runs to stop.
func (g *Gate) halt(tx *store.Tx, by identity.Actor, t Target) ([]store.Run, error) {
	if t.Run != "" {
		row, err := tx.Run(t.Run)
		return []store.Run{row}, err
	}
	tx.Revise(func(c *store.Control) {
		if c.StoppedAll = c.StoppedAll || t.All; !t.All {
			c.StoppedAgents = union(c.StoppedAgents, []string{t.Agent})
		}
	})
	e := ActBy(by, ledger.Halted)
	e.Agent = t.Agent
	tx.Append(e)
	if err := g.cancelApprovals(tx, store.Query{}, func(a *Approval) bool { return a.Proposal && (t.All || a.Agent == t.Agent) }); err != nil {
		return nil, err
	}
	return tx.Runs(store.RunFilter{Agent: t.Agent, Status: store.Running})
}

func inFlight(tx *store.Tx, runs []string) ([]ledger.Event, error) {
	flights, err := tx.Flights()
	if err != nil {
		return nil, err
	}
	var events []ledger.Event
	for _, f := range flights {
		e, err := tx.Event(f.Seq)
		if err == nil && slices.Contains(runs, e.Run) { // a damaged ledger must not keep anyone from stopping
			events = append(events, e)
		}
	}
	return events, nil
}

// Resume lets an agent, or all of them, start new runs again. It restarts none.
func (g *Gate) Resume(ctx context.Context, by identity.Actor, t Target) error {
	return g.Store.Write(ctx, func(tx *store.Tx) error {
		control, err := tx.Control()
		switch {
		case err != nil:
			return err
		case !t.All && control.StoppedAll:
			return fmt.Errorf("%w: all agents are stopped; use `writ resume --all`", ErrConflict)
		case !control.StoppedAll && (len(control.StoppedAgents) == 0 || !t.All && !slices.Contains(control.StoppedAgents, t.Agent)):
			return nil
		}
		tx.Revise(func(c *store.Control) {
			c.StoppedAll = false
			c.StoppedAgents = slices.DeleteFunc(c.StoppedAgents, func(agent string) bool { return t.All || agent == t.Agent })
		})
		e := ActBy(by, ledger.Resumed)
		e.Agent = t.Agent
		tx.Append(e)
		return nil
	})
}
