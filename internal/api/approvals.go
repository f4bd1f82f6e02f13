package api

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

// An Approval is a request as one person sees it.
type Approval struct {
	gate.Request
	// Lacking describes who must still approve, and MayDecide whether the caller is among them.
	Lacking   []string `json:"lacking,omitzero"`
	MayDecide bool     `json:"may_decide"`
}

func (c *call) present(a *gate.Approval) Approval {
	shown := Approval{Request: a.Request, MayDecide: a.Open() && a.MayDecide(c.bench.Policy, c.actor)}
	if a.State == gate.Waiting {
		shown.Lacking = a.Lacking(c.bench.Policy)
	}
	return shown
}

func (c *call) seesApproval(a *gate.Approval) bool {
	voted := slices.ContainsFunc(a.Votes, func(v gate.Vote) bool { return v.By.Is(c.actor) })
	return c.reaches(Auditor, a.Actor, a.Tenant) || voted || a.MayDecide(c.bench.Policy, c.actor)
}

// find returns a record by its id or the start of it. One that the caller may not see is not found.
func find[T any](c *call, table store.Table[T], id string, may func(*T) bool) (*T, error) {
	whole, err := table.Complete(c.Reader, id)
	if err != nil {
		return nil, err
	}
	record, err := table.Get(c.Reader, whole)
	if errors.Is(err, store.ErrNotFound) || err == nil && !may(record) {
		return nil, fmt.Errorf("%s %q %w", table.Kind, id, store.ErrNotFound)
	}
	return record, err
}

// ApprovalsQuery selects requests.
type ApprovalsQuery struct {
	State gate.State `json:"state,omitzero" doc:"Only those in this state. The default is waiting."`
	All   bool       `json:"all,omitzero" doc:"Those in every state, newest first."`
	Run   string     `json:"run,omitzero" doc:"Only this run's."`
	Paging
}

// Approvals lists the requests that the caller made, may decide, or may audit.
var Approvals = define("GET /approvals", Member, "List requests for approval, and proposals.", func(c *call, q ApprovalsQuery) (page Page[Approval], err error) {
	if err := oneOf("state", q.State); err != nil {
		return page, err
	}
	if !q.All {
		q.State = cmp.Or(q.State, gate.Waiting)
	}
	query := store.Query{Run: q.Run, State: string(q.State), Newest: q.State != gate.Waiting}
	if !c.has(Inspector) {
		query.AnyTag = gate.Concerns(c.actor, c.roles, c.has(Auditor))
	}
	found, err := visible(c, gate.Approvals(), query, q.Paging, c.seesApproval)
	for _, a := range found.Items {
		page.Items = append(page.Items, c.present(a))
	}
	page.Next = found.Next
	return page, err
})

// An ID names a record by its id, or by the start of it.
type ID struct {
	ID string `json:"id" doc:"The id, or enough of its start."`
}

// ShowApproval returns one request.
var ShowApproval = define("GET /approvals/{id}", Member, "All that a request holds.", func(c *call, id ID) (Approval, error) {
	a, err := find(c, gate.Approvals(), id.ID, c.seesApproval)
	if err != nil {
		return Approval{}, err
	}
	return c.present(a), nil
})

// Decide answers a request.
var Decide = define("POST /approvals/{id}", Member, "Approve, edit, reject or respond.", func(c *call, answer gate.Answer) (Approval, error) {
	if answer.Decision == "" || oneOf("decision", answer.Decision) != nil {
		return Approval{}, fmt.Errorf("%w: the decision must be one of %v", ErrInvalid, answer.Decision.Values())
	}
	a, err := find(c, gate.Approvals(), answer.ID, c.seesApproval)
	if err != nil {
		return Approval{}, err
	}
	answer.ID = a.ID
	if a, err = c.Gate.Decide(c, c.actor, answer); err != nil {
		return Approval{}, err
	}
	return c.present(a), nil
})

// Carried is what came of carrying out a proposal.
type Carried struct {
	Approval
	Result string `json:"result"`
}

// CarryOut runs an approved proposal on the node that is asked.
var CarryOut = define("POST /approvals/{id}/carry-out", Member, "Carry out an approved proposal, under a mandate for that one action.", func(c *call, id ID) (Carried, error) {
	a, err := find(c, gate.Approvals(), id.ID, c.seesApproval)
	if err != nil {
		return Carried{}, err
	}
	if !a.MayDecide(c.bench.Policy, c.actor) {
		return Carried{}, fmt.Errorf("%w: only those who may approve %s may carry it out", gate.ErrForbidden, a.ID)
	}
	if err := c.Accounts.Stands(c, a.Actor, c.callsAsPerson(a.Tool)); err != nil {
		return Carried{}, fmt.Errorf("%s was not carried out: %w", a.ID, err)
	}
	if err := c.Gate.Start(c); err != nil {
		return Carried{}, err
	}
	result, err := c.Gate.CarryOut(c, a.ID)
	if err == nil {
		a, err = gate.Approvals().Get(c.Reader, a.ID)
	}
	if err != nil {
		return Carried{}, err
	}
	return Carried{c.present(a), action.TextOf(result.Body)}, nil
})

func (c *call) callsAsPerson(tool string) bool {
	t := c.bench.Policy.Tool(tool)
	return t != nil && c.bench.Policy.Config.Servers[t.Server].Auth.Exchange != nil
}
