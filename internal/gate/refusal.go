package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// asRefusal turns whatever stopped a call into a refusal.
func asRefusal(ctx context.Context, err error) *action.Refusal {
	if cause := context.Cause(ctx); errors.Is(cause, ErrEnded) {
		err = cause
	}
	refusal, ok := errors.AsType[*action.Refusal](err)
	switch {
	case ok:
		return refusal
	case errors.Is(err, ErrEnded):
		return endedRefusal(err)
	case ctx.Err() != nil:
		return &action.Refusal{Cause: action.Unavailable, Rule: "cancelled", Reason: "the caller left before it was authorised"}
	case errors.Is(err, store.ErrUnavailable):
		return &action.Refusal{Cause: action.Unavailable, Rule: "store", Reason: "nothing runs unless it is recorded", Detail: err.Error()}
	default:
		return &action.Refusal{Cause: action.Unavailable, Rule: "unavailable", Reason: "it could not be prepared", Detail: err.Error()}
	}
}

func endedRefusal(cause error) *action.Refusal {
	return &action.Refusal{Cause: action.Ended, Rule: policy.ByMandate, Reason: cause.Error()}
}

// Refuse records a request that a door could not even turn into a call, and
// returns the refusal with secrets redacted.
func (g *Gate) Refuse(ctx context.Context, run *Run, a action.Action, why *action.Refusal) error {
	p := &passage{Gate: g, run: run, id: action.NewID("a"), d: &policy.Decision{Action: a}}
	return p.refuse(ctx, why)
}

// refuse records a refusal and returns it, or errAgain if the call's approval has moved on meanwhile.
func (p *passage) refuse(ctx context.Context, why *action.Refusal) error {
	why.Reason, why.Detail = p.Vault.Redact(why.Reason), clipTo(p.Vault.Redact(why.Detail), 2000)
	if why.Cause == action.Pending || why.Cause == action.Proposed || why.Cause == action.Responded {
		return why // the request and its answer are on the record already
	}
	_ = p.run.refusals.Wait(ctx) // a caller who leaves is still recorded
	e, evidence := p.event(ledger.ActionRefused), p.asked()
	e.Verdict, e.Rule, e.Reason, e.Outcome = min(p.d.Verdict, action.Shadow).String(), why.Rule, why.Reason, string(action.Refused)
	if why.Cause != action.Shadowing {
		e.Verdict = action.Deny.String()
	}
	evidence.Detail = why.Detail
	doc := p.evidence(evidence)
	err := p.write(context.WithoutCancel(ctx), func(tx *store.Tx) error { return p.recordRefusal(tx, e, doc, why) })
	if errors.Is(err, errAgain) {
		return err
	}
	return why // if it could not be recorded, it is refused all the same
}

func (p *passage) recordRefusal(tx *store.Tx, e ledger.Event, evidence []byte, why *action.Refusal) error {
	row, err := tx.Run(e.Run)
	if err != nil {
		return err
	}
	if final := slices.Contains([]action.Cause{action.Denied, action.Invalid, action.Spent, action.Shadowing}, why.Cause); final {
		if err := p.skipApproval(tx, row, why); err != nil {
			return err
		}
	}
	// Clients retry on their own when a budget is spent or their run is over. One entry says it all.
	var fold string
	if why.Cause == action.Ended || row.Status != store.Running {
		fold = "ended"
	} else if why.Cause == action.Spent && e.Door == action.Model {
		fold = e.Tool + " " + e.Rule
	}
	if fold != "" && fold == row.Folded {
		return nil
	}
	if row.Folded = fold; why.Cause != action.Shadowing {
		row.Refusals++
	}
	tx.SaveRun(row)
	tx.Append(e)
	if evidence != nil {
		tx.Keep(evidence, p.retention())
	}
	if agent, _ := p.run.lineage[0].Policy.Agent(e.Agent); row.Refusals >= agent.Limits.Refusals && row.Status == store.Running {
		_, err = p.End(tx, e.Run, store.Stopped, fmt.Sprintf("stopped by limits.refusals, after %d", row.Refusals))
	}
	return err
}

// clip bounds a name or an object that came from outside.
func clip(text string) string { return clipTo(text, 256) }

func clipTo(text string, n int) string {
	if len(text) <= n {
		return text
	}
	return strings.ToValidUTF8(text[:n], "") + "…"
}
