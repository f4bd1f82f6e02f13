package store_test

import (
	"sync"
	"testing"
	"time"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/testbed"
)

func TestTalliesAddUpOverNodes(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		options, since := store.Options{Dir: t.TempDir(), Database: database}, time.Now()
		usage := &action.Usage{USD: &action.Amount{Decimal: decimal.New(3, -7)}}
		var nodes sync.WaitGroup
		for _, tenant := range []string{"", "acme", "acme"} {
			s := open(t, options)
			nodes.Go(func() {
				for range 20 {
					write(t, s, func(tx *store.Tx) {
						tx.Append(ledger.Event{Type: ledger.ActionStarted, Tenant: tenant})
						tx.Append(ledger.Event{Type: ledger.ActionFinished, Tenant: tenant, Usage: usage})
					})
					_ = s.Write(t.Context(), func(tx *store.Tx) error { // what is undone does not count
						tx.Append(ledger.Event{Type: ledger.ActionRefused, Tenant: tenant})
						return store.ErrNotFound
					})
				}
				_ = s.Close()
			})
		}
		nodes.Wait()
		r := open(t, options).Read(t.Context())
		for tenant, calls := range map[string]int64{"": 60, "acme": 40, "other": 0} {
			hours := must(r.Tallies(tenant, since, 2))
			if got, want := hours[0].Plus(hours[1]), (store.Tally{Calls: calls, NanoUSD: 300 * calls}); got != want {
				t.Errorf("tenant %q: %+v, and not %+v", tenant, got, want)
			}
		}
	})
}
