package api

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
)

// A Question is a call that nobody has made.
type Question struct {
	Agent     string            `json:"agent" doc:"The agent that would call."`
	Tool      string            `json:"tool" doc:"A tool or a model."`
	Arguments jsontext.Value    `json:"arguments,omitzero" doc:"Its arguments."`
	Scene     map[string]string `json:"scene,omitempty" doc:"Scene keys beside the pinned ones."`
	Labels    []action.Label    `json:"labels,omitzero" doc:"Labels that the run would have."`
	As        string            `json:"as,omitzero" doc:"The run's person, if not the caller. It takes the role auditor."`
}

// An Explanation is a verdict, and how each layer came to it.
type Explanation struct {
	policy.Ruling
	Risk   action.Risk    `json:"risk,omitzero"`
	Needs  []policy.Need  `json:"needs,omitzero"`
	Layers []policy.Layer `json:"layers"`
	// Matched names the rules that matched.
	Matched []string `json:"matched,omitzero"`
	// Limits and Hooks name what the gate would also check, which depends on the moment.
	Limits []string `json:"limits,omitzero"`
	Hooks  []string `json:"hooks,omitzero"`
}

// Explain judges a call with the evaluator that the gate uses, and does nothing.
var Explain = define("POST /explain", Member, "Show each layer's verdict on a call.", func(c *call, q Question) (Explanation, error) {
	if _, err := c.policy(); err != nil {
		return Explanation{}, err
	}
	actor := c.actor
	if q.As != "" {
		if !c.has(Auditor) {
			return Explanation{}, fmt.Errorf("%w: explaining for another person takes the role auditor", gate.ErrForbidden)
		}
		actor = identity.Actor{Name: q.As, Method: identity.Asserted, Tenant: c.actor.Tenant}
	}
	e, err := c.explain(c.bench, actor, q)
	if typo := unknownTool(c.bench.Policy, q.Tool); typo != "" && c.has(Inspector) {
		e.Detail = typo
	}
	return e, err
})

// unknownTool says so if a name is neither a tool's nor a model's.
func unknownTool(p *policy.Policy, name string) string {
	if _, _, isModel := p.Model(name); isModel || p.Tool(name) != nil {
		return ""
	}
	var names []string
	for _, tool := range p.Tools() {
		names = append(names, tool.Name)
	}
	return config.Unknown("tool", name, names)
}

func (s *Service) explain(b policy.Bench, actor identity.Actor, q Question) (Explanation, error) {
	now, p := time.Now(), b.Policy
	m, err := b.Draw(policy.Application{Actor: actor, Agent: q.Agent, Scene: q.Scene, Basis: mandate.Basis{Ground: mandate.Command}}, now)
	if errors.Is(err, policy.ErrUnknownAgent) {
		return Explanation{}, err
	} else if err != nil {
		refused := policy.Ruling{Rule: policy.ByMandate, Reason: err.Error()}
		return Explanation{Ruling: refused, Layers: []policy.Layer{{Layer: "mandate", Agent: q.Agent, Policy: p.Version, Ruling: refused}}}, nil
	}
	a := action.Action{Tool: q.Tool, Args: q.Arguments, Resolve: s.resolver(p.Config, p.Config.Agents[q.Agent].Grants)}
	if _, _, isModel := p.Model(q.Tool); isModel && p.Tool(q.Tool) == nil {
		a.Door = action.Model
	}
	d := b.Judge(policy.Standing{Mandate: m, Policy: p}).Decide(a, policy.Situation{Now: now, Labels: q.Labels, Explain: true})
	e := Explanation{Ruling: d.Ruling, Risk: d.Risk, Layers: d.Layers, Matched: d.Matched}
	if d.Verdict > action.Shadow {
		e.Needs = d.Needs
		for _, charge := range d.Charges {
			e.Limits = append(e.Limits, charge.Name)
		}
		for _, hook := range d.Hooks {
			e.Hooks = append(e.Hooks, hook.Name)
		}
	}
	return e, nil
}

func (s *Service) resolver(c *config.Config, grants ...config.Grants) func(string) (string, error) {
	if s.Resolver == nil {
		return nil
	}
	return s.Resolver(c, grants...)
}
