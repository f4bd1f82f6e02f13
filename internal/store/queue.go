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
