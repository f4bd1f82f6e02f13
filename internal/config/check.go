package config

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/secret"
)

// The roles that exist without being defined.
const (
	Admin   = "admin"
	Auditor = "auditor"
)

// safeName is what every model provider accepts in a tool's name.
var safeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// IsTopic reports whether a topic may have the name.
func IsTopic(name string) bool { return safeName.MatchString(strings.ReplaceAll(name, ".", "_")) }

// Names returns a map's keys in order.
func Names[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// RoleNames lists every role, built in or not.
func (c *Config) RoleNames() []string { return append(Names(c.Roles), Admin, Auditor) }

// AgentNames lists what can be run: agents and workflows.
func (c *Config) AgentNames() []string { return append(Names(c.Agents), Names(c.Workflows)...) }

// check finds what is wrong with the file on its own. Expressions and tool
// names are checked by the policy, which knows the servers' tools.
func (c *Config) check(r *Report) {
	if _, given := c.positions["version"]; given && c.Version != 1 {
		r.Add("version", "this writ reads version 1")
	}
	if c.URL != "" {
		checkURL(r, "url", secret.Template(c.URL))
	}
	c.checkIdentity(r)
	for name, m := range c.Models {
		key := Key("models").At(name)
		checkURL(r, key.At("url"), m.URL)
		if m.MaxOutput < 0 {
			r.Add(key.At("max_output"), "it cannot be negative")
		}
		if p := m.Price; p != nil && slices.ContainsFunc([]*action.Amount{&p.Input, &p.Output, p.CacheRead, p.CacheWrite}, negative) {
			r.Add(key.At("price"), "a price cannot be negative")
		}
	}
	for name, s := range c.Servers {
		c.checkServer(r, name, s)
	}
	for name, t := range c.Tools {
		checkName(r, Key("tools").At(name), name)
		if t.Audience+t.Scope != "" {
			r.Add(Key("tools").At(name), "audience and scope are for a server's tools; writ gets no token for this one")
		}
		r.Known(Key("tools").At(name, "roles"), "role", c.RoleNames(), t.Roles...)
	}
	for name, a := range c.Agents {
		c.checkAgent(r, name, a)
	}
	for name, w := range c.Workflows {
		c.checkWorkflow(r, name, w)
	}
	for i, channel := range c.Notify {
		if (channel.Webhook == "") == (channel.Slack == "") || (channel.Webhook == "") != (channel.Secret == "") {
			r.Add(Key("notify").At(i), "give either webhook with its secret, or slack")
		}
		checkURL(r, Key("notify").At(i, "webhook"), channel.Webhook)
	}
	c.checkRules(r)
	c.checkFilters(r)
	c.checkContracts(r)
	c.checkSecrets(r)
	c.checkCheckpoints(r)
}

func negative(a *action.Amount) bool { return a != nil && a.IsNegative() }

func checkName(r *Report, key Key, name string) {
	if !safeName.MatchString(name) {
		r.Add(key, "a name may have up to 64 letters, digits, _ and -")
	}
}

func checkURL(r *Report, key Key, t secret.Template) {
	if t == "" || strings.Contains(string(t), "${") {
		return
	}
	if u, err := url.Parse(string(t)); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		r.Add(key, "expected a URL that starts with https:// or http://")
	}
}

// checkProgram checks something that is reached by either a command or a URL.
func checkProgram(r *Report, key Key, command []secret.Template, address secret.Template) {
	if (len(command) == 0) == (address == "") {
		r.Add(key, "give either command or url")
	}
	checkURL(r, key.At("url"), address)
}

func (c *Config) checkServer(r *Report, name string, s Server) {
	key := Key("servers").At(name)
	checkName(r, key, name)
	checkProgram(r, key, s.Command, s.URL)
	c.checkAuth(r, key, s)
	for other := range c.Servers {
		if strings.HasPrefix(name, other+"_") {
			r.Add(key, "its tools could be mistaken for those of the server %s; rename one, or use - for _", other)
		}
	}
	if _, given := c.positions[string(key.At("auth"))]; given && s.URL == "" {
		r.Add(key.At("auth"), "auth is for a server with a url; give a command its credential in env")
	}
	if s.URL != "" && (len(s.Env) > 0 || s.Dir != "" || s.Sandbox != nil) {
		r.Add(key, "env, dir and sandbox are for a server with a command")
	}
	for pattern, t := range s.Tools {
		r.Known(key.At("tools", pattern, "roles"), "role", c.RoleNames(), t.Roles...)
	}
}

func (c *Config) checkAgent(r *Report, name string, a Agent) {
	key := Key("agents").At(name)
	checkName(r, key, name)
	r.Known(key.At("roles"), "role", c.RoleNames(), a.Roles...)
	r.Known(key.At("models"), "model", Names(c.Models), a.Models...)
	r.Known(key.At("spawn"), "agent", Names(c.Agents), a.Spawn...)
	r.Known(key.At("sampling"), "server", Names(c.Servers), a.Sampling...)
	for i, grant := range a.Resources {
		server, _, _ := strings.Cut(grant, ":")
		r.Known(key.At("resources", i), "server", Names(c.Servers), server)
	}
	for kind, topics := range map[string][]string{"subscribe": a.Subscribe, "publish": a.Publish} {
		for i, topic := range topics {
			if !IsTopic(strings.ReplaceAll(topic, "*", "x")) {
				r.Add(key.At(kind, i), "a topic may have up to 64 letters, digits, dots, _ and -")
			}
		}
	}
	if negative(a.Limits.USD) {
		r.Add(key.At("limits", "usd"), "a limit cannot be negative")
	}
}

func (c *Config) checkWorkflow(r *Report, name string, w Workflow) {
	key := Key("workflows").At(name)
	checkName(r, key, name)
	if _, taken := c.Agents[name]; taken {
		r.Add(key, "an agent has this name too; rename one")
	}
	if len(w.Steps) == 0 {
		r.Add(key, "a workflow needs a step")
	}
	r.Known(key.At("roles"), "role", c.RoleNames(), w.Roles...)
	var earlier []string
	for i, step := range w.Steps {
		at := key.At("steps", i)
		if slices.Contains(earlier, step.Name) {
			r.Add(at.At("name"), "another step has this name")
		}
		earlier = append(earlier, step.Name)
		r.Exact(at.At("agent"), "agent", Names(c.Agents), step.Agent)
		if agent, ok := c.Agents[step.Agent]; ok && len(agent.Command) == 0 {
			r.Add(at.At("agent"), "%s has no command, so it cannot be a step; give it one", step.Agent)
		}
		r.Exact(at.At("on_failure"), "earlier step", earlier, step.OnFailure)
		r.Exact(at.At("review"), "role", c.RoleNames(), step.Review)
	}
}

// Exact notes a name that is given and is not one of the valid ones.
func (r *Report) Exact(key Key, kind string, valid []string, name string) {
	if name != "" && !slices.Contains(valid, name) {
		r.Add(key, "%s", Unknown(kind, name, valid))
	}
}
