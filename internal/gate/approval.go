package gate

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A State is where a request for approval stands.
type State string

// The states. A request is open while it is Waiting or Approved.
const (
	Waiting   State = "waiting"
	Approved  State = "approved" // and not yet run
	Rejected  State = "rejected"
	Responded State = "responded"
	Expired   State = "expired"
	Cancelled State = "cancelled" // its run ended
	Skipped   State = "skipped"   // it was refused when it was checked again
	Running   State = "running"
	Executed  State = "executed"
	Failed    State = "failed"
	Unknown   State = "unknown"
)

// Values lists the states.
func (State) Values() []string {
	return []string{"waiting", "approved", "rejected", "responded", "expired", "cancelled", "skipped", "running", "executed", "failed", "unknown"}
}

// A Request is what people see of an approval.
type Request struct {
	ID    string `json:"id"`
	State State  `json:"state"`
	// Version changes whenever what is to be approved does. A decision may be bound to it.
	Version int `json:"version"`
	// Proposal says that no caller waits: approving it carries it out.
	Proposal bool `json:"proposal,omitzero"`

	Run    string         `json:"run"`
	Agent  string         `json:"agent"`
	Actor  identity.Actor `json:"actor"`
	Tenant string         `json:"tenant,omitzero"`
	Action string         `json:"action"`

	Door        action.Door `json:"door"`
	Tool        string      `json:"tool"`
	ToolVersion string      `json:"tool_version,omitzero"`
	Description string      `json:"description,omitzero"`
	Risk        action.Risk `json:"risk"`
	Object      string      `json:"object,omitzero"`
	// Count is how many records it touches, if a contract counts them.
	Count string `json:"count,omitzero"`
	// Arguments are what will run, with known secrets redacted. Input is their digest.
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Input     string         `json:"input"`
	// Original holds the agent's own arguments, if a person has edited them.
	Original jsontext.Value `json:"original,omitzero"`
	EditedBy string         `json:"edited_by,omitzero"`

	Rule    string `json:"rule"`
	Reason  string `json:"reason"`
	Preview string `json:"preview,omitzero"`
	WayBack string `json:"way_back"`

	Needs     []policy.Need     `json:"needs"`
	Decisions []config.Decision `json:"decisions"`
	Votes     []Vote            `json:"votes"`
	// Message is what the person said, or why the request was closed.
	Message string `json:"message,omitzero"`

	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	Closed  time.Time `json:"closed,omitzero"`
}

// A Vote is one person's decision.
type Vote struct {
	By       identity.Actor  `json:"by"`
	Decision config.Decision `json:"decision"`
	Time     time.Time       `json:"time"`
}

// An Approval is the stored record of a request.
type Approval struct {
	Request
	// Key is the same for the same call: run, tool, tool version and the agent's arguments.
	Key string `json:"key"`
	// Sealed holds the exact arguments, and Result the result, both encrypted.
	Sealed []byte `json:"sealed,omitzero"`
	Result []byte `json:"result,omitzero"`
	// Basis is the digest of what the preview rested on. Unseen says that people have not been shown the edited call's.
	Basis  string `json:"basis,omitzero"`
	Unseen bool   `json:"unseen,omitzero"`
	// Delivered says that the agent has had the result or the answer.
	Delivered bool `json:"delivered,omitzero"`
	// Carrier is the run that carried it out, which for a proposal is another.
	Carrier   string          `json:"carrier,omitzero"`
	Retention config.Duration `json:"retention"`
	Erased    bool            `json:"erased,omitzero"`
}

var approvals = store.Table[Approval]{Kind: "approval", Index: func(a *Approval) store.Index {
	ix := store.Index{ID: a.ID, Run: a.Run, Key: a.Key, State: string(a.State), Tags: a.audience()}
	if a.Open() {
		ix.Due = a.Expires
	} else if a.State != Running && !a.Erased {
		ix.Due = a.Closed.Add(a.Retention.Time())
	}
	return ix
}}

// Approvals returns the table, for reading.
func Approvals() store.Table[Approval] { return approvals }

// Open reports whether the call may still run.
func (r *Request) Open() bool { return r.State == Waiting || r.State == Approved }

// governs reports whether the same call again belongs to this record, and not to a new one.
func (a *Approval) governs(now time.Time, cooldown time.Duration) bool {
	switch a.State {
	case Waiting, Approved, Running, Rejected, Unknown:
		return true
	case Executed:
		return !a.Delivered || a.Risk == action.Critical && now.Before(a.Closed.Add(cooldown))
	case Responded, Failed:
		return !a.Delivered
	default:
		return false
	}
}

// addNeeds adds what a later look at the call asks for.
func (r *Request) addNeeds(needs []policy.Need) {
	before := len(r.Needs)
	r.Needs = slices.Clip(r.Needs)
	for _, n := range needs {
		if (before == 0 || !n.Implied) && !slices.ContainsFunc(r.Needs, n.Same) {
			r.Needs = append(r.Needs, n)
		}
	}
	r.Decisions = slices.DeleteFunc([]config.Decision{config.Approve, config.Edit, config.Reject, config.Respond}, func(d config.Decision) bool {
		return d == config.Edit && r.ToolVersion == "" || // only a tool's arguments can be checked again
			slices.ContainsFunc(r.Needs, func(n policy.Need) bool { return len(n.Decisions) > 0 && !slices.Contains(n.Decisions, d) })
	})
}

// counts reports whether a person's decision counts towards a need, under the current policy.
func (r *Request) counts(p *policy.Policy, n policy.Need, by identity.Actor) bool {
	roles, own := p.Roles(by), by.Is(r.Actor)
	involved := own || by.Named(r.Actor.Name) // a service key may have another tenant than its owner
	switch {
	case by.Method == identity.Service, by.Method == identity.Asserted && !p.Config.Approvals.TrustAsserted, by.Tenant != "" && by.Tenant != r.Tenant:
		return false
	case n.Role != "":
		return !involved && slices.Contains(roles, n.Role)
	case n.Count > 1:
		return !involved && slices.Contains(roles, config.Admin)
	default:
		return own || slices.Contains(roles, config.Admin)
	}
}

// MayDecide reports whether a person's decision would count.
func (r *Request) MayDecide(p *policy.Policy, by identity.Actor) bool {
	return slices.ContainsFunc(r.Needs, func(n policy.Need) bool { return r.counts(p, n, by) })
}

// Lacking describes each need that the votes do not meet yet.
func (r *Request) Lacking(p *policy.Policy) []string {
	var lacking []string
	for _, n := range r.Needs {
		short := max(n.Count, 1)
		for _, v := range r.Votes {
			if r.counts(p, n, v.By) {
				short--
			}
		}
		if short > 0 {
			lacking = append(lacking, n.Who(r.Actor.Name, short))
		}
	}
	return lacking
}

// Voters names those who have decided.
func (r *Request) Voters() string {
	names := make([]string, len(r.Votes))
	for i, v := range r.Votes {
		names[i] = v.By.Name
	}
	return strings.Join(names, " and ")
}

// notice tells the model that what ran is not what it asked for. a may be nil.
func (a *Approval) notice() string {
	if a == nil || a.EditedBy == "" {
		return ""
	}
	return fmt.Sprintf("A reviewer (%s) changed the arguments before approving. This is the result of the call with %s. ",
		a.EditedBy, clipTo(string(a.Arguments), ledger.MaxArguments))
}

// event returns an event about the request, in its run's chain.
func (a *Approval) event(tx *store.Tx, t ledger.Type) (ledger.Event, error) {
	row, err := tx.Run(a.Run)
	e := Event(row.Mandate, t)
	e.Action, e.Approval, e.Door, e.Tool, e.ToolVersion, e.Input, e.Rule = a.Action, a.ID, a.Door, a.Tool, a.ToolVersion, a.Input, a.Rule
	return e, err
}

// closeApproval ends a request that will not run.
func closeApproval(tx *store.Tx, a *Approval, state State, reason string) error {
	e, err := a.event(tx, ledger.ApprovalClosed)
	if err != nil {
		return err
	}
	a.State, a.Message, a.Closed = state, reason, tx.Now
	e.Outcome, e.Reason = string(state), reason
	approvals.Put(tx, a)
	tx.Append(e)
	return nil
}

func (g *Gate) cancelApprovals(tx *store.Tx, q store.Query, which func(*Approval) bool) error {
	for _, state := range []State{Waiting, Approved} {
		q.State = string(state)
		open, err := approvals.List(tx.Reader, q)
		if err != nil {
			return err
		}
		for _, a := range open {
			if which(a) {
				if err := closeApproval(tx, a, Cancelled, "its run ended or was stopped"); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// concludeApproval records how an approved call ended.
func (g *Gate) concludeApproval(tx *store.Tx, id string, end ending) error {
	a, err := approvals.Get(tx.Reader, id)
	if err != nil {
		return err
	}
	a.Result, a.Delivered, a.Closed = end.result, end.delivered, tx.Now
	switch {
	case end.outcome == action.OK || end.outcome == action.Unreported:
		a.State = Executed
	case end.outcome == action.Unknown && a.Risk.Changes():
		a.State = Unknown
	default:
		a.State = Failed
	}
	approvals.Put(tx, a)
	return nil
}

// expireApprovals closes the requests whose time is up, and erases those whose retention is.
func expireApprovals(tx *store.Tx, due []*Approval) error {
	for _, a := range due {
		if a.Open() {
			if err := closeApproval(tx, a, Expired, "it was not approved and run in time"); err != nil {
				return err
			}
			continue
		}
		a.Arguments, a.Original, a.Sealed, a.Result, a.Object, a.Preview, a.Message, a.Erased = nil, nil, nil, nil, "", "", "", true
		approvals.Put(tx, a)
	}
	return nil
}
