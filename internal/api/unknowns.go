package api

import (
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

// Doubts lists the actions whose outcome is unknown.
var Doubts = define("GET /unknowns", Member, "List actions whose outcome is unknown.", func(c *call, paging Paging) (Page[*gate.Doubt], error) {
	return visible(c, gate.Doubts(), store.Query{}, paging, func(d *gate.Doubt) bool { return c.seesRun(d.Run) })
})

// A Finding says what a person found out about an unknown outcome.
type Finding struct {
	ID       string `json:"id" doc:"The action, or its approval."`
	Happened bool   `json:"happened" doc:"Whether the action had its effect."`
	Message  string `json:"message,omitzero" doc:"How that was found out."`
}

// Resolve settles an unknown outcome, which lifts the block on the same call.
var Resolve = define("POST /unknowns/{id}", Member, "Say what came of an action whose outcome is unknown.", func(c *call, f Finding) (*gate.Doubt, error) {
	if a, err := find(c, gate.Approvals(), f.ID, c.seesApproval); err == nil {
		f.ID = a.Action
	}
	d, err := find(c, gate.Doubts(), f.ID, func(d *gate.Doubt) bool { return c.seesRun(d.Run) })
	if err == nil {
		_, err = c.run(d.Run, Admin)
	}
	if err != nil {
		return nil, err
	}
	return d, c.Gate.Resolve(c, c.actor, d.Action, f.Happened, f.Message)
})
