package store

import (
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/rawjson"
)

// A Counter is what has been charged against one limit. Charges lapse by the
// clock, so nothing has to reset it.
type Counter struct {
	// Held is reserved by actions in flight.
	Held    decimal.Decimal `json:"held,omitzero"`
	Buckets []Bucket        `json:"buckets,omitzero"`
}

// A Bucket holds charges that were made close together. They count until the
// last of them lapses, so a sliding window errs on the safe side.
type Bucket struct {
	Amount decimal.Decimal `json:"amount"`
	From   time.Time       `json:"from,omitzero"`
	// Until is zero for charges that never lapse.
	Until time.Time `json:"until,omitzero"`
}

func (b Bucket) lapsed(now time.Time) bool { return !b.Until.IsZero() && !now.Before(b.Until) }

// Used returns the charges that still count, without what is only held.
func (c Counter) Used(now time.Time) (used decimal.Decimal) {
	for _, b := range c.Buckets {
		if !b.lapsed(now) {
			if len(c.Buckets) == 1 {
				return b.Amount
			}
			used = used.Add(b.Amount)
		}
	}
	return used
}

// Add returns the counter with a charge that counts until the given time, or for ever if that is zero.
func (c Counter) Add(amount decimal.Decimal, now, until time.Time) Counter {
	const bucketsPerWindow = 60
	c.Buckets = slices.DeleteFunc(slices.Clone(c.Buckets), func(b Bucket) bool { return b.lapsed(now) })
	if n := len(c.Buckets); n > 0 {
		if last := &c.Buckets[n-1]; last.Until.Equal(until) || now.Sub(last.From) < until.Sub(now)/bucketsPerWindow {
			last.Amount, last.Until = last.Amount.Add(amount), until
			return c
		}
	}
	c.Buckets = append(c.Buckets, Bucket{amount, now, until})
	return c
}

// Frees returns when at least the given amount will have lapsed, or zero for never.
func (c Counter) Frees(amount decimal.Decimal, now time.Time) time.Time {
	for _, b := range c.Buckets {
		if !b.lapsed(now) {
			if amount = amount.Sub(b.Amount); !amount.IsPositive() {
				return b.Until
			}
		}
	}
	return time.Time{}
}

// Counter returns a counter. One that was never charged is zero.
func (r Reader) Counter(id string) (c Counter, err error) {
	var doc []byte
	if err = r.row(`SELECT doc FROM counters WHERE id = ?`, []any{id}, &doc); errors.Is(err, ErrNotFound) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	err = json.Unmarshal(doc, &c)
	return c, err
}

// Counter returns a counter, from the cache where it can.
func (tx *Tx) Counter(id string) (Counter, error) {
	if c, ok := tx.counters[id]; ok {
		return c, nil
	}
	c, err := tx.stored().Counter(id)
	if err == nil {
		tx.counters[id] = c
	}
	return c, err
}

// SaveCounter stores a counter.
func (tx *Tx) SaveCounter(id string, c Counter) {
	tx.changes++
	tx.counters[id] = c
	tx.dirtyCounters = append(tx.dirtyCounters, id)
}

var upsertCounters = newInsert("counters", 2, " ON CONFLICT (id) DO UPDATE SET doc = excluded.doc")

func (tx *Tx) saveCounters() {
	slices.Sort(tx.dirtyCounters)
	var rows []any
	for _, id := range slices.Compact(tx.dirtyCounters) {
		rows = append(rows, id, string(rawjson.Marshal(tx.counters[id])))
	}
	upsertCounters.send(tx.exec, &rows)
	tx.dirtyCounters = nil
}
