package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// A waiter is shared by the callers on this node who wait on one approval.
type waiter struct {
	changed chan struct{}
	callers int
}

// subscribe returns a channel that is closed at the next event about an approval.
func (g *Gate) subscribe(id string) (changed <-chan struct{}, leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	w := g.waiters[id]
	if w == nil {
		w = &waiter{changed: make(chan struct{})}
		g.waiters[id] = w
	}
	w.callers++
	return w.changed, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if w.callers--; w.callers == 0 && g.waiters[id] == w {
			delete(g.waiters, id)
		}
	}
}

func (g *Gate) wake(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w := g.waiters[id]; w != nil {
		close(w.changed)
		delete(g.waiters, id)
	}
}

// join turns a call to approval_wait into the call that it waits for.
func (p *passage) join(ctx context.Context) error {
	args, _ := rawjson.Parse(p.d.Args) // they have passed the schema
	a, err := approvals.Get(p.Store.Read(ctx), args.String("id"))
	if errors.Is(err, store.ErrNotFound) || err == nil && a.Run != p.run.Run() {
		return &action.Refusal{Cause: action.Invalid, Rule: policy.ApprovalWait, Reason: "this run has no approval of that id"}
	} else if err != nil {
		return err
	}
	if p.args, err = p.Store.Key().Open(a.ID, a.Sealed); err != nil {
		return err
	}
	p.call, p.approval = p.Tools.Prepare(p.run, a.Tool, p.args), a
	if p.call.Do != nil && a.ToolVersion != "" || a.Tool == policy.AskHuman {
		return errAgain
	}
	// Only the door that was asked can carry it out, so wait here and send the agent back.
	_, err = p.await(ctx)
	if errors.Is(err, errAgain) {
		return &action.Refusal{Cause: action.Responded, Approval: a.ID, Reason: "it is approved; make the same call again to run it"}
	}
	return cmp.Or[error](err, errAgain)
}

// await holds the call until people have decided, or the hold ends. It returns
// errAgain once the call is approved, with the approved arguments in place.
func (p *passage) await(ctx context.Context) (action.Result, error) {
	if p.holdUntil.IsZero() {
		p.holdUntil = time.Now().Add(p.policy().Config.Approvals.Hold.Time())
	}
	for {
		result, again, err := p.awaitOnce(ctx)
		if !again {
			return result, err
		}
	}
}

func (p *passage) awaitOnce(ctx context.Context) (_ action.Result, again bool, err error) {
	changed, leave := p.subscribe(p.approval.ID)
	defer leave()
	a, err := approvals.Get(p.Store.Read(ctx), p.approval.ID)
	if err != nil {
		return action.Result{}, false, err
	}
	p.approval = a
	switch now := time.Now(); {
	case a.Open() && !now.Before(a.Expires):
		err = p.sweepApprovals(ctx)
		return action.Result{}, err == nil, err
	case a.Proposal && a.Run == p.run.Run() && (a.Open() || a.State == Running):
		return action.Result{}, false, p.pending(action.Proposed)
	case a.State == Approved:
		if p.args, err = p.Store.Key().Open(a.ID, a.Sealed); err == nil {
			p.approved = true
			if p.judge(); p.d.Input != a.Input {
				err = action.Refuse("approval", "the call is no longer the one that was approved")
			}
		}
		return action.Result{}, false, cmp.Or(err, errAgain)
	case a.State != Waiting && a.State != Running:
		result, err := p.collect(ctx)
		return result, false, err
	case !now.Before(p.holdUntil):
		return action.Result{}, false, p.pending(action.Pending)
	}
	timeout := time.Until(p.holdUntil)
	if a.Open() {
		timeout = min(timeout, time.Until(a.Expires))
	}
	select {
	case <-changed:
	case <-time.After(timeout):
	case <-p.draining:
		p.holdUntil = time.Now()
	case <-ctx.Done():
		return action.Result{}, false, p.pending(action.Pending)
	}
	return action.Result{}, true, nil
}

// pending tells the model what is missing, and the person how to give it.
func (p *passage) pending(cause action.Cause) *action.Refusal {
	a := p.approval
	r := &action.Refusal{Cause: cause, Approval: a.ID, Rule: a.Rule, Reason: a.Reason}
	if a.State != Waiting {
		r.Reason = "it is approved, and is being carried out for another caller"
	} else {
		r.Reason += fmt.Sprintf(". It needs %s, who can run `%s`", strings.Join(a.Lacking(p.policy()), ", and "), a.command())
		if page := link(p.policy().Config, "/approvals/"+a.ID); page != "" {
			r.Reason += " or open " + page
		}
	}
	if cause == action.Pending {
		r.Reason += fmt.Sprintf(`. To go on waiting, call approval_wait with {"id":%q}, or make the same call again`, a.ID)
	}
	return r
}

// collect gives a caller what came of a request that is over.
func (p *passage) collect(ctx context.Context) (action.Result, error) {
	// No commit follows, and this node may not have heard of a stop yet.
	if row, err := p.Store.Read(ctx).Run(p.run.Run()); err != nil || row.Status != store.Running {
		return action.Result{}, cmp.Or(err, ended(row.Status, row.Reason))
	}
	a := p.approval
	if !a.Delivered && (a.State == Executed || a.State == Failed || a.State == Responded) {
		err := p.Store.Write(ctx, func(tx *store.Tx) error {
			stored, err := approvals.Get(tx.Reader, a.ID)
			if err == nil {
				stored.Delivered = true
				approvals.Put(tx, stored)
			}
			return err
		})
		if err != nil {
			return action.Result{}, err
		}
	}
	refusal := &action.Refusal{Cause: action.Rejected, Approval: a.ID, Rule: a.Rule}
	switch a.State {
	case Executed, Failed:
		return p.earlierResult()
	case Responded:
		if a.Tool == policy.AskHuman {
			result := action.Text(action.OK, fmt.Sprintf("%s answered: %s", a.Voters(), a.Message))
			result.Action = a.Action
			return result, nil
		}
		refusal.Cause, refusal.Reason, refusal.Detail = action.Responded, a.Voters()+" did not approve it, and answered instead", a.Message
	case Rejected:
		refusal.Reason, refusal.Detail = "rejected by "+a.Voters()+", and that stands for this run", a.Message
	case Unknown:
		refusal = doubtRefusal(a.Action)
	default:
		refusal.Reason = fmt.Sprintf("the request is %s (%s)", a.State, a.Message)
	}
	return action.Result{}, refusal
}

// earlierResult answers a repeat of a call that has run, without running it again.
func (p *passage) earlierResult() (action.Result, error) {
	a := p.approval
	result := action.Result{Action: a.Action, Outcome: action.OK, Notice: fmt.Sprintf("This call was already executed as %s, and was not run again. ", a.Action) + a.notice()}
	if a.State == Failed {
		result.Outcome = action.Failed
	}
	if a.Result == nil || p.call.Reported {
		return result, &action.Refusal{Cause: action.Withheld, Approval: a.ID, Rule: "approval", Reason: fmt.Sprintf("already executed as %s (%s), and not run again", a.Action, a.State)}
	}
	var err error
	if result.Body, err = p.Store.Key().Open(a.ID, a.Result); err != nil {
		return action.Result{}, err
	}
	return result, nil
}
