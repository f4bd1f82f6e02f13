package store

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writ/writ/internal/ledger"
)

// A Tx is one write transaction. Its writing methods return no error: a failure
// fails the write when its function returns.
type Tx struct {
	// Reader sees the transaction's own changes.
	Reader
	// Now is the time of every event in the transaction. It never runs backwards.
	Now time.Time

	*cache
	session   session
	owner     string
	startSize int64
	changes   int
	err       error

	events, evidence, index, erasures, nodes []any // rows not yet sent
	dirtyRuns                                []*runEntry
	dirtyCounters                            []string
	dirtyFlights                             []*flightGroup
	newFlights                               *flightGroup
	tallies                                  tallies
}

// A cache is what the writer knows without asking. It holds for as long as no
// other node writes, which the head's version shows.
type cache struct {
	head     head
	runs     map[string]*runEntry
	counters map[string]Counter
	control  *Control
	// leased is nil until it is known whether this node's lease is still in the store.
	leased *bool
	// indexed holds the terms, and erasing the hours, known to have a row for the last block.
	indexed map[field]bool
	erasing map[int64]bool
	// flights holds this node's open actions, or is nil until they are needed.
	flights map[string]*flightGroup
}

// maxCached bounds each of the cache's maps.
const maxCached = 50_000

type head struct {
	version, notice, signed, serial int64
	tree                            ledger.Tree
	prev                            string
	time                            time.Time
}

// readHead reads the head, and checks that this store's key sealed it.
func (r Reader) readHead(lock string) (h head, err error) {
	var (
		edge        []byte
		seal, owner string
		micros      int64
	)
	err = r.row(`SELECT version, size, edge, seal, prev, time, notice, signed, serial, key FROM head `+lock, nil,
		&h.version, &h.tree.Size, &edge, &seal, &h.prev, &micros, &h.notice, &h.signed, &h.serial, &owner)
	if err == nil {
		err = r.store.checkOwner(owner)
	}
	if err != nil {
		return h, err
	}
	if unused := owner == "" && h.tree.Size == 0; !unused && seal != r.store.sealHead(h.tree.Size, edge) {
		return h, &ledger.Fault{Seq: min(h.signed, h.tree.Size) + 1, Reason: "the ledger's head was changed by someone without the key; restore the store from a backup"}
	}
	for hash := range slices.Chunk(edge, len(ledger.Hash{})) {
		h.tree.Edge = append(h.tree.Edge, ledger.Hash(hash))
	}
	h.time = time.UnixMicro(micros).UTC()
	return h, nil
}

func (s *Store) sealHead(size int64, edge []byte) string {
	return s.seal(append(strconv.AppendInt(nil, size, 10), edge...))
}

func (w *writer) lockHead() (*Tx, error) {
	if err := w.session.begin(); err != nil {
		return nil, err
	}
	tx := &Tx{session: w.session, owner: w.PublicKey().String()}
	tx.Reader = Reader{w.Store, func(query string, args []any, each func(scanner) error) error {
		tx.flush()
		return tx.load(query, args, each)
	}}
	h, err := tx.stored().readHead("/* lock */")
	if err != nil {
		return nil, err
	}
	if old := w.cache; old == nil || old.head.version != h.version || len(old.runs) > maxCached || len(old.counters) > maxCached {
		w.cache = &cache{runs: map[string]*runEntry{}, counters: map[string]Counter{}, indexed: map[field]bool{}, erasing: map[int64]bool{}}
		if old != nil {
			w.cache.flights = old.flights // only this node changes them, for as long as it has its lease
		}
	}
	tx.cache, tx.startSize = w.cache, h.tree.Size
	tx.head = h
	if tx.Now = time.Now().UTC().Truncate(time.Microsecond); tx.Now.Before(h.time) {
		tx.Now = h.time
	}
	return tx, nil
}

func (tx *Tx) saveHead() {
	h := &tx.head
	h.version++
	edge := make([]byte, 0, len(h.tree.Edge)*len(ledger.Hash{}))
	for _, hash := range h.tree.Edge {
		edge = append(edge, hash[:]...)
	}
	if h.tree.Size > tx.startSize {
		h.time = tx.Now
	}
	tx.exec(`UPDATE head SET version = ?, size = ?, edge = ?, seal = ?, prev = ?, time = ?, notice = ?, signed = ?, serial = ?, key = ?`,
		h.version, h.tree.Size, edge, tx.store.sealHead(h.tree.Size, edge), h.prev, h.time.UnixMicro(), h.notice, h.signed, h.serial, tx.owner)
}

// stored reads without sending the buffered rows first. It is for filling the cache.
func (tx *Tx) stored() Reader { return Reader{tx.store, tx.load} }

func (tx *Tx) load(query string, args []any, each func(scanner) error) error {
	if tx.err == nil {
		tx.err = tx.session.query(query, args, each)
	}
	return tx.err
}

func (tx *Tx) exec(query string, args ...any) {
	if tx.changes++; tx.err == nil {
		tx.err = tx.session.exec(query, args...)
	}
}

func (tx *Tx) fail(err error) { tx.err = errors.Join(tx.err, err) }

// An insert adds many rows to a table in few statements, of a few sizes that stay prepared.
type insert struct {
	columns    int
	statements [6]string // for 1, 2, 4 … 32 rows
}

func newInsert(table string, columns int, suffix string) *insert {
	in := &insert{columns: columns}
	row := "(?" + strings.Repeat(", ?", columns-1) + ")"
	for i := range in.statements {
		in.statements[i] = "INSERT INTO " + table + " VALUES " + row + strings.Repeat(", "+row, 1<<i-1) + suffix
	}
	return in
}

func (in *insert) send(exec func(string, ...any), values *[]any) {
	for i, statement := range slices.Backward(in.statements[:]) {
		for n := in.columns << i; len(*values) >= n; *values = (*values)[n:] {
			exec(statement, (*values)[:n:n]...)
		}
	}
}

var (
	insertEvents   = newInsert("events", 3, "")
	insertEvidence = newInsert("evidence", 3, "")
	insertIndex    = newInsert("event_index", 2, " ON CONFLICT DO NOTHING")
	insertErasures = newInsert("erasures", 2, " ON CONFLICT DO NOTHING")
	insertNodes    = newInsert("tree", 2, "")
)

// flush sends the buffered rows.
func (tx *Tx) flush() {
	changes := tx.changes // they were counted when they were buffered
	insertEvents.send(tx.exec, &tx.events)
	insertEvidence.send(tx.exec, &tx.evidence)
	insertIndex.send(tx.exec, &tx.index)
	insertErasures.send(tx.exec, &tx.erasures)
	insertNodes.send(tx.exec, &tx.nodes)
	tx.saveRuns()
	tx.saveCounters()
	tx.changes = changes
}
