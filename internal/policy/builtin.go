package policy

import (
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A builtin is the policy's side of one of writ's own tools.
type builtin struct {
	name, description, schema string
	door                      action.Door
	risk                      action.Risk
	// hidden tools are called by writ's own doors, and never listed.
	hidden bool
	// granted says whether the tool exists for an agent. When nil, `tools` must name it.
	granted func(config.Grants) bool
	// judge narrows the grant by the arguments, which have passed the schema.
	judge func(*seat, *request, *grant)
	// risks lists the risks that judge can give, if not only the tool's own.
	risks func(config.Grants) []action.Risk
	// choices lists what the grants let a call name, for the tool's description.
	choices func(*Policy, config.Grants) []string
}

// The tools that the gate itself carries out.
const (
	ApprovalWait = "approval_wait"
	AskHuman     = "ask_human"
)

var builtins = slices.Concat([]*builtin{approvalWait, askHuman, execTool, codeTool}, fileTools, webTools, delegationTools)

var approvalWait = &builtin{
	name: ApprovalWait, door: action.Question, risk: action.Read,
	description: "Wait for a call that was answered \"pending approval\". Gives that call's result once people have approved it, " +
		"or says that it was rejected or is still pending.",
	schema:  `{"type":"object","properties":{"id":{"type":"string","description":"The approval's id."}},"required":["id"],"additionalProperties":false}`,
	granted: func(config.Grants) bool { return true },
}

var askHuman = &builtin{
	name: AskHuman, door: action.Question, risk: action.Read,
	description: "Ask the person you work for a question, and wait for the answer. An answer is information; it approves nothing.",
	schema:      `{"type":"object","properties":{"question":{"type":"string","minLength":1,"maxLength":8000}},"required":["question"],"additionalProperties":false}`,
	judge: func(_ *seat, _ *request, g *grant) {
		g.Ruling = Ruling{Verdict: action.Ask, Rule: AskHuman, Reason: "the agent has a question"}
		g.needs = []Need{{Rule: AskHuman, Approval: config.Approval{Decisions: []config.Decision{config.Respond, config.Reject}}}}
	},
}
