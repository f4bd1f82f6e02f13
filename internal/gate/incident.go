package gate

import (
	"context"
	"fmt"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/notify"
	"github.com/writ/writ/internal/store"
)

// An IncidentKind says what went wrong.
type IncidentKind string

// The kinds of incident.
const (
	Postcondition  IncidentKind = "postcondition"
	UnknownOutcome IncidentKind = "unknown outcome"
	Verification   IncidentKind = "verification"
	ByPerson       IncidentKind = "reported"
)

// The states of an incident.
const (
	IncidentOpen   = "open"
	IncidentClosed = "closed"
)

// An Incident is something that went wrong, and that a person must look at.
type Incident struct {
	ID       string         `json:"id"`
	Kind     IncidentKind   `json:"kind"`
	State    string         `json:"state"`
	Summary  string         `json:"summary"`
	Agent    string         `json:"agent,omitzero"`
	Run      string         `json:"run,omitzero"`
	Action   string         `json:"action,omitzero"`
	Tenant   string         `json:"tenant,omitzero"`
	By       identity.Actor `json:"by,omitzero"`
	Opened   time.Time      `json:"opened"`
	ClosedBy identity.Actor `json:"closed_by,omitzero"`
	Closed   time.Time      `json:"closed,omitzero"`
	Finding  string         `json:"finding,omitzero"`
}

var incidents = store.Table[Incident]{Kind: "incident", Index: func(i *Incident) store.Index {
	return store.Index{ID: i.ID, Run: i.Run, Key: i.Agent, State: i.State}
}}

// Incidents returns the table, for reading. An incident's key is its agent.
func Incidents() store.Table[Incident] { return incidents }

func (i *Incident) event(by identity.Actor, t ledger.Type) ledger.Event {
	e := ActBy(by, t)
	e.Incident, e.Run, e.Action, e.Agent, e.Tenant, e.Note = i.ID, i.Run, i.Action, i.Agent, i.Tenant, string(i.Kind)
	return e
}

// OpenIncident stores an incident and tells people. It lowers the agent's ceiling
// by one level, once for each run, and a failed verification makes every change wait for a person.
func (g *Gate) OpenIncident(tx *store.Tx, i Incident) (*Incident, error) {
	b, err := g.BenchIn(tx)
	if err != nil {
		return nil, err
	}
	var earlier int64
	if i.Run != "" {
		row, err := tx.Run(i.Run)
		if err != nil {
			return nil, err
		}
		i.Agent, i.Tenant = row.Mandate.Agent(), row.Mandate.Scene("tenant")
		if earlier, err = incidents.Count(tx.Reader, store.Query{Run: i.Run}); err != nil {
			return nil, err
		}
	}
	i.ID, i.State, i.Opened, i.Summary = action.NewID("i"), IncidentOpen, tx.Now, clipTo(g.Vault.Redact(i.Summary), 1000)
	if i.Kind == Verification {
		if control, _ := tx.Control(); control.Distrust != "" { // BenchIn has read it
			return incidents.Get(tx.Reader, control.Distrust)
		}
		tx.Revise(func(c *store.Control) { c.Distrust = i.ID })
	}
	incidents.Put(tx, &i)
	e := i.event(i.By, ledger.IncidentOpened)
	e.Reason = i.Summary
	tx.Append(e)
	if level, ok := b.InForce(i.Agent); ok && earlier == 0 && level != action.Shadowed {
		lowered := ActBy(i.By, ledger.AutonomyChanged)
		lowered.Run, lowered.Tenant, lowered.Incident, lowered.Reason = i.Run, i.Tenant, i.ID, "lowered by an incident"
		SetCeiling(tx, i.Agent, level, level.Step(-1), lowered)
	}
	g.announced.Store(true)
	notify.Queue(tx, b.Policy.Config, config.OnIncidents, notify.Message{Type: string(ledger.IncidentOpened), ID: i.ID, Run: i.Run, Agent: i.Agent,
		Summary: "Incident: " + i.Summary, Link: link(b.Policy.Config, "/"), Command: "writ incidents"})
	return &i, nil
}

// SetCeiling stores an agent's ceiling, with the event that explains it.
func SetCeiling(tx *store.Tx, agent string, from, to action.Autonomy, why ledger.Event) {
	tx.Revise(func(c *store.Control) { c.Ceilings[agent] = to })
	why.Type, why.Agent, why.Outcome, why.Note = ledger.AutonomyChanged, agent, string(to), "from "+string(from)
	tx.Append(why)
}

// CloseIncident records what a person found. It raises no ceiling.
func (g *Gate) CloseIncident(ctx context.Context, by identity.Actor, id, finding string) (i *Incident, err error) {
	err = g.Store.Write(ctx, func(tx *store.Tx) error {
		if i, err = incidents.Get(tx.Reader, id); err != nil {
			return err
		} else if i.State != IncidentOpen {
			return fmt.Errorf("%w: %s was closed by %s", ErrConflict, id, i.ClosedBy.Name)
		}
		i.State, i.ClosedBy, i.Closed, i.Finding = IncidentClosed, by, tx.Now, clipTo(g.Vault.Redact(finding), 1000)
		incidents.Put(tx, i)
		if i.Kind == Verification {
			tx.Revise(func(c *store.Control) { c.Distrust = "" })
		}
		e := i.event(by, ledger.IncidentClosed)
		e.Reason = i.Finding
		tx.Append(e)
		return nil
	})
	return i, err
}
