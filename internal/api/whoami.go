package api

import (
	"github.com/writ/writ/internal/identity"
)

// An Outlook is how the store stands, and who the caller is.
type Outlook struct {
	Actor identity.Actor `json:"actor"`
	Roles []string       `json:"roles"`
	// Policy is the current version.
	Policy        string   `json:"policy"`
	StoppedAll    bool     `json:"stopped_all,omitzero"`
	StoppedAgents []string `json:"stopped_agents,omitzero"`
	// Distrust is the open incident that says that the ledger failed verification.
	Distrust string `json:"distrust,omitzero"`
}

// Whoami says who the caller is, and how the store stands.
var Whoami = define("GET /whoami", Member, "Who the caller is, and what holds for every run.", func(c *call, _ None) (Outlook, error) {
	control, err := c.Control()
	o := Outlook{Actor: c.actor, Roles: c.roles, StoppedAll: control.StoppedAll, StoppedAgents: control.StoppedAgents, Distrust: control.Distrust}
	o.Policy = control.Policy
	return o, err
})

// Has reports whether the person has the access, so that a page can leave out what would be refused.
func (o Outlook) Has(access Access) bool { return (&call{actor: o.Actor, roles: o.Roles}).has(access) }
