package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/rawjson"
)

// A Table holds records of one kind as JSON, for state that is off the hot path.
type Table[T any] struct {
	// Kind names the table in the store, and a missing record in errors.
	Kind string
	// Index says by what a record can be found.
	Index func(*T) Index
}

// An Index is the searchable part of a record. Only ID is needed.
type Index struct {
	ID, Run, Key, State string
	// Due is when something must be done about the record, or zero for never.
	Due time.Time
	// Tags are never taken off again, so they suit only a table whose records stay.
	Tags []string
}

// A Query selects records. Every part that is given must match.
type Query struct {
	Run, Key, State string
	// AnyTag selects records that have, or once had, one of these tags.
	AnyTag []string
	// DueBy selects records that are due by then, the longest due first.
	DueBy time.Time
	// Newest lists the latest record first. Cursor is where an earlier page ended.
	Newest bool
	Cursor int64
	// Limit is the most to return; zero means all.
	Limit int
}

// Put stores a record. One that replaces another keeps its place in the order.
func (t Table[T]) Put(tx *Tx, record *T) {
	ix, due := t.Index(record), int64(1<<62)
	if !ix.Due.IsZero() {
		due = ix.Due.UnixMicro()
	}
	tx.head.serial++
	tx.exec(`INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (kind, id) DO UPDATE
		SET run = excluded.run, key = excluded.key, state = excluded.state, due = excluded.due, doc = excluded.doc`,
		t.Kind, ix.ID, tx.head.serial, ix.Run, ix.Key, ix.State, due, string(rawjson.Marshal(record)))
	for _, tag := range ix.Tags {
		tx.exec(`INSERT INTO record_tags SELECT kind, CAST(? AS TEXT), serial FROM records WHERE kind = ? AND id = ? ON CONFLICT DO NOTHING`, tag, t.Kind, ix.ID)
	}
}

// Serial returns the place in the order of the record that was put last. It is the cursor for those that follow.
func (tx *Tx) Serial() int64 { return tx.head.serial }

// EraseDue removes the records that are due. It only writes if one is.
func (t Table[T]) EraseDue(ctx context.Context, s *Store) error {
	for {
		due, err := t.List(s.Read(ctx), Query{DueBy: time.Now(), Limit: 256})
		if err != nil || len(due) == 0 {
			return err
		}
		err = s.Write(ctx, func(tx *Tx) error {
			for _, record := range due {
				tx.exec(`DELETE FROM records WHERE kind = ? AND id = ? AND due <= ?`, t.Kind, t.Index(record).ID, time.Now().UnixMicro())
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// Delete removes a record, if it is there.
func (t Table[T]) Delete(tx *Tx, id string) {
	tx.exec(`DELETE FROM records WHERE kind = ? AND id = ?`, t.Kind, id)
}

// Get returns one record, or [ErrNotFound].
func (t Table[T]) Get(r Reader, id string) (*T, error) {
	var doc []byte
	if err := r.row(`SELECT doc FROM records WHERE kind = ? AND id = ?`, []any{t.Kind, id}, &doc); errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("%s %q %w", t.Kind, id, err)
	} else if err != nil {
		return nil, err
	}
	record := new(T)
	return record, json.Unmarshal(doc, record)
}

// Complete returns the one id that starts with prefix, or prefix itself if there is no such one.
func (t Table[T]) Complete(r Reader, prefix string) (string, error) {
	ids, err := column[string](r, `SELECT id FROM records WHERE kind = ? AND id >= ? AND id < ? LIMIT 2`, t.Kind, prefix, prefix+"z")
	if len(ids) == 1 && len(prefix) >= MinPrefix {
		return ids[0], err
	}
	return prefix, err
}

// MinPrefix is the least of an id that stands for it.
const MinPrefix = len("r-7c1e")

func (t Table[T]) where(q Query) where {
	w := where{"kind = ?", []any{t.Kind}}
	w.equal("run", q.Run)
	w.equal("key", q.Key)
	w.equal("state", q.State)
	w.and(!q.DueBy.IsZero(), "due <= ?", q.DueBy.UnixMicro())
	if len(q.AnyTag) > 0 {
		w.and(true, "serial IN (SELECT serial FROM record_tags WHERE kind = ? AND tag IN (?"+strings.Repeat(", ?", len(q.AnyTag)-1)+"))", t.Kind)
		for _, tag := range q.AnyTag {
			w.args = append(w.args, tag)
		}
	}
	return w
}

// Page lists records in the order in which they were first put, and returns the
// cursor of the next page, or zero if there is none.
func (t Table[T]) Page(r Reader, q Query) (records []*T, next int64, err error) {
	w := t.where(q)
	order := "serial"
	if q.Run != "" && q.State == "" {
		order = "serial + 0" // or SQLite reads the whole kind in order, and not the run's few
	}
	w.and(q.Cursor > 0 && q.Newest, order+" < ?", q.Cursor)
	w.and(q.Cursor > 0 && !q.Newest, order+" > ?", q.Cursor)
	if !q.DueBy.IsZero() {
		order = "due"
	} else if q.Newest {
		order += " DESC"
	}
	err = r.rows(`SELECT serial, doc FROM records WHERE `+w.sql+` ORDER BY `+order+` LIMIT ?`, append(w.args, limit(q.Limit)), func(row scanner) error {
		var doc []byte
		if err := row.Scan(&next, &doc); err != nil {
			return err
		}
		records = append(records, new(T))
		return json.Unmarshal(doc, records[len(records)-1])
	})
	if q.Limit == 0 || len(records) < q.Limit {
		next = 0
	}
	return records, next, err
}

// List is [Table.Page] without the cursor.
func (t Table[T]) List(r Reader, q Query) ([]*T, error) {
	records, _, err := t.Page(r, q)
	return records, err
}

// Latest returns the newest record that matches, or nil.
func (t Table[T]) Latest(r Reader, q Query) (*T, error) {
	q.Newest, q.Limit = true, 1
	records, err := t.List(r, q)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	return records[0], nil
}

// Count returns how many records match.
func (t Table[T]) Count(r Reader, q Query) (n int64, err error) {
	w := t.where(q)
	err = r.row(`SELECT count(*) FROM records WHERE `+w.sql, w.args, &n)
	return n, err
}
