package policy

import (
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A grant is what an agent's block says of an action. The zero grant denies.
type grant struct {
	Ruling
	risk action.Risk
	tool *Tool
	// object is what is acted on, if the arguments say.
	object string
	// outward says that it reaches a third party or the web.
	outward bool
	// needs are approvals that the grant itself calls for.
	needs []Need
}

func notGranted(format string, args ...any) grant {
	return grant{Ruling: denied(ByGrants, format, args...)}
}

const rerouted = "it leads somewhere else than when the mandate was accepted; start a new run"

// grant says whether the action exists for the seat's agent, whatever its arguments.
func (s *seat) grant(j *Judge, a action.Action) grant {
	switch a.Door {
	case action.Model:
		return s.grantModel(j, a)
	case action.Resource, action.Prompt, action.Sampling:
		return s.grantRead(j, a)
	default:
		return s.grantTool(j, a)
	}
}

func (s *seat) grantTool(j *Judge, a action.Action) grant {
	t, current := s.policy.Tool(a.Tool), j.bench.Policy.Tool(a.Tool)
	switch {
	case t == nil || !s.hasTool(t, a):
		// An unknown tool gets the same answer, so that the answer reveals nothing.
		return notGranted("not among %s's tools", s.terms.Agent)
	case len(t.Roles) > 0 && !overlap(t.Roles, s.roles), len(t.Roles) == 0 && t.Risk == action.Sensitive:
		return notGranted("the tool is only for people with the role %s", strings.Join(t.Roles, " or "))
	case current != nil && current.Version != t.Version:
		return notGranted("the tool has changed since the mandate was accepted; start a new run")
	case current != nil && current.route != t.route:
		return notGranted(rerouted)
	case t.Name == Spawn && t.builtin != nil && s.tooDeep():
		return grant{Ruling: denied("limits.depth", "a child would be more than %d generations below %s", s.agent.Limits.Depth, s.terms.Agent)}
	case t.Problem() != nil:
		return notGranted("the tool is withheld: %v", t.Problem())
	}
	outward := t.Door == action.Web || t.Server != "" && s.policy.Config.Servers[t.Server].Trust == config.ThirdParty
	return grant{Ruling: allowed(ByGrants, "granted"), risk: t.Risk, tool: t, outward: outward}
}

func (s *seat) hasTool(t *Tool, a action.Action) bool {
	switch {
	case s.passesOn() || s.permitsOnly():
		return true
	case a.Contract != "":
		return !t.Risk.Changes()
	case t.builtin != nil && t.builtin.granted != nil:
		return t.builtin.granted(s.agent.Grants)
	default:
		return config.AnyGlob(s.agent.Tools, t.Name)
	}
}

func (s *seat) grantModel(j *Judge, a action.Action) grant {
	_, model, defined := s.policy.Model(a.Tool)
	_, current, stillDefined := j.bench.Policy.Model(a.Tool)
	switch {
	case !defined || !s.passesOn() && !config.AnyGlob(s.agent.Models, a.Tool):
		return notGranted("not among %s's models", s.terms.Agent)
	case stillDefined && (current.API != model.API || current.URL != model.URL || current.Model != model.Model):
		return notGranted(rerouted)
	}
	if i := slices.IndexFunc(a.Hosted, func(way string) bool { return !s.mayHost(way) }); i >= 0 {
		g := notGranted("the request would have the provider reach outside, and that is not among %s's hosted grants", s.terms.Agent)
		g.Detail = a.Hosted[i]
		return g
	}
	return grant{Ruling: allowed(ByGrants, "granted"), risk: action.Read, outward: len(a.Hosted) > 0}
}

// mayHost reports whether the seat grants a provider-side way out.
func (s *seat) mayHost(way string) bool { return s.passesOn() || config.AnyGlob(s.agent.Hosted, way) }

// grantRead covers what a server offers beside tools. Tool is the server's name,
// and Object the resource's URI or the prompt's name as agents see it.
func (s *seat) grantRead(j *Judge, a action.Action) grant {
	server, defined := s.policy.Config.Servers[a.Tool]
	var granted bool
	kind := string(a.Door) + "s"
	switch a.Door {
	case action.Resource:
		granted = slices.ContainsFunc(s.agent.Resources, func(entry string) bool { return coversResource(entry, a.Tool, a.Object) })
	case action.Prompt:
		granted = slices.ContainsFunc(s.agent.Prompts, func(entry string) bool { return coversPrompt(entry, a.Tool, a.Object) })
	default:
		granted, kind = config.AnyGlob(s.agent.Sampling, a.Tool), "sampling grants"
	}
	if !defined || !granted && !s.passesOn() {
		return notGranted("not among %s's %s", s.terms.Agent, kind)
	}
	if current, ok := j.bench.Policy.Config.Servers[a.Tool]; ok && serverRoute(current) != serverRoute(server) {
		return notGranted(rerouted)
	}
	return grant{Ruling: allowed(ByGrants, "granted"), risk: action.Read, outward: server.Trust == config.ThirdParty}
}

// coversResource matches an entry of resources. With no URI, it says whether
// any of the server's resources may be granted.
func coversResource(entry, server, uri string) bool {
	servers, pattern, narrowed := strings.Cut(entry, ":")
	if !config.Glob(servers, server) {
		return false
	}
	// A server may resolve dot segments, which would lead out of the pattern.
	climbs := strings.Contains(strings.ReplaceAll(strings.ToLower(uri), "%2e", "."), "..")
	return !narrowed || pattern == "*" || uri == "" || !climbs && config.Glob(pattern, uri)
}

// coversPrompt matches an entry of prompts. With no name, it says whether any of
// the server's prompts may be granted.
func coversPrompt(entry, server, name string) bool {
	if name == "" {
		return mayName(entry, server)
	}
	return config.Glob(entry, name)
}

// mayName reports whether a pattern could match something that the server offers.
func mayName(pattern, server string) bool {
	literal, _, wild := strings.Cut(pattern, "*")
	return strings.HasPrefix(literal, server+"_") || wild && strings.HasPrefix(server+"_", literal)
}
