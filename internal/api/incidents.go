package api

import (
	"fmt"
	"strings"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

func (c *call) seesIncident(i *gate.Incident) bool {
	return c.has(Auditor) && c.inTenant(i.Tenant) || i.Run != "" && c.seesRun(i.Run)
}

// IncidentsQuery selects incidents.
type IncidentsQuery struct {
	All bool `json:"all,omitzero" doc:"Closed ones too."`
	Paging
}

// Incidents lists incidents, newest first.
var Incidents = define("GET /incidents", Member, "List incidents, newest first.", func(c *call, q IncidentsQuery) (Page[*gate.Incident], error) {
	query := store.Query{State: gate.IncidentOpen, Newest: true}
	if q.All {
		query.State = ""
	}
	return visible(c, gate.Incidents(), query, q.Paging, c.seesIncident)
})

// A Report is an incident as a person tells it.
type Report struct {
	Message string `json:"message" doc:"What happened."`
	Run     string `json:"run,omitzero" doc:"The run in which it happened."`
	Agent   string `json:"agent,omitzero" doc:"The agent, if no one run is to blame. It takes an admin."`
}

// OpenIncident reports an incident, which lowers the agent's autonomy at once.
var OpenIncident = define("POST /incidents", Member, "Report an incident. It lowers the agent's autonomy by one level.", func(c *call, r Report) (opened *gate.Incident, err error) {
	p, err := c.policy()
	if err != nil {
		return nil, err
	}
	i := gate.Incident{Kind: gate.ByPerson, By: c.actor, Summary: r.Message, Agent: r.Agent}
	switch _, known := p.Config.Agents[r.Agent]; {
	case strings.TrimSpace(r.Message) == "":
		return nil, fmt.Errorf("%w: say what happened, with --message", ErrInvalid)
	case r.Run != "":
		run, err := c.run(r.Run, Auditor)
		if err != nil {
			return nil, err
		}
		i.Run = run.ID()
	case !c.has(Inspector):
		return nil, fmt.Errorf("%w: name the run of yours in which it happened", gate.ErrForbidden)
	case r.Agent != "" && !known:
		return nil, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("agent", r.Agent, config.Names(p.Config.Agents)))
	}
	err = c.Gate.Store.Write(c, func(tx *store.Tx) (err error) {
		opened, err = c.Gate.OpenIncident(tx, i)
		return err
	})
	return opened, err
})

// A Closing says what was found and done.
type Closing struct {
	ID      string `json:"id" doc:"The incident."`
	Message string `json:"message,omitzero" doc:"What was found, and what was done about it."`
}

// CloseIncident closes an incident. It raises no agent's autonomy.
var CloseIncident = define("POST /incidents/{id}/close", Admin, "Close an incident.", func(c *call, closing Closing) (*gate.Incident, error) {
	i, err := find(c, gate.Incidents(), closing.ID, c.seesIncident)
	if err != nil {
		return nil, err
	}
	return c.Gate.CloseIncident(c, c.actor, i.ID, closing.Message)
})
