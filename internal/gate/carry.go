package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// acceptFor starts a run in the scene of an earlier one, with a mandate for the listed calls only.
func (g *Gate) acceptFor(ctx context.Context, earlier store.Run, actor identity.Actor, basis mandate.Basis, only []mandate.Permit) (*Run, error) {
	terms := earlier.Mandate.Terms()
	return g.Accept(ctx, Application{Bound: true, Labels: earlier.Labels,
		Application: policy.Application{Actor: actor, Agent: terms.Agent, Scene: terms.Scene, Basis: basis, Only: only, Hosted: terms.Hosted}})
}

// conclude ends a run that writ itself has driven.
func (g *Gate) conclude(ctx context.Context, run *Run, ok bool) error {
	status := store.Succeeded
	if !ok {
		status = store.Failed
	}
	return g.Finish(context.WithoutCancel(ctx), run.Run(), status, "")
}

// CarryOut runs an approved proposal on this node, under a mandate for that one action.
func (g *Gate) CarryOut(ctx context.Context, id string) (action.Result, error) {
	r := g.Store.Read(ctx)
	a, err := approvals.Get(r, id)
	if err != nil {
		return action.Result{}, err
	} else if !a.Proposal || a.State != Approved {
		return action.Result{}, fmt.Errorf("%w: %s is %s, and not an approved proposal", ErrConflict, id, a.State)
	}
	earlier, rowErr := r.Run(a.Run)
	args, argsErr := g.Store.Key().Open(a.ID, a.Sealed)
	if err := errors.Join(rowErr, argsErr); err != nil {
		return action.Result{}, err
	}
	proposers, err := g.Lineage(r, earlier.Mandate)
	if err != nil {
		return action.Result{}, err
	}
	run, err := g.acceptFor(ctx, earlier, a.Actor, mandate.Basis{Ground: mandate.Proposal, Of: a.ID}, []mandate.Permit{{Tool: a.Tool, Input: a.Input}})
	if err != nil {
		return action.Result{}, err
	}
	run = run.standingIn(proposers)
	p := g.newPassage(run, g.Tools.Prepare(run, a.Tool, args))
	p.approval, p.holdUntil = a, a.Created // nobody waits here for a second round of approval
	result, err := p.pass(ctx)
	return result, cmp.Or(err, g.conclude(ctx, run, err == nil && result.Outcome == action.OK))
}

// standingIn returns a handle on a proposal's run that is judged as, and charged to, the run that made
// the proposal and its ancestors. Otherwise proposals would be a way round their rules and limits.
func (r *Run) standingIn(proposers []policy.Standing) *Run {
	own := r.Terms()
	in := &Run{Mandate: r.Mandate, gate: r.gate, token: r.token, ctx: r.ctx, cancel: r.cancel, refusals: r.refusals}
	in.labels.Store(r.labels.Load())
	for _, proposer := range proposers {
		terms := proposer.Mandate.Terms()
		terms.Basis, terms.Only, terms.Expires = own.Basis, own.Only, own.Expires
		in.lineage = append(in.lineage, policy.Standing{Mandate: mandate.New(terms), Policy: r.lineage[0].Policy})
	}
	return in
}
