package store

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/rawjson"
)

// A Status is where a run stands. Every status but Running is final.
type Status string

// The statuses.
const (
	Running   Status = "running"
	Succeeded Status = "succeeded"
	Failed    Status = "failed"
	Stopped   Status = "stopped"
	Expired   Status = "expired"
	Lost      Status = "lost"    // its node died
	Revoked   Status = "revoked" // its person lost the sign-in, role or key that it rested on
)

// Values lists the statuses.
func (Status) Values() []string {
	return []string{"running", "succeeded", "failed", "stopped", "expired", "lost", "revoked"}
}

// A Run is one mandate's life.
type Run struct {
	Mandate mandate.Mandate `json:"-"`
	// Seq is that of its run.started event.
	Seq int64 `json:"seq"`
	// Serial is that of the last record that was put before it started.
	Serial int64  `json:"serial"`
	Status Status `json:"status"`
	Reason string `json:"reason,omitzero"`
	// Node is the node that the run dies with, or "" if it runs elsewhere.
	Node     string         `json:"node,omitzero"`
	Started  time.Time      `json:"started"`
	Finished time.Time      `json:"finished,omitzero"`
	Labels   []action.Label `json:"labels,omitzero"`
	// Watched lists the tools for which an earlier call may bear on the next: one was held, or its outcome is unknown.
	Watched  []string `json:"watched,omitzero"`
	Refusals int64    `json:"refusals,omitzero"`
	// Folded identifies the last refusal while its repeats are left out of the ledger.
	Folded string `json:"folded,omitzero"`
}

// ID returns the run's id.
func (r Run) ID() string { return r.Mandate.Run() }

// A runEntry is a cached run, with the head of its chain.
type runEntry struct {
	Run
	prev           string
	dirty, changed bool // changed says that more than prev must be written
}

const selectRuns = `SELECT prev, doc, mandate FROM runs WHERE `

func (r Reader) runEntries(condition string, args ...any) ([]*runEntry, error) {
	var runs []*runEntry
	err := r.rows(selectRuns+condition, args, func(row scanner) error {
		run := new(runEntry)
		runs = append(runs, run)
		var doc, terms []byte
		err := row.Scan(&run.prev, &doc, &terms)
		if err == nil {
			err = json.Unmarshal(doc, &run.Run)
		}
		if err == nil {
			run.Mandate, err = mandate.Parse(terms)
		}
		return err
	})
	return runs, err
}

func (r Reader) findRun(id string) (*runEntry, error) {
	runs, err := r.runEntries(`id = ?`, id)
	if err != nil {
		return nil, err
	} else if len(runs) == 0 {
		return nil, fmt.Errorf("run %q %w; `writ runs` lists them", id, ErrNotFound)
	}
	return runs[0], nil
}

// Run returns one run.
func (r Reader) Run(id string) (Run, error) {
	run, err := r.findRun(id)
	if err != nil {
		return Run{}, err
	}
	return run.Run, nil
}

// LastHash returns the hash of a run's latest event.
func (r Reader) LastHash(run string) (prev string, err error) {
	err = r.row(`SELECT prev FROM runs WHERE id = ?`, []any{run}, &prev)
	return prev, err
}

// A RunFilter selects runs. Every part that is given must match.
type RunFilter struct {
	// Prefix is the start of an id. Person is an identity.Actor's Key.
	Prefix, Agent, Person, Tenant, Parent, Node string
	Status                                      Status
	ExpiredBy                                   time.Time
	// Before is a Seq, exclusive.
	Before int64
	// Limit is the most to return; zero means all.
	Limit int
}

// Runs lists runs, newest first.
func (r Reader) Runs(f RunFilter) ([]Run, error) {
	w := where{sql: "1 = 1"}
	w.and(f.Prefix != "", "id >= ? AND id < ?", f.Prefix, f.Prefix+"z")
	w.equal("agent", f.Agent)
	w.equal("person", f.Person)
	w.equal("tenant", f.Tenant)
	w.equal("parent", f.Parent)
	w.equal("node", f.Node)
	w.and(f.Parent == "" && f.Status != "", "status = ?", string(f.Status))
	w.and(f.Parent != "" && f.Status != "", "status || '' = ?", string(f.Status)) // keeps SQLite on the parent's index
	w.and(!f.ExpiredBy.IsZero(), "expires <= ?", f.ExpiredBy.UnixMicro())
	w.and(f.Before > 0, "seq < ?", f.Before)
	order := " ORDER BY seq DESC"
	if !f.ExpiredBy.IsZero() {
		order = " ORDER BY expires DESC"
	}
	entries, err := r.runEntries(w.sql+order+" LIMIT ?", append(w.args, limit(f.Limit))...)
	runs := make([]Run, len(entries))
	for i, entry := range entries {
		runs[i] = entry.Run
	}
	return runs, err
}

func limit(n int) int64 {
	if n <= 0 {
		return 1 << 62
	}
	return int64(n)
}

func (tx *Tx) runEntry(id string) (run *runEntry, err error) {
	if run = tx.runs[id]; run == nil {
		if run, err = tx.stored().findRun(id); err == nil {
			tx.runs[id] = run
		}
	}
	return run, err
}

// Run returns one run, from the cache where it can.
func (tx *Tx) Run(id string) (Run, error) {
	run, err := tx.runEntry(id)
	if err != nil {
		return Run{}, err
	}
	return run.Run, nil
}

// AddRun stores a new run. Its run.started event must be appended next.
func (tx *Tx) AddRun(run Run) {
	run.Seq, run.Serial, run.Started, run.Status = tx.head.tree.Size+1, tx.Serial(), tx.Now, Running
	m := run.Mandate
	tx.runs[run.ID()] = &runEntry{Run: run}
	tx.exec(`INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, '', ?, ?)`, run.ID(), run.Seq, m.Agent(), m.Terms().Actor.Key(), m.Scene("tenant"),
		m.Parent(), string(run.Status), run.Node, m.Expires().UnixMicro(), string(rawjson.Marshal(run)), string(rawjson.Marshal(m)))
}

// SaveRun stores a changed run. Its mandate stays as it was.
func (tx *Tx) SaveRun(run Run) {
	entry, err := tx.runEntry(run.ID())
	if err != nil {
		tx.fail(err)
		return
	}
	run.Mandate = entry.Mandate
	entry.Run, entry.changed = run, true
	tx.touch(entry)
}

func (tx *Tx) touch(run *runEntry) {
	if tx.changes++; !run.dirty {
		run.dirty = true
		tx.dirtyRuns = append(tx.dirtyRuns, run)
	}
}

func (tx *Tx) saveRuns() {
	for _, run := range tx.dirtyRuns {
		if run.changed {
			tx.exec(`UPDATE runs SET prev = ?, status = ?, node = ?, doc = ? WHERE id = ?`, run.prev, string(run.Status), run.Node, string(rawjson.Marshal(run.Run)), run.ID())
		} else {
			tx.exec(`UPDATE runs SET prev = ? WHERE id = ?`, run.prev, run.ID())
		}
		run.dirty, run.changed = false, false
	}
	tx.dirtyRuns = nil
}
