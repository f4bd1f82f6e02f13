// Package store keeps the ledger and the state that follows from it, in SQLite
// or PostgreSQL. Every writ process is a node on one store.
//
// All changes go through [Store.Write]. Its function runs with the ledger's head
// locked, so it sees every earlier write of every node, and what it appends is
// on disk when Write returns. Concurrent writes share one transaction and one
// disk sync.
package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/secret"
)

// Errors that callers tell apart.
var (
	ErrNotFound    = errors.New("not found")
	ErrUnavailable = errors.New("the store cannot be written")
)

// Options say which store to open.
type Options struct {
	// Dir is the state folder. It is made if it is missing.
	Dir string
	// Database is a PostgreSQL URL. When empty, the store is SQLite in Dir.
	Database string
	// KeyFile is the store's key. When empty, it is in Dir.
	KeyFile string
}

// KeyPath returns where the key file is.
func (o Options) KeyPath() string {
	if o.KeyFile != "" {
		return o.KeyFile
	}
	return filepath.Join(o.Dir, "key")
}

// A Store is one node's connection to the store.
type Store struct {
	engine *engine
	key    *secret.Key
	signer *ledger.Signer
	seal   func([]byte) string
	node   string

	queue   queue
	changed signal // after any commit, by any node
	noticed chan struct{}
	// committed is the tip after this node's last commit, until Follow takes it.
	committed atomic.Pointer[tip]
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// Open opens a store, creating or migrating it as needed.
func Open(ctx context.Context, o Options) (*Store, error) {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the state folder: %w; name another with --state", err)
	}
	e, err := openEngine(ctx, o)
	if err != nil {
		return nil, err
	}
	s := &Store{engine: e, node: action.NewID("n"), noticed: make(chan struct{}, 1)}
	s.queue.wake = make(chan struct{}, 1)
	owner, err := s.loadKey(ctx, o.KeyPath())
	if err != nil {
		return nil, errors.Join(err, e.close())
	}
	writing, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.running.Go(func() { s.write(writing) })
	if owner == "" { // the first write claims a new store for this key
		err = s.Write(ctx, func(tx *Tx) error { tx.changes++; return nil })
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// loadKey reads the key file, and returns the public key that the store was made with.
func (s *Store) loadKey(ctx context.Context, path string) (owner string, err error) {
	if err := s.Read(ctx).row(`SELECT key FROM head`, nil, &owner); err != nil {
		return "", fmt.Errorf("reading the ledger's head: %w", err)
	}
	s.key, err = secret.ReadKey(path)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && owner == "":
		s.key, err = secret.CreateKey(path)
	case missing:
		err = fmt.Errorf("this store has a key, and %s does not exist; copy the key file from a node or a backup, or name it with --key", path)
	}
	if err != nil {
		return "", err
	}
	s.seal = s.key.Digester("head")
	if s.signer, err = ledger.NewSigner(s.key); err != nil {
		return "", err
	}
	return owner, s.checkOwner(owner)
}

func (s *Store) checkOwner(owner string) error {
	if owner == moved {
		return errors.New("this store was moved to PostgreSQL; name that with --database or WRIT_DATABASE")
	} else if owner != "" && owner != s.PublicKey().String() {
		return fmt.Errorf("this store was made with another key (%s); name its key file with --key", owner)
	}
	return nil
}

// Close commits what is queued, signs the ledger's tail, and disconnects.
func (s *Store) Close() error {
	s.stop()
	s.running.Wait()
	return s.engine.close()
}

// Key returns the store's key.
func (s *Store) Key() *secret.Key { return s.key }

// PublicKey returns the key that verifies the store's checkpoints.
func (s *Store) PublicKey() ledger.PublicKey { return s.signer.PublicKey() }

// Signer returns what signs the store's checkpoints and exports.
func (s *Store) Signer() *ledger.Signer { return s.signer }

// Node returns this node's id.
func (s *Store) Node() string { return s.node }

// Read returns a reader of what has been committed.
func (s *Store) Read(ctx context.Context) Reader {
	return Reader{s, func(query string, args []any, each func(scanner) error) error {
		return s.engine.query(ctx, query, args, each)
	}}
}

// A Reader queries the store, either inside a write or outside any.
type Reader struct {
	store *Store
	rows  func(query string, args []any, each func(scanner) error) error
}

// row reads the one row of a query, or returns [ErrNotFound].
func (r Reader) row(query string, args []any, into ...any) error {
	found := false
	err := r.rows(query, args, func(row scanner) error {
		found = true
		return row.Scan(into...)
	})
	if err == nil && !found {
		return ErrNotFound
	}
	return err
}

// column reads a query that has one column.
func column[T any](r Reader, query string, args ...any) ([]T, error) {
	var values []T
	err := r.rows(query, args, func(row scanner) error {
		var v T
		err := row.Scan(&v)
		values = append(values, v)
		return err
	})
	return values, err
}

// A where builds a WHERE clause from the conditions that are given.
type where struct {
	sql  string
	args []any
}

func (w *where) and(given bool, condition string, args ...any) {
	if given {
		w.sql += " AND " + condition
		w.args = append(w.args, args...)
	}
}

func (w *where) equal(column, value string) { w.and(value != "", column+" = ?", value) }

// A signal wakes everyone who waits for the next time that something happens.
type signal struct {
	mu sync.Mutex
	ch chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

func poke(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
