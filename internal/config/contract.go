package config

import "github.com/writ/writ/internal/action"

// A Contract is the one definition of a risky action: the ADPS action risk
// contract, and the Bind that ties its names to this system.
type Contract struct {
	ActionType string            `json:"action_type" required:"true" doc:"The tool, as agents see it."`
	RiskClass  RiskClass         `json:"risk_class" required:"true" doc:"low, medium and high are write, destructive and critical."`
	Subject    map[string]string `json:"subject,omitempty" doc:"Scene keys that the run must have. tenant_id is the key tenant."`
	Scope      struct {
		MaxRecords  *int64 `json:"max_records,omitzero" doc:"The most that bind.records may count."`
		Environment string `json:"environment,omitzero" doc:"The scene's environment must be this."`
	} `json:"scope,omitzero" doc:"How far one call may reach."`
	Permissions struct {
		RequiredRole string `json:"required_role,omitzero" doc:"The run's person must have this role."`
	} `json:"permissions,omitzero" doc:"Who may ask."`
	Approval struct {
		Required     bool   `json:"required,omitzero" doc:"Every call is held, whatever the rules allow."`
		ApproverRole string `json:"approver_role,omitzero" doc:"The role that approves."`
	} `json:"approval,omitzero" doc:"Who must agree."`
	Preconditions []string `json:"preconditions,omitempty" doc:"Conditions that must hold before the call."`
	Execution     struct {
		TimeoutSeconds int `json:"timeout_seconds,omitzero" doc:"How long one try may take."`
		Retry          int `json:"retry,omitzero" doc:"Further tries after a lost reply. Needs bind.idempotency_key."`
	} `json:"execution,omitzero" doc:"How it is dispatched."`
	Postconditions []string `json:"postconditions,omitempty" doc:"Conditions that must hold afterwards, or the run is stopped."`
	Recovery       Recovery `json:"recovery,omitzero" doc:"The way back."`
	Evidence       struct {
		RetentionDays int `json:"retention_days,omitzero" doc:"How long its arguments and receipt are kept."`
	} `json:"evidence,omitzero" doc:"What is kept."`
	Bind Bind `json:"bind,omitzero" doc:"What the names above mean here."`
}

// A RiskClass is a contract's word for a risk.
type RiskClass string

// Values lists the classes.
func (RiskClass) Values() []string { return []string{"low", "medium", "high"} }

// Risk returns the class as a risk.
func (c RiskClass) Risk() action.Risk {
	switch c {
	case "low":
		return action.Write
	case "medium":
		return action.Destructive
	default:
		return action.Critical
	}
}

// Recovery says how an action is put right.
type Recovery struct {
	Mode      RecoveryMode `json:"mode" required:"true" doc:"compensate calls a tool; manual_compensation needs a person."`
	Tool      string       `json:"tool,omitzero" doc:"The compensating tool."`
	Arguments string       `json:"arguments,omitzero" doc:"Its arguments, as CEL over args and result."`
}

// A RecoveryMode says who puts an action right.
type RecoveryMode string

// Compensate is the mode that writ undo carries out.
const Compensate RecoveryMode = "compensate"

// Values lists the modes.
func (RecoveryMode) Values() []string { return []string{"manual_compensation", "compensate"} }

// Bind gives a contract's names their meaning.
type Bind struct {
	Records        string               `json:"records,omitzero" doc:"CEL that counts the records touched, from args or the preview's answer."`
	IdempotencyKey string               `json:"idempotency_key,omitzero" doc:"The argument that writ fills with the action's id."`
	Preview        *Query               `json:"preview,omitzero" doc:"A read tool whose answer is shown and bound to the approval."`
	Conditions     map[string]Condition `json:"conditions,omitempty" doc:"Each condition: CEL, or a read tool and CEL over its answer."`
}

// A Query is a call to a read tool that a contract makes.
type Query struct {
	Tool      string `json:"tool,omitzero" doc:"The read tool."`
	Arguments string `json:"arguments,omitzero" doc:"Its arguments, as CEL. The default is args."`
}

// A Condition must be true. A plain string is one that needs no tool.
type Condition struct {
	Query
	When string `json:"when" required:"true" short:"true" doc:"CEL over args, answer and, afterwards, result."`
}

// Conditions that need no binding.
const (
	IdempotencyKeyPresent = "idempotency_key_present"
	ReceiptPersisted      = "receipt_persisted"
)
