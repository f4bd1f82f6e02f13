package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// A hosting is the lease of a machine that hosts a run's agent. It lasts until that machine reports the end, or falls silent.
type hosting struct {
	Run       string    `json:"run"`
	Until     time.Time `json:"until"`
	Sandboxed bool      `json:"sandboxed,omitzero"`
}

var hostings = store.Table[hosting]{Kind: "hosting", Index: func(h *hosting) store.Index { return store.Index{ID: h.Run, Due: h.Until} }}

// AwaitHost gives a new run its first lease.
func AwaitHost(tx *store.Tx, run string) {
	hostings.Put(tx, &hosting{Run: run, Until: tx.Now.Add(hostLease)})
}

// Hear records a host's report. writ saw none of it, so all that it adds to the ledger is marked as reported.
func Hear(ctx context.Context, g *gate.Gate, row store.Run, r Report) error {
	lease, err := hostings.Get(g.Store.Read(ctx), row.ID())
	if errors.Is(err, store.ErrNotFound) && row.Status == store.Running {
		return fmt.Errorf("%w: %s was not started by `writ run --server`", gate.ErrConflict, row.ID())
	} else if err == nil && (r.Sandbox != nil || r.Status != "" || time.Until(lease.Until) < sureLease) {
		err = g.Store.Write(ctx, func(tx *store.Tx) error { return hear(tx, g, row, r) })
	}
	if errors.Is(err, store.ErrNotFound) { // the run is over, and its orders say so
		return nil
	}
	return err
}

func hear(tx *store.Tx, g *gate.Gate, row store.Run, r Report) error {
	const maxText = 500
	lease, err := hostings.Get(tx.Reader, row.ID())
	if err != nil {
		return err
	}
	if r.Sandbox != nil && !lease.Sandboxed {
		e := gate.Event(row.Mandate, ledger.RunSandboxed)
		e.Reported, e.Note, e.Reason = true, "not isolated", display.Clip(r.Sandbox.Limits, maxText)
		if r.Sandbox.Isolated {
			e.Note = "sandboxed on the caller's machine, as it reports"
		}
		tx.Append(e)
		lease.Sandboxed = true
	}
	if r.Status == "" {
		lease.Until = tx.Now.Add(hostLease)
		hostings.Put(tx, lease)
		return nil
	}
	if len(r.Changes) > 0 {
		e := changed(row.Mandate, r.Changes, max(r.Changed, len(r.Changes)))
		e.Reported = true
		tx.Append(e)
		g.Keep(tx, ledger.Evidence{Changes: worstFirst(r.Changes)}, g.Policy().Config.Evidence.Retention.Time())
	}
	hostings.Delete(tx, row.ID())
	if r.Reason != "" {
		r.Reason = g.Vault.Redact(display.Clip(r.Reason, maxText)) + ", as its host reports"
	}
	_, err = g.End(tx, row.ID(), r.Status, r.Reason)
	return err
}

// SweepHosts ends, as lost, the runs whose hosts have fallen silent. It is a [gate.Chore].
func (r *Runner) SweepHosts(ctx context.Context, _ bool) error {
	silent := func(r store.Reader) ([]*hosting, error) {
		return hostings.List(r, store.Query{DueBy: time.Now(), Limit: 256})
	}
	if due, err := silent(r.Gate.Store.Read(ctx)); err != nil || len(due) == 0 {
		return err
	}
	return r.Gate.Store.Write(ctx, func(tx *store.Tx) error {
		due, err := silent(tx.Reader)
		for _, lease := range due {
			hostings.Delete(tx, lease.Run)
			if _, err := r.Gate.End(tx, lease.Run, store.Lost, "the machine that hosted its agent went away"); err != nil {
				return err
			}
		}
		return err
	})
}
