package api

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A Standing is an agent's level, and what it has shown at that level.
type Standing struct {
	Agent string `json:"agent"`
	// Level is in force: the lower of File and Ceiling.
	Level   action.Autonomy `json:"level"`
	File    action.Autonomy `json:"file"`
	Ceiling action.Autonomy `json:"ceiling,omitzero"`
	// Since and Why tell of the last change of the ceiling. Only runs since then count.
	Since    time.Time    `json:"since,omitzero"`
	Why      string       `json:"why,omitzero"`
	Evidence audit.Record `json:"evidence"`
	// Next is the level that a promotion would give, and Lacking what stands in its way.
	Next    action.Autonomy `json:"next,omitzero"`
	Lacking []string        `json:"lacking,omitzero"`
}

// AgentsQuery selects agents.
type AgentsQuery struct {
	Agent string `json:"agent,omitzero" doc:"Only this agent."`
}

// Autonomy lists each agent's standing.
var Autonomy = define("GET /agents", Inspector, "Each agent's autonomy, and the evidence for more.", func(c *call, q AgentsQuery) (page Page[Standing], err error) {
	p, err := c.policy()
	if err != nil {
		return page, err
	}
	names := config.Names(p.Config.Agents)
	if q.Agent != "" {
		names = []string{q.Agent}
	}
	for _, name := range names {
		s, err := standing(c.Reader, c.bench, name)
		if err != nil {
			return page, err
		}
		page.Items = append(page.Items, s)
	}
	return page, nil
})

func knownAgent(b policy.Bench, name string) (config.Agent, error) {
	if b.Policy == nil {
		return config.Agent{}, gate.ErrNoPolicy
	}
	agent, ok := b.Policy.Config.Agents[name]
	if !ok {
		return agent, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("agent", name, config.Names(b.Policy.Config.Agents)))
	}
	return agent, nil
}

func standing(r store.Reader, b policy.Bench, name string) (Standing, error) {
	agent, err := knownAgent(b, name)
	if err != nil {
		return Standing{}, err
	}
	s := Standing{Agent: name, File: agent.Autonomy, Ceiling: b.Ceilings[name]}
	s.Level, _ = b.InForce(name)
	var since int64
	for e, err := range r.Events(store.Filter{Agent: name, Type: ledger.AutonomyChanged, Newest: true}) {
		if err != nil {
			return s, err
		}
		since, s.Since, s.Why = e.Seq, e.Time, e.Reason
		break
	}
	promotion := cmp.Or(agent.Promotion, &config.Promotion{})
	if s.Evidence, err = audit.RecordOf(r, name, s.Level, promotion.Tasks, since); err != nil || s.Ceiling == "" || s.Ceiling == action.Trusted {
		return s, err
	}
	s.Next = s.Ceiling.Step(1)
	switch threshold := promotion.To(s.Next); {
	case s.Level != s.Ceiling:
		s.Lacking = []string{fmt.Sprintf("it has not run as %s yet; raise autonomy in the file", s.Ceiling)}
	case threshold != nil:
		s.Lacking = s.Evidence.Lacking(threshold)
	case agent.Promotion != nil:
		s.Lacking = []string{fmt.Sprintf("the config has no threshold for %s", s.Next)}
	}
	open, err := gate.Incidents().Count(r, store.Query{Key: name, State: gate.IncidentOpen})
	if open > 0 {
		s.Lacking = append(s.Lacking, "an incident is open")
	}
	return s, err
}

// A Step moves an agent's ceiling by one level.
type Step struct {
	Agent  string `json:"agent" doc:"The agent."`
	Reason string `json:"reason,omitzero" doc:"Why. A promotion with a reason overrides the thresholds, on the record."`
}

// Promote raises an agent's ceiling by one level, if its evidence meets the threshold.
var Promote = define("POST /agents/{agent}/promote", Operator, "Raise an agent's ceiling by one level.", func(c *call, step Step) (Standing, error) {
	return c.moveCeiling(step.Agent, func(s Standing, e *ledger.Event) (action.Autonomy, error) {
		switch reason := strings.TrimSpace(step.Reason); {
		case s.Next == "":
			return "", fmt.Errorf("%w: no ceiling holds %s back; its autonomy is what the file says", gate.ErrConflict, s.Agent)
		case len(s.Lacking) == 0:
			e.Verdict, e.Reason = "promote", fmt.Sprintf("promoted by %s on the evidence of %s", c.actor.Name, display.Count(s.Evidence.Runs, "run"))
		case reason != "":
			e.Verdict, e.Reason = "override", fmt.Sprintf("promoted by %s, overriding (%s): %s", c.actor.Name, strings.Join(s.Lacking, "; "), reason)
		default:
			return "", fmt.Errorf("%w: %s has not earned %s: %s. An override takes --override REASON", gate.ErrConflict, s.Agent, s.Next, strings.Join(s.Lacking, "; "))
		}
		return s.Next, nil
	})
})

// Demote lowers an agent's ceiling to one level below that in force, for live runs too.
var Demote = define("POST /agents/{agent}/demote", Operator, "Lower an agent's autonomy by one level, at once.", func(c *call, step Step) (Standing, error) {
	return c.moveCeiling(step.Agent, func(s Standing, e *ledger.Event) (action.Autonomy, error) {
		e.Verdict, e.Reason = "demote", strings.TrimSuffix(fmt.Sprintf("demoted by %s: %s", c.actor.Name, step.Reason), ": ")
		return s.Level.Step(-1), nil
	})
})

func (c *call) moveCeiling(agent string, decide func(Standing, *ledger.Event) (action.Autonomy, error)) (Standing, error) {
	control, err := c.Control()
	if err != nil {
		return Standing{}, err
	}
	b, err := c.Gate.Refresh(c)
	if err != nil {
		return Standing{}, err
	}
	s, err := standing(c.Reader, b, agent)
	if err != nil {
		return s, err
	}
	e := gate.ActBy(c.actor, ledger.AutonomyChanged)
	to, err := decide(s, &e)
	if err != nil {
		return s, err
	}
	e.Reason = c.Gate.Vault.Redact(e.Reason)
	err = c.Gate.Store.Write(c, func(tx *store.Tx) error {
		if now, err := tx.Control(); err != nil || now.Revision != control.Revision { // such as by an incident
			return cmp.Or(err, fmt.Errorf("%w: the policy or a ceiling changed meanwhile; try again", gate.ErrConflict))
		}
		gate.SetCeiling(tx, agent, s.Level, to, e)
		return nil
	})
	if err == nil {
		b, err = c.Gate.Refresh(c)
	}
	if err != nil {
		return s, err
	}
	return standing(c.Reader, b, agent)
}

// A Mark is a person's judgement of a run's work.
type Mark struct {
	RunID
	Accepted bool   `json:"accepted" doc:"Whether the work was good."`
	Message  string `json:"message,omitzero" doc:"Why."`
}

// MarkRun records whether a person accepts a run's work. The latest mark counts.
var MarkRun = define("POST /runs/{id}/mark", Member, "Mark a finished run's work as accepted or not.", func(c *call, m Mark) (None, error) {
	run, err := c.run(m.ID, Admin)
	if err != nil {
		return None{}, err
	} else if run.Status == store.Running {
		return None{}, fmt.Errorf("%w: %s is still running", gate.ErrConflict, run.ID())
	}
	e := gate.EventBy(c.actor, run.Mandate, ledger.RunMarked)
	if e.Outcome = audit.NotAccepted; m.Accepted {
		e.Outcome = audit.Accepted
	}
	return None{}, c.Gate.Record(c, e, ledger.Evidence{Detail: m.Message})
})

// LearnQuery says whose work to learn from.
type LearnQuery struct {
	Agent string    `json:"agent" doc:"The agent."`
	Task  string    `json:"task,omitzero" doc:"Only runs with this task."`
	Since time.Time `json:"since,omitzero" doc:"Only from this time on."`
}

// Learn drafts the least grants that cover an agent's recorded work.
var Learn = define("GET /agents/{agent}/learn", Inspector, "Draft the least grants that cover an agent's recorded work.", func(c *call, q LearnQuery) (*audit.Learned, error) {
	if _, err := knownAgent(c.bench, q.Agent); err != nil {
		return nil, err
	}
	return audit.Learn(c.Reader, c.bench, c.resolver(c.bench.Policy.Config), q.Agent, store.Filter{Task: q.Task, Since: q.Since})
})
