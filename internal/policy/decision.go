package policy

import (
	"fmt"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// The names under which writ's own layers decide, where a rule's name would stand.
const (
	ByMandate  = "mandate"
	ByGrants   = "grants"
	BySchema   = "schema"
	ByAutonomy = "autonomy"
	ByFlow     = "flow"
	ByLedger   = "ledger"
)

// A Ruling is one verdict and why. The zero Ruling denies.
type Ruling struct {
	Verdict action.Verdict `json:"verdict"`
	Rule    string         `json:"rule"`
	// Reason quotes no argument; Detail may.
	Reason string `json:"reason,omitzero"`
	Detail string `json:"detail,omitzero"`
}

// Refusal returns the ruling as the answer to a call that does not run.
func (r Ruling) Refusal() *action.Refusal {
	refusal := &action.Refusal{Rule: r.Rule, Reason: r.Reason, Detail: r.Detail}
	if r.Rule == BySchema {
		refusal.Cause = action.Invalid
	} else if r.Verdict == action.Shadow {
		refusal.Cause = action.Shadowing
	}
	return refusal
}

// A Layer is what one step of one seat said.
type Layer struct {
	Layer  string `json:"layer"`
	Agent  string `json:"agent"`
	Policy string `json:"policy"`
	Ruling
}

// A Need is one approval that must be met.
type Need struct {
	Rule string `json:"rule"`
	config.Approval
	// Implied says that no rule named approvers, so that any other need stands in for this one.
	Implied bool `json:"implied,omitzero"`
}

// A Decision is the answer to one action, and all that the gate needs to act on it.
type Decision struct {
	// Action is as asked, with its door filled in and without idempotency keys.
	action.Action
	Ruling
	Risk action.Risk
	// Input is the digest of the arguments.
	Input string
	// Registered is the tool in the current policy, or nil.
	Registered *Tool
	// Needs must all be met before a held action runs.
	Needs []Need
	// Charges must all fit their limits.
	Charges []Charge
	// Gains are the labels that the run gets by it.
	Gains []action.Label
	// Masked lists the kinds of data that filters masked in Args.
	Masked []string
	// Hooks are the custom steps that apply.
	Hooks []*config.Hook
	// IdempotencyKeys are the arguments to fill with the action's id.
	IdempotencyKeys []string
	// Records is how many records it touches, once a contract has counted them.
	Records *decimal.Decimal
	// Matched names every rule whose match held, and Layers every step's ruling.
	// Both are filled only to explain.
	Matched []string
	Layers  []Layer

	request   *request
	contracts []seated
}

// Narrow makes the decision at least as strict as r. A ruling that asks brings
// the default approval, unless the decision already needs one.
func (d *Decision) Narrow(r Ruling) {
	if r.Verdict < d.Verdict || d.Rule == "" {
		d.Ruling = r
	}
	if (r.Verdict == action.Ask || r.Verdict == action.Proposal) && len(d.Needs) == 0 {
		d.need(Need{Rule: r.Rule, Implied: true})
	}
}

func (d *Decision) need(n Need) {
	if i := slices.IndexFunc(d.Needs, n.Same); i < 0 {
		d.Needs = append(d.Needs, n)
	} else if !n.Implied {
		d.Needs[i].Implied = false
	}
}

// Same reports whether two needs ask the same of people.
func (n Need) Same(o Need) bool {
	return n.Role == o.Role && max(n.Count, 1) == max(o.Count, 1) && n.Expires == o.Expires && slices.Equal(n.Decisions, o.Decisions)
}

func (d *Decision) gain(label action.Label) {
	if !slices.Contains(d.Gains, label) {
		d.Gains = append(d.Gains, label)
	}
}

// Who describes the people who can meet the need, when so many are still lacking.
func (n Need) Who(asker string, lacking int) string {
	switch {
	case n.Role != "":
		return fmt.Sprintf("%d with the role %s, other than %s", lacking, n.Role, asker)
	case n.Count > 1:
		return fmt.Sprintf("%d of the admins, other than %s", lacking, asker)
	default:
		return asker + " or an admin"
	}
}

// ReadArgs reports whether the verdict rests on the arguments.
func (d *Decision) ReadArgs() bool { return d.request.parsed }
