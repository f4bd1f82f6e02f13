package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
)

// tables lists what a copy takes, with each column's type: integer, text or blob. The head comes last.
var tables = [][2]string{
	{"events", "ibt"}, {"event_index", "ii"}, {"tree", "ib"}, {"checkpoints", "it"}, {"evidence", "iit"}, {"erasures", "ii"},
	{"runs", "tittttttittt"}, {"counters", "tt"}, {"tallies", "tiiiiii"},
	{"nodes", "ti"}, {"flights", "itt"}, {"records", "ttitttit"}, {"record_tags", "tti"}, {"head", "iibttiiiit"},
}

// moved stands in the head of a store that has been moved, in place of its key.
const moved = "moved"

// CopyTo copies the store, as it is at one moment, into an empty one that has the
// same key. It may run beside other nodes. progress is told of the events.
func (s *Store) CopyTo(ctx context.Context, to *Store, progress func(done, total int64)) error {
	snapshot, err := s.engine.db.BeginTx(ctx, s.engine.snapshot)
	if err != nil {
		return err
	}
	defer snapshot.Rollback() //nolint:errcheck // it only read
	return to.fill(ctx, Reader{s, func(query string, args []any, each func(scanner) error) error {
		rows, err := snapshot.QueryContext(ctx, s.engine.translate(query), args...)
		if err != nil {
			return err
		}
		return eachRow(rows, each)
	}}, progress)
}

// MoveTo is [Store.CopyTo] with the head locked throughout. Afterwards no node can
// write to this store, so that the ledger cannot fork.
func (s *Store) MoveTo(ctx context.Context, to *Store, progress func(done, total int64)) error {
	return s.Write(ctx, func(tx *Tx) error {
		if err := s.CopyTo(ctx, to, progress); err != nil {
			return err
		}
		tx.changes++
		tx.owner = moved
		return nil
	})
}

func (s *Store) fill(ctx context.Context, from Reader, progress func(done, total int64)) error {
	size, err := from.Size()
	if err != nil {
		return err
	}
	into, err := s.engine.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer into.Rollback() //nolint:errcheck // after a commit there is nothing to undo
	var used int64
	if err := into.QueryRowContext(ctx, `UPDATE head SET version = version + 1 RETURNING size`).Scan(&used); err != nil {
		return err
	} else if used > 0 {
		return errors.New("the store to copy into is not empty; give a new database or folder")
	}
	for _, table := range tables {
		if _, err := into.ExecContext(ctx, `DELETE FROM `+table[0]); err != nil {
			return err
		}
		err := s.copyTable(ctx, from, into, table[0], table[1], func(rows int64) {
			if progress != nil && table[0] == "events" {
				progress(rows, size)
			}
		})
		if err != nil {
			return fmt.Errorf("copying %s: %w", table[0], err)
		}
	}
	return into.Commit()
}

func (s *Store) copyTable(ctx context.Context, from Reader, into *sql.Tx, table, kinds string, copied func(int64)) error {
	insert := newInsert(table, len(kinds), "")
	var pending []any
	var rows int64
	send := func() (err error) {
		insert.send(func(query string, args ...any) {
			if err == nil {
				_, err = into.ExecContext(ctx, s.engine.translate(query), s.engine.clean(args)...)
			}
		}, &pending)
		copied(rows)
		return err
	}
	err := from.rows(`SELECT * FROM `+table, nil, func(row scanner) error {
		raw, cells := make([][]byte, len(kinds)), make([]any, len(kinds))
		for i := range cells {
			cells[i] = &raw[i]
		}
		err := row.Scan(cells...)
		for i, kind := range kinds {
			switch {
			case err != nil:
				return err
			case kind == 'i':
				cells[i], err = strconv.ParseInt(string(raw[i]), 10, 64)
			case kind == 't':
				cells[i] = string(raw[i])
			default:
				cells[i] = append([]byte{}, raw[i]...)
			}
		}
		if pending, rows = append(pending, cells...), rows+1; err == nil && rows%32 == 0 {
			return send()
		}
		return err
	})
	if err != nil {
		return err
	}
	return send()
}
