package api

import (
	"errors"
	"fmt"
	"slices"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/run"
	"github.com/writ/writ/internal/store"
)

// hosted reports whether a run's agent was sandboxed on its person's machine.
func hosted(row store.Run) bool { return row.Mandate.Hosted() && row.Node == "" }

// A Place is where a run's agent runs.
type Place string

// The places.
const (
	WithCaller Place = "caller"
	OnNode     Place = "node"   // a workflow, or the retry of an agent that ran there
	InClient   Place = "client" // the retry of an MCP client's run
)

// Values lists the places.
func (Place) Values() []string { return []string{"caller", "node", "client"} }

// A Hosting asks for a mandate for an agent that the caller will run, and report on.
type Hosting struct {
	Grant
	Command []string `json:"command,omitzero" doc:"A command to run in place of the agent's own."`
	Retry   string   `json:"retry,omitzero" doc:"An ended run to repeat, in place of all the rest."`
}

// A Brief is all that a machine needs to run an agent.
type Brief struct {
	Place Place `json:"place" doc:"Where the agent runs. Unless that is with the caller, only run is given."`
	Granted
	run.Orders
	Agent   string            `json:"agent"`
	Person  string            `json:"person"`
	Tenant  string            `json:"tenant,omitzero"`
	Input   string            `json:"input,omitzero"`
	Command []string          `json:"command,omitzero"`
	Env     map[string]string `json:"env,omitempty"`
}

// Host accepts a mandate for `writ run --server`.
var Host = define("POST /hosted", Member, "Accept a mandate for an agent that the caller sandboxes, and reports on.", func(c *call, h Hosting) (Brief, error) {
	if h.Retry != "" {
		return c.hostAgain(h.Retry)
	}
	p, err := c.policy()
	if err != nil {
		return Brief{}, err
	}
	app := c.application(h.Grant, "run")
	app.Launch.Command = h.Command
	if _, isWorkflow := p.Config.Workflows[app.Agent]; isWorkflow {
		id, err := c.Detach(c, app)
		return Brief{Place: OnNode, Granted: Granted{Run: id}}, err
	}
	app.Basis.Of = "run --server"
	return c.brief(app)
})

// hostAgain retries a run where it ran.
func (c *call) hostAgain(id string) (Brief, error) {
	if c.actor.Method == identity.Service {
		return Brief{}, fmt.Errorf("%w: only a person retries a run", gate.ErrForbidden)
	}
	row, err := c.run(id, Admin)
	if err != nil {
		return Brief{}, err
	}
	if !hosted(row) {
		place := OnNode
		if account.OfClient(row.Mandate) {
			place = InClient
		}
		again, err := retry(c, RunID{row.ID()})
		return Brief{Place: place, Granted: Granted{Run: again.ID}}, err
	}
	app, err := c.repeat(row)
	if err != nil {
		return Brief{}, err
	}
	if len(app.Launch.Command) > 0 && !c.actor.Is(row.Mandate.Terms().Actor) {
		return Brief{}, fmt.Errorf("%w: %s ran a command of %s's own, which would now run on your machine and your authority; use `writ run %s`",
			gate.ErrForbidden, row.ID(), row.Mandate.Person(), app.Agent)
	}
	return c.brief(app)
}

func (c *call) brief(app gate.Application) (b Brief, err error) {
	cfg := c.bench.Policy.Config
	if c.bench.Policy.MayStart(c.actor, app.Agent) { // anyone else learns only that they may not
		if err := (launch.Agent{Config: cfg, Name: app.Agent, Input: app.Launch.Input, Command: app.Launch.Command}).Check(); err != nil {
			return b, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	app.Hosted = true
	app.Admit = func(tx *store.Tx, m mandate.Mandate) error {
		if err := account.Admit(tx, m); err != nil {
			return err
		}
		run.AwaitHost(tx, m.Run())
		return nil
	}
	accepted, err := c.Gate.Accept(c, app)
	if err != nil {
		return b, err
	}
	cfg = accepted.Lineage()[0].Policy.Config
	b = Brief{Place: WithCaller, Granted: Granted{accepted.Run(), accepted.Token().Reveal(), accepted.Expires()}, Orders: run.OrdersOf(accepted),
		Agent: app.Agent, Person: accepted.Person(), Tenant: accepted.Scene("tenant"), Input: app.Launch.Input, Command: app.Launch.Command}
	if len(b.Command) == 0 {
		b.Command = cfg.Agents[app.Agent].Command
	}
	if b.Env, err = launch.Variables(cfg, app.Agent); err != nil {
		return Brief{}, errors.Join(err, c.Gate.Finish(c, accepted.Run(), store.Failed, "its agent could not be started"))
	}
	return b, nil
}

// A HostReport is a report on one run.
type HostReport struct {
	RunID
	run.Report
}

// ReportRun hears from the machine that hosts a run's agent. A run that is not reported on for 30 seconds is lost.
var ReportRun = define("POST /runs/{id}/report", Member, "Say how a hosted agent is doing, and learn whether it may go on.", func(c *call, r HostReport) (o run.Orders, err error) {
	row, err := c.run(r.ID, Auditor)
	switch {
	case err != nil:
		return o, err
	case !c.actor.Is(row.Mandate.Terms().Actor):
		return o, fmt.Errorf("%w: only %s hosts %s", gate.ErrForbidden, row.Mandate.Person(), row.ID())
	case !slices.Contains([]store.Status{"", store.Succeeded, store.Failed, store.Stopped, store.Expired}, r.Status):
		return o, fmt.Errorf("%w: an agent ends as succeeded, failed, stopped or expired", ErrInvalid)
	}
	if err := run.Hear(c, c.Gate, row, r.Report); err != nil {
		return o, err
	}
	if row, err = c.Run(row.ID()); err != nil || row.Status != store.Running {
		return run.Orders{Status: row.Status, Reason: row.Reason}, err
	}
	live, err := c.Gate.Run(c, row.ID())
	if err != nil {
		return o, err
	}
	return run.OrdersOf(live), nil
})
