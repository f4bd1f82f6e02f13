package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/secret"
)

// A Server is an upstream MCP server, over stdio (Command) or Streamable HTTP (URL).
type Server struct {
	Command []secret.Template          `json:"command,omitempty" doc:"The program and its arguments, for a stdio server."`
	Env     map[string]secret.Template `json:"env,omitempty" doc:"Its environment, beside PATH and a private HOME."`
	Dir     string                     `json:"dir,omitzero" doc:"Its working folder. The default is an empty one."`
	Sandbox *ServerSandbox             `json:"sandbox,omitzero" doc:"Runs the program in a sandbox, with only what this names. {} is no files and no network."`
	URL     secret.Template            `json:"url,omitzero" doc:"The endpoint, for a Streamable HTTP server."`
	Auth    Auth                       `json:"auth,omitzero" doc:"The credential that writ injects."`
	Trust   Trust                      `json:"trust,omitzero" doc:"Sets the risk of unclassified tools, and the timeout. The default is third-party."`
	Timeout Duration                   `json:"timeout,omitzero" doc:"How long a call may take. The default is 30s, 5m or 1m, by trust."`
	Owner   string                     `json:"owner,omitzero" doc:"Who answers for its tools."`
	Tools   map[string]ToolSettings    `json:"tools,omitempty" doc:"Settings by the server's own tool name, or a glob. The most specific entry wins, field by field."`
}

// A ServerSandbox is what a sandboxed stdio server may reach.
type ServerSandbox struct {
	Files  []FileRule `json:"files,omitempty" doc:"File rules, as for an agent."`
	Mounts []Mount    `json:"mounts,omitempty" doc:"Folders and files of the host to show."`
	Hosts  []Host     `json:"hosts,omitempty" doc:"Hosts that it may reach through a proxy."`
	Limits Resources  `json:"limits,omitzero" doc:"Limits on its processes. Output has none by default."`
}

// Grants returns the sandbox as an agent's would be written.
func (s *ServerSandbox) Grants() Grants {
	g := Grants{Files: slices.Clone(s.Files), Mounts: s.Mounts, Hosts: s.Hosts, Limits: RunLimits{Resources: s.Limits}}
	for i := range g.Files {
		g.Files[i].Mode = cmp.Or(g.Files[i].Mode, Allow)
	}
	return g
}

// Auth is how writ authenticates to an HTTP server.
type Auth struct {
	Bearer  Password                   `json:"bearer,omitzero" doc:"A shared token, as a reference."`
	Headers map[string]secret.Template `json:"headers,omitempty" doc:"Headers to add to each request."`

	Exchange          *Target            `json:"exchange,omitzero" doc:"Call as the run's person, with a token that is exchanged for theirs."`
	ClientCredentials *ClientCredentials `json:"client_credentials,omitzero" doc:"Call as an OAuth client, with a token of its own."`
}

// Trust is how far a server is believed.
type Trust string

// The trust classes.
const (
	ReadOnly   Trust = "read-only"
	Internal   Trust = "internal"
	ThirdParty Trust = "third-party"
)

// Values lists the trust classes.
func (Trust) Values() []string { return []string{"read-only", "internal", "third-party"} }

// Risk returns the risk of a tool that the operator has not classified.
func (t Trust) Risk() action.Risk {
	switch t {
	case ReadOnly:
		return action.Read
	case Internal:
		return action.Destructive
	default:
		return action.Critical
	}
}

func (t Trust) timeout() Duration {
	switch t {
	case ReadOnly:
		return Duration(30 * time.Second)
	case Internal:
		return Duration(5 * time.Minute)
	default:
		return Duration(time.Minute)
	}
}

// ToolSettings are what the operator says of a tool.
type ToolSettings struct {
	Risk    action.Risk `json:"risk,omitzero" doc:"How much harm the tool can do."`
	Owner   string      `json:"owner,omitzero" doc:"Who answers for it."`
	Roles   []string    `json:"roles,omitempty" doc:"It exists only for people with one of these roles. A sensitive tool must name some."`
	Timeout Duration    `json:"timeout,omitzero" doc:"How long a call may take."`

	Audience string `json:"audience,omitzero" doc:"The audience of this tool's token, in place of the server's."`
	Scope    string `json:"scope,omitzero" doc:"The scopes of this tool's token, in place of the server's."`
}

// A LocalTool runs inside the agent's process, which asks before and reports after.
type LocalTool struct {
	ToolSettings
	Description string         `json:"description,omitzero" doc:"What it does, for approvers."`
	Schema      jsontext.Value `json:"schema,omitzero" doc:"A JSON Schema for its arguments."`
}

// Over returns base with every setting that s gives replaced.
func (s ToolSettings) Over(base ToolSettings) ToolSettings {
	s.Risk = cmp.Or(s.Risk, base.Risk)
	s.Owner = cmp.Or(s.Owner, base.Owner)
	s.Timeout = cmp.Or(s.Timeout, base.Timeout)
	s.Audience = cmp.Or(s.Audience, base.Audience)
	s.Scope = cmp.Or(s.Scope, base.Scope)
	if len(s.Roles) == 0 {
		s.Roles = base.Roles
	}
	return s
}
