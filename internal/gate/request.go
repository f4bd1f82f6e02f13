package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/notify"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// proposalLifetime is how long a proposal waits, unless a rule says.
const proposalLifetime = 7 * 24 * time.Hour

// callKey is the same for the same call in the same run.
func callKey(e ledger.Event) string {
	return strings.Join([]string{e.Run, string(e.Door), e.Tool, e.ToolVersion, e.Input}, " ")
}

// findApproval sets p.approval to the record that governs the call, if there is one.
func (p *passage) findApproval(r store.Reader) error {
	a, err := approvals.Latest(r, store.Query{Key: callKey(p.event(""))})
	if a != nil && a.governs(time.Now(), p.policy().Config.Approvals.Cooldown.Time()) {
		p.approval = a
	}
	return err
}

// checkEarlier looks for an earlier try of the same call that stands in the way:
// one whose outcome is unknown, or one that was held. Most runs have none, and cost no query.
func (p *passage) checkEarlier(tx *store.Tx, row store.Run) error {
	if !slices.Contains(row.Watched, p.d.Tool) {
		return nil
	}
	if err := checkDoubts(tx, callKey(p.event(""))); err != nil || p.approval != nil {
		return err
	}
	if err := p.findApproval(tx.Reader); err != nil || p.approval == nil {
		return err
	}
	return errAgain
}

func watch(tx *store.Tx, run, tool string) error {
	row, err := tx.Run(run)
	if err == nil && !slices.Contains(row.Watched, tool) {
		row.Watched = union(row.Watched, []string{tool})
		tx.SaveRun(row)
	}
	return err
}

// request stores a request for approval, before anyone is told of it. It returns
// errAgain once the call has one, whether new or another caller's.
func (p *passage) request(ctx context.Context, preview Preview) error {
	a := p.newApproval(preview)
	held, evidence := p.event(ledger.ActionHeld), p.evidence(p.asked())
	held.Approval, held.Reason = a.ID, a.Reason
	err := p.write(ctx, func(tx *store.Tx) error {
		row, err := p.stillAsJudged(tx)
		if err == nil {
			err = p.checkEarlier(tx, row)
		}
		if err == nil {
			err = p.checkRoom(tx)
		}
		if err != nil {
			return err
		}
		approvals.Put(tx, a)
		tx.Append(held)
		if evidence != nil {
			tx.Keep(evidence, p.retention())
		}
		announce(tx, p.policy().Config, a)
		return watch(tx, row.ID(), p.d.Tool)
	})
	if err != nil {
		return err
	}
	p.approval = a
	return errAgain
}

// checkRoom keeps people from being asked too much, or for what a limit would refuse anyway.
func (p *passage) checkRoom(tx *store.Tx) error {
	waiting, err := approvals.Count(tx.Reader, store.Query{Run: p.run.Run(), State: string(Waiting)})
	if err != nil {
		return err
	}
	for _, agent := range p.run.Judge().Agents() {
		if waiting >= agent.Limits.Approvals {
			return &action.Refusal{Cause: action.Throttled, Rule: "limits.approvals",
				Reason: fmt.Sprintf("%d requests of this run are waiting already; it has room again when one is decided", waiting)}
		}
	}
	return wouldFit(tx, p.d, p.call.Meter)
}

// wouldFit refuses what a limit has no room for, and will not have soon.
func wouldFit(tx *store.Tx, d *policy.Decision, meter *Meter) error {
	_, err := plan(tx, d, meter)
	if refusal, ok := errors.AsType[*action.Refusal](err); ok && refusal.Cause == action.Throttled || errors.Is(err, errReserved) {
		return nil
	}
	return err
}

func (p *passage) newApproval(preview Preview) *Approval {
	d, e, now := p.d, p.event(""), time.Now().UTC()
	a := &Approval{Key: callKey(e), Retention: config.Duration(p.retention()), Request: Request{
		ID: action.NewID("ap"), State: Waiting, Version: 1, Proposal: d.Verdict == action.Proposal, Run: e.Run, Agent: e.Agent,
		Actor: p.run.Terms().Actor, Tenant: e.Tenant, Action: p.id, Door: d.Door, Tool: e.Tool, ToolVersion: e.ToolVersion,
		Rule: d.Rule, Reason: d.Reason, WayBack: wayBack(d, preview), Created: now,
	}}
	if d.Registered != nil {
		a.Description = clipTo(d.Registered.Definition.String("description"), 1000)
	}
	p.describe(a, d)
	p.show(a, preview)
	lifetime := p.policy().Config.Approvals.Expires.Time()
	if a.Proposal {
		lifetime = proposalLifetime
	}
	var shortest time.Duration
	for _, n := range d.Needs {
		if n.Expires > 0 && (shortest == 0 || n.Expires.Time() < shortest) {
			shortest = n.Expires.Time()
		}
	}
	if a.Expires = now.Add(cmp.Or(shortest, lifetime)); !a.Proposal && a.Expires.After(p.run.Expires()) {
		a.Expires = p.run.Expires()
	}
	return a
}

// describe puts a decision's call into a request.
func (g *Gate) describe(a *Approval, d *policy.Decision) {
	a.Input, a.Risk, a.Object, a.Count = d.Input, d.Risk, clip(g.Vault.Redact(d.Object)), ""
	if d.Records != nil {
		a.Count = d.Records.String()
	}
	if a.Arguments = jsontext.Value(g.Vault.RedactJSON(d.Args)).Clone(); a.Arguments.Compact() != nil {
		a.Arguments = nil
	}
	a.Sealed = g.Store.Key().Seal(a.ID, d.Args)
	a.addNeeds(d.Needs)
}

func (g *Gate) show(a *Approval, preview Preview) {
	a.Preview, a.Basis, a.Unseen = g.Vault.Redact(preview.Text), g.digest([]byte(preview.Basis)), false
}

func wayBack(d *policy.Decision, preview Preview) string {
	switch c := d.Terms(); {
	case c != nil && c.Recovery.Mode == config.Compensate:
		return "`writ undo` calls " + c.Recovery.Tool
	case c != nil && c.Recovery.Mode != "":
		return "a person must compensate by hand"
	case !d.Risk.Changes():
		return "none needed: it changes nothing"
	default:
		return cmp.Or(preview.WayBack, "none is declared")
	}
}

// link returns the console's page for a path, or "" if the config does not say where that is.
func link(c *config.Config, path string) string {
	if c.URL == "" {
		return ""
	}
	return c.URL + path
}

func (r *Request) command() string {
	if !slices.Contains(r.Decisions, config.Approve) {
		return "writ respond " + r.ID + " --message TEXT"
	}
	return "writ approve " + r.ID
}

func announce(tx *store.Tx, c *config.Config, a *Approval) {
	notify.Queue(tx, c, config.OnApprovals, notify.Message{Type: "approval.requested", ID: a.ID, Run: a.Run, Agent: a.Agent, Tool: a.Tool,
		Summary: fmt.Sprintf("%s, run by %s, asks to call %s: %s", a.Agent, a.Actor.Name, a.Tool, a.Reason),
		Expires: a.Expires, Link: link(c, "/approvals/"+a.ID), Command: a.command()})
}

// checkApproval runs in the commit. It makes sure that what is about to run is
// what was approved, by people who still may. If people must look again, it
// reopens the request.
func (p *passage) checkApproval(tx *store.Tx, preview Preview) (reopened bool, err error) {
	a, err := approvals.Get(tx.Reader, p.approval.ID)
	if err != nil {
		return false, err
	}
	if p.approval = a; a.State != Approved || a.Input != p.d.Input {
		return false, errAgain
	}
	changed := a.Basis != p.digest([]byte(preview.Basis))
	switch {
	case !tx.Now.Before(a.Expires):
		return true, expireApprovals(tx, []*Approval{a})
	case p.event("").ToolVersion != a.ToolVersion:
		return false, action.Refuse("approval", "the tool changed after it was approved")
	case changed && !a.Unseen:
		return false, action.Refuse(a.Tool+".preview", "the preview changed after it was approved; call again to ask anew")
	case changed:
		a.Votes = nil
		p.describe(a, p.d)
		p.show(a, preview)
	}
	if a.addNeeds(p.d.Needs); len(a.Lacking(p.policy())) == 0 {
		return false, nil
	}
	a.State = Waiting
	a.Version++
	approvals.Put(tx, a)
	e := p.event(ledger.ActionHeld)
	e.Reason = "it needs another look: the policy, or the edited call's preview, has changed"
	e.Run = a.Run // a proposal's own run keeps its story
	tx.Append(e)
	announce(tx, p.policy().Config, a)
	return true, nil
}

// skipApproval closes the open request of a call that has now been refused for good.
func (p *passage) skipApproval(tx *store.Tx, row store.Run, why *action.Refusal) (err error) {
	var a *Approval
	if p.approval != nil {
		a, err = approvals.Get(tx.Reader, p.approval.ID)
	} else if slices.Contains(row.Watched, p.d.Tool) {
		a, err = approvals.Latest(tx.Reader, store.Query{Key: callKey(p.event(""))})
	}
	switch {
	case err != nil || a == nil:
		return err
	case a.Open():
		return closeApproval(tx, a, Skipped, fmt.Sprintf("refused by %s: %s", why.Rule, why.Reason))
	case p.approval != nil && p.approval.State == Approved:
		// Another caller has run it, which may be why the check failed. Collect its result.
		p.approval = a
		return errAgain
	}
	return nil
}
