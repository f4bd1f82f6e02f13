package gate

import (
	"context"
	"fmt"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// An errand is an action that the agent carries out itself. It belongs to no
// node, so that the report may come to any.
type errand struct {
	Action string       `json:"action"`
	Run    string       `json:"run"`
	Flight store.Flight `json:"flight"`
	// Sealed holds the arguments, which checks on the result need.
	Sealed []byte `json:"sealed,omitzero"`
}

var errands = store.Table[errand]{Kind: "unreported action", Index: func(e *errand) store.Index { return store.Index{ID: e.Action, Run: e.Run} }}

func (p *passage) awaitReport(tx *store.Tx, flight store.Flight) {
	errands.Put(tx, &errand{p.id, p.run.Run(), flight, p.Store.Key().Seal(p.id, p.d.Args)})
}

// Report ends a call that was passed as [Call.Reported], with what the agent says
// came of it. It returns the result as the model may see it.
func (g *Gate) Report(ctx context.Context, run *Run, id string, result action.Result) (action.Result, error) {
	r := g.Store.Read(ctx)
	e, err := errands.Get(r, id)
	if err == nil && e.Run != run.Run() {
		err = fmt.Errorf("%s %q %w", errands.Kind, id, store.ErrNotFound)
	}
	if err != nil {
		return action.Result{}, err
	}
	started, err := r.Event(e.Flight.Seq)
	if err != nil {
		return action.Result{}, err
	}
	args, err := g.Store.Key().Open(id, e.Sealed)
	if err != nil {
		return action.Result{}, err
	}
	p := g.newPassage(run, g.Tools.Prepare(run, started.Tool, args))
	p.id = id
	p.judge()
	end := p.review(ctx, &result)
	end.reported, end.delivered = true, true
	if p.d.Verdict == action.Deny && end.breach == nil { // so its contract and hooks may not have been found
		end.withheld = p.d.Refusal()
		end.withheld.Cause = action.Withheld
	}
	err = g.Store.Write(ctx, func(tx *store.Tx) error {
		if _, err := errands.Get(tx.Reader, id); err != nil {
			return err
		}
		return g.closeErrand(tx, e, started, end)
	})
	if err != nil {
		return action.Result{}, err
	}
	return p.answer(result, end)
}

func (g *Gate) closeErrand(tx *store.Tx, e *errand, started ledger.Event, end ending) error {
	errands.Delete(tx, e.Action)
	return g.finish(tx, started, e.Flight.Holds, end)
}

// closeUnreported ends the errands of a run that is ending.
func (g *Gate) closeUnreported(tx *store.Tx, run string) error {
	open, err := errands.List(tx.Reader, store.Query{Run: run})
	if err != nil {
		return err
	}
	for _, e := range open {
		started, err := tx.Event(e.Flight.Seq)
		if err != nil { // a damaged ledger must not keep the run from ending
			started = ledger.Event{Run: run, Action: e.Action}
		}
		if err := g.closeErrand(tx, e, started, ending{outcome: action.Unreported}); err != nil {
			return err
		}
	}
	return nil
}
