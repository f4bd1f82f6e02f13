package api

import (
	"fmt"
	"slices"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

// Stop revokes a run, an agent's runs, or all runs.
var Stop = define("POST /stop", Member, "Stop a run with its children, an agent, or everything.", func(c *call, t gate.Target) (gate.Stopped, error) {
	t, err := c.target(t)
	if err != nil {
		return gate.Stopped{}, err
	}
	return c.Gate.Stop(c, c.actor, t)
})

// Resume lets stopped agents start new runs.
var Resume = define("POST /resume", Operator, "Let an agent, or all, start new runs again.", func(c *call, t gate.Target) (None, error) {
	if t.Run != "" {
		return None{}, fmt.Errorf("%w: a stopped run stays stopped; `writ retry` starts a new one", ErrInvalid)
	}
	t, err := c.target(t)
	if err != nil {
		return None{}, err
	}
	return None{}, c.Gate.Resume(c, c.actor, t)
})

func (c *call) target(t gate.Target) (gate.Target, error) {
	if given := slices.DeleteFunc([]bool{t.Run != "", t.Agent != "", t.All}, func(b bool) bool { return !b }); len(given) != 1 {
		return t, fmt.Errorf("%w: name one of a run, --agent and --all", ErrInvalid)
	}
	if t.Run != "" {
		run, err := c.run(t.Run, Admin)
		if p := c.bench.Policy; err != nil && p != nil && c.has(Operator) && slices.Contains(p.Config.AgentNames(), t.Run) {
			err = fmt.Errorf("%w: %s is an agent, not a run; `writ stop --agent %[2]s` stops all its runs", ErrInvalid, t.Run)
		}
		return gate.Target{Run: run.ID()}, err
	}
	if !c.has(Operator) {
		return t, Operator.refusal()
	}
	p, err := c.policy()
	if err != nil || t.All || slices.Contains(p.Config.AgentNames(), t.Agent) {
		return t, err
	}
	// A typo must not pass for a stop. An agent that has left the file may still have runs.
	if runs, err := c.Runs(store.RunFilter{Agent: t.Agent, Limit: 1}); err != nil || len(runs) > 0 {
		return t, err
	}
	return t, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("agent", t.Agent, p.Config.AgentNames()))
}
