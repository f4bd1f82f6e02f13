package gate

import (
	"context"
	"errors"
	"fmt"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// An Undoing is one compensation, and what came of it.
type Undoing struct {
	action.Compensation
	// Of is the action that it undoes.
	Of     string
	Result action.Result
	Err    error
}

// Undo runs compensations in the order given, under a new mandate of the person
// who asks. It fills in what came of each, and returns the new run's id. One
// that fails does not keep the others from being tried.
func (g *Gate) Undo(ctx context.Context, by identity.Actor, earlier store.Run, steps []Undoing, waiting func(*action.Refusal)) (string, error) {
	judge := g.current.Load().Judge(policy.Standing{Mandate: earlier.Mandate, Policy: g.Policy()})
	permits := make([]mandate.Permit, len(steps))
	for i, step := range steps {
		permits[i] = mandate.Permit{Tool: step.Tool, Input: judge.Decide(action.Action{Tool: step.Tool, Args: step.Args}, policy.Situation{}).Input}
	}
	run, err := g.acceptFor(ctx, earlier, by, mandate.Basis{Ground: mandate.Undo, Of: earlier.ID()}, permits)
	if err != nil {
		return "", err
	}
	ok := true
	for i := range steps {
		ok = g.undoOne(ctx, run, &steps[i], waiting) && ok
	}
	return run.Run(), g.conclude(ctx, run, ok)
}

func (g *Gate) undoOne(ctx context.Context, run *Run, step *Undoing, waiting func(*action.Refusal)) bool {
	call := g.Tools.Prepare(run, step.Tool, step.Args)
	call.undoes = step.Of
	step.Result, step.Err = g.passAndWait(ctx, run, call, waiting)
	if step.Err != nil || step.Result.Outcome != action.OK {
		return false
	}
	// Within a cooldown, the gate answers a repeat with the first call's result.
	_, step.Err = undones.Get(g.Store.Read(context.WithoutCancel(ctx)), step.Of)
	if errors.Is(step.Err, store.ErrNotFound) {
		step.Err = fmt.Errorf("%w: the same call has just undone another action; run `writ undo` again", ErrConflict)
	}
	return step.Err == nil
}

// An undone record ties an action to its latest compensation. It is written in
// that call's commit, so two undos cannot both make it, and one that dies before has claimed nothing.
type undone struct {
	Action string `json:"action"`
	// By is the undo's run, and Seq the compensation's action.started event.
	By  string `json:"by"`
	Seq int64  `json:"seq"`
}

var undones = store.Table[undone]{Kind: "undone action", Index: func(u *undone) store.Index { return store.Index{ID: u.Action} }}

// A Reversal is a compensation that has had its effect, or may have.
type Reversal struct {
	Run, Action string
	// Certain says that it succeeded. Otherwise it is in flight, or its outcome is unknown.
	Certain bool
}

// ReversalOf returns what has undone an action. It is nil if nothing has been tried, or the try failed.
func ReversalOf(r store.Reader, actionID string) (*Reversal, error) {
	u, err := undones.Get(r, actionID)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	reversal := &Reversal{Run: u.By}
	for e, err := range r.Events(store.Filter{Run: u.By, After: u.Seq - 1}) {
		switch {
		case err != nil:
			return nil, err
		case e.Seq == u.Seq:
			reversal.Action = e.Action
		case e.Action != reversal.Action || e.Type != ledger.ActionFinished && e.Type != ledger.ActionResolved:
		case e.Outcome == string(action.Failed):
			return nil, nil
		case e.Outcome == string(action.OK):
			reversal.Certain = true
			return reversal, nil
		}
	}
	return reversal, nil
}

// checkNotUndone refuses a second compensation of one action. actionID is "" for any other call.
func checkNotUndone(r store.Reader, actionID string) error {
	if actionID == "" {
		return nil
	}
	reversal, err := ReversalOf(r, actionID)
	if reversal != nil {
		return action.Refuse("undo", "%s has undone it, or may have", reversal.Run)
	}
	return err
}
