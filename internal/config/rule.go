package config

import (
	"reflect"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/secret"
)

// A Match selects actions. Every part that is given must match.
type Match struct {
	Name   string              `json:"name" required:"true" doc:"What refusals and receipts call it."`
	Scene  map[string][]string `json:"scene,omitempty" doc:"Scene keys, each with a value, a glob or a list of them."`
	Roles  []string            `json:"roles,omitempty" doc:"The run's person has one of these roles."`
	Agents []string            `json:"agents,omitempty" doc:"Agents, by name or glob."`
	Tools  []string            `json:"tools,omitempty" doc:"Tools, by name or glob. With neither tools nor models, every action matches."`
	Models []string            `json:"models,omitempty" doc:"Models, by name or glob."`
	Risk   []action.Risk       `json:"risk,omitempty" doc:"The action has one of these risks."`
	When   string              `json:"when,omitzero" doc:"A CEL condition over args, scene, actor and run."`
}

// A Rule allows, holds or refuses the actions that it matches.
type Rule struct {
	Match
	Effect   Effect    `json:"effect" required:"true" doc:"allow only lifts the autonomy table's ask."`
	Reason   string    `json:"reason,omitzero" doc:"Told to the agent and the approver."`
	Approval *Approval `json:"approval,omitzero" doc:"Who must approve, for effect ask. The default is the run's own person or an admin."`
}

// An Approval says who must agree to an action.
type Approval struct {
	Role      string     `json:"role,omitzero" doc:"The role that approvers must have."`
	Count     int        `json:"count,omitzero" doc:"How many distinct people. The default is 1."`
	Decisions []Decision `json:"decisions,omitempty" doc:"What they may do. The default is everything."`
	Expires   Duration   `json:"expires,omitzero" doc:"How long the request may wait."`
}

// A Decision is a person's answer to a request.
type Decision string

// The decisions.
const (
	Approve Decision = "approve"
	Edit    Decision = "edit"
	Reject  Decision = "reject"
	Respond Decision = "respond"
)

// Values lists the decisions.
func (Decision) Values() []string { return []string{"approve", "edit", "reject", "respond"} }

// What a limit's sum may name instead of an expression.
const (
	SumTokens  = "tokens"
	SumUSD     = "usd"
	SumRecords = "records"
)

// A Limit caps what the actions that it matches add up to.
type Limit struct {
	Match
	Per        string        `json:"per,omitzero" doc:"Who shares a counter: run (the default), agent, person, tenant, or a CEL key such as args.account."`
	Window     Window        `json:"window,omitzero" doc:"day for a UTC calendar day, or a sliding duration. Leave out for no reset."`
	Sum        string        `json:"sum,omitzero" doc:"A CEL amount, or tokens, usd or records. Leave out to count calls."`
	Concurrent bool          `json:"concurrent,omitzero" doc:"Count only what is in flight."`
	Max        action.Amount `json:"max" required:"true" doc:"The most that may be reached."`
}

// A Stage is when a hook is called.
type Stage string

// The stages.
const (
	Before Stage = "before"
	After  Stage = "after"
)

// Values lists the stages.
func (Stage) Values() []string { return []string{"before", "after"} }

// A Hook is a policy step of the operator's own: an HTTP service or a command.
type Hook struct {
	Match
	On      Stage                      `json:"on,omitzero" doc:"before (the default) may refuse or ask; after may refuse or redact the result."`
	URL     secret.Template            `json:"url,omitzero" doc:"A service that is sent the action as JSON."`
	Headers map[string]secret.Template `json:"headers,omitempty" doc:"Headers for that request."`
	Command []secret.Template          `json:"command,omitempty" doc:"A program that reads the action on standard input."`
	Env     map[string]secret.Template `json:"env,omitempty" doc:"Its environment, beside PATH and a private HOME."`
	Dir     string                     `json:"dir,omitzero" doc:"Its working folder. The default is an empty one."`
	Timeout Duration                   `json:"timeout,omitzero" doc:"After this, the action is refused. The default is 5s."`
}

// Same reports whether two hooks are defined alike.
func (h *Hook) Same(o *Hook) bool { return reflect.DeepEqual(h, o) }
