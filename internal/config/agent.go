package config

import (
	"maps"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/secret"
)

// An Agent is a program, who may start it, and what it is granted.
type Agent struct {
	Roles     []string                   `json:"roles,omitempty" doc:"Who may start it, beside admins."`
	Command   []string                   `json:"command,omitempty" doc:"The program and its arguments, for writ run."`
	Env       map[string]secret.Template `json:"env,omitempty" doc:"Variables to set. The agent can read them, so never a secret."`
	Scene     map[string]string          `json:"scene,omitempty" doc:"Scene keys pinned for this agent."`
	Autonomy  action.Autonomy            `json:"autonomy,omitzero" doc:"How much it may do without a person. The default is limited."`
	Promotion *Promotion                 `json:"promotion,omitzero" doc:"The evidence that each higher level takes. With it, raising autonomy here is no promotion."`
	Grants
}

// Grants say what exists for an agent. Anything else is neither listed nor callable.
type Grants struct {
	Models    []string    `json:"models,omitempty" doc:"Models, by name or glob."`
	Hosted    []string    `json:"hosted,omitempty" doc:"Provider-side ways out that its model requests may use."`
	Tools     []string    `json:"tools,omitempty" doc:"Tools, by name or glob."`
	Resources []string    `json:"resources,omitempty" doc:"MCP resources, as SERVER or SERVER:URI, with globs."`
	Prompts   []string    `json:"prompts,omitempty" doc:"MCP prompts, as SERVER_PROMPT, with globs."`
	Sampling  []string    `json:"sampling,omitempty" doc:"Servers that may ask the agent's model for completions."`
	Files     []FileRule  `json:"files,omitempty" doc:"File rules. The first match decides, and no match refuses."`
	Mounts    []Mount     `json:"mounts,omitempty" doc:"Folders and files of the host to show beside the workspace. File rules can narrow them."`
	Exec      []ExecEntry `json:"exec,omitempty" doc:"Commands, word by word. A last * is any further words, or none."`
	Hosts     []Host      `json:"hosts,omitempty" doc:"Hosts that the web door may reach."`
	Spawn     []string    `json:"spawn,omitempty" doc:"Agents that it may start as children."`
	Subscribe []string    `json:"subscribe,omitempty" doc:"Topics that it may read."`
	Publish   []string    `json:"publish,omitempty" doc:"Topics that it may write."`
	Limits    RunLimits   `json:"limits,omitzero" doc:"Limits on one run, its children included."`
}

// An Effect is what a rule or an entry does.
type Effect string

// The effects.
const (
	Allow Effect = "allow"
	Ask   Effect = "ask"
	Deny  Effect = "deny"
)

// Values lists the effects.
func (Effect) Values() []string { return []string{"allow", "ask", "deny"} }

// Verdict returns the effect as a verdict. An unknown effect denies.
func (e Effect) Verdict() action.Verdict {
	switch e {
	case Allow:
		return action.Allow
	case Ask:
		return action.Ask
	default:
		return action.Deny
	}
}

// An Operation is something done to a file.
type Operation string

// The operations. A rule for write covers delete too.
const (
	Read   Operation = "read"
	Write  Operation = "write"
	Delete Operation = "delete"
)

// Values lists the operations.
func (Operation) Values() []string { return []string{"read", "write", "delete"} }

// A FileRule decides some operations on some paths.
type FileRule struct {
	Operations []Operation `json:"operations" required:"true" doc:"What the rule covers. write covers delete too."`
	Paths      []string    `json:"paths" required:"true" doc:"Globs. ** crosses folders, and a relative path starts at /workspace."`
	Mode       Effect      `json:"mode,omitzero" doc:"The default is allow."`
}

// A Mount shows a path of the host. A plain string is one that is read-only, under its own name.
type Mount struct {
	Path     string `json:"path" required:"true" short:"true" doc:"The path on the host."`
	At       string `json:"at,omitzero" doc:"Where the agent sees it. The default is the same path."`
	Writable bool   `json:"writable,omitzero" doc:"Whether the agent may change it."`
}

// An ExecEntry decides the commands that match it. A plain string is an entry that allows.
type ExecEntry struct {
	Command string      `json:"command" required:"true" short:"true" doc:"The words to match."`
	Mode    Effect      `json:"mode,omitzero" doc:"The default is allow."`
	Risk    action.Risk `json:"risk,omitzero" doc:"The default is write."`
}

// A Host is one that an agent may reach. A plain string is a host with no credential.
type Host struct {
	Host string   `json:"host" required:"true" short:"true" doc:"A name, *.name or address, with an optional :port. Without one, 80 and 443."`
	Auth HostAuth `json:"auth,omitzero" doc:"The credential that the web door injects."`
}

// HostAuth is a credential for a host. It is sent over https only, unless the host is a loopback address.
type HostAuth struct {
	Bearer   Password                   `json:"bearer,omitzero" doc:"A token, as a reference."`
	User     string                     `json:"user,omitzero" doc:"A user name, for basic authentication."`
	Password Password                   `json:"password,omitzero" doc:"Its password, as a reference."`
	Headers  map[string]secret.Template `json:"headers,omitempty" doc:"Headers to add to each request."`
}

// Equal reports whether two credentials are the same.
func (a HostAuth) Equal(o HostAuth) bool {
	return a.Bearer == o.Bearer && a.User == o.User && a.Password == o.Password && maps.Equal(a.Headers, o.Headers)
}

// Given reports whether there is a credential.
func (a HostAuth) Given() bool {
	return a.Bearer != "" || a.Password != "" || len(a.Headers) > 0
}

// RunLimits bound one run together with its children.
type RunLimits struct {
	Time        Duration       `json:"time,omitzero" doc:"When the mandate expires. The default is 24h."`
	Calls       *int64         `json:"calls,omitzero" doc:"Actions of every kind."`
	Concurrency *int64         `json:"concurrency,omitzero" doc:"Actions in flight at once."`
	Tokens      *int64         `json:"tokens,omitzero" doc:"Model tokens, in and out."`
	USD         *action.Amount `json:"usd,omitempty" doc:"Model spend."`
	Approvals   int64          `json:"approvals,omitzero" doc:"Requests waiting for people at once. The default is 100."`
	Refusals    int64          `json:"refusals,omitzero" doc:"Refusals after which the run is stopped. The default is 10000."`
	Depth       int            `json:"depth,omitzero" doc:"Generations of children. The default is 3."`
	Children    int64          `json:"children,omitzero" doc:"Runs below this one, in all. The default is 100."`
	Parallel    int64          `json:"parallel,omitzero" doc:"Runs below this one at once. The default is 8."`
	Resources
	Command CommandLimits `json:"command,omitzero" doc:"Limits on each exec command and each code_run. By default they are the agent's own, but for time and output."`
}

// Resources bound one sandbox. It is ended when it passes one.
type Resources struct {
	CPU       Duration `json:"cpu,omitzero" doc:"Processor time. The default is no limit."`
	Memory    Size     `json:"memory,omitzero" doc:"Memory, with the files in /tmp. The default is 8GiB."`
	Processes int64    `json:"processes,omitzero" doc:"Processes and threads at once. The default is 4096."`
	Disk      Size     `json:"disk,omitzero" doc:"Bytes written to disk. The default is 16GiB."`
	Output    Size     `json:"output,omitzero" doc:"Standard output and error together. The default is 1GiB, and 16MiB for a command."`
}

// CommandLimits bound one command.
type CommandLimits struct {
	Time Duration `json:"time,omitzero" doc:"The default is 10m, and 30s for code_run."`
	Resources
}

// A Workflow runs agents in order, each as a child run.
type Workflow struct {
	Roles  []string          `json:"roles,omitempty" doc:"Who may start it, beside admins."`
	Scene  map[string]string `json:"scene,omitempty" doc:"Scene keys pinned for this workflow."`
	Steps  []Step            `json:"steps" required:"true" doc:"The steps. Each one's output is the next one's input."`
	Limits RunLimits         `json:"limits,omitzero" doc:"Limits on all steps together."`
}

// A Step is one agent's turn in a workflow.
type Step struct {
	Name      string `json:"name" required:"true" doc:"The step's name."`
	Agent     string `json:"agent" required:"true" doc:"The agent that does it."`
	OnFailure string `json:"on_failure,omitzero" doc:"The step to go back to when this one fails."`
	Tries     int    `json:"tries,omitzero" doc:"How often it may fail before the workflow does. The default is 1, or 2 with on_failure."`
	Review    string `json:"review,omitzero" doc:"A role that must approve its output."`
}
