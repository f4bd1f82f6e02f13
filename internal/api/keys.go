package api

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

// OpenToKeys reports whether a service key may call the operation. It reaches only the runs that it started.
func (e *Endpoint) OpenToKeys() bool {
	switch e.Method + " " + strings.TrimPrefix(e.Path, "/api/v1") {
	case "POST /runs", "POST /launch", "POST /hosted", "POST /runs/{id}/report", "POST /runs/{id}/finish", "POST /stop",
		"GET /runs", "GET /runs/{id}", "GET /runs/{id}/tree", "GET /runs/{id}/budget", "GET /runs/{id}/export", "GET /ledger/key", "GET /whoami":
		return true
	}
	return false
}

// A KeyRequest asks for a service key.
type KeyRequest struct {
	Agent   string    `json:"agent" doc:"The one agent or workflow that it starts."`
	Owner   string    `json:"owner" doc:"The person on whose authority its runs act. A role of the agent's must list them by name."`
	Tenant  string    `json:"tenant,omitzero" doc:"The tenant that it is confined to."`
	Note    string    `json:"note,omitzero" doc:"What it is for."`
	Expires time.Time `json:"expires,omitzero" doc:"When it stops working. The default is never."`
}

// A NewKey is a key and its token.
type NewKey struct {
	account.Key
	Token string `json:"token" doc:"It is shown this once."`
}

// CreateKey makes a service key. It takes an operator, since its runs act under the owner's name.
var CreateKey = define("POST /keys", Operator, "Make a service key, which starts one agent on its owner's authority.", func(c *call, r KeyRequest) (NewKey, error) {
	const maxText = 256
	p, err := c.policy()
	if err != nil {
		return NewKey{}, err
	}
	key := account.Key{Agent: r.Agent, Owner: r.Owner, Tenant: r.Tenant, Note: r.Note, Expires: r.Expires}
	switch {
	case !slices.Contains(p.Config.AgentNames(), r.Agent):
		return NewKey{}, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("agent", r.Agent, p.Config.AgentNames()))
	case strings.TrimSpace(r.Owner) == "" || max(len(r.Owner), len(r.Tenant), len(r.Note)) > maxText:
		return NewKey{}, fmt.Errorf("%w: a key needs an owner, and its owner, tenant and note have up to %d bytes each", ErrInvalid, maxText)
	case key.State() != "live":
		return NewKey{}, fmt.Errorf("%w: the key would have expired already", ErrInvalid)
	case !p.MayStart(key.Actor(), r.Agent):
		return NewKey{}, fmt.Errorf("%w: %s may not start %s; list them by name in one of its roles, since a key carries no groups. "+
			"For example, add `roles: {services: [%[2]q]}` to the config, and `roles: [services]` to the agent", gate.ErrConflict, r.Owner, r.Agent)
	}
	token, err := c.Accounts.CreateKey(c, c.actor, &key)
	if err != nil {
		return NewKey{}, err
	}
	return NewKey{key, token.Reveal()}, nil
})

func (c *call) seesKey(k *account.Key) bool { return c.reaches(Auditor, k.Actor(), k.Tenant) }

// Keys lists the service keys that the caller owns or may audit.
var Keys = define("GET /keys", Member, "List service keys, newest first.", func(c *call, paging Paging) (Page[*account.Key], error) {
	return visible(c, account.Keys(), store.Query{Newest: true}, paging, c.seesKey)
})

// RevokeKey ends a key, and its runs.
var RevokeKey = define("POST /keys/{id}/revoke", Member, "Revoke a service key, and end the runs that it started.", func(c *call, id ID) (*account.Key, error) {
	k, err := find(c, account.Keys(), id.ID, c.seesKey)
	if err != nil {
		return nil, err
	} else if !c.reaches(Admin, k.Actor(), k.Tenant) {
		return nil, fmt.Errorf("%w: only %s or an admin may revoke %s", gate.ErrForbidden, k.Owner, k.ID)
	}
	return c.Accounts.RevokeKey(c, c.actor, k.ID)
})
