package gate

import (
	"context"
	"fmt"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// A Doubt is a change whose outcome is unknown. It blocks the same call in its
// run until a person has found out what happened.
type Doubt struct {
	Action   string    `json:"action"`
	Run      string    `json:"run"`
	Tool     string    `json:"tool"`
	Approval string    `json:"approval,omitzero"`
	Since    time.Time `json:"since"`
	// Seq is that of its action.started event, and Key the same for the same call.
	Seq int64  `json:"seq"`
	Key string `json:"key"`
}

var doubts = store.Table[Doubt]{Kind: "action with an unknown outcome", Index: func(d *Doubt) store.Index {
	return store.Index{ID: d.Action, Run: d.Run, Key: d.Key}
}}

// Doubts returns the table, for reading.
func Doubts() store.Table[Doubt] { return doubts }

func unknownNotice(id string) string {
	return fmt.Sprintf("The outcome of %s is unknown: it may or may not have had its effect. Do not repeat it; a person must check, and run `writ resolve %[1]s`. ", id)
}

func doubtRefusal(id string) *action.Refusal {
	return action.Refuse("unknown outcome", "the same call was made as %s, and whether it had its effect is unknown; a person must check, and run `writ resolve %[1]s`", id)
}

func (g *Gate) doubt(tx *store.Tx, started ledger.Event) error {
	doubts.Put(tx, &Doubt{started.Action, started.Run, started.Tool, started.Approval, tx.Now, started.Seq, callKey(started)})
	if err := watch(tx, started.Run, started.Tool); err != nil || started.Approval == "" {
		return err
	}
	_, err := g.OpenIncident(tx, Incident{Kind: UnknownOutcome, Run: started.Run, Action: started.Action,
		Summary: fmt.Sprintf("%s was approved and started, and its outcome is unknown; check, and run `writ resolve %s`", started.Tool, started.Action)})
	return err
}

func checkDoubts(tx *store.Tx, key string) error {
	d, err := doubts.Latest(tx.Reader, store.Query{Key: key})
	if d != nil {
		return doubtRefusal(d.Action)
	}
	return err
}

// Resolve records what a person found out about an unknown outcome, and lifts its block.
func (g *Gate) Resolve(ctx context.Context, by identity.Actor, actionID string, happened bool, message string) error {
	return g.Store.Write(ctx, func(tx *store.Tx) error {
		d, err := doubts.Get(tx.Reader, actionID)
		if err != nil {
			return err
		}
		row, err := tx.Run(d.Run)
		if err != nil {
			return err
		}
		outcome := action.Failed
		if happened {
			outcome = action.OK
		}
		e := EventBy(by, row.Mandate, ledger.ActionResolved)
		e.Action, e.Tool, e.Approval, e.Outcome = d.Action, d.Tool, d.Approval, string(outcome)
		doubts.Delete(tx, d.Action)
		tx.Append(e)
		g.Keep(tx, ledger.Evidence{Detail: message}, g.Policy().Config.Evidence.Retention.Time())
		if d.Approval == "" {
			return nil
		}
		return g.concludeApproval(tx, d.Approval, ending{outcome: outcome, delivered: true})
	})
}
