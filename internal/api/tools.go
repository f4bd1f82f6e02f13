package api

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/aymanbagabas/go-udiff"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
)

// How a tool stands.
const (
	ToolAccepted = "accepted"
	ToolNew      = "new"     // withheld until it is accepted
	ToolChanged  = "changed" // withheld until it is accepted
	ToolRemoved  = "removed"
	ToolLeftOut  = "left out"
)

// A Tool is one entry of the registry.
type Tool struct {
	Name        string      `json:"name"`
	Server      string      `json:"server,omitzero"`
	Status      string      `json:"status"`
	Version     string      `json:"version"`
	Risk        action.Risk `json:"risk"`
	Owner       string      `json:"owner,omitzero"`
	Roles       []string    `json:"roles,omitzero"`
	Credential  string      `json:"credential,omitzero"`
	Description string      `json:"description,omitzero"`
	// Schema is the input schema, Problem why the tool is left out, and Diff how its definition differs from the accepted one.
	Schema  jsontext.Value `json:"schema,omitzero"`
	Problem string         `json:"problem,omitzero"`
	Diff    string         `json:"diff,omitzero"`
}

// Pending reports whether the tool waits for `writ tools accept`.
func (t Tool) Pending() bool { return t.Diff != "" }

// A Server is how an upstream stands.
type Server struct {
	Name  string       `json:"name"`
	Trust config.Trust `json:"trust"`
	// Accepted and Live are the versions that the server gave itself then and now.
	Accepted string `json:"accepted_version,omitzero"`
	Live     string `json:"live_version,omitzero"`
	Error    string `json:"error,omitzero"`
}

// A Registry is every server's and agent's tool.
type Registry struct {
	Servers []Server `json:"servers"`
	Tools   []Tool   `json:"tools"`
	LeftOut []string `json:"left_out,omitzero"`
	// Seen stands for what the servers offer now. Accept can be bound to it.
	Seen string `json:"seen"`
}

// ToolsQuery says how to list tools.
type ToolsQuery struct {
	Offline bool `json:"offline,omitzero" doc:"List the accepted tools without asking the servers."`
}

// Tools lists the registry, compared with what the servers offer now.
var Tools = define("GET /tools", Inspector, "List tools, with the changes that wait to be accepted.", func(c *call, q ToolsQuery) (Registry, error) {
	registry, _, err := c.registry(q.Offline)
	return registry, err
})

// registry also returns the policy as it would be with every change accepted.
func (c *call) registry(offline bool) (Registry, *policy.Policy, error) {
	current, err := c.policy()
	if err != nil {
		return Registry{}, nil, err
	}
	servers := config.Names(current.Config.Servers)
	live, failures := map[string]policy.Catalog{}, map[string]error{}
	if !offline {
		live, failures = c.catalogs(current.Config, servers)
	}
	var r Registry
	for _, name := range servers {
		s := Server{Name: name, Trust: current.Config.Servers[name].Trust, Accepted: current.Catalogs[name].Version, Live: live[name].Version}
		if err := failures[name]; err != nil {
			s.Error = err.Error()
		}
		r.Servers = append(r.Servers, s)
	}
	next := withCatalogs(current, live)
	r.LeftOut = next.LeftOut
	for _, t := range next.Tools() {
		if t.Server != "" || t.Local {
			r.Tools = append(r.Tools, compare(next, current.Tool(t.Name), t))
		}
	}
	for _, t := range current.Tools() {
		if next.Tool(t.Name) == nil {
			r.Tools = append(r.Tools, compare(current, t, nil))
		}
	}
	var seen []byte
	for _, t := range r.Tools {
		seen = fmt.Appendln(seen, t.Name, t.Status, t.Version)
	}
	r.Seen = policy.ToolVersion(seen)
	return r, next, nil
}

func withCatalogs(p *policy.Policy, catalogs map[string]policy.Catalog) *policy.Policy {
	src := policy.Source{Config: p.Config, Catalogs: map[string]policy.Catalog{}}
	maps.Copy(src.Catalogs, p.Catalogs)
	maps.Copy(src.Catalogs, catalogs)
	if reflect.DeepEqual(src.Catalogs, p.Catalogs) { // which spares compiling every schema again
		return p
	}
	return policy.New(src)
}

// compare describes a tool, given its accepted and its live form. Either may be nil.
func compare(p *policy.Policy, accepted, live *policy.Tool) Tool {
	t := cmp.Or(live, accepted)
	entry := Tool{Name: t.Name, Server: t.Server, Status: ToolAccepted, Version: t.Version, Risk: t.Risk, Owner: t.Owner, Roles: t.Roles,
		Description: t.Definition.String("description"), Schema: t.Definition.Get("inputSchema")}
	if t.Server != "" {
		entry.Credential = p.Config.Servers[t.Server].Credential(t.ToolSettings)
	}
	if err := t.Problem(); err != nil {
		entry.Status, entry.Problem = ToolLeftOut, err.Error()
	}
	switch {
	case accepted == nil:
		entry.Status = ToolNew
	case live == nil:
		entry.Status = ToolRemoved
	case accepted.Version != live.Version:
		entry.Status = ToolChanged
	default:
		return entry
	}
	entry.Diff = udiff.Unified("accepted", "live", definition(accepted), definition(live))
	return entry
}

func definition(t *policy.Tool) string {
	if t == nil {
		return ""
	}
	text := jsontext.Value(t.Definition.Bytes()).Clone()
	_ = text.Format(jsontext.WithIndent("  "), jsontext.ReorderRawObjects(true)) // the registry has parsed it
	return string(text) + "\n"
}

// An Acceptance says which changes to accept.
type Acceptance struct {
	Names []string `json:"names,omitzero" doc:"Tools or servers. Leave out for all."`
	Seen  string   `json:"seen,omitzero" doc:"The seen of the listing that was shown. If the servers have changed since, nothing is accepted."`
}

// AcceptTools puts changed definitions into the policy. Only later mandates get them.
var AcceptTools = define("POST /tools/accept", Operator, "Accept new, changed and removed tools.", func(c *call, a Acceptance) (Checked, error) {
	registry, live, err := c.registry(false)
	if err != nil {
		return Checked{}, err
	}
	if a.Seen != "" && a.Seen != registry.Seen {
		return Checked{}, fmt.Errorf("%w: the tools have changed again since they were shown; look at them once more", gate.ErrConflict)
	}
	current, known := c.bench.Policy, config.Names(live.Config.Servers)
	catalogs := map[string]policy.Catalog{}
	for _, t := range registry.Tools {
		known = append(known, t.Name)
		if !slices.Contains(a.Names, t.Name) || t.Server == "" {
			continue
		}
		catalog, started := catalogs[t.Server]
		if !started {
			catalog = current.Catalogs[t.Server]
		}
		catalogs[t.Server] = catalog.Replace(current.Tool(t.Name), live.Tool(t.Name))
	}
	for server, catalog := range live.Catalogs {
		if len(a.Names) == 0 || slices.Contains(a.Names, server) {
			catalogs[server] = catalog
		}
	}
	for _, name := range a.Names {
		if !slices.Contains(known, name) {
			return Checked{}, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("tool or server", name, known))
		}
	}
	next := withCatalogs(current, catalogs)
	// The file may name a tool that is now gone, and cannot name a new one before this. So these only warn.
	errs, warnings := next.Check()
	return Checked{next.Version, current.Version, append(errs, warnings...).Sorted()}, c.Gate.Apply(c, c.actor, next, current.Version)
})

// Greet accepts, as first seen, the tools of servers that could not be reached before.
var Greet = define("POST /tools/greet", Operator, "Accept the tools of servers that are reached for the first time.", func(c *call, _ None) (None, error) {
	current, err := c.policy()
	if err != nil {
		return None{}, err
	}
	if live, _ := c.catalogs(current.Config, current.Unreached()); len(live) > 0 {
		err = c.Gate.Apply(c, c.actor, withCatalogs(current, live), current.Version)
	}
	return None{}, err
})
