package api

import (
	"fmt"
	"slices"
	"time"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A Run is one entry of the list of runs.
type Run struct {
	ID       string         `json:"id"`
	Agent    string         `json:"agent"`
	Status   store.Status   `json:"status"`
	Parent   string         `json:"parent"`
	Actor    string         `json:"actor"`
	Task     string         `json:"task,omitzero"`
	Tenant   string         `json:"tenant,omitzero"`
	Reason   string         `json:"reason,omitzero"`
	Labels   []action.Label `json:"labels,omitzero"`
	Refusals int64          `json:"refusals,omitzero"`
	Started  time.Time      `json:"started"`
	Finished time.Time      `json:"finished,omitzero"`
	Expires  time.Time      `json:"expires"`
}

func summarise(r store.Run) Run {
	m := r.Mandate
	return Run{r.ID(), m.Agent(), r.Status, m.Parent(), m.Person(), m.Scene("task"), m.Scene("tenant"), r.Reason, r.Labels, r.Refusals, r.Started, r.Finished, m.Expires()}
}

// RunsQuery selects runs.
type RunsQuery struct {
	Agent  string       `json:"agent,omitzero" doc:"Only this agent's."`
	Person string       `json:"person,omitzero" doc:"Only this person's."`
	Status store.Status `json:"status,omitzero" doc:"Only those with this status."`
	Parent string       `json:"parent,omitzero" doc:"Only this run's children."`
	Paging
}

// Runs lists the runs that the caller may see, newest first.
var Runs = define("GET /runs", Member, "List runs, newest first.", func(c *call, q RunsQuery) (page Page[Run], err error) {
	if err := oneOf("status", q.Status); err != nil {
		return page, err
	}
	f := store.RunFilter{Agent: q.Agent, Status: q.Status, Parent: q.Parent, Tenant: c.actor.Tenant, Before: q.Cursor, Limit: q.size()}
	if !c.has(Auditor) {
		if q.Person != "" && !c.actor.Named(q.Person) {
			return page, nil
		}
		q.Person = c.actor.Name
	}
	if q.Person != "" {
		f.Person = identity.Actor{Name: q.Person}.Key()
	}
	runs, err := c.Runs(f)
	if len(runs) == f.Limit {
		page.Next = runs[len(runs)-1].Seq
	}
	for _, run := range runs {
		if c.reaches(Auditor, run.Mandate.Terms().Actor, run.Mandate.Scene("tenant")) {
			page.Items = append(page.Items, summarise(run))
		}
	}
	return page, err
})

// oneOf checks a name that is given against those that its type has.
func oneOf[T interface {
	~string
	config.Enum
}](kind string, value T) error {
	if value != "" && !slices.Contains(value.Values(), string(value)) {
		return fmt.Errorf("%w: %s", ErrInvalid, config.Unknown(kind, string(value), value.Values()))
	}
	return nil
}

// A RunID names a run by its id, or by the start of it.
type RunID struct {
	ID string `json:"id" doc:"The run."`
}

// A Grant asks for a mandate for an agent that runs elsewhere.
type Grant struct {
	Agent string            `json:"agent" doc:"The agent."`
	Scene map[string]string `json:"scene,omitempty" doc:"Scene keys beside the pinned ones."`
	Input string            `json:"input,omitzero" doc:"What it is asked to do. It is kept as evidence."`
}

// Granted is a new run, and the token that opens its doors.
type Granted struct {
	Run     string    `json:"run"`
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// StartRun accepts a mandate.
var StartRun = define("POST /runs", Member, "Accept a mandate for an agent, and return its token.", func(c *call, g Grant) (Granted, error) {
	return c.grant(c.application(g, "grant"))
})

// Launch runs an agent or a workflow in this node's own sandbox.
var Launch = define("POST /launch", Member, "Run an agent or a workflow on this node, without waiting. Its receipt will have its output.", func(c *call, g Grant) (RunID, error) {
	id, err := c.Detach(c, c.application(g, "run"))
	return RunID{id}, err
})

func (c *call) application(g Grant, command string) gate.Application {
	return gate.Application{Launch: gate.Launch{Input: g.Input}, Admit: account.Admit,
		Application: policy.Application{Actor: c.actor, Agent: g.Agent, Scene: g.Scene, Basis: mandate.Basis{Ground: mandate.Command, Of: command}}}
}

func (c *call) grant(app gate.Application) (Granted, error) {
	run, err := c.Gate.Accept(c, app)
	if err != nil {
		return Granted{}, err
	}
	return Granted{run.Run(), run.Token().Reveal(), run.Expires()}, nil
}

// An Ending says how a run that runs elsewhere went.
type Ending struct {
	RunID
	Failed bool `json:"failed,omitzero" doc:"Whether the agent failed."`
}

// FinishRun ends a run that was granted.
var FinishRun = define("POST /runs/{id}/finish", Member, "End a run whose agent is done.", func(c *call, e Ending) (None, error) {
	run, err := c.run(e.ID, Admin)
	if err != nil {
		return None{}, err
	}
	if run.Node != "" || hosted(run) {
		return None{}, fmt.Errorf("%w: writ runs %s itself, and will say how it went; use `writ stop` to end it", gate.ErrConflict, run.ID())
	}
	status := store.Succeeded
	if e.Failed {
		status = store.Failed
	}
	return None{}, c.Gate.Finish(c, run.ID(), status, "as reported by "+c.actor.Name)
})
