package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
)

// A Tool is one entry of the registry: a server's tool, one of writ's own, or
// one that runs inside the agent.
type Tool struct {
	// Name is the name that agents see, and that grants and rules match.
	Name string
	// Server and Remote are its server and its name there. Both are empty for other tools.
	Server, Remote string
	// Local says that it runs inside the agent's process.
	Local bool
	Door  action.Door
	// Definition is the MCP definition as accepted, and Version its hash.
	Definition rawjson.Object
	Version    string
	config.ToolSettings

	// route is where calls go. A policy that changes it cannot serve older mandates.
	route   string
	builtin *builtin
	schema  func() (*schema, error)
}

// ToolVersion hashes a definition by its meaning, so that a server that reorders keys changes nothing.
func ToolVersion(definition []byte) string {
	tree, err := rawjson.Decode(definition)
	if err != nil {
		return hash(definition)
	}
	return hash(rawjson.AppendCanonical(nil, tree))
}

// Tool returns a tool by the name that agents see, or nil.
func (p *Policy) Tool(name string) *Tool { return p.tools[name] }

// Tools lists every tool, by name.
func (p *Policy) Tools() []*Tool { return p.sorted }

// Problem says why the tool's arguments cannot be validated. Such a tool is neither listed nor callable.
func (t *Tool) Problem() error {
	_, err := t.schema()
	return err
}

// Listing returns the definition that an agent is shown, under the given name.
func (j *Judge) Listing(t *Tool, name string) []byte {
	def := t.Definition.With("name", rawjson.Quote(name))
	if choices := j.choices(t); choices != "" {
		def = def.With("description", rawjson.Quote(def.String("description")+choices))
	}
	contract := j.bench.Policy.contracts[t.Name]
	if contract == nil || contract.Bind.IdempotencyKey == "" {
		return def.Bytes()
	}
	// writ fills the idempotency key, so the agent must not be made to.
	input, _ := def.Object("inputSchema") // a tool whose schema is no object is never listed
	var required []string
	if json.Unmarshal(input.Get("required"), &required) == nil {
		required = slices.DeleteFunc(required, func(key string) bool { return key == contract.Bind.IdempotencyKey })
		def = def.With("inputSchema", input.With("required", rawjson.Marshal(required)).Bytes())
	}
	return def.Bytes()
}

func (p *Policy) register() {
	p.tools = map[string]*Tool{}
	for _, b := range builtins {
		p.add(&Tool{Name: b.name, Door: b.door, Definition: define(b.name, b.description, []byte(b.schema)),
			ToolSettings: config.ToolSettings{Risk: b.risk, Owner: "writ"}, builtin: b})
	}
	for _, name := range config.Names(p.Config.Tools) {
		t := p.Config.Tools[name]
		t.Risk = cmp.Or(t.Risk, action.Critical)
		if t.Schema == nil {
			t.Schema = jsontext.Value(`{"type":"object"}`)
		}
		p.add(&Tool{Name: name, Local: true, Door: action.Tool, Definition: define(name, t.Description, t.Schema), ToolSettings: t.ToolSettings})
	}
	for _, name := range config.Names(p.Config.Servers) {
		p.registerServer(name)
	}
	slices.SortFunc(p.sorted, func(a, b *Tool) int { return cmp.Compare(a.Name, b.Name) })
}

func define(name, description string, schema []byte) rawjson.Object {
	return rawjson.Object{}.With("name", rawjson.Quote(name)).With("description", rawjson.Quote(description)).With("inputSchema", schema)
}

func (p *Policy) add(t *Tool) {
	if _, taken := p.tools[t.Name]; taken {
		p.LeftOut = append(p.LeftOut, fmt.Sprintf("%s: another tool has that name; rename the server or the tool", t.Name))
		return
	}
	if contract := p.contracts[t.Name]; contract != nil {
		t.Risk = contract.RiskClass.Risk()
		if seconds := contract.Execution.TimeoutSeconds; seconds > 0 {
			t.Timeout = config.Seconds(seconds)
		}
	}
	t.Version = ToolVersion(t.Definition.Bytes())
	t.schema = sync.OnceValues(func() (*schema, error) { return compileSchema(t.Definition.Get("inputSchema")) })
	p.tools[t.Name] = t
	p.sorted = append(p.sorted, t)
}

func (p *Policy) registerServer(name string) {
	server := p.Config.Servers[name]
	var defs []rawjson.Object
	var remotes []string
	for i, raw := range p.Catalogs[name].Tools {
		def, err := rawjson.Parse(raw)
		if err == nil {
			err = def.CheckCase("name", "inputSchema")
		}
		if err != nil || def.String("name") == "" {
			p.LeftOut = append(p.LeftOut, fmt.Sprintf("%s: tool %d of its list is malformed or has no name", name, i+1))
			continue
		}
		defs, remotes = append(defs, def), append(remotes, def.String("name"))
	}
	for i, exposed := range ExposedNames(name, remotes) {
		set := settings(server, remotes[i])
		p.add(&Tool{Name: exposed, Server: name, Remote: remotes[i], Door: action.Tool, Definition: defs[i],
			ToolSettings: set, route: toolRoute(server, set)})
	}
}

func serverRoute(s config.Server) string { return toolRoute(s, config.ToolSettings{}) }

// toolRoute says where a call goes, and as whom. A mandate never follows it elsewhere, or to a wider token.
func toolRoute(s config.Server, t config.ToolSettings) string {
	return fmt.Sprintf("%q %q %q %t %q", s.URL, s.Command, s.Dir, s.Auth.Exchange != nil, s.Target(t))
}

// settings merges the entries that match a tool, the most specific last.
func settings(server config.Server, remote string) config.ToolSettings {
	merged := config.ToolSettings{Risk: server.Trust.Risk(), Owner: server.Owner, Timeout: server.Timeout}
	patterns := slices.DeleteFunc(config.Names(server.Tools), func(pattern string) bool { return !config.Glob(pattern, remote) })
	slices.SortFunc(patterns, moreSpecific)
	for _, pattern := range patterns {
		merged = server.Tools[pattern].Over(merged)
	}
	return merged
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// ExposedNames gives a server's tools or prompts names that every model provider
// accepts: SERVER_NAME, with _ for other characters. One that would be too long,
// or the same as another, ends in a hash. The order of the list does not matter.
func ExposedNames(server string, remotes []string) []string {
	const maxName, hashLength = 64, 8
	names, uses := make([]string, len(remotes)), map[string]int{}
	for i, remote := range remotes {
		names[i] = server + "_" + unsafeInName.ReplaceAllString(remote, "_")
		uses[names[i]]++
	}
	for i, name := range names {
		if plain := server + "_" + remotes[i]; len(name) > maxName || uses[name] > 1 && name != plain {
			names[i] = name[:min(len(name), maxName-hashLength-1)] + "_" + hash([]byte(plain))[:hashLength]
		}
	}
	return names
}

// Unreached lists the servers whose tools have never been seen.
func (p *Policy) Unreached() []string {
	return slices.DeleteFunc(config.Names(p.Config.Servers), func(server string) bool {
		_, seen := p.Catalogs[server]
		return seen
	})
}

// Replace returns the catalog with one tool in place of another. Either may be nil.
func (c Catalog) Replace(old, live *Tool) Catalog {
	c.Tools = slices.DeleteFunc(slices.Clone(c.Tools), func(def jsontext.Value) bool { return old != nil && ToolVersion(def) == old.Version })
	if live != nil {
		c.Tools = append(c.Tools, live.Definition.Bytes())
	}
	return c
}
