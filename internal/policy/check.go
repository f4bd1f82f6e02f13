package policy

import (
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A checker looks for what would load and then do nothing, or the wrong thing.
type checker struct {
	*Policy
	errors, warnings *config.Report
	toolNames        []string
}

// Check compiles every expression, and checks every name against the registry.
// A policy with errors must not be applied. The tools of a server that has never
// been reached are taken on trust.
func (p *Policy) Check() (errors, warnings config.Problems) {
	c := checker{Policy: p, errors: &config.Report{Config: p.Config}, warnings: &config.Report{Config: p.Config}}
	for _, t := range p.Tools() {
		c.toolNames = append(c.toolNames, t.Name)
	}
	c.tools()
	for name, agent := range p.Config.Agents {
		c.agent(config.Key("agents").At(name), agent)
		c.inheritance(name, agent)
	}
	for name, server := range p.Config.Servers {
		c.serverSandbox(config.Key("servers").At(name, "sandbox"), server.Sandbox)
	}
	for _, r := range p.rules {
		i := slices.IndexFunc(p.Config.Rules, func(o config.Rule) bool { return o.Name == r.Name })
		c.match(config.Key("rules").At(i), r.matcher)
	}
	for i, l := range p.limits {
		key := config.Key("limits").At(i)
		c.match(key, l.matcher)
		if l.key != nil && !strings.ContainsAny(l.Per, ".[(") && l.Per != "tool" {
			c.errors.Add(key.At("per"), "%s", config.Unknown("value", l.Per, []string{"run", "agent", "person", "tenant"}))
		} else {
			c.expr(key.At("per"), l.key, nil)
		}
		c.expr(key.At("sum"), l.sum, nil)
	}
	for i, h := range p.hooks {
		c.match(config.Key("hooks").At(i), h.matcher)
	}
	for _, contract := range p.contracts {
		c.contract(contract)
	}
	return c.errors.Problems, c.warnings.Problems
}

func (c *checker) tools() {
	for name := range c.Config.Tools {
		if key, t := config.Key("tools").At(name), c.Tool(name); !t.Local {
			c.errors.Add(key, "writ has a tool of this name; choose another")
		} else if err := t.Problem(); err != nil {
			c.errors.Add(key.At("schema"), "%v", err)
		}
	}
	remotes := map[string][]string{}
	for _, t := range c.Tools() {
		remotes[t.Server] = append(remotes[t.Server], t.Remote)
		key := config.Key("tools").At(t.Name)
		if t.Server != "" {
			key = config.Key("servers").At(t.Server, "tools", t.Remote)
			if err := t.Problem(); err != nil {
				c.warnings.Add(key, "%s is left out: %v", t.Name, err)
			}
		}
		if t.Risk == action.Sensitive && len(t.Roles) == 0 {
			c.errors.Add(key, "a sensitive tool must name the roles that may use it")
		}
	}
	for name, server := range c.Config.Servers {
		if _, reached := c.Catalogs[name]; reached {
			for pattern := range server.Tools {
				c.errors.Known(config.Key("servers").At(name, "tools", pattern), "tool", remotes[name], pattern)
			}
		}
	}
	for _, why := range c.LeftOut {
		c.warnings.Add("servers", "left out: %s", why)
	}
}

// unseen reports whether a pattern may name a tool of a server that has never been reached.
func (c *checker) unseen(pattern string) bool {
	return slices.ContainsFunc(c.Unreached(), func(server string) bool { return mayName(pattern, server) })
}

func (c *checker) knownTools(key config.Key, patterns []string) {
	for i, pattern := range patterns {
		// A grant of all that a server has is sound even while the server has no tools.
		if server, all := strings.CutSuffix(pattern, "_*"); !c.unseen(pattern) && (!all || c.Config.Servers[server].Trust == "") {
			c.errors.Known(key.At(i), "tool", c.toolNames, pattern)
		}
	}
}

func (c *checker) agent(key config.Key, agent config.Agent) {
	c.knownTools(key.At("tools"), agent.Tools)
	c.reach(key, agent.Grants)
	for i, name := range agent.Tools {
		if t := c.Tool(name); t != nil && t.builtin != nil && t.builtin.granted != nil && !t.builtin.granted(agent.Grants) {
			c.errors.Add(key.At("tools", i), "naming %s here grants nothing; files, exec, hosts, spawn, subscribe and publish grant their own tools", name)
		}
	}
	for i, pattern := range agent.Prompts {
		if !slices.ContainsFunc(config.Names(c.Config.Servers), func(server string) bool { return mayName(pattern, server) }) {
			c.errors.Add(key.At("prompts", i), "%q names no server's prompts; write SERVER_PROMPT or SERVER_*", pattern)
		}
	}
}

func (c *checker) match(key config.Key, m matcher) {
	c.knownTools(key.At("tools"), m.match.Tools)
	p := c.expr(key.At("when"), m.when, cel.BoolType)
	if p != nil && len(p.reads) == 0 {
		if out, _, err := p.Eval(cel.NoVars()); err != nil || out != types.True {
			c.errors.Add(key.At("when"), "it can never be true")
		}
	}
	if len(m.match.Models) > 0 || slices.ContainsFunc(m.match.Tools, c.unseen) || len(m.match.Tools) == 0 {
		return
	}
	covered := slices.DeleteFunc(slices.Clone(c.Tools()), func(t *Tool) bool { return !m.covers(t.Door, t.Name) })
	if len(covered) == 0 {
		return
	}
	if !slices.ContainsFunc(covered, func(t *Tool) bool { return m.coversRisk(t.Risk) || t.builtin != nil && t.builtin.risks != nil }) {
		c.errors.Add(key.At("risk"), "it can never match: none of its tools has such a risk (%s is %s)", covered[0].Name, covered[0].Risk)
	}
	if p != nil {
		c.arguments(key.At("when"), p, covered)
	}
}

// arguments finds a field of args that none of the tools takes. Where a schema
// is open to other arguments, that is only a warning.
func (c *checker) arguments(key config.Key, p *program, tools []*Tool) {
	var declared []string
	report := c.errors
	for _, t := range tools {
		s, err := t.schema()
		if err != nil || len(s.root.Properties) == 0 {
			return
		}
		declared = append(declared, config.Names(s.root.Properties)...)
		if s.root.AdditionalProperties != false {
			report = c.warnings
		}
	}
	for _, field := range p.reads["args"] {
		report.Exact(key, "argument", declared, field)
	}
}

// expr compiles an expression, which may use the given variables beside the usual ones.
func (c *checker) expr(key config.Key, e *expr, output *cel.Type, extra ...string) *program {
	if e == nil {
		return nil
	}
	p, err := e.compiled()
	if err != nil {
		c.errors.Add(key, "%v", err)
		return nil
	}
	if output != nil && !p.output.IsAssignableType(output) {
		c.errors.Add(key, "it gives a %s, not a %s", p.output, output)
		return nil
	}
	for variable, fields := range p.reads {
		if (variable == "answer" || variable == "result") && !slices.Contains(extra, variable) {
			c.errors.Add(key, "there is no %s here", variable)
		}
		for _, field := range fields {
			if valid := fieldsOf[variable]; valid != nil {
				c.errors.Exact(key, "field of "+variable, valid, field)
			} else if function, ok := strings.CutSuffix(variable, "()"); ok {
				c.errors.Exact(key, "field of "+variable, factNames[function], field)
			}
		}
	}
	return p
}

func (c *checker) contract(contract *Contract) {
	key := config.ContractKey(contract.ActionType)
	tool := func(key config.Key, name string, mustRead bool) {
		if !c.unseen(name) {
			c.errors.Exact(key, "tool", c.toolNames, name)
		}
		if t := c.Tool(name); mustRead && t != nil && (t.Risk.Changes() || t.Local) {
			c.errors.Add(key, "%s must be a read tool that writ can call, and is %s", name, t.Risk)
		}
	}
	tool(key.At("action_type"), contract.ActionType, false)
	tool(key.At("recovery", "tool"), contract.Recovery.Tool, false)
	c.expr(key.At("recovery", "arguments"), contract.compensation, nil, "result")

	bind := key.At("bind")
	var previewed []string
	if contract.preview.tool != "" {
		previewed = []string{"answer"}
	}
	tool(bind.At("preview", "tool"), contract.preview.tool, true)
	c.expr(bind.At("preview", "arguments"), contract.preview.arguments, nil)
	c.expr(bind.At("records"), contract.records, nil, previewed...)
	for name, cond := range contract.conditions {
		at, visible := bind.At("conditions", name), previewed
		if slices.Contains(contract.Postconditions, name) {
			visible = nil
		}
		if !slices.Contains(contract.Preconditions, name) {
			visible = []string{"result"}
		}
		tool(at.At("tool"), cond.tool, true)
		c.expr(at.At("arguments"), cond.arguments, nil, visible...)
		if cond.tool != "" {
			visible = append(slices.Clip(visible), "answer")
		}
		c.expr(at.At("when"), cond.when, cel.BoolType, visible...)
	}
}
