package gate

import (
	"context"
	"sync"
)

// PerRun holds a value for each run, until that run ends. The zero PerRun is empty.
type PerRun[T any] struct{ values sync.Map }

// Of returns the run's value. fresh makes it the first time, and must start nothing.
func (p *PerRun[T]) Of(run *Run, fresh func() T) T {
	value, known := p.values.Load(run)
	if !known {
		if value, known = p.values.LoadOrStore(run, fresh()); !known {
			context.AfterFunc(run.ctx, func() { p.values.Delete(run) })
		}
	}
	return value.(T)
}

// Turns bounds how many calls of some kind each run has in flight. The others wait.
type Turns struct{ taken PerRun[chan struct{}] }

// Take waits until the run has fewer than most in flight. The caller must call done, unless ctx ended first.
func (t *Turns) Take(ctx context.Context, run *Run, most int) (done func(), err error) {
	taken := t.taken.Of(run, func() chan struct{} { return make(chan struct{}, most) })
	select {
	case taken <- struct{}{}:
		return func() { <-taken }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
