package gate

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/notify"
	"github.com/writ/writ/internal/store"
)

const sweepBatch = 256

// Start makes this node one that serves agents: it follows the ledger, keeps its
// lease, clears up after dead nodes, and sends notifications. It may be called again.
func (g *Gate) Start(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stop != nil {
		return nil
	}
	size, err := g.Store.Read(ctx).Size()
	if err != nil {
		return err
	}
	ctx, g.stop = context.WithCancel(context.WithoutCancel(ctx))
	g.working.Go(func() { g.Store.Follow(ctx, size, func(e ledger.Event) { g.hear(ctx, e) }) })
	g.presence.note(time.Now())
	g.every(ctx, store.Lease/5, nil, func() error { return g.renew(ctx) })
	g.every(ctx, time.Second, nil, func() error { return g.Sweep(ctx) })
	g.every(ctx, time.Second, g.notices, func() error { return notify.Deliver(ctx, g.Store, g.Vault) })
	for _, chore := range g.Chores {
		g.every(ctx, time.Second, nil, func() error { return chore(ctx, false) })
	}
	_, err = g.Refresh(ctx)
	return err
}

func (g *Gate) renew(ctx context.Context) error {
	err := g.Store.Write(ctx, func(tx *store.Tx) error { tx.Renew(); return nil })
	if err == nil {
		g.presence.note(time.Now())
	}
	return err
}

func (g *Gate) every(ctx context.Context, period time.Duration, sooner <-chan struct{}, do func() error) {
	g.working.Go(func() {
		tick := time.NewTicker(period)
		defer tick.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
			case <-sooner:
			}
			if err := do(); err != nil && ctx.Err() == nil {
				slog.Debug("upkeep failed, and will be tried again", "error", err)
			}
		}
	})
}

// Close leaves the store: whatever this node still has in flight becomes unknown.
func (g *Gate) Close(ctx context.Context) error {
	g.mu.Lock()
	stop := g.stop
	g.mu.Unlock()
	if stop != nil {
		stop()
		g.working.Wait()
	}
	// A short-lived node may be the only one, so it sends what it has queued. What fails stays queued.
	sending, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if stop != nil || g.announced.Load() {
		_ = notify.Deliver(sending, g.Store, g.Vault)
	}
	if stop == nil {
		return nil
	}
	err := g.Store.Write(ctx, func(tx *store.Tx) error {
		defer tx.Sign()
		return g.evict(tx, g.Store.Node())
	})
	for _, chore := range g.Chores {
		_ = chore(ctx, true) // it says for itself what went wrong
	}
	return err
}

// Sweep does what is due by the clock. It only writes if something is.
func (g *Gate) Sweep(ctx context.Context) error {
	err := errors.Join(g.sweepNodes(ctx), g.sweepRuns(ctx), g.sweepApprovals(ctx))
	for more := true; more && err == nil; {
		more, err = g.Store.Erase(ctx)
	}
	return err
}

// sweep finds what is due, first outside a write and then inside one, until nothing is.
func sweep[T any](ctx context.Context, s *store.Store, find func(store.Reader) ([]T, error), handle func(*store.Tx, []T) error) error {
	for {
		if due, err := find(s.Read(ctx)); err != nil || len(due) == 0 {
			return err
		}
		err := s.Write(ctx, func(tx *store.Tx) error {
			due, err := find(tx.Reader)
			if err != nil || len(due) == 0 { // another node may have been first
				return err
			}
			return handle(tx, due)
		})
		if err != nil {
			return err
		}
	}
}

func (g *Gate) sweepNodes(ctx context.Context) error {
	return sweep(ctx, g.Store, func(r store.Reader) ([]string, error) {
		if !g.presence.steady(time.Now()) {
			return nil, nil
		}
		return r.Lapsed()
	}, func(tx *store.Tx, nodes []string) error { return g.evict(tx, nodes[0]) })
}

func (g *Gate) sweepRuns(ctx context.Context) error {
	return sweep(ctx, g.Store, func(r store.Reader) ([]store.Run, error) {
		return r.Runs(store.RunFilter{Status: store.Running, ExpiredBy: time.Now(), Limit: sweepBatch})
	}, func(tx *store.Tx, runs []store.Run) error {
		return g.endAll(tx, runs, store.Expired, "its mandate expired")
	})
}

func (g *Gate) sweepApprovals(ctx context.Context) error {
	return sweep(ctx, g.Store, func(r store.Reader) ([]*Approval, error) {
		return approvals.List(r, store.Query{DueBy: time.Now(), Limit: sweepBatch})
	}, expireApprovals)
}

func (g *Gate) endAll(tx *store.Tx, runs []store.Run, status store.Status, reason string) error {
	slices.SortFunc(runs, func(a, b store.Run) int { return int(b.Seq - a.Seq) }) // children first, so that each gets the true status
	for _, run := range runs {
		if _, err := g.End(tx, run.ID(), status, reason); err != nil {
			return err
		}
	}
	return nil
}

// evict clears up after a node: its actions are unknown, their reservations stay
// charged, and the runs that were bound to it are lost.
func (g *Gate) evict(tx *store.Tx, node string) error {
	flights, err := tx.Evict(node)
	if err != nil {
		return err
	}
	for _, f := range flights {
		started, err := tx.Event(f.Seq)
		if err != nil {
			continue // the ledger is damaged, which verification reports
		}
		if err := g.finish(tx, started, f.Holds, ending{outcome: action.Unknown, note: "its node went away"}); err != nil {
			return err
		}
	}
	runs, err := tx.Runs(store.RunFilter{Node: node, Status: store.Running})
	if err != nil {
		return err
	}
	return g.endAll(tx, runs, store.Lost, "its node went away")
}
