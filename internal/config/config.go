// Package config reads writ.yaml and its contracts.
//
// The types here are the one definition of the file: the loader, its error
// messages, the JSON Schema for editors and the stored policy all follow their
// tags. A [Config] holds references to secrets, never the secrets.
package config

import (
	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/secret"
)

// A Config is a loaded writ.yaml, with its defaults filled in.
type Config struct {
	Version     int                  `json:"version" required:"true" doc:"The format of this file. Always 1."`
	URL         string               `json:"url,omitzero" doc:"Where people reach writ serve. Links in notifications and pending answers start with it."`
	Identity    *Identity            `json:"identity,omitzero" doc:"The OIDC provider. Without it, the person is the operating-system user."`
	Roles       map[string][]string  `json:"roles,omitempty" doc:"Each role's members: names, or group:NAME. admin and auditor are built in."`
	Scene       map[string]string    `json:"scene,omitempty" doc:"Scene keys pinned for every run."`
	Workspace   string               `json:"workspace,omitzero" doc:"The folder that agents see as /workspace. The default is this file's folder."`
	Models      map[string]Model     `json:"models,omitempty" doc:"Models, by the name that agents ask for. A name may be a glob."`
	Servers     map[string]Server    `json:"servers,omitempty" doc:"MCP servers. Agents see their tools as SERVER_TOOL."`
	Tools       map[string]LocalTool `json:"tools,omitempty" doc:"Tools that run inside an agent's own process and ask through /v1/actions."`
	Agents      map[string]Agent     `json:"agents,omitempty" doc:"Agents and what each is granted."`
	Workflows   map[string]Workflow  `json:"workflows,omitempty" doc:"Agents run in order, each on the output of the one before."`
	Rules       []Rule               `json:"rules,omitempty" doc:"Rules. All that match count, in any order, and the strictest wins."`
	Limits      []Limit              `json:"limits,omitempty" doc:"Limits that runs share."`
	Flow        Effect               `json:"flow,omitzero" doc:"What happens when a run that has read untrusted content and private data sends anything out. The default is ask."`
	Approvals   Approvals            `json:"approvals,omitzero" doc:"How held actions behave."`
	Hooks       []Hook               `json:"hooks,omitempty" doc:"Your own policy steps. They can only narrow."`
	Filters     []Filter             `json:"filters,omitempty" doc:"Mask or refuse credentials and personal data in prompts, arguments and results."`
	Notify      []Channel            `json:"notify,omitempty" doc:"Where approvals and incidents are announced."`
	Evidence    Evidence             `json:"evidence,omitzero" doc:"How long arguments and receipts are kept."`
	Checkpoints *Checkpoints         `json:"checkpoints,omitzero" doc:"Where to keep signed checkpoints apart from the store."`

	ContractFiles []string `json:"contracts,omitempty" doc:"Contract files, as globs."`

	// The loader sets these; they are not keys of the file.
	Path      string              `json:"path" key:"-"`
	Contracts map[string]Contract `json:"loaded_contracts,omitempty" key:"-"`

	positions map[string]Position
}

// A Password is a template that must be a reference, since all of it is secret.
type Password secret.Template

// An API is a model provider's wire protocol.
type API string

// The protocols.
const (
	OpenAI    API = "openai"
	Anthropic API = "anthropic"
)

// Values lists the protocols.
func (API) Values() []string { return []string{"openai", "anthropic"} }

// A Model is a provider's model under a logical name.
type Model struct {
	API     API                        `json:"api" required:"true" doc:"The provider's protocol."`
	URL     secret.Template            `json:"url" required:"true" doc:"The base URL that the provider's own SDK takes."`
	Model   string                     `json:"model,omitzero" doc:"The provider's name for the model. Leave out to pass the agent's on."`
	Key     Password                   `json:"key,omitzero" doc:"The provider's key, as a reference."`
	Headers map[string]secret.Template `json:"headers,omitempty" doc:"Headers to add to each request."`
	Price   *Price                     `json:"price,omitzero" doc:"USD per million tokens. Needed under a usd limit."`

	MaxInput  int64 `json:"max_input,omitzero" doc:"The most tokens that the model can read. A call that holds a document reserves this many. The default is 1050000."`
	MaxOutput int64 `json:"max_output,omitzero" doc:"The most tokens that the model can write. A call that sets no cap reserves this many. The default is 128000."`
}

// A Price is in USD per million tokens.
type Price struct {
	Input      action.Amount  `json:"input" required:"true" doc:"Input tokens."`
	Output     action.Amount  `json:"output" doc:"Output tokens."`
	CacheRead  *action.Amount `json:"cache_read,omitempty" doc:"Tokens read from the provider's cache."`
	CacheWrite *action.Amount `json:"cache_write,omitempty" doc:"Tokens written to the provider's cache."`
}

// Approvals are the settings for all held actions.
type Approvals struct {
	Hold          *Duration `json:"hold,omitzero" doc:"How long a call waits before it is answered \"pending\". The default is 25s."`
	Expires       Duration  `json:"expires,omitzero" doc:"How long a request may wait, unless its rule says. The default is 24h."`
	Cooldown      *Duration `json:"cooldown,omitzero" doc:"How long a repeat of an approved critical call gets the first result. The default is 5m."`
	TrustAsserted bool      `json:"trust_asserted,omitzero" doc:"Count decisions made under a name given with --as."`
}

// Evidence says how long what is kept beside the ledger lasts.
type Evidence struct {
	Retention Duration `json:"retention,omitzero" doc:"The default is 90d. A contract sets its own."`
}

// A Channel is somewhere to tell people.
type Channel struct {
	Webhook secret.Template `json:"webhook,omitzero" doc:"A URL that gets signed JSON."`
	Secret  Password        `json:"secret,omitzero" doc:"The webhook's signing secret, as a reference."`
	Slack   Password        `json:"slack,omitzero" doc:"A Slack-compatible incoming webhook's URL, as a reference."`
	On      []Topic         `json:"on,omitempty" doc:"What to announce. The default is everything."`
}

// A Topic is a kind of notification.
type Topic string

// The topics.
const (
	OnApprovals Topic = "approvals"
	OnIncidents Topic = "incidents"
)

// Values lists the topics.
func (Topic) Values() []string { return []string{"approvals", "incidents"} }
