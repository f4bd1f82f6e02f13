package api

import (
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// maxKin bounds a tree. The list of runs has the rest, by parent.
const maxKin = 200

// Kin is a run in a tree.
type Kin struct {
	Run
	Children  []*Kin `json:"children" doc:"Oldest first."`
	Retriable bool   `json:"retriable,omitzero" doc:"A node could run it again."`
	More      bool   `json:"more,omitzero" doc:"It may have children that are left out. List them by parent."`
}

// Tree returns the runs that share a run's first ancestor. They all have the same person and tenant.
var Tree = define("GET /runs/{id}/tree", Member, "The tree of runs that a run belongs to, from its root.", func(c *call, id RunID) (*Kin, error) {
	run, err := c.run(id.ID, Auditor)
	for err == nil && run.Mandate.Parent() != "" {
		run, err = c.run(run.Mandate.Parent(), Auditor)
	}
	if err != nil {
		return nil, err
	}
	all := []*Kin{{Run: summarise(run), Retriable: Retriable(run)}}
	for i := 0; i < len(all); i++ {
		parent, room := all[i], maxKin-len(all)
		children, err := c.Runs(store.RunFilter{Parent: parent.ID, Limit: room + 1})
		if err != nil {
			return nil, err
		}
		parent.More = len(children) > room
		for _, child := range slices.Backward(children[:min(len(children), room)]) {
			parent.Children = append(parent.Children, &Kin{Run: summarise(child)})
		}
		all = append(all, parent.Children...)
	}
	return all[0], nil
})

// An Allowance is one of a run's own limits, and how much of it is used.
type Allowance struct {
	Limit string        `json:"limit"`
	Used  action.Amount `json:"used" doc:"By the run and its children, with what calls in flight have reserved."`
	Max   action.Amount `json:"max" doc:"The lower of the mandate's and the current policy's."`
}

// Budget lists a run's limits.
var Budget = define("GET /runs/{id}/budget", Member, "How much of its own limits a run has used.", func(c *call, id RunID) (page Page[Allowance], err error) {
	run, err := c.run(id.ID, Auditor)
	if err != nil {
		return page, err
	}
	granted, err := c.Gate.PolicyVersion(c.Reader, run.Mandate.PolicyVersion())
	if err != nil {
		return page, err
	}
	binding := []*policy.Policy{granted}
	if run.Status == store.Running {
		binding = append(binding, c.bench.Policy)
	}
	for _, p := range binding {
		agent, _ := p.Agent(run.Mandate.Agent())
		for _, l := range policy.RunLimits(agent.Limits) {
			counter, err := c.Counter(policy.RunCounter(l, run.ID()))
			if err != nil {
				return page, err
			}
			if i := slices.IndexFunc(page.Items, func(a Allowance) bool { return a.Limit == l.Name }); i < 0 {
				page.Items = append(page.Items, Allowance{l.Name, action.Amount{Decimal: counter.Used(time.Now()).Add(counter.Held)}, l.Max})
			} else if l.Max.LessThan(page.Items[i].Max.Decimal) {
				page.Items[i].Max = l.Max
			}
		}
	}
	return page, nil
})
