package policy

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/mandate"
)

// A seat judges as one mandate's agent, under one policy.
type seat struct {
	policy   *Policy
	terms    mandate.Terms
	agent    config.Agent
	roles    []string
	autonomy action.Autonomy
	// above is how many generations the seat is above the run. It is zero for the run's own.
	above int
	// unseated says why this policy gives the mandate nothing at all.
	unseated string

	mu    sync.Mutex // guards plans
	plans map[planKey]*plan
}

func newSeat(b Bench, p *Policy, m mandate.Mandate, above int) *seat {
	s := &seat{policy: p, terms: m.Terms(), above: above, plans: map[planKey]*plan{}}
	s.roles = p.Roles(s.terms.Actor)
	var defined bool
	s.agent, defined = p.Agent(s.terms.Agent)
	s.autonomy = s.terms.Strength.Min(s.agent.Autonomy).Min(cmp.Or(b.Ceilings[s.terms.Agent], action.Trusted))
	if !defined {
		s.unseated = fmt.Sprintf("the policy no longer has the agent %s", s.terms.Agent)
	} else if s.terms.Parent == "" && s.terms.Basis.Ground != mandate.Proposal && s.terms.Basis.Ground != mandate.Undo && !mayStart(s.agent, s.roles) {
		s.unseated = fmt.Sprintf("%s no longer has a role that may run %s", s.terms.Actor.Name, s.terms.Agent)
	}
	return s
}

// Unseated says why the run may do nothing at all any more, or "".
func (j *Judge) Unseated() string {
	for _, s := range j.seats {
		if s.unseated != "" {
			return s.unseated
		}
	}
	return ""
}

// passesOn reports whether the seat is a workflow above the run. A workflow has
// no grants of its own to narrow its steps by.
func (s *seat) passesOn() bool {
	_, workflow := s.policy.Config.Workflows[s.terms.Agent]
	return workflow && s.above > 0
}

// A plan holds the entries that can apply to one tool, so that a call costs
// the same however many rules are about other tools.
type plan struct {
	rules  []bound[*rule]
	limits []bound[*limit]
	hooks  []bound[*hook]
}

type planKey struct {
	door action.Door
	tool string
}

func (s *seat) plan(door action.Door, tool string) *plan {
	const most = 4096 // agents choose the names of models that a glob grants
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.plans[planKey{door, tool}]
	if p == nil {
		if len(s.plans) >= most {
			clear(s.plans)
		}
		p = &plan{bind(s.policy.rules, s, door, tool), bind(slices.Concat(s.runLimits(), s.policy.limits), s, door, tool), bind(s.policy.hooks, s, door, tool)}
		// An allow rule that cannot be evaluated lifts nothing, so it need not refuse.
		p.rules = slices.DeleteFunc(p.rules, func(r bound[*rule]) bool { return r.missing != "" && r.entry.Effect == config.Allow })
		s.plans[planKey{door, tool}] = p
	}
	return p
}

// A hearing is one seat's pass over one action.
type hearing struct {
	*Decision
	vars variables
	// ruling is the strictest so far, and needs what it takes to meet it.
	ruling Ruling
	needs  []Need
}

// say takes one layer's ruling, and reports whether the hearing goes on.
func (h *hearing) say(layer string, r Ruling) bool {
	s := h.vars.seat
	if h.request.Explain {
		h.Layers = append(h.Layers, Layer{layer, s.terms.Agent, s.policy.Version, r})
	}
	// Among equals the later layer is named, since it is the more particular.
	if r.Verdict < h.ruling.Verdict || r.Verdict == h.ruling.Verdict && h.yields(r) {
		h.ruling = r
	}
	return r.Verdict != action.Deny
}

func (h *hearing) yields(r Ruling) bool {
	if r.Verdict == action.Allow {
		return slices.Contains([]string{"", ByMandate, ByGrants, BySchema, ByAutonomy}, h.ruling.Rule)
	}
	return h.ruling.Rule == ByAutonomy && r.Verdict == action.Ask
}

func allowed(rule, reason string) Ruling {
	return Ruling{Verdict: action.Allow, Rule: rule, Reason: reason}
}

func denied(rule, format string, args ...any) Ruling {
	return Ruling{Verdict: action.Deny, Rule: rule, Reason: fmt.Sprintf(format, args...)}
}

func unevaluated(rule string, err error) Ruling {
	return Ruling{Verdict: action.Deny, Rule: rule, Reason: "it could not be evaluated", Detail: err.Error()}
}

// decide takes the action through the layers, and narrows d by what they say.
func (s *seat) decide(j *Judge, d *Decision) {
	h := &hearing{Decision: d, vars: variables{request: d.request, seat: s}, ruling: Ruling{Verdict: action.Allow}}
	s.hear(j, h)
	if held := h.ruling.Verdict == action.Ask || h.ruling.Verdict == action.Proposal; held && len(h.needs) == 0 {
		h.needs = []Need{{Rule: h.ruling.Rule, Implied: true}}
	}
	for _, n := range h.needs {
		d.need(n)
	}
	d.Narrow(h.ruling)
}

func (s *seat) hear(j *Judge, h *hearing) {
	if !h.say("mandate", s.inForce(h.Decision)) {
		return
	}
	g := s.grant(j, h.request.Action)
	if g.Verdict == action.Deny {
		h.say("grants", g.Ruling)
		return
	}
	valid := s.validate(g.tool, h.request)
	if valid.Verdict == action.Allow && g.tool != nil && g.tool.builtin != nil && g.tool.builtin.judge != nil && !s.passesOn() && !s.permitsOnly() {
		g.tool.builtin.judge(s, h.request, &g)
	}
	h.Risk = g.risk.Max(h.Risk)
	h.Object = cmp.Or(h.Object, g.object)
	if !h.say("grants", g.Ruling) || !h.say("schema", valid) {
		return
	}
	h.needs = append(h.needs, g.needs...)
	plan := s.plan(h.Door, h.Tool)
	s.applyRules(h, plan, g.risk)
	s.applyContract(h)
	s.applyFlow(h, g)
	if j.bench.Distrust && g.risk.Changes() {
		h.say("ledger", Ruling{Verdict: action.Ask, Rule: ByLedger, Reason: "the ledger failed verification, so every change waits for a person"})
	}
	s.charge(h, plan, g.risk)
	for i := range plan.hooks {
		hook := &plan.hooks[i]
		if applies, err := hook.applies(&h.vars, g.risk); err != nil {
			h.say("hooks", unevaluated(hook.entry.Name, err))
		} else if applies && !slices.ContainsFunc(h.Hooks, hook.entry.Same) {
			h.Hooks = append(h.Hooks, hook.entry.Hook)
		}
	}
}

// permitsOnly reports whether the mandate lists its calls in place of grants,
// as one for an undo does. A proposal must still be granted.
func (s *seat) permitsOnly() bool { return s.terms.Basis.Ground == mandate.Undo }

func (s *seat) inForce(d *Decision) Ruling {
	listed := s.terms.Basis.Ground == mandate.Undo || s.terms.Basis.Ground == mandate.Proposal
	switch {
	case s.unseated != "":
		return denied(ByMandate, "%s", s.unseated)
	case !d.request.Now.Before(s.terms.Expires):
		return denied(ByMandate, "the mandate has expired; a person must start a new run")
	case listed && s.above == 0 && d.Contract == "" && !slices.Contains(s.terms.Only, mandate.Permit{Tool: d.Tool, Input: d.Input}):
		return denied(ByMandate, "the mandate is for other calls")
	}
	return allowed(ByMandate, "in force")
}

func (s *seat) validate(t *Tool, r *request) Ruling {
	if r.Door == action.Model {
		return allowed(BySchema, "the provider validates its own requests")
	}
	args, err := r.args()
	if err == nil && t != nil {
		schema, _ := t.schema() // a tool without one is not granted
		err = schema.validate(args)
	}
	if err != nil {
		return Ruling{Verdict: action.Deny, Rule: BySchema, Reason: "the arguments are not valid", Detail: err.Error()}
	}
	return allowed(BySchema, "the arguments are valid")
}

// applyRules says what the autonomy table and each matching rule say.
func (s *seat) applyRules(h *hearing, p *plan, risk action.Risk) {
	var rulings []Ruling
	table := s.table(risk)
	for i := range p.rules {
		b := &p.rules[i]
		rule := b.entry
		applies, err := b.applies(&h.vars, risk)
		if err != nil {
			rulings = append(rulings, unevaluated(rule.Name, err))
		}
		if !applies {
			continue
		}
		if h.request.Explain && !slices.Contains(h.Matched, rule.Name) {
			h.Matched = append(h.Matched, rule.Name)
		}
		rulings = append(rulings, Ruling{Verdict: rule.Effect.Verdict(), Rule: rule.Name, Reason: cmp.Or(rule.Reason, "the rule says "+string(rule.Effect))})
		if rule.Effect != config.Allow {
			rulings[len(rulings)-1].Detail = b.when.detail(&h.vars)
		}
		switch {
		case rule.Effect == config.Ask:
			h.needs = append(h.needs, Need{Rule: rule.Name, Approval: *cmp.Or(rule.Approval, &config.Approval{})})
		case rule.Effect == config.Allow && table.Verdict == action.Ask && s.autonomy.Rank() >= action.Limited.Rank():
			table = allowed(ByAutonomy, table.Reason+", which the rule "+rule.Name+" lifts")
		}
	}
	h.say("autonomy", table)
	for _, r := range rulings {
		h.say("rules", r)
	}
}

// table is the verdict of risk and autonomy.
func (s *seat) table(risk action.Risk) Ruling {
	r := Ruling{Verdict: action.Ask, Rule: ByAutonomy}
	switch level := s.autonomy; {
	case !risk.Changes(), s.permitsOnly(), // a person has seen each call of an undo
		risk == action.Write && level == action.Limited, risk != action.Critical && level == action.Trusted:
		r.Verdict, r.Reason = action.Allow, "within the agent's autonomy"
	case level == action.Shadowed:
		r.Verdict, r.Reason = action.Shadow, "the agent runs in shadow mode, so nothing was changed"
	case level == action.Suggest && s.terms.Basis.Ground != mandate.Proposal:
		r.Verdict, r.Reason = action.Proposal, "the agent may only suggest changes; a person can carry this one out later"
	default:
		r.Reason = fmt.Sprintf("a %s action by a %s agent needs approval", risk, level)
	}
	return r
}

// applyFlow labels the run by what it touches, and holds what could carry
// private data out at the bidding of untrusted content.
func (s *seat) applyFlow(h *hearing, g grant) {
	if g.risk == action.Sensitive {
		h.gain(action.Private)
	}
	if !g.outward {
		return
	}
	h.gain(action.Untrusted)
	if labels := h.request.Labels; slices.Contains(labels, action.Untrusted) && slices.Contains(labels, action.Private) {
		h.say("flow", Ruling{Verdict: s.policy.Config.Flow.Verdict(), Rule: ByFlow,
			Reason: "the run has read both untrusted content and private data, and this leaves for a third party or the web"})
	}
}

func (s *seat) offers(j *Judge, a action.Action) bool {
	g := s.grant(j, a)
	if s.unseated != "" || g.Verdict == action.Deny {
		return false
	}
	if contract := s.policy.contracts[a.Tool]; named(a.Door) && contract != nil && contract.admits(s).Verdict == action.Deny {
		return false
	}
	risks := []action.Risk{g.risk}
	if g.tool != nil && g.tool.builtin != nil && g.tool.builtin.risks != nil && !s.passesOn() {
		risks = g.tool.builtin.risks(s.agent.Grants)
	}
	rules := s.plan(a.Door, a.Tool).rules
	return slices.ContainsFunc(risks, func(risk action.Risk) bool {
		return !slices.ContainsFunc(rules, func(r bound[*rule]) bool { return r.entry.Effect == config.Deny && r.when == nil && r.coversRisk(risk) })
	})
}
