package store

import (
	"errors"
	"maps"
	"slices"

	"github.com/writ/writ/internal/action"
)

// Control is what people have decided for all runs. Every commit checks that its
// verdict was reached under the latest revision.
type Control struct {
	Revision int64 `json:"revision"`
	// Policy is the current version, or "" before the first is applied.
	Policy string `json:"policy"`
	// StoppedAll and StoppedAgents block new runs until a person resumes them.
	StoppedAll    bool     `json:"stopped_all,omitzero"`
	StoppedAgents []string `json:"stopped_agents,omitzero"`
	// Ceilings caps each named agent's autonomy.
	Ceilings map[string]action.Autonomy `json:"ceilings,omitempty"`
	// Distrust is the open incident that says the ledger failed verification, or "".
	Distrust string `json:"distrust,omitzero"`
}

var controls = Table[Control]{"control", func(*Control) Index { return Index{ID: "current"} }}

// Control returns the current revision.
func (r Reader) Control() (Control, error) {
	c, err := controls.Get(r, "current")
	if errors.Is(err, ErrNotFound) {
		return Control{}, nil
	} else if err != nil {
		return Control{}, err
	}
	return *c, nil
}

// Control returns the current revision, from the cache where it can.
func (tx *Tx) Control() (Control, error) {
	if tx.control == nil {
		c, err := tx.stored().Control()
		if err != nil {
			return c, err
		}
		tx.control = &c
	}
	return *tx.control, nil
}

// Revise stores the next revision. The event that explains it tells the other nodes.
func (tx *Tx) Revise(change func(*Control)) {
	c, err := tx.Control()
	tx.fail(err)
	ceilings := map[string]action.Autonomy{}
	maps.Copy(ceilings, c.Ceilings)
	c.Ceilings, c.StoppedAgents = ceilings, slices.Clone(c.StoppedAgents)
	change(&c)
	c.Revision++
	tx.control = &c
	controls.Put(tx, &c)
}
