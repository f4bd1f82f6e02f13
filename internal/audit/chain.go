// Package audit reads the ledger for people: receipts, exports and what they prove.
package audit

import (
	"errors"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// A Proof shows that a checkpoint covers one event of a run and so, through the run's chain, all before it.
type Proof struct {
	Run    string        `json:"run"`
	Seq    int64         `json:"seq"`
	Hashes []ledger.Hash `json:"hashes"`
}

// A reading walks runs' events and verifies them against one checkpoint.
type reading struct {
	store.Reader
	note       []byte
	checkpoint ledger.Checkpoint
}

func newReading(r store.Reader, key ledger.PublicKey) (*reading, error) {
	note, err := r.Checkpoint()
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	checkpoint, err := key.Open(note)
	if err != nil {
		err = &ledger.Fault{Seq: 1, Reason: err.Error()}
	}
	return &reading{r, note, checkpoint}, err
}

// walk calls each with every event of a run, even after a fault, so that a
// damaged run can still be read. It returns the proof of the last signed one.
func (r *reading) walk(run string, each func(store.Entry) error) (proof Proof, err error) {
	last, err := r.LastHash(run)
	if err != nil {
		return proof, err
	}
	var chain, signed ledger.Chain
	var fault error
	whole := false
	for entry, err := range r.Events(store.Filter{Run: run, WithEvidence: true}) {
		if err == nil {
			err = each(entry)
		}
		if err != nil {
			return proof, err
		}
		if fault == nil {
			fault = chain.Add(entry.Line)
		}
		if whole = whole || chain.Last().Hash().String() == last; entry.Seq <= r.checkpoint.Size() {
			signed = chain
		}
	}
	switch {
	case fault != nil:
		return proof, fault
	case !whole:
		return proof, &ledger.Fault{Seq: max(chain.Last().Seq, 1), Reason: "the run's last event was changed or removed"}
	case signed.Len() == 0:
		return proof, &ledger.Fault{Seq: r.checkpoint.Size() + 1, Reason: "no checkpoint covers the run"}
	}
	proof = Proof{Run: run, Seq: signed.Last().Seq}
	if proof.Hashes, err = r.Prove(proof.Seq, r.checkpoint.Size()); err != nil {
		return proof, err
	}
	return proof, signed.Check(r.checkpoint, proof.Hashes)
}

// Family returns a run and all runs below it, parents first.
func Family(r store.Reader, run string) ([]string, error) {
	family := []string{run}
	for i := 0; i < len(family); i++ {
		children, err := r.Runs(store.RunFilter{Parent: family[i]})
		if err != nil {
			return nil, err
		}
		for j := len(children) - 1; j >= 0; j-- {
			family = append(family, children[j].ID())
		}
	}
	return family, nil
}
