package store

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	maxBatch = 512
	// rideWait is how long a write that nobody waits for looks for a commit to ride.
	rideWait = 3 * time.Millisecond
	// retryWait is the pause before such a write is tried again.
	retryWait = 200 * time.Millisecond
	// signEvery is the longest that an event stays unsigned.
	signEvery = time.Second
)

// A job is one write. It has no done channel if nobody waits for it.
type job struct {
	do   func(*Tx) error
	err  error
	done chan struct{}
}

type queue struct {
	wake chan struct{}

	mu      sync.Mutex // guards the rest
	jobs    []*job
	riding  bool // a timer will wake the writer
	closed  bool
	failure error
	failed  time.Time
}

// Write runs do in a transaction with the head locked, and returns nil only once
// its changes would survive a crash. After [ErrUnavailable] they may or may not
// be stored. If do returns an error, its own changes are undone and no others.
//
// do may run more than once, so it should only assign to what is outside it, and
// it must not wait: every node's writes stand still meanwhile.
func (s *Store) Write(ctx context.Context, do func(*Tx) error) error {
	j := &job{do: do, done: make(chan struct{})}
	if !s.queue.push(j) {
		return fmt.Errorf("%w: it is closed", ErrUnavailable)
	}
	select {
	case <-j.done:
	case <-ctx.Done():
		if s.queue.withdraw(j) {
			return context.Cause(ctx)
		}
		<-j.done
	}
	return j.err
}

// Later is [Store.Write] without the wait. The write rides the next commit,
// within milliseconds, and is tried until it succeeds or the store is closed.
// So it must do no harm if an earlier try was stored after all.
func (s *Store) Later(do func(*Tx) error) { s.queue.push(&job{do: do}) }

// Health returns why the store could not be written lately, or nil.
func (s *Store) Health() error {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	if time.Since(s.queue.failed) < Lease {
		return s.queue.failure
	}
	return nil
}

func (q *queue) push(j *job) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	q.jobs = append(q.jobs, j)
	if j.done != nil {
		poke(q.wake)
	} else {
		q.wakeAfter(rideWait)
	}
	return true
}

// wakeAfter is called with mu held.
func (q *queue) wakeAfter(d time.Duration) {
	if q.riding {
		return
	}
	q.riding = true
	time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.riding = false
		poke(q.wake)
	})
}

func (q *queue) withdraw(j *job) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.jobs)
	q.jobs = slices.DeleteFunc(q.jobs, func(o *job) bool { return o == j })
	return len(q.jobs) < before
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.jobs)
}

// gather lets the calls that are ready to run reach the queue first. With none, it takes no time.
func (q *queue) gather() {
	for last, n := -1, q.len(); n > last && n < maxBatch; last, n = n, q.len() {
		runtime.Gosched()
	}
}

func (q *queue) take() []*job {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.jobs), maxBatch)
	batch := q.jobs[:n:n]
	if q.jobs = q.jobs[n:]; len(q.jobs) > 0 {
		poke(q.wake)
	} else {
		q.jobs = make([]*job, 0, n)
	}
	return batch
}

// settle answers a batch. After a failure, writes that nobody waits for go back to the front.
func (q *queue) settle(batch []*job, failure error, appended bool) {
	var again []*job
	for _, j := range batch {
		if failure != nil {
			j.err = failure
		}
		switch {
		case j.done != nil:
			close(j.done)
		case failure != nil:
			again = append(again, j)
		case j.err != nil:
			slog.Error("a write was dropped", "error", j.err)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case failure != nil:
		if q.failure == nil {
			slog.Error("actions are refused until the store can be written", "error", failure)
		}
		q.failure, q.failed = failure, time.Now()
		if len(again) > 0 && !q.closed {
			q.jobs = append(again, q.jobs...)
			q.wakeAfter(retryWait)
		}
	case appended: // a lease can be renewed on a full disk, so that proves nothing
		q.failure = nil
	}
}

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
