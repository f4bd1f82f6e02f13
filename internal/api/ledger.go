package api

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// Receipt reads and verifies one run.
var Receipt = define("GET /runs/{id}", Member, "A run's mandate and receipt, verified.", func(c *call, id RunID) (*audit.Receipt, error) {
	run, err := c.run(id.ID, Auditor)
	if err != nil {
		return nil, err
	}
	receipt, err := audit.ReceiptOf(c.Reader, c.Gate.Store.PublicKey(), run.ID())
	if err == nil && !receipt.Verified {
		c.distrust(receipt.Fault)
	}
	return receipt, err
})

// distrust opens the incident of a failed verification. If even that cannot be
// written, nothing else can, and every action is refused.
func (c *call) distrust(fault string) {
	_ = c.Gate.Store.Write(context.WithoutCancel(c), func(tx *store.Tx) error {
		_, err := c.Gate.OpenIncident(tx, gate.Incident{Kind: gate.Verification, By: c.actor, Summary: fault})
		return err
	})
}

// Text is a document.
type Text struct {
	Text string `json:"text"`
}

// Export returns a run and its children as a bundle.
var Export = define("GET /runs/{id}/export", Member, "A run and its children, as a bundle that verifies with only the public key.", func(c *call, id RunID) (Text, error) {
	run, err := c.run(id.ID, Auditor)
	if err != nil {
		return Text{}, err
	}
	family, err := audit.Family(c.Reader, run.ID())
	if err != nil {
		return Text{}, err
	}
	var bundle strings.Builder
	err = audit.Export(c, c.Gate.Store, &bundle, family, nil)
	return Text{bundle.String()}, err
})

// PublicKey returns the key that verifies checkpoints and bundles.
var PublicKey = define("GET /ledger/key", Member, "The ledger's public key.", func(c *call, _ None) (Text, error) {
	return Text{c.Gate.Store.PublicKey().String() + "\n"}, nil
})

// Checkpoint signs the ledger as it stands.
var Checkpoint = define("POST /ledger/checkpoint", Inspector, "A signed checkpoint of the whole ledger, to keep elsewhere.", func(c *call, _ None) (Text, error) {
	if err := c.Gate.Store.Write(c, func(tx *store.Tx) error { tx.Sign(); return nil }); err != nil {
		return Text{}, err
	}
	note, err := c.Checkpoint()
	if errors.Is(err, store.ErrNotFound) {
		err = gate.ErrNoPolicy
	}
	return Text{string(note)}, err
})

// A Verification asks for the whole ledger to be checked.
type Verification struct {
	PublicKey   string   `json:"public_key,omitzero" doc:"The key that it must verify under, if not the store's own."`
	Checkpoints []string `json:"checkpoints,omitzero" doc:"Checkpoints that were kept elsewhere, which the ledger must contain."`
	// Progress is told how many events of how many are done.
	Progress func(done, total int64) `json:"-"`
}

// Verified says how much was checked.
type Verified struct {
	Events int64 `json:"events"`
	// Unsigned events at the end are sealed by the store's key, and no checkpoint covers them yet.
	Unsigned int64 `json:"unsigned"`
}

// Verify checks every event. A failure is an incident.
var Verify = define("POST /ledger/verify", Inspector, "Verify the whole ledger. A failure opens an incident.", func(c *call, v Verification) (Verified, error) {
	key := c.Gate.Store.PublicKey()
	if v.PublicKey != "" && strings.TrimSpace(v.PublicKey) != key.String() {
		return Verified{}, fmt.Errorf("%w: this ledger is signed by another key, %s", gate.ErrConflict, key)
	}
	var saved []ledger.Checkpoint
	for _, note := range v.Checkpoints {
		checkpoint, err := key.Open([]byte(note))
		if err != nil {
			return Verified{}, fmt.Errorf("%w: %w", gate.ErrConflict, err)
		}
		saved = append(saved, checkpoint)
	}
	verified, err := c.Gate.Store.Verify(c, key, saved, v.Progress)
	if fault, ok := errors.AsType[*ledger.Fault](err); ok {
		c.distrust(fault.Error())
	}
	return Verified{verified.Events, verified.Events - verified.Signed}, err
})

// EventsQuery selects events.
type EventsQuery struct {
	Run     string      `json:"run,omitzero" doc:"A run's id."`
	Task    string      `json:"task,omitzero" doc:"The scene's task."`
	Person  string      `json:"person,omitzero" doc:"The person who ran, decided or applied."`
	Agent   string      `json:"agent,omitzero" doc:"An agent."`
	Tool    string      `json:"tool,omitzero" doc:"A tool or a model."`
	Outcome string      `json:"outcome,omitzero" doc:"An outcome, such as ok, failed, refused or unknown."`
	Type    ledger.Type `json:"type,omitzero" doc:"An event type."`
	Since   time.Time   `json:"since,omitzero" doc:"From this time on."`
	Until   time.Time   `json:"until,omitzero" doc:"Before this time."`
	Newest  bool        `json:"newest,omitzero" doc:"List the latest first."`
	Paging
}

// Events lists events as they are stored. The cursor is a seq.
var Events = define("GET /events", Member, "Search the ledger.", func(c *call, q EventsQuery) (page Page[jsontext.Value], err error) {
	f := store.Filter{Task: q.Task, Person: q.Person, Agent: q.Agent, Tool: q.Tool, Outcome: q.Outcome, Type: q.Type,
		Tenant: c.actor.Tenant, Since: q.Since, Until: q.Until, Newest: q.Newest, After: q.Cursor}
	if q.Newest {
		f.After, f.Before = 0, q.Cursor
	}
	if q.Run != "" {
		run, err := c.run(q.Run, Auditor)
		if err != nil {
			return page, err
		}
		f.Run = run.ID()
	} else if !c.has(Auditor) {
		if q.Person != "" && q.Person != c.actor.Name {
			return page, nil
		}
		f.Person = c.actor.Name
	}
	for e, err := range c.Events(f) {
		if err != nil {
			return page, err
		}
		if page.Items = append(page.Items, e.Line); len(page.Items) == q.size() {
			page.Next = e.Seq
			break
		}
	}
	return page, nil
})
