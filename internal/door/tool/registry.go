package tool

import (
	"maps"
	"sync"
)

// A registry is a map for any number of goroutines. The zero registry is empty.
type registry[K, V comparable] struct {
	mu    sync.Mutex
	items map[K]V
}

// A runKey is an id of writ's own, which only its run may use.
type runKey struct{ run, id string }

// add stores a value unless the key has one, and returns the one that it now has.
func (r *registry[K, V]) add(key K, value V) V {
	r.mu.Lock()
	defer r.mu.Unlock()
	if old, ok := r.items[key]; ok {
		return old
	}
	if r.items == nil {
		r.items = map[K]V{}
	}
	r.items[key] = value
	return value
}

func (r *registry[K, V]) get(key K) V {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.items[key]
}

// remove deletes the key if it has this value, and reports whether it did.
func (r *registry[K, V]) remove(key K, value V) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, ok := r.items[key]
	if ok = ok && old == value; ok {
		delete(r.items, key)
	}
	return ok
}

func (r *registry[K, V]) len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.items)
}

func (r *registry[K, V]) snapshot() map[K]V {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.items)
}
