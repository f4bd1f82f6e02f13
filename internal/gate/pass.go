package gate

import (
	"context"
	"errors"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
)

// A passage is one call on its way through the gate.
type passage struct {
	*Gate
	run  *Run
	call *Call
	id   string
	args []byte

	// d was reached under this bench, and with this many labels. The commit checks both.
	d      *policy.Decision
	bench  *bench
	labels int

	// approval is the request that governs the call, as last read.
	approval *Approval
	// approved says that args are that request's own bytes, and not only ones that mean the same.
	approved  bool
	holdUntil time.Time
}

// errAgain sends a call back to the start of the chain, because something that it was judged on has changed.
var errAgain = errors.New("judge again")

// Pass takes a call through the gate, and carries it out if it is authorised.
// The error is an [*action.Refusal]. A call that ran and failed is no error: see
// the result's outcome.
func (g *Gate) Pass(ctx context.Context, run *Run, call *Call) (action.Result, error) {
	g.busy.Add(1)
	defer g.busy.Add(-1)
	p := g.newPassage(run, call)
	if g.Observe == nil {
		return p.pass(ctx)
	}
	ctx, observed := g.Observe(ctx)
	result, err := p.pass(ctx)
	e := p.event(ledger.ActionFinished)
	e.Outcome, e.Usage = string(result.Outcome), result.Usage
	if refusal, ok := errors.AsType[*action.Refusal](err); ok {
		if e.Outcome, e.Rule = string(action.Refused), refusal.Rule; refusal.Cause == action.Pending || refusal.Cause == action.Proposed {
			e.Outcome = "held"
		}
	}
	observed(e)
	return result, err
}

func (g *Gate) newPassage(run *Run, call *Call) *passage {
	return &passage{Gate: g, run: run, call: call, id: action.NewID("a"), args: call.Args}
}

func (p *passage) pass(ctx context.Context) (action.Result, error) {
	ctx, cancel := p.run.bind(ctx)
	defer cancel()
	for {
		result, err := p.attempt(ctx)
		if err == nil || result.Action != "" { // it ran, and its end is on the record
			return result, err
		}
		if errors.Is(err, errStaleBench) {
			if _, err = p.Refresh(ctx); err == nil {
				continue
			}
		}
		if !errors.Is(err, errAgain) {
			err = p.refuse(ctx, asRefusal(ctx, err))
		}
		if !errors.Is(err, errAgain) {
			return action.Result{}, err
		}
	}
}

// bind returns a context that also ends when the run does.
func (r *Run) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	release := context.AfterFunc(r.ctx, func() { cancel(context.Cause(r.ctx)) })
	return ctx, func() {
		release()
		cancel(nil)
	}
}

// attempt is the chain. After any wait it starts again, so that what runs was
// judged as things stand.
func (p *passage) attempt(ctx context.Context) (action.Result, error) {
	var none action.Result

	// Mandate, schema and policy.
	if p.judge(); p.d.Verdict <= action.Shadow {
		return none, p.d.Refusal()
	}
	if p.d.Tool == policy.ApprovalWait && p.d.Door == action.Question {
		return none, p.join(ctx)
	}

	// Approval, if this call has been asked for before.
	if p.approval == nil && p.d.Verdict != action.Allow {
		if err := p.findApproval(p.Store.Read(ctx)); err != nil {
			return none, err
		}
	}
	if p.approval != nil && (!p.approved || p.approval.State != Approved || p.approval.Input != p.d.Input) {
		return p.await(ctx)
	}

	// What needs the world: the contract's reads, the preview and the hooks.
	preview, err := p.examine(ctx)
	if err != nil {
		return none, err
	}
	if p.approval == nil && p.d.Verdict != action.Allow {
		return none, p.request(ctx, preview)
	}

	// The commit, and the call.
	started, err := p.commit(ctx, preview)
	if err != nil {
		return none, err
	}
	return p.dispatch(ctx, started)
}

func (p *passage) judge() {
	judge, labels := p.run.seated(), *p.run.labels.Load()
	a := p.call.Action
	a.Args = p.args
	p.d, p.bench, p.labels = judge.Decide(a, policy.Situation{Now: time.Now(), Labels: labels}), judge.bench, len(labels)
}

// examine narrows the decision by all that takes I/O, and returns the call's preview.
func (p *passage) examine(ctx context.Context) (preview Preview, err error) {
	if answer := p.d.Preconditions(p.reader(ctx)); answer != nil {
		preview = contractPreview(answer)
	}
	if p.d.Verdict > action.Shadow {
		p.hooksBefore(ctx)
	}
	switch held := p.d.Verdict != action.Allow || p.approval != nil; {
	case p.d.Verdict <= action.Shadow:
		return preview, p.d.Refusal()
	case held && p.d.Contract != "":
		return preview, action.Refuse(p.d.Rule, "a contract's read cannot wait for approval")
	case p.call.Do == nil && !p.call.Reported && p.d.Door != action.Question:
		return preview, action.Refuse(policy.ByGrants, "writ cannot carry this tool out; the agent runs it, and asks through /v1/actions")
	case p.run.Beyond(p.d.Door) && !p.call.Reported:
		return preview, action.Refuse(policy.ByMandate, "the workspace is on the machine that runs the agent, where the node cannot reach it; work on it directly")
	case held && p.call.Preview != nil && preview.Basis == "" && !p.run.Beyond(p.d.Door):
		return p.call.Preview(ctx, p.d)
	}
	return preview, nil
}
