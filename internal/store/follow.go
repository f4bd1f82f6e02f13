package store

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/writ/writ/internal/ledger"
)

// followEvery is how soon a node hears of another's write.
const followEvery = 20 * time.Millisecond

// Changed returns a channel that is closed at the next commit: this node's, or
// any node's while [Store.Follow] runs.
func (s *Store) Changed() <-chan struct{} { return s.changed.next() }

// A tip is how far the ledger has come.
type tip struct{ version, size, notice int64 }

// tip spares a busy node the query: each of its own commits has read the head.
func (s *Store) tip(r Reader) (at tip, err error) {
	if own := s.committed.Swap(nil); own != nil {
		return *own, nil
	}
	err = r.row(`SELECT version, size, notice FROM head`, nil, &at.version, &at.size, &at.notice)
	return at, err
}

// Follow calls hear, in order and until ctx ends, with each event after the given
// seq but those of plain calls. It outlasts a database that is away for a while.
func (s *Store) Follow(ctx context.Context, after int64, hear func(ledger.Event)) {
	r := s.Read(context.WithoutCancel(ctx))
	tick := time.NewTicker(followEvery)
	defer tick.Stop()
	for seen := int64(math.MinInt64); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-s.noticed:
		}
		at, err := s.tip(r)
		if err != nil {
			continue
		}
		if at.version != seen {
			seen = at.version
			s.changed.fire()
		}
		if at.notice <= after {
			after = max(after, at.size)
			continue
		}
		for entry, err := range r.Events(Filter{After: after, Before: at.notice + 1}) {
			if fault, ok := errors.AsType[*ledger.Fault](err); ok {
				after = fault.Seq // verification will report it; the events behind it still matter
			} else if err == nil {
				if after = max(after, entry.Seq); isNotice(&entry.Event) {
					hear(entry.Event)
				}
			}
		}
	}
}
