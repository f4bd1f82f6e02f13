package ledger

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
)

// A Fault is a failed verification. Seq is the first event that is bad, or from
// which the ledger cannot be trusted.
type Fault struct {
	Seq    int64
	Reason string
}

func (f *Fault) Error() string {
	return fmt.Sprintf("verification failed at event %d: %s", f.Seq, f.Reason)
}

func faultf(seq int64, format string, args ...any) error {
	return &Fault{seq, fmt.Sprintf(format, args...)}
}

// A Link is the part of a line that verification reads.
type Link struct {
	Seq  int64  `json:"seq"`
	Run  string `json:"run"`
	Prev string `json:"prev"`
	hash Hash
}

// ReadLink reads and hashes a line. It needs no state, so lines can be read in parallel.
func ReadLink(line []byte) (Link, error) {
	link := Link{hash: LeafHash(line)}
	err := json.Unmarshal(line, &link)
	return link, err
}

// Hash returns the line's leaf hash.
func (l Link) Hash() Hash { return l.hash }

// follows checks that l comes right after last in their run. The zero Link starts a run.
func (l Link) follows(last Link) error {
	switch {
	case last.Seq == 0 && l.Prev != "":
		return faultf(l.Seq, "an earlier event of its run is missing")
	case last.Seq != 0 && (l.Prev != last.hash.String() || l.Seq <= last.Seq):
		return faultf(last.Seq, "event %d does not follow from it: it was changed or moved, or one between them was removed", l.Seq)
	}
	return nil
}

// remembered is how many runs make one generation of a [Verifier]'s memory.
const remembered = 1 << 14

// A Verifier checks a whole ledger, given its events in order. Its memory is
// bounded: it keeps the last link of the runs that it has seen lately.
type Verifier struct {
	// Recall returns a run's last line before seq, or nil. It is asked when a run goes on after a long silence.
	Recall func(run string, seq int64) ([]byte, error)

	tree          Tree
	runless       Link
	recent, older map[string]Link
	signed        int64
}

// Add checks the next event.
func (v *Verifier) Add(link Link) error {
	if want := v.tree.Size + 1; link.Seq != want {
		return faultf(want, "it is missing or was moved; event %d stands in its place", link.Seq)
	}
	last, err := v.before(link)
	if err == nil {
		err = link.follows(last)
	}
	if err != nil {
		return err
	}
	v.remember(link)
	v.tree.Append(link.hash, nil)
	return nil
}

// before returns the link that the given one must follow.
func (v *Verifier) before(link Link) (Link, error) {
	if link.Run == "" {
		return v.runless, nil
	}
	if last, ok := v.recent[link.Run]; ok {
		return last, nil
	}
	if last, ok := v.older[link.Run]; ok || link.Prev == "" {
		return last, nil
	}
	line, err := v.Recall(link.Run, link.Seq)
	if err != nil || line == nil {
		return Link{}, err
	}
	return ReadLink(line)
}

func (v *Verifier) remember(link Link) {
	kept := Link{Seq: link.Seq, hash: link.hash}
	if link.Run == "" {
		v.runless = kept
		return
	}
	if v.recent == nil || len(v.recent) == remembered {
		v.recent, v.older = map[string]Link{}, v.recent
	}
	v.recent[link.Run] = kept
}

// Check compares a checkpoint with the events added so far. Call it when as many
// have been added as it covers, or when there are no more.
func (v *Verifier) Check(c Checkpoint) error {
	if c.size > v.tree.Size {
		return faultf(v.tree.Size+1, "a signed checkpoint covers %d events, and the ledger ends after %d: it was cut, or an older copy was restored", c.size, v.tree.Size)
	}
	if c.size != v.tree.Size || c.root != v.tree.Root() {
		return faultf(min(v.signed+1, c.size), "events up to %d are not the ones that the checkpoint signed", c.size)
	}
	v.signed = c.size
	return nil
}

// Tree returns the tree of the events added so far.
func (v *Verifier) Tree() Tree { return v.tree }

// Signed returns how many of the events a checkpoint covers.
func (v *Verifier) Signed() int64 { return v.signed }

// A Chain checks the events of one run, given in order, without the rest of the ledger.
type Chain struct {
	last   Link
	events int64
}

// Add checks the run's next line.
func (c *Chain) Add(line []byte) error {
	link, err := ReadLink(line)
	switch {
	case err != nil:
		return faultf(max(link.Seq, c.last.Seq+1), "it is not an event: %v", err)
	case c.events > 0 && link.Run != c.last.Run:
		return faultf(link.Seq, "it belongs to another run")
	}
	if err := link.follows(c.last); err != nil {
		return err
	}
	c.last = link
	c.events++
	return nil
}

// Last returns the link of the last line added.
func (c *Chain) Last() Link { return c.last }

// Len returns how many lines were added.
func (c *Chain) Len() int64 { return c.events }

// Check proves that the checkpoint covers the last line added and so, through
// the chain, every line before it.
func (c *Chain) Check(cp Checkpoint, proof []Hash) error {
	if c.events == 0 || tlog.CheckRecord(proof, cp.size, cp.root, c.last.Seq-1, c.last.hash) != nil {
		return faultf(c.last.Seq, "it is not the event that the checkpoint signed")
	}
	return nil
}
