package ledger

import (
	"fmt"
	"testing"
)

func TestTheVerifierForgetsOldRunsAndRecallsThem(t *testing.T) {
	var v Verifier
	add := func(run, prev string) ([]byte, error) {
		line := fmt.Appendf(nil, `{"seq":%d,"run":%q,"prev":%q}`, v.tree.Size+1, run, prev)
		link, _ := ReadLink(line)
		return line, v.Add(link)
	}
	first, _ := add("old", "")
	for i := range 3 * remembered {
		if _, err := add(fmt.Sprint(i), ""); err != nil {
			t.Fatal(err)
		}
	}
	if kept := len(v.recent) + len(v.older); kept > 2*remembered {
		t.Errorf("it keeps %d links", kept)
	}
	v.Recall = func(string, int64) ([]byte, error) { return first, nil }
	if _, err := add("old", LeafHash([]byte("another line")).String()); err == nil {
		t.Error("a broken chain passed")
	}
	if _, err := add("old", LeafHash(first).String()); err != nil {
		t.Error(err)
	}
}
