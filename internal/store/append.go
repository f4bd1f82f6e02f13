package store

import (
	"context"
	"hash/fnv"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/rawjson"
)

// Events are indexed, and the tree is stored, by blocks of 128.
const (
	blockLevel = 7
	blockSize  = 1 << blockLevel
)

func blockOf(seq int64) int64 { return (seq - 1) >> blockLevel }

// Append adds an event to the ledger, filling in its seq, time and prev, and
// returns the seq. An event's run must have been saved.
func (tx *Tx) Append(e ledger.Event) int64 {
	prev := &tx.head.prev
	if e.Run != "" {
		run, err := tx.runEntry(e.Run)
		if err != nil {
			tx.fail(err)
			return 0
		}
		prev = &run.prev
		tx.touch(run)
	}
	e.Seq, e.Time, e.Prev = tx.head.tree.Size+1, tx.Now, *prev
	line := rawjson.Marshal(e)
	hash := ledger.LeafHash(line)
	*prev = hash.String()
	tx.changes++
	tx.events = append(tx.events, e.Seq, hash[:], string(line))
	tx.head.tree.Append(hash, func(level int, n int64, h ledger.Hash) {
		if level >= blockLevel {
			tx.nodes = append(tx.nodes, tlog.StoredHashIndex(level, n), h[:])
		}
	})
	if e.Seq%blockSize == 1 {
		clear(tx.indexed)
		clear(tx.erasing)
	}
	filter := Filter{Run: e.Run, Task: e.Task, Person: e.Actor, Tenant: e.Tenant, Agent: e.Agent, Tool: e.Tool, Outcome: e.Outcome, Type: e.Type}
	for _, field := range filter.fields() {
		if field.value != "" && !tx.indexed[field] {
			tx.indexed[field] = true
			tx.index = append(tx.index, field.term(), blockOf(e.Seq))
		}
	}
	tx.tallyEvent(&e)
	if isNotice(&e) {
		tx.head.notice = e.Seq
	}
	return e.Seq
}

// isNotice reports whether other nodes must hear of an event. Plain calls are
// nearly all events, and concern only the node that made them.
func isNotice(e *ledger.Event) bool {
	plain := e.Type == ledger.ActionStarted || e.Type == ledger.ActionFinished || e.Type == ledger.ActionRefused
	return !plain || e.Approval != "" || e.Labels != nil
}

// A field is one indexed property of an event. also narrows it to one tool.
type field struct{ name, value, also string }

// term hashes a field. A collision only makes a search read one block more.
func (f field) term() int64 {
	h := fnv.New64a()
	h.Write([]byte(f.name))
	h.Write([]byte(f.value))
	h.Write([]byte(f.also))
	return int64(h.Sum64() >> 1)
}

// Keep stores evidence beside the event that was appended last, for as long as given.
func (tx *Tx) Keep(evidence []byte, retention time.Duration) {
	seq, until := tx.head.tree.Size, tx.Now.Add(retention)
	tx.evidence = append(tx.evidence, seq, until.UnixMicro(), string(evidence))
	grain := min(max(retention/4, time.Second), time.Hour)
	if due := until.Truncate(grain).Add(grain).UnixMicro(); !tx.erasing[due] {
		tx.erasing[due] = true
		tx.erasures = append(tx.erasures, due, blockOf(seq))
	}
}

// Erase deletes some evidence whose time has ended, and reports whether there may be more.
func (s *Store) Erase(ctx context.Context) (more bool, err error) {
	const most = 64
	now := time.Now().UnixMicro()
	blocks, err := column[int64](s.Read(ctx), `SELECT block FROM erasures WHERE due <= ? ORDER BY due LIMIT ?`, now, most)
	if err != nil || len(blocks) == 0 {
		return false, err
	}
	return len(blocks) == most, s.Write(ctx, func(tx *Tx) error {
		for _, block := range blocks {
			tx.exec(`DELETE FROM evidence WHERE seq > ? AND seq <= ? AND until <= ?`, block*blockSize, (block+1)*blockSize, now)
			tx.exec(`DELETE FROM erasures WHERE due <= ? AND block = ?`, now, block)
		}
		return nil
	})
}

// Sign signs a checkpoint of all events so far, unless there is one.
func (tx *Tx) Sign() {
	size := tx.head.tree.Size
	if tx.head.signed == size {
		return
	}
	note, err := tx.store.signer.Sign(tx.head.tree)
	tx.fail(err)
	tx.head.signed = size
	tx.exec(`INSERT INTO checkpoints VALUES (?, ?) ON CONFLICT (block) DO UPDATE SET note = excluded.note`, blockOf(size), string(note))
}
