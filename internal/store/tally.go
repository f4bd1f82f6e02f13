package store

import (
	"time"

	"github.com/writ/writ/internal/ledger"
)

// A Tally sums up a stretch of time, for charts. Nothing is decided by it, so a
// node keeps its share in memory until it next signs, which adds no write to a
// call. A node that dies takes up to a second's worth with it.
type Tally struct {
	Calls, Refusals int64
	// NanoUSD is what model calls cost, in billionths of a dollar.
	NanoUSD int64
	// Decided counts the requests that people settled, and Waited is how long those waited in all.
	Decided int64
	Waited  time.Duration
}

// Plus returns the sum of two tallies.
func (t Tally) Plus(o Tally) Tally {
	return Tally{t.Calls + o.Calls, t.Refusals + o.Refusals, t.NanoUSD + o.NanoUSD, t.Decided + o.Decided, t.Waited + o.Waited}
}

// A tallyKey is an hour since 1970, and a tenant or "" for the whole store.
type tallyKey struct {
	tenant string
	hour   int64
}

type tallies map[tallyKey]Tally

func (t *tallies) add(key tallyKey, more Tally) {
	if *t == nil {
		*t = tallies{}
	}
	(*t)[key] = (*t)[key].Plus(more)
}

func hourOf(t time.Time) int64 { return t.Unix() / 3600 }

// Tally adds to the figures of this hour, for the store and for a tenant if there is one.
func (tx *Tx) Tally(tenant string, more Tally) {
	tx.tallies.add(tallyKey{"", hourOf(tx.Now)}, more)
	if tenant != "" {
		tx.tallies.add(tallyKey{tenant, hourOf(tx.Now)}, more)
	}
}

func (tx *Tx) tallyEvent(e *ledger.Event) {
	switch {
	case e.Type == ledger.ActionStarted:
		tx.Tally(e.Tenant, Tally{Calls: 1})
	case e.Type == ledger.ActionRefused:
		tx.Tally(e.Tenant, Tally{Refusals: 1})
	case e.Usage != nil && e.Usage.USD != nil:
		tx.Tally(e.Tenant, Tally{NanoUSD: e.Usage.USD.Shift(9).IntPart()})
	}
}

// saveTallies stores what the transaction has counted, with what earlier ones did.
func (tx *Tx) saveTallies(earlier tallies) {
	for key, t := range earlier {
		tx.tallies.add(key, t)
	}
	for key, t := range tx.tallies {
		tx.exec(`INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, hour) DO UPDATE
			SET calls = tallies.calls + excluded.calls, refusals = tallies.refusals + excluded.refusals, spend = tallies.spend + excluded.spend,
			decided = tallies.decided + excluded.decided, waited = tallies.waited + excluded.waited`,
			key.tenant, key.hour, t.Calls, t.Refusals, t.NanoUSD, t.Decided, t.Waited.Milliseconds())
	}
}

// Tallies returns so many hours' figures, from the hour that holds since: a tenant's, or the store's for "".
func (r Reader) Tallies(tenant string, since time.Time, hours int) ([]Tally, error) {
	list, first := make([]Tally, hours), hourOf(since)
	err := r.rows(`SELECT hour, calls, refusals, spend, decided, waited FROM tallies WHERE tenant = ? AND hour >= ? AND hour < ?`,
		[]any{tenant, first, first + int64(hours)}, func(row scanner) error {
			var t Tally
			var hour, milliseconds int64
			if err := row.Scan(&hour, &t.Calls, &t.Refusals, &t.NanoUSD, &t.Decided, &milliseconds); err != nil {
				return err
			}
			t.Waited = time.Duration(milliseconds) * time.Millisecond
			list[hour-first] = t
			return nil
		})
	return list, err
}
