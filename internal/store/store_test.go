package store_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func open(t *testing.T, o store.Options) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func write(t *testing.T, s *store.Store, do func(*store.Tx)) {
	t.Helper()
	if err := s.Write(t.Context(), func(tx *store.Tx) error { do(tx); return nil }); err != nil {
		t.Error(err)
	}
}

func TestNodesThatStartTogetherShareOneOrder(t *testing.T) {
	testbed.Engines(t, func(t *testing.T, database string) {
		options := store.Options{Dir: t.TempDir(), Database: database}
		errHalfWay := errors.New("half way")
		var nodes sync.WaitGroup
		for range 4 {
			nodes.Go(func() {
				s := open(t, options)
				var writers sync.WaitGroup
				for i := range 50 {
					writers.Go(func() {
						err := s.Write(t.Context(), func(tx *store.Tx) error {
							tx.SaveCounter("n", must(tx.Counter("n")).Add(decimal.NewFromInt(1), tx.Now, time.Time{}))
							tx.Append(ledger.Event{Type: ledger.ActionStarted, Tool: "odd\x00name"})
							return map[bool]error{true: errHalfWay}[i%10 == 0]
						})
						if errors.Is(err, errHalfWay) != (i%10 == 0) || err != nil && i%10 != 0 {
							t.Errorf("write %d: %v", i, err)
						}
					})
				}
				writers.Wait()
			})
		}
		nodes.Wait()
		s := open(t, options)
		verified := must(s.Verify(t.Context(), s.PublicKey(), nil, nil))
		if used := must(s.Read(t.Context()).Counter("n")).Used(time.Now()); verified.Events != 180 || used.IntPart() != 180 {
			t.Errorf("%d events and a count of %s, want 180 of each: a failed write is undone, and no other", verified.Events, used)
		}
		if _, err := store.Open(t.Context(), store.Options{Dir: options.Dir, Database: database, KeyFile: keyOfAnotherStore(t)}); err == nil || !strings.Contains(err.Error(), "another key") {
			t.Errorf("with another key: %v", err)
		}
	})
}

func keyOfAnotherStore(t *testing.T) string {
	other := store.Options{Dir: t.TempDir()}
	open(t, other)
	return other.KeyPath()
}

func TestSearchAndProofsAgreeWithOracles(t *testing.T) {
	testbed.Engines(t, func(t *testing.T, database string) {
		s, random := open(t, store.Options{Dir: t.TempDir(), Database: database}), rand.New(rand.NewPCG(3, 4))
		for range 12 {
			events := make([]ledger.Event, random.IntN(120))
			for i := range events {
				events[i] = ledger.Event{Type: ledger.ActionFinished, Tool: fmt.Sprint("t", random.IntN(200)), Outcome: fmt.Sprint("o", random.IntN(3))}
			}
			write(t, s, func(tx *store.Tx) {
				for _, e := range events {
					tx.Append(e)
				}
				tx.Sign()
			})
		}
		r := s.Read(t.Context())
		list := func(f store.Filter) (entries []store.Entry) {
			for entry, err := range r.Events(f) {
				entries = append(entries, must(entry, err))
			}
			return entries
		}
		all, oracle := list(store.Filter{}), testonly.New(rfc6962.DefaultHasher)
		for _, e := range all {
			oracle.AppendData(e.Line)
		}
		if note := string(must(r.Checkpoint())); !strings.Contains(note, fmt.Sprintf("\n%d\n%s\n", len(all), ledger.Hash(oracle.Hash()))) {
			t.Errorf("the checkpoint has another root than an independent tree:\n%s", note)
		}
		for range 40 {
			e := all[random.IntN(len(all))]
			var path [][]byte
			for _, h := range must(r.Prove(e.Seq, int64(len(all)))) {
				path = append(path, h[:])
			}
			if err := proof.VerifyInclusion(rfc6962.DefaultHasher, uint64(e.Seq-1), uint64(len(all)), rfc6962.DefaultHasher.HashLeaf(e.Line), path, oracle.Hash()); err != nil {
				t.Error(err)
			}
			want := slices.DeleteFunc(slices.Clone(all), func(o store.Entry) bool { return o.Tool != e.Tool || o.Outcome != e.Outcome || o.Time.Before(e.Time) })
			got := list(store.Filter{Tool: e.Tool, Outcome: e.Outcome, Since: e.Time})
			if !slices.EqualFunc(got, want, func(a, b store.Entry) bool { return a.Seq == b.Seq }) {
				t.Errorf("%s %s: found %d events, want %d", e.Tool, e.Outcome, len(got), len(want))
			}
		}
	})
}

func TestErasedEvidenceLeavesTheLedgerWhole(t *testing.T) {
	testbed.Engines(t, func(t *testing.T, database string) {
		s := open(t, store.Options{Dir: t.TempDir(), Database: database})
		write(t, s, func(tx *store.Tx) {
			for _, retention := range []time.Duration{-time.Minute, time.Hour} {
				tx.Append(ledger.Event{Type: ledger.ActionStarted})
				tx.Keep([]byte(`{"object":"x"}`), retention)
			}
		})
		must(s.Erase(t.Context()))
		if r := s.Read(t.Context()); must(r.Evidence(1)).Object != "" || must(r.Evidence(2)).Object != "x" {
			t.Error("the wrong evidence is kept")
		}
		must(s.Verify(t.Context(), s.PublicKey(), nil, nil))
	})
}

func TestWindowsFollowTheClock(t *testing.T) {
	shanghai, one := time.FixedZone("CST", 8*3600), decimal.NewFromInt(1)
	evening := time.Date(2027, 3, 2, 7, 59, 0, 0, shanghai) // 23:59 UTC
	daily := store.Counter{}.Add(one, evening, config.Day.End(evening))
	if !daily.Used(evening.Add(59*time.Second)).Equal(one) || !daily.Used(evening.Add(61*time.Second)).IsZero() {
		t.Errorf("a day's charge does not lapse at midnight UTC: %+v", daily)
	}

	// A sliding window may count too much, never too little, and stays small.
	var sliding store.Counter
	var charges []time.Time
	for now, random := evening, rand.New(rand.NewPCG(5, 6)); len(charges) < 2000; now = now.Add(time.Duration(random.IntN(400)) * time.Millisecond) {
		sliding, charges = sliding.Add(one, now, config.Window("1m").End(now)), append(charges, now)
		within := func(d time.Duration) int64 {
			return int64(len(charges) - slices.IndexFunc(charges, func(at time.Time) bool { return now.Sub(at) < d }))
		}
		if used := sliding.Used(now).IntPart(); used < within(time.Minute) || used > within(61*time.Second) || len(sliding.Buckets) > 62 {
			t.Fatalf("%d counted in %d buckets, and %d are within the window", used, len(sliding.Buckets), within(time.Minute))
		}
	}
}

func TestARunThatGoesOnAfterManyOthersStillVerifies(t *testing.T) {
	s := open(t, store.Options{Dir: t.TempDir()})
	write(t, s, func(tx *store.Tx) {
		for i := range 33_000 { // more than the verifier remembers
			run := fmt.Sprint("r-", i)
			tx.AddRun(store.Run{Mandate: mandate.New(mandate.Terms{Run: run})})
			tx.Append(ledger.Event{Type: ledger.RunStarted, Run: run})
		}
		tx.Append(ledger.Event{Type: ledger.RunFinished, Run: "r-0"})
	})
	if verified, err := s.Verify(t.Context(), s.PublicKey(), nil, nil); err != nil || verified.Events != 33_001 {
		t.Errorf("got %+v, %v", verified, err)
	}
}

func TestACopyOfTheFileGetsItsWriteAheadLogBack(t *testing.T) {
	original, copied := store.Options{Dir: t.TempDir()}, t.TempDir()
	open(t, original)
	file := func(dir string) *sql.DB {
		db := must(sql.Open("sqlite", filepath.Join(dir, store.SQLiteFile)))
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	must(file(original.Dir).ExecContext(t.Context(), `VACUUM INTO ?`, filepath.Join(copied, store.SQLiteFile)))
	open(t, store.Options{Dir: copied, KeyFile: original.KeyPath()})
	var mode string
	if err := file(copied).QueryRowContext(t.Context(), `PRAGMA journal_mode`).Scan(&mode); mode != "wal" {
		t.Errorf("the journal mode is %q, %v", mode, err)
	}
}
