package api

import (
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// Bounds on a plan.
const (
	defaultReplay = 20_000
	maxListed     = 1000
)

// A Proposal is a draft to compare with the policy in force.
type Proposal struct {
	Draft
	Events int64 `json:"events,omitzero" doc:"How many of the latest events to replay. The default is 20000."`
	// Progress is told how many events of how many are done.
	Progress func(done, total int64) `json:"-"`
}

// A Flip is an action that would get another verdict.
type Flip struct {
	// ID is the action's, or its approval's.
	ID    string         `json:"id"`
	Run   string         `json:"run"`
	Agent string         `json:"agent"`
	Tool  string         `json:"tool"`
	From  action.Verdict `json:"from"`
	To    action.Verdict `json:"to"`
	Rule  string         `json:"rule"`
}

// Planned is what applying a draft would do.
type Planned struct {
	Checked
	Changes  []policy.Change        `json:"changes"`
	Ceilings []policy.CeilingChange `json:"ceilings"`

	// Replayed actions were judged under both policies, and Flipped of them differ. Flips lists the first 1000.
	Replayed int    `json:"replayed"`
	Flipped  int    `json:"flipped"`
	Flips    []Flip `json:"flips"`
	// NotReplayed counts actions whose verdict depends on arguments that were not kept, and Older the events before the replay.
	NotReplayed int   `json:"not_replayed"`
	Older       int64 `json:"older"`

	// Runs are the live runs that a change bears on, and Approvals the waiting requests that would be refused or need more.
	Runs      []string `json:"runs"`
	Approvals []Flip   `json:"approvals"`
}

// Widens reports whether anything might be allowed that is not now.
func (p Planned) Widens() bool {
	return slices.ContainsFunc(p.Changes, func(c policy.Change) bool { return c.Direction == policy.Widens }) ||
		slices.ContainsFunc(p.Flips, func(f Flip) bool { return f.To > f.From })
}

// Plan compares a draft with the policy in force, and changes nothing.
var Plan = define("POST /policy/plan", Operator, "What applying a config would widen, narrow and touch.", func(c *call, p Proposal) (plan Planned, err error) {
	var next *policy.Policy
	if next, plan.Checked, err = c.compile(p.Draft); err != nil {
		return plan, err
	}
	var after policy.Bench
	if after, plan.Ceilings = c.bench.After(next); c.bench.Policy == nil {
		nothing := *next.Config
		nothing.Agents = nil
		plan.Changes = policy.New(policy.Source{Config: &nothing, Catalogs: next.Catalogs}).Compare(next)
		return plan, nil
	}
	plan.Changes = c.bench.Policy.Compare(next)
	if err := c.replay(&plan, after, p); err != nil {
		return plan, err
	}
	if err := c.touchedRuns(&plan); err != nil {
		return plan, err
	}
	return plan, c.touchedApprovals(&plan, after)
})

func (c *call) replay(plan *Planned, after policy.Bench, p Proposal) error {
	size, err := c.Size()
	if err != nil {
		return err
	}
	if p.Events <= 0 {
		p.Events = defaultReplay
	}
	plan.Older = max(0, size-p.Events)
	was := audit.Retrial{Bench: c.bench, Resolve: c.resolver(c.bench.Policy.Config)}
	is := audit.Retrial{Bench: after, Resolve: c.resolver(after.Policy.Config)}
	was.Bench.Digest, is.Bench.Digest = nil, nil
	for past, err := range audit.History(c.Reader, store.Filter{After: plan.Older}) {
		if err != nil {
			return err
		} else if p.Progress != nil {
			p.Progress(past.Seq-plan.Older, size-plan.Older)
		}
		from, fromKnown := was.Judge(past)
		to, toKnown := is.Judge(past)
		if !fromKnown && toKnown && to.Verdict == action.Deny { // then what it got at the time will do
			fromKnown = from.Verdict.UnmarshalText([]byte(past.Verdict)) == nil
		}
		if !fromKnown || !toKnown {
			plan.NotReplayed++
			continue
		}
		if plan.Replayed++; from.Verdict != to.Verdict {
			if plan.Flipped++; len(plan.Flips) < maxListed {
				plan.Flips = append(plan.Flips, Flip{past.Action, past.Run, past.Agent, past.Tool, from.Verdict, to.Verdict, to.Rule})
			}
		}
	}
	return nil
}

func (c *call) touchedRuns(plan *Planned) error {
	live, err := c.Runs(store.RunFilter{Status: store.Running})
	touched := map[string]bool{}
	for _, run := range slices.Backward(live) { // parents first, since a child is judged as each of them
		agent := run.Mandate.Agent()
		touched[run.ID()] = touched[run.Mandate.Parent()] ||
			slices.ContainsFunc(plan.Ceilings, func(c policy.CeilingChange) bool { return c.Agent == agent && c.To != c.From }) ||
			slices.ContainsFunc(plan.Changes, func(c policy.Change) bool {
				return c.Direction != policy.Neither && (len(c.Agents) == 0 || config.AnyGlob(c.Agents, agent))
			})
		if touched[run.ID()] {
			plan.Runs = append(plan.Runs, run.ID())
		}
	}
	return err
}

func (c *call) touchedApprovals(plan *Planned, after policy.Bench) error {
	for _, state := range []gate.State{gate.Waiting, gate.Approved} {
		open, err := gate.Approvals().List(c.Reader, store.Query{State: string(state)})
		if err != nil {
			return err
		}
		for _, a := range open {
			run, err := c.Run(a.Run)
			if err != nil {
				return err
			}
			lineage, err := c.Gate.Lineage(c.Reader, run.Mandate)
			if err != nil {
				return err
			}
			call := action.Action{Door: a.Door, Tool: a.Tool, Args: a.Arguments, Object: a.Object, Resolve: c.resolver(after.Policy.Config)}
			d := after.Judge(lineage...).Decide(call, policy.Situation{Now: a.Created.Add(time.Millisecond), Labels: run.Labels})
			if d.Verdict <= action.Shadow || slices.ContainsFunc(d.Needs, func(n policy.Need) bool { return !n.Implied && !slices.ContainsFunc(a.Needs, n.Same) }) {
				plan.Approvals = append(plan.Approvals, Flip{a.ID, a.Run, a.Agent, a.Tool, action.Ask, d.Verdict, d.Rule})
			}
		}
	}
	return nil
}
