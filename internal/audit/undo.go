package audit

import (
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// A Change is an action that changed the world, or may have.
type Change struct {
	Action  string `json:"action"`
	Tool    string `json:"tool"`
	Object  string `json:"object,omitzero"`
	Outcome string `json:"outcome"`
	// Undo is the declared compensation. Without one, it takes a person.
	Undo *action.Compensation `json:"undo,omitzero"`

	seq int64
}

// Changes lists what a run and its children changed, the latest first.
func Changes(r store.Reader, key *secret.Key, run string) ([]*Change, error) {
	family, err := Family(r, run)
	if err != nil {
		return nil, err
	}
	var changes []*Change
	started := map[string]*Change{}
	for _, member := range family {
		for e, err := range r.Events(store.Filter{Run: member}) {
			if err != nil {
				return nil, err
			}
			if e.Type == ledger.ActionStarted && e.Risk.Changes() {
				started[e.Action] = &Change{Action: e.Action, Tool: e.Tool, Outcome: InFlight}
				changes = append(changes, started[e.Action])
			}
			if c := started[e.Action]; c != nil && slices.Contains([]ledger.Type{ledger.ActionStarted, ledger.ActionFinished, ledger.ActionResolved}, e.Type) {
				if err := c.add(r, key, e.Event); err != nil {
					return nil, err
				}
			}
		}
	}
	// A command that fails may have done part of its work. A tool that fails says that it has not.
	changes = slices.DeleteFunc(changes, func(c *Change) bool { return c.Outcome == string(action.Failed) && c.Tool != "exec" })
	slices.SortFunc(changes, func(a, b *Change) int { return int(b.seq - a.seq) })
	return changes, nil
}

func (c *Change) add(r store.Reader, key *secret.Key, e ledger.Event) error {
	evidence, err := r.Evidence(e.Seq)
	if e.Type == ledger.ActionStarted {
		c.Object, c.seq = evidence.Object, e.Seq
	} else if c.Outcome = e.Outcome; e.Type == ledger.ActionFinished {
		c.seq = e.Seq
	}
	if err != nil || evidence.Undo == nil {
		return err
	}
	sealed, err := key.Open(c.Action, evidence.Undo)
	if err != nil {
		return err
	}
	return json.Unmarshal(sealed, &c.Undo)
}
