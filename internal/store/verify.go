package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/writ/writ/internal/ledger"
)

// Checkpoint returns the latest signed checkpoint.
func (r Reader) Checkpoint() (note []byte, err error) {
	err = r.row(`SELECT note FROM checkpoints ORDER BY block DESC LIMIT 1`, nil, &note)
	return note, err
}

// Prove returns the proof that an event is in the tree of the given size.
func (r Reader) Prove(seq, size int64) ([]ledger.Hash, error) {
	return tlog.ProveRecord(size, seq-1, tlog.HashReaderFunc(func(positions []int64) ([]ledger.Hash, error) {
		hashes := make([]ledger.Hash, len(positions))
		for i, position := range positions {
			level, n := tlog.SplitStoredHashIndex(position)
			query, args, want := `SELECT hash FROM tree WHERE position = ?`, []any{position}, 1
			if level < blockLevel {
				query, args, want = `SELECT hash FROM events WHERE seq > ? AND seq <= ? ORDER BY seq`, []any{n << level, (n + 1) << level}, 1<<level
			}
			stored, err := column[[]byte](r, query, args...)
			if err != nil {
				return nil, err
			}
			if len(stored) != want || slices.ContainsFunc(stored, func(h []byte) bool { return len(h) != len(ledger.Hash{}) }) {
				return nil, &ledger.Fault{Seq: n<<level + 1, Reason: "events from here on are missing; run `writ audit verify`"}
			}
			var subtree ledger.Tree
			for _, h := range stored {
				subtree.Append(ledger.Hash(h), nil)
			}
			hashes[i] = subtree.Root()
		}
		return hashes, nil
	}))
}

// A Verified says how much of a ledger was checked.
type Verified struct {
	// Events is how many there are, and Signed how many of them a checkpoint covers.
	Events, Signed int64
}

// A row is a stored event on its way to the verifier.
type row struct {
	seq        int64
	hash, line []byte
}

// A chunk is some events, and the checkpoints stored in their blocks.
type chunk struct {
	rows  []row
	notes map[int64][]byte
}

// Verify checks every event, chain and checkpoint under the given public key,
// and any checkpoints that were kept elsewhere. A failure is a [*ledger.Fault].
// progress, if not nil, is told how many events of how many are done.
func (s *Store) Verify(ctx context.Context, key ledger.PublicKey, saved []ledger.Checkpoint, progress func(done, total int64)) (Verified, error) {
	h, headErr := s.Read(ctx).readHead("")
	if _, forged := errors.AsType[*ledger.Fault](headErr); forged {
		h.tree.Size = math.MaxInt64 - 1 // the events may say more exactly what is wrong
	} else if headErr != nil {
		return Verified{}, headErr
	}
	v := verification{key: key, due: slices.Clone(saved), size: h.tree.Size}
	v.Recall = s.Read(ctx).lineBefore
	chunks := make(chan chunk, 2)
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(chunks)
		return s.readChunks(reading, h.tree.Size, chunks)
	})
	group.Go(func() error {
		for c := range chunks {
			if err := v.add(c); err != nil {
				return err
			}
			if progress != nil {
				progress(v.Tree().Size, h.tree.Size)
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return Verified{}, err
	}
	for _, c := range v.due {
		if err := v.Check(c); err != nil {
			return Verified{}, err
		}
	}
	return Verified{v.Tree().Size, v.Signed()}, cmp.Or(headErr, v.matchHead(s.Read(ctx), h))
}

// lineBefore returns a run's last line before seq, or nil.
func (r Reader) lineBefore(run string, seq int64) ([]byte, error) {
	for entry, err := range r.Events(Filter{Run: run, Before: seq, Newest: true}) {
		return entry.Line, err
	}
	return nil, nil
}

// readChunks reads the ledger a piece at a time, so that no long read holds up the database's housekeeping.
func (s *Store) readChunks(ctx context.Context, size int64, chunks chan<- chunk) error {
	const chunkSize = 16 * blockSize
	r := s.Read(context.WithoutCancel(ctx))
	for after, afterBlock := int64(math.MinInt64), int64(math.MinInt64); ; {
		c := chunk{make([]row, 0, chunkSize), map[int64][]byte{}}
		err := r.rows(`SELECT seq, hash, line FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?`, []any{after, size, chunkSize}, func(from scanner) error {
			var e row
			err := from.Scan(&e.seq, &e.hash, &e.line)
			c.rows, after = append(c.rows, e), e.seq
			return err
		})
		lastBlock := blockOf(size)
		if len(c.rows) == chunkSize {
			lastBlock = blockOf(after)
		}
		if err == nil {
			err = r.rows(`SELECT block, note FROM checkpoints WHERE block > ? AND block <= ?`, []any{afterBlock, lastBlock}, func(from scanner) error {
				var block int64
				var note []byte
				err := from.Scan(&block, &note)
				c.notes[block] = note
				return err
			})
		}
		if afterBlock = lastBlock; err != nil {
			return err
		}
		select {
		case chunks <- c:
		case <-ctx.Done():
			return ctx.Err()
		}
		if len(c.rows) < chunkSize {
			return nil
		}
	}
}

type verification struct {
	ledger.Verifier
	key  ledger.PublicKey
	size int64
	// due holds the checkpoints that the events have not reached, smallest first.
	due []ledger.Checkpoint
}

func (v *verification) add(c chunk) error {
	for block, note := range c.notes {
		checkpoint, err := v.key.Open(note)
		if err != nil {
			return &ledger.Fault{Seq: max(block, 0)*blockSize + 1, Reason: err.Error()}
		}
		if checkpoint.Size() <= v.size { // a larger one was signed since verification began
			v.due = append(v.due, checkpoint)
		}
	}
	slices.SortFunc(v.due, func(a, b ledger.Checkpoint) int { return cmp.Compare(a.Size(), b.Size()) })
	for _, e := range c.rows {
		link, err := ledger.ReadLink(e.line)
		want, hash := v.Tree().Size+1, link.Hash()
		switch {
		case e.seq != want:
			return &ledger.Fault{Seq: want, Reason: fmt.Sprintf("it is missing; the next one is event %d", e.seq)}
		case err != nil || string(e.hash) != string(hash[:]):
			return &ledger.Fault{Seq: want, Reason: "it was changed after it was written"}
		}
		if err := v.Add(link); err != nil {
			return err
		}
		for ; len(v.due) > 0 && v.due[0].Size() == want; v.due = v.due[1:] {
			if err := v.Check(v.due[0]); err != nil {
				return err
			}
		}
	}
	return nil
}

// matchHead compares the events with the sealed head, which also covers those not yet signed.
func (v *verification) matchHead(r Reader, h head) error {
	switch tree := v.Tree(); {
	case tree.Size < h.tree.Size:
		return &ledger.Fault{Seq: tree.Size + 1, Reason: fmt.Sprintf("it is missing; the ledger had %d events", h.tree.Size)}
	case tree.Root() != h.tree.Root():
		return &ledger.Fault{Seq: min(v.Signed()+1, tree.Size), Reason: "events from here on are not the ones that were written"}
	}
	// One statement, so that it sees one moment.
	var size, lastSeq int64
	var note []byte
	err := r.row(`SELECT size, coalesce((SELECT max(seq) FROM events), 0), (SELECT note FROM checkpoints ORDER BY block DESC LIMIT 1) FROM head`,
		nil, &size, &lastSeq, &note)
	if err != nil || h.signed == 0 && lastSeq <= size && note == nil {
		return err
	}
	if lastSeq > size {
		return &ledger.Fault{Seq: size + 1, Reason: "it was added by someone without the key"}
	}
	if latest, err := v.key.Open(note); err != nil || latest.Size() < h.signed {
		return &ledger.Fault{Seq: v.Signed() + 1, Reason: "the checkpoint that covered it was removed"}
	} else if latest.Size() > size {
		return v.Check(latest)
	}
	return nil
}
