package gate

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

func newGate(t *testing.T) *Gate {
	t.Helper()
	dir := t.TempDir()
	s, err := store.Open(t.Context(), store.Options{Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	g, err := New(t.Context(), s, new(secret.Vault), dir)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestAFailedCommitDoesNotEndAnotherCallersAction(t *testing.T) {
	g, started := newGate(t), ledger.Event{Type: ledger.ActionStarted, Action: "a-shared"}
	err := g.Store.Write(t.Context(), func(tx *store.Tx) error {
		tx.TakeOff(started.Action, store.Flight{Seq: tx.Append(started), Caller: "winner"})
		for _, caller := range []string{"loser", "winner"} {
			if err := g.abandon(tx, &start{event: started, caller: caller}); err != nil {
				return err
			}
			if _, inFlight := tx.Flight(started.Action); inFlight != (caller == "loser") {
				t.Errorf("after the %s gave up, in flight is %t", caller, inFlight)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWriteThatRunsAgainForgetsTheApprovalThatItFound(t *testing.T) {
	p, tries := &passage{Gate: newGate(t)}, 0
	for deadline := time.Now().Add(time.Minute); tries < 2 && time.Now().Before(deadline); {
		p.approval, tries = nil, 0
		var spoiler sync.WaitGroup
		spoiler.Go(func() { // if it comes later in the same batch, the batch starts again
			_ = p.Store.Write(t.Context(), func(tx *store.Tx) error {
				tx.Append(ledger.Event{})
				return errors.New("half way")
			})
		})
		_ = p.write(t.Context(), func(*store.Tx) error {
			if tries++; p.approval != nil {
				t.Error("it starts with the approval of a discarded transaction")
			}
			p.approval = new(Approval)
			return errAgain
		})
		spoiler.Wait()
	}
	if tries < 2 {
		t.Error("no write ran twice")
	}
}

func TestANodeThatWasAwayGivesOthersTimeToRenew(t *testing.T) {
	var p presence
	at := func(seconds int64) time.Time { return time.Unix(1e9+seconds, 0) }
	expect := func(seconds int64, want bool) {
		t.Helper()
		if got := p.steady(at(seconds)); got != want {
			t.Errorf("at %d s, steady is %t", seconds, got)
		}
	}
	expect(0, true) // a command that holds no lease
	p.note(at(0))
	p.note(at(2))
	expect(3, true)
	expect(600, false)
	for _, seconds := range []int64{601, 603, 605} {
		p.note(at(seconds))
		expect(seconds, false)
	}
	expect(606, true)
}

func TestAHooksRedactionReachesKeysAndTypes(t *testing.T) {
	const result = `{"content":[{"type":"text","text":"4111-22"}],"structuredContent":{"4111-22":1,"type":"4111-22","":"4111"}}`
	const want = `{"content":[{"type":"text","text":"[redacted]"}],"structuredContent":{"[redacted]":1,"type":"[redacted]","":"[redacted]"}}`
	if got, err := blackOut([]byte(result), []string{"", "4111", "4111-22", "text"}); string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
