// Package ledger defines writ's tamper-evident record, and verifies it.
//
// An [Event] is one line of JSON, hashed as stored. Its prev field chains it to
// the run's previous event. Every line is also a leaf of one RFC 6962 [Tree],
// whose root is signed in a [Checkpoint]. The package does no I/O of its own.
package ledger

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
)

// A Type says what an event records.
type Type string

// The event types.
const (
	RunStarted      Type = "run.started"
	RunSandboxed    Type = "run.sandboxed"
	RunChanged      Type = "run.changed"
	RunOutput       Type = "run.output"
	RunStopped      Type = "run.stopped"
	RunFinished     Type = "run.finished"
	RunMarked       Type = "run.marked"
	ActionRefused   Type = "action.refused"
	ActionHeld      Type = "action.held"
	ActionStarted   Type = "action.started"
	ActionFinished  Type = "action.finished"
	ActionResolved  Type = "action.resolved"
	ApprovalDecided Type = "approval.decided"
	ApprovalClosed  Type = "approval.closed"
	Published       Type = "context.published"
	PolicyApplied   Type = "policy.applied"
	ServerAccepted  Type = "server.accepted"
	ServerTested    Type = "server.tested"
	Halted          Type = "agents.stopped"
	Resumed         Type = "agents.resumed"
	IncidentOpened  Type = "incident.opened"
	IncidentClosed  Type = "incident.closed"
	AutonomyChanged Type = "autonomy.changed"
	SignedIn        Type = "person.signed_in"
	SignedOut       Type = "person.signed_out"
	KeyCreated      Type = "key.created"
	KeyRevoked      Type = "key.revoked"
)

// An Event is one fact, written first-hand by writ unless it is marked Reported.
// It holds no prompt, argument or result: those are digests here, or [Evidence].
type Event struct {
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
	Type Type      `json:"type"`
	Run  string    `json:"run,omitzero"`
	Task string    `json:"task,omitzero"`
	// Action is the id of the action that the event belongs to.
	Action string `json:"action,omitzero"`
	// Actor is the person on whose authority it happened: the run's own, or
	// whoever decided, stopped or applied. Identified says how the latter were known.
	Actor      string      `json:"actor,omitzero"`
	Identified string      `json:"identified,omitzero"`
	Tenant     string      `json:"tenant,omitzero"`
	Agent      string      `json:"agent,omitzero"`
	Door       action.Door `json:"door,omitzero"`
	Tool       string      `json:"tool,omitzero"`
	// ToolVersion is the hash of the tool's definition, or a server's own version.
	ToolVersion   string      `json:"tool_version,omitzero"`
	PolicyVersion string      `json:"policy_version,omitzero"`
	Risk          action.Risk `json:"risk,omitzero"`
	// Verdict is the policy's verdict, or a person's decision.
	Verdict  string `json:"verdict,omitzero"`
	Rule     string `json:"rule,omitzero"`
	Reason   string `json:"reason,omitzero"`
	Approval string `json:"approval,omitzero"`
	Incident string `json:"incident,omitzero"`
	// Contract names the contract that made this read, when the agent did not.
	Contract string `json:"contract,omitzero"`
	// Credential says whose credential was used, and how it was obtained.
	Credential string `json:"credential,omitzero"`
	// Input and Output are keyed digests.
	Input   string         `json:"input,omitzero"`
	Output  string         `json:"output,omitzero"`
	Usage   *action.Usage  `json:"usage,omitzero"`
	Outcome string         `json:"outcome,omitzero"`
	Note    string         `json:"note,omitzero"`
	Child   string         `json:"child,omitzero"`
	Labels  []action.Label `json:"labels,omitzero"`
	// Masked lists the kinds of data that filters masked.
	Masked []string `json:"masked,omitzero"`
	// Hooks names the custom steps that an action was put to.
	Hooks []string `json:"hooks,omitzero"`
	// Tools lists the tools accepted from a server.
	Tools    []string `json:"tools,omitzero"`
	Reported bool     `json:"reported,omitzero"`
	// Mandate is the SHA-256 of Terms, which run.started carries whole.
	Mandate string         `json:"mandate,omitzero"`
	Terms   jsontext.Value `json:"terms,omitzero"`
	// Prev is the leaf hash of the run's previous event, in base64. Events
	// without a run form one chain of their own.
	Prev string `json:"prev"`
}

// Parse reads one line.
func Parse(line []byte) (Event, error) {
	var e Event
	if err := json.Unmarshal(line, &e); err != nil {
		return e, fmt.Errorf("not an event: %w", err)
	}
	return e, nil
}

// MaxArguments is the most of an ordinary call's arguments that is kept as evidence.
const MaxArguments = 4 << 10

// Evidence is what is kept beside an event and not in it, so that it can be
// erased while the ledger still verifies.
type Evidence struct {
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Object    string         `json:"object,omitzero"`
	// Detail is the part of a refusal or failure that may quote arguments, or a person's message.
	Detail string `json:"detail,omitzero"`
	// Hosted lists the provider-side ways out that a model request used.
	Hosted []string `json:"hosted,omitzero"`
	// Receipt is the answer of a call under a contract.
	Receipt jsontext.Value `json:"receipt,omitzero"`
	// Undo is a sealed action.Compensation.
	Undo []byte `json:"undo,omitzero"`
	// Artifact is what an agent wrote: its own account, which writ has not checked.
	Artifact string `json:"artifact,omitzero"`
	// Changes lists the files that changed without passing a door.
	Changes []Change `json:"changes,omitzero"`
}

// A Change is a file that was created, changed or deleted, or a folder that was hidden by its permissions.
type Change struct {
	Path string `json:"path"`
	How  string `json:"how"`
	// Flagged says that the file rules would not have let a tool make it.
	Flagged bool `json:"flagged,omitzero"`
}
