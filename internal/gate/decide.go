package gate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// An Answer is a person's decision on one request.
type Answer struct {
	ID       string          `json:"id" doc:"The request."`
	Decision config.Decision `json:"decision" doc:"edit replaces the arguments, clears the votes, and approves."`
	// Version, if not zero, binds the answer to the request as the person saw it.
	Version   int            `json:"version,omitzero" doc:"The version of the request that was shown. If it has changed since, nothing is decided."`
	Arguments jsontext.Value `json:"arguments,omitzero" doc:"All the new arguments, for edit."`
	Message   string         `json:"message,omitzero" doc:"What to tell the agent."`
}

// Decide stores a person's answer. It dispatches nothing: the node that the agent
// is talking to does that. An edit that the policy refuses changes nothing, and
// the error is the [*action.Refusal].
func (g *Gate) Decide(ctx context.Context, by identity.Actor, answer Answer) (a *Approval, err error) {
	if err := g.sweepApprovals(ctx); err != nil {
		return nil, err
	}
	var edited *policy.Decision
	if answer.Decision == config.Edit {
		if edited, err = g.judgeEdit(ctx, by, answer); err != nil {
			return nil, err
		}
	}
	err = g.Store.Write(ctx, func(tx *store.Tx) error {
		b, err := g.BenchIn(tx)
		if err != nil {
			return err
		}
		if a, err = approvals.Get(tx.Reader, answer.ID); err != nil {
			return err
		}
		if err := a.accepts(b.Policy, by, answer); err != nil {
			return err
		}
		if edited != nil {
			if err := wouldFit(tx, edited, nil); err != nil {
				return err
			}
			g.edit(a, by, edited)
		}
		return g.vote(tx, b.Policy, a, by, answer)
	})
	return a, err
}

// accepts says why the request does not take this answer from this person, or nil.
func (a *Approval) accepts(p *policy.Policy, by identity.Actor, answer Answer) error {
	switch {
	case a.State == Expired:
		return fmt.Errorf("%w: %s has expired; the agent must ask again", ErrConflict, a.ID)
	case a.State != Waiting && (a.State != Approved || answer.Decision != config.Reject): // until it runs, it can still be rejected
		return fmt.Errorf("%w: %s is already decided: it is %s", ErrConflict, a.ID, a.State)
	case by.Method == identity.Asserted && !p.Config.Approvals.TrustAsserted:
		return fmt.Errorf("%w: a name given with --as does not count; decide as yourself, or set approvals.trust_asserted", ErrForbidden)
	case !a.MayDecide(p, by):
		return fmt.Errorf("%w: %s may not decide %s; it needs %s", ErrForbidden, by.Name, a.ID, strings.Join(a.Lacking(p), ", and "))
	case answer.Version != 0 && answer.Version != a.Version:
		return fmt.Errorf("%w: %s has changed since it was shown; look at it again", ErrConflict, a.ID)
	case !slices.Contains(a.Decisions, answer.Decision):
		return fmt.Errorf("%w: %s allows only %v", ErrForbidden, a.ID, a.Decisions)
	case answer.Decision == config.Respond && strings.TrimSpace(answer.Message) == "":
		return fmt.Errorf("%w: a response needs a message", ErrConflict)
	case answer.Decision == config.Approve && slices.ContainsFunc(a.Votes, func(v Vote) bool { return v.By.Is(by) }):
		return fmt.Errorf("%w: %s has approved %s already; it still needs %s", ErrConflict, by.Name, a.ID, strings.Join(a.Lacking(p), ", and "))
	}
	return nil
}

// judgeEdit takes edited arguments through mandate, schema and policy, as a new call.
func (g *Gate) judgeEdit(ctx context.Context, by identity.Actor, answer Answer) (*policy.Decision, error) {
	r := g.Store.Read(ctx)
	a, err := approvals.Get(r, answer.ID)
	if err != nil {
		return nil, err
	}
	row, err := r.Run(a.Run)
	if err != nil {
		return nil, err
	}
	run, err := g.Run(ctx, a.Run)
	if err != nil {
		return nil, err
	}
	b, err := g.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.accepts(b.Policy, by, answer); err != nil { // before the policy's reasons are shown to anyone
		return nil, err
	}
	if len(answer.Arguments) == 0 {
		return nil, fmt.Errorf("%w: an edit needs the new arguments", ErrConflict)
	}
	// Judged at the time of asking, since a proposal outlives its mandate.
	d := run.Judge().Decide(g.Tools.Prepare(run, a.Tool, answer.Arguments).Action, policy.Situation{Now: a.Created, Labels: row.Labels})
	if d.Verdict <= action.Shadow {
		return nil, d.Refusal()
	}
	return d, nil
}

func (g *Gate) edit(a *Approval, by identity.Actor, d *policy.Decision) {
	if a.Original == nil {
		a.Original = a.Arguments
	}
	g.describe(a, d)
	a.Votes, a.EditedBy, a.Preview, a.Unseen = nil, by.Name, "", true
	a.Version++
}

func (g *Gate) vote(tx *store.Tx, p *policy.Policy, a *Approval, by identity.Actor, answer Answer) error {
	e, err := a.event(tx, ledger.ApprovalDecided)
	if err != nil {
		return err
	}
	vote, waited := Vote{by, answer.Decision, tx.Now}, a.State == Waiting
	a.Message = clipTo(g.Vault.Redact(answer.Message), 64<<10)
	switch answer.Decision {
	case config.Reject:
		a.State, a.Votes, a.Closed = Rejected, []Vote{vote}, tx.Now
	case config.Respond:
		a.State, a.Votes, a.Closed = Responded, []Vote{vote}, tx.Now
	default:
		if a.Votes = append(a.Votes, vote); len(a.Lacking(p)) == 0 {
			a.State = Approved
		}
	}
	if waited && a.State != Waiting {
		tx.Tally(a.Tenant, store.Tally{Decided: 1, Waited: tx.Now.Sub(a.Created)})
	}
	approvals.Put(tx, a)
	e.Actor, e.Identified, e.Verdict, e.Outcome = by.Name, by.How(), string(answer.Decision), string(a.State)
	tx.Append(e)
	evidence := ledger.Evidence{Detail: a.Message}
	if answer.Decision == config.Edit {
		evidence.Arguments = a.Arguments
	}
	g.Keep(tx, evidence, a.Retention.Time())
	return nil
}
