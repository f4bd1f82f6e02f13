package gate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A start is an authorised action: its event, and what it has reserved.
type start struct {
	event     ledger.Event
	maxOutput int64
	// caller is the passage's own id, where the action is an approved one that several callers may be trying to start.
	caller string
}

// commit is the moment of authorisation. If it returns nil, action.started is on disk.
func (p *passage) commit(ctx context.Context, preview Preview) (_ *start, err error) {
	s := new(start)
	if p.approval != nil {
		p.id, s.caller = p.approval.Action, p.id
		defer func() {
			if err != nil { // another caller may run the action, and this one's refusal is no part of its story
				p.id = s.caller
			}
		}()
	}
	s.event = p.event(ledger.ActionStarted)
	if p.call.Ready != nil {
		if s.event.Credential, err = p.call.Ready(ctx, p.d); err != nil {
			return nil, err
		}
	}
	evidence := p.evidence(p.asked())
	for {
		if ctx.Err() != nil { // nothing starts for a caller who has gone
			return nil, context.Cause(ctx)
		}
		var retry error
		changed := p.Store.Changed()
		err := p.write(ctx, func(tx *store.Tx) (err error) {
			retry, err = p.authorise(tx, s, preview, evidence)
			return err
		})
		if errors.Is(err, store.ErrUnavailable) {
			p.Store.Later(func(tx *store.Tx) error { return p.abandon(tx, s) })
		}
		if !errors.Is(err, errReserved) {
			return s, cmp.Or(err, retry)
		}
		select { // only other calls' reservations are in the way
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// write is Store.Write for a function that looks up the call's approval. The store may
// run it again, and it must not then build on what a discarded transaction showed it.
func (p *passage) write(ctx context.Context, do func(*store.Tx) error) error {
	known := p.approval
	return p.Store.Write(ctx, func(tx *store.Tx) error {
		p.approval = known
		return do(tx)
	})
}

// abandon follows a commit that failed. If the start was stored all the same, it says that the call never ran.
func (g *Gate) abandon(tx *store.Tx, s *start) error {
	if flight, _ := tx.Flight(s.event.Action); flight.Caller != s.caller {
		return nil // if it is in flight, another caller is carrying it out
	}
	return g.land(tx, s.event, ending{outcome: action.Failed, note: "not dispatched: the store failed", usage: new(action.Usage)})
}

// authorise runs with the ledger's head locked. It changes nothing before all
// checks have passed, except to send an approval back to people, in which case
// it returns errAgain as retry.
func (p *passage) authorise(tx *store.Tx, s *start, preview Preview, evidence []byte) (retry, err error) {
	row, err := p.stillAsJudged(tx)
	if err != nil {
		return nil, err
	}
	if err := p.checkEarlier(tx, row); err != nil {
		return nil, err
	}
	if err := checkNotUndone(tx.Reader, p.call.undoes); err != nil {
		return nil, err
	}
	if p.approval != nil {
		if reopened, err := p.checkApproval(tx, preview); reopened || err != nil {
			return errAgain, err
		}
	}
	reservation, err := plan(tx, p.d, p.call.Meter)
	if err != nil {
		return nil, err
	}

	flight := store.Flight{Holds: reservation.take(tx), Caller: s.caller}
	s.maxOutput = reservation.maxOutput
	if row.Folded != "" {
		row.Folded = ""
		tx.SaveRun(row)
	}
	if s.event.Labels, err = Label(tx, row.ID(), union(p.d.Gains, p.call.Gains)); err != nil {
		return nil, err
	}
	if p.approval != nil {
		running := *p.approval
		running.State, running.Carrier = Running, row.ID()
		approvals.Put(tx, &running)
	}
	s.event.Seq = tx.Append(s.event)
	flight.Seq = s.event.Seq
	if evidence != nil {
		tx.Keep(evidence, p.retention())
	}
	if p.call.undoes != "" {
		undones.Put(tx, &undone{Action: p.call.undoes, By: row.ID(), Seq: s.event.Seq})
	}
	if p.call.Reported {
		p.awaitReport(tx, flight)
	} else {
		tx.TakeOff(p.id, flight)
	}
	return nil, nil
}

// stillAsJudged checks that the run lives, and that nothing has changed on which the verdict rests.
func (p *passage) stillAsJudged(tx *store.Tx) (store.Run, error) {
	row, err := tx.Run(p.run.Run())
	switch {
	case err != nil:
		return row, err
	case row.Status != store.Running:
		return row, ended(row.Status, row.Reason)
	case !tx.Now.Before(row.Mandate.Expires()):
		return row, ended(store.Expired, "its mandate expired")
	case len(row.Labels) > p.labels:
		p.run.labels.Store(new(row.Labels))
		return row, errAgain
	}
	control, err := tx.Control()
	if err != nil || control.Revision == p.bench.revision {
		return row, err
	}
	return row, errStaleBench
}

// errStaleBench says that another node has revised the policy, a ceiling or a stop.
var errStaleBench = errors.New("the policy has changed")

func (p *passage) policy() *policy.Policy { return cmp.Or(p.bench, p.current.Load()).Policy }

// Label adds labels to a run and to its ancestors, which will read what it
// writes. It returns those that are new to the run.
func Label(tx *store.Tx, run string, labels []action.Label) (added []action.Label, err error) {
	for id := run; id != "" && len(labels) > 0; {
		row, err := tx.Run(id)
		if err != nil {
			return nil, err
		}
		had := len(row.Labels)
		if row.Labels = union(row.Labels, labels); len(row.Labels) == had {
			break
		} else if id == run {
			added = slices.Clone(row.Labels[had:])
		}
		tx.SaveRun(row)
		id = row.Mandate.Parent()
	}
	return added, nil
}

// event returns an event of the call, as it was last judged.
func (p *passage) event(t ledger.Type) ledger.Event {
	d, e := p.d, Event(p.run.Mandate, t)
	e.Action, e.Door, e.Tool, e.Risk, e.Input, e.Contract = p.id, d.Door, d.Tool, d.Risk, d.Input, d.Contract
	e.Verdict, e.Rule, e.PolicyVersion = d.Verdict.String(), d.Rule, p.policy().Version
	e.Masked = d.Masked
	if d.Registered != nil {
		e.ToolVersion = d.Registered.Version
	} else {
		e.Tool = clip(p.Vault.Redact(d.Tool)) // the agent chose it
	}
	for _, hook := range d.Hooks {
		e.Hooks = append(e.Hooks, hook.Name)
	}
	if p.approval != nil {
		e.Approval = p.approval.ID
	}
	return e
}

// asked returns the evidence of what was asked. A prompt is never kept, and
// large arguments only where people or a contract are involved.
func (p *passage) asked() ledger.Evidence {
	e := ledger.Evidence{Object: clip(p.d.Object), Hosted: p.d.Hosted}
	small := len(p.d.Args) <= ledger.MaxArguments
	if p.d.Door != action.Model && (small || p.d.Verdict > action.Deny && (p.d.Verdict != action.Allow || p.d.Terms() != nil)) {
		if p.d.Verdict != action.Deny || jsontext.Value(p.d.Args).IsValid() {
			e.Arguments = p.d.Args
		}
	}
	return e
}

func (p *passage) retention() time.Duration {
	if c := p.d.Terms(); c != nil && c.Evidence.RetentionDays > 0 {
		return time.Duration(c.Evidence.RetentionDays) * 24 * time.Hour
	}
	return p.policy().Config.Evidence.Retention.Time()
}

// An ending is how an action finished.
type ending struct {
	outcome             action.Outcome
	output, note, child string
	usage               *action.Usage
	reported            bool
	masked              []string
	// withheld says why the agent does not get the result.
	withheld  *action.Refusal
	evidence  []byte
	retention time.Duration
	// result is sealed, and kept for an approved call. delivered says that its caller was still there.
	result    []byte
	delivered bool
	// breach is a postcondition that failed.
	breach *action.Refusal
}

// land finishes an action of this node's, unless it has been finished already.
func (g *Gate) land(tx *store.Tx, started ledger.Event, end ending) error {
	flight, open := tx.Land(started.Action)
	if !open {
		return nil
	}
	return g.finish(tx, started, flight.Holds, end)
}

// finish settles an action's limits, and appends its end.
func (g *Gate) finish(tx *store.Tx, started ledger.Event, holds []store.Hold, end ending) error {
	if err := settle(tx, holds, end.usage); err != nil {
		return err
	}
	e := ledger.Event{Type: ledger.ActionFinished, Run: started.Run, Task: started.Task, Action: started.Action, Actor: started.Actor,
		Tenant: started.Tenant, Agent: started.Agent, Door: started.Door, Tool: started.Tool, Rule: started.Rule, Approval: started.Approval,
		Outcome: string(end.outcome), Output: end.output, Usage: end.usage, Note: end.note, Child: end.child, Reported: end.reported, Masked: end.masked}
	if why := cmp.Or(end.breach, end.withheld); why != nil {
		e.Rule, e.Reason = why.Rule, why.Reason
	}
	if end.child != "" { // the parent has the child's labels, and its own record should say so
		child, err := tx.Run(end.child)
		if e.Labels = child.Labels; err != nil {
			return err
		}
	}
	tx.Append(e)
	if end.evidence != nil {
		tx.Keep(end.evidence, end.retention)
	}
	if started.Approval != "" {
		if err := g.concludeApproval(tx, started.Approval, end); err != nil {
			return err
		}
	}
	if end.outcome == action.Unknown && started.Risk.Changes() {
		if err := g.doubt(tx, started); err != nil {
			return err
		}
	}
	if end.breach != nil {
		return g.breached(tx, started, end.breach)
	}
	return nil
}
