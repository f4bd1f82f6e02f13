package store

import (
	"errors"
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/rawjson"
)

// A Filter selects events. Every part that is given must match.
type Filter struct {
	Run, Task, Person, Tenant, Agent, Tool, Outcome string
	Type                                            ledger.Type
	// Since is inclusive and Until exclusive.
	Since, Until time.Time
	// After and Before are seqs, both exclusive.
	After, Before int64
	// Newest lists the latest event first.
	Newest bool
	// WithEvidence reads what is kept beside each event in the same query, for [Entry.Evidence].
	WithEvidence bool
}

func (f *Filter) fields() [9]field {
	return [...]field{{"run", f.Run, ""}, {"task", f.Task, ""}, {"actor", f.Person, ""}, {"tenant", f.Tenant, ""}, {"agent", f.Agent, ""},
		{"tool", f.Tool, ""}, {"type", string(f.Type), ""}, {"outcome", f.Outcome, ""}, {"outcome", f.Outcome, f.Tool}}
}

func (f *Filter) matches(e *ledger.Event) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	return is(f.Run, e.Run) && is(f.Task, e.Task) && is(f.Person, e.Actor) && is(f.Tenant, e.Tenant) && is(f.Agent, e.Agent) &&
		is(f.Tool, e.Tool) && is(f.Outcome, e.Outcome) && is(string(f.Type), string(e.Type))
}

// An Entry is an event, and the line that it was read from.
type Entry struct {
	ledger.Event
	Line []byte

	evidence []byte
}

// Evidence returns what is kept beside the event, if its filter asked for that.
func (e Entry) Evidence() (evidence ledger.Evidence, err error) {
	if len(e.evidence) > 0 {
		err = json.Unmarshal(e.evidence, &evidence)
	}
	return evidence, err
}

// Size returns how many events the ledger has.
func (r Reader) Size() (size int64, err error) {
	err = r.row(`SELECT size FROM head`, nil, &size)
	return size, err
}

// Event returns one event.
func (r Reader) Event(seq int64) (ledger.Event, error) {
	var line []byte
	if err := r.row(`SELECT line FROM events WHERE seq = ?`, []any{seq}, &line); err != nil {
		return ledger.Event{}, err
	}
	return parse(seq, line)
}

func parse(seq int64, line []byte) (ledger.Event, error) {
	e, err := ledger.Parse(line)
	if err != nil {
		return e, &ledger.Fault{Seq: seq, Reason: err.Error()}
	}
	return e, nil
}

// Events lists the events that match, in order, holding a block at a time in memory.
func (r Reader) Events(f Filter) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		first, last, err := r.span(f)
		var blocks []int64
		if err == nil {
			blocks, err = r.blocks(f, first, last)
		}
		for i := 0; i < len(blocks) && err == nil; i++ {
			var entries []Entry
			entries, err = r.scan(f, max(first, blocks[i]*blockSize+1), min(last, (blocks[i]+1)*blockSize))
			for _, entry := range entries {
				if !yield(entry, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Entry{}, err)
		}
	}
}

// span turns the filter's bounds into seqs. Times never run backwards, so it can bisect.
func (r Reader) span(f Filter) (first, last int64, err error) {
	size, err := r.Size()
	firstAt := func(t time.Time) int64 {
		return 1 + int64(sort.Search(int(size), func(i int) bool {
			e, readErr := r.Event(int64(i) + 1)
			err = errors.Join(err, readErr)
			return !e.Time.Before(t)
		}))
	}
	first, last = f.After+1, size
	if f.Before > 0 {
		last = min(last, f.Before-1)
	}
	if !f.Since.IsZero() {
		first = max(first, firstAt(f.Since))
	}
	if !f.Until.IsZero() {
		last = min(last, firstAt(f.Until)-1)
	}
	return first, last, err
}

// blocks lists the blocks that may hold a match, in the order of the listing.
func (r Reader) blocks(f Filter, first, last int64) (blocks []int64, err error) {
	if first > last {
		return nil, nil
	}
	var w where
	for _, field := range f.fields() {
		w.and(field.value != "" && w.sql != "", `EXISTS (SELECT 1 FROM event_index o WHERE o.term = ? AND o.block = i.block)`, field.term())
		w.and(field.value != "" && w.sql == "", `term = ?`, field.term())
	}
	if w.sql != "" {
		blocks, err = column[int64](r, `SELECT block FROM event_index i WHERE block BETWEEN ? AND ?`+w.sql+` ORDER BY block`,
			append([]any{blockOf(first), blockOf(last)}, w.args...)...)
	} else {
		for block := blockOf(first); block <= blockOf(last); block++ {
			blocks = append(blocks, block)
		}
	}
	if f.Newest {
		slices.Reverse(blocks)
	}
	return blocks, err
}

func (r Reader) scan(f Filter, first, last int64) ([]Entry, error) {
	w, evidence := where{args: []any{first, last}}, "NULL"
	if f.WithEvidence {
		w.args, evidence = []any{time.Now().UnixMicro(), first, last}, "(SELECT doc FROM evidence v WHERE v.seq = events.seq AND until > ?)"
	}
	for _, field := range f.fields() { // spares parsing most lines that do not match
		w.and(field.value != "" && field.also == "", `instr(line, ?) > 0`, `"`+field.name+`":`+string(rawjson.Quote(field.value)))
	}
	var entries []Entry
	var bad error
	err := r.rows(`SELECT seq, line, `+evidence+` FROM events WHERE seq BETWEEN ? AND ?`+w.sql+` ORDER BY seq`, w.args, func(row scanner) error {
		var entry Entry
		var seq int64
		if err := row.Scan(&seq, &entry.Line, &entry.evidence); err != nil || bad != nil {
			return err
		}
		if entry.Event, bad = parse(seq, entry.Line); bad == nil && f.matches(&entry.Event) {
			entries = append(entries, entry)
		}
		return nil
	})
	if f.Newest {
		slices.Reverse(entries)
	}
	return entries, errors.Join(err, bad)
}

// Evidence returns what is kept beside an event. It is empty if there is none, or its time has ended.
func (r Reader) Evidence(seq int64) (e ledger.Evidence, err error) {
	var doc []byte
	err = r.row(`SELECT doc FROM evidence WHERE seq = ? AND until > ?`, []any{seq, time.Now().UnixMicro()}, &doc)
	if errors.Is(err, ErrNotFound) {
		return e, nil
	} else if err != nil {
		return e, err
	}
	err = json.Unmarshal(doc, &e)
	return e, err
}
