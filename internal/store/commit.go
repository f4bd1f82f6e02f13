package store

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// signEvery is the longest that an event stays unsigned.
const signEvery = time.Second

// write is the one goroutine that writes. Whatever has queued up while one
// transaction syncs goes into the next, so nobody waits for company.
func (s *Store) write(ctx context.Context) {
	w := &writer{Store: s}
	defer w.reset()
	tick := time.NewTicker(signEvery / 2)
	defer tick.Stop()
	for closing := false; !closing; {
		select {
		case <-s.queue.wake:
		case <-tick.C:
			if w.unsigned && time.Since(w.signedAt) >= signEvery/2 {
				s.Later(signTail)
			}
		case <-ctx.Done():
			closing = true
			if w.unsigned || s.queue.len() > 0 {
				s.Later(signTail)
			}
			s.queue.close()
		}
		for first := true; (first || closing) && s.queue.len() > 0; first = false {
			w.commitBatch()
		}
	}
}

func signTail(tx *Tx) error {
	tx.Sign()
	return nil
}

// A writer is the state of the writing goroutine.
type writer struct {
	*Store
	session  session
	cache    *cache
	unsigned bool
	signedAt time.Time
	// unsaved is what committed transactions have tallied since this node last signed.
	unsaved tallies
}

// reset drops the connection, which rolls back, and all that was learnt through it.
func (w *writer) reset() {
	if w.session != nil {
		w.session.close()
	}
	w.session, w.cache = nil, nil
}

func (w *writer) commitBatch() {
	w.queue.gather()
	tx, err := w.begin()
	batch := w.queue.take() // after the wait for the lock, so that it holds all who came meanwhile
	for pending := batch; err == nil; {
		spoiler := tx.run(pending)
		if spoiler < 0 {
			err = w.commit(tx)
			break
		}
		// That job failed half way. Start again without it.
		pending = slices.Delete(slices.Clone(pending), spoiler, spoiler+1)
		w.reset()
		tx, err = w.begin()
	}
	if err != nil {
		w.reset()
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	w.queue.settle(batch, err, err == nil && tx.head.tree.Size > tx.startSize)
}

// run runs the jobs in order. It stops at one that fails after changing something, and returns its index.
func (tx *Tx) run(jobs []*job) (spoiler int) {
	for i, j := range jobs {
		before := tx.changes
		j.err = j.do(tx)
		if tx.err != nil && j.done == nil {
			return -1 // the commit fails, and it is tried again
		} else if tx.err != nil {
			j.err = fmt.Errorf("%w: %w", ErrUnavailable, tx.err)
			return i
		} else if j.err != nil && tx.changes != before {
			return i
		}
	}
	return -1
}

func (w *writer) begin() (*Tx, error) {
	fresh := w.session == nil
	if fresh {
		ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
		defer cancel()
		session, err := w.engine.connect(ctx)
		if err != nil {
			return nil, err
		}
		w.session = session
	}
	tx, err := w.lockHead()
	if _, postgres := w.session.(*postgresSession); err != nil && !fresh && postgres {
		w.reset() // the server may have restarted since the last write
		return w.begin()
	}
	return tx, err
}

func (w *writer) commit(tx *Tx) error {
	noticed := tx.head.notice > tx.startSize
	if noticed || time.Since(w.signedAt) >= signEvery && tx.head.tree.Size > tx.startSize {
		tx.Sign()
	}
	if tx.head.signed == tx.head.tree.Size {
		tx.saveTallies(w.unsaved)
	}
	if tx.err != nil {
		return tx.err
	} else if tx.changes == 0 {
		return w.session.rollback()
	}
	tx.flush()
	tx.saveFlights()
	tx.saveHead()
	if tx.err == nil {
		tx.err = w.session.commit()
	}
	if tx.err != nil {
		return tx.err
	}
	if w.unsigned = tx.head.signed < tx.head.tree.Size; !w.unsigned {
		w.signedAt, w.unsaved = time.Now(), nil
	} else {
		for key, t := range tx.tallies {
			w.unsaved.add(key, t)
		}
	}
	w.committed.Store(&tip{tx.head.version, tx.head.tree.Size, tx.head.notice})
	w.changed.fire()
	if noticed {
		poke(w.noticed)
	}
	return nil
}
