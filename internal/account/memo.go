package account

import (
	"context"
	"maps"
	"sync"
	"time"
)

// A memo keeps values until they expire. Callers who ask for the same key at once share one
// making of it, and its error. The zero memo is ready to use.
type memo[K comparable, V any] struct {
	mu      sync.Mutex // guards the rest
	entries map[K]*entry[V]
	// kept is how many entries were left when the expired ones were last dropped.
	kept int
}

// An entry's value, until and err are set when done is closed.
type entry[V any] struct {
	done        chan struct{}
	value       V
	made, until time.Time
	err         error
}

func (e *entry[V]) ready() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (e *entry[V]) spent() bool { return e.ready() && (e.err != nil || !time.Now().Before(e.until)) }

// forget drops the values that match, if they are at least a certain age.
func (m *memo[K, V]) forget(age time.Duration, matches func(V) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(_ K, e *entry[V]) bool { return e.ready() && time.Since(e.made) >= age && matches(e.value) })
}

func (m *memo[K, V]) get(ctx context.Context, key K, build func(context.Context) (V, time.Time, error)) (value V, _ error) {
	m.mu.Lock()
	e := m.entries[key]
	if e == nil || e.spent() {
		e = &entry[V]{done: make(chan struct{}), made: time.Now()}
		m.put(key, e)
		go func() { // others may wait for it, so it outlasts the first caller
			defer close(e.done)
			e.value, e.until, e.err = build(context.WithoutCancel(ctx))
		}()
	}
	m.mu.Unlock()
	select {
	case <-e.done:
		return e.value, e.err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func (m *memo[K, V]) put(key K, e *entry[V]) {
	if m.entries == nil {
		m.entries = map[K]*entry[V]{}
	} else if len(m.entries) > 2*m.kept+64 {
		maps.DeleteFunc(m.entries, func(_ K, e *entry[V]) bool { return e.spent() })
		m.kept = len(m.entries)
	}
	m.entries[key] = e
}
