package rawjson

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
)

var seeds = []string{`{}`, `{ "a" : 1 , "b":[{"c":"\u00e9"}],"n":9007199254740995 }`, `{"a":null}`, `{"a":1,"a":2}`, `[1]`, `{"a":1e5} x`, "{\n\"b\":\t{}}"}

// Splicing must agree with doing the same to the decoded tree.
func FuzzSplice(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed), "a", "b")
		f.Add([]byte(seed), "z", "a")
	}
	f.Fuzz(func(t *testing.T, raw []byte, set, drop string) {
		set, drop = strings.ToValidUTF8(set, ""), strings.ToValidUTF8(drop, "")
		o, err := Parse(raw)
		tree, treeErr := Decode(raw)
		if err != nil || treeErr != nil {
			return
		}
		want := tree.(map[string]any)
		delete(want, drop)
		want[set], want["last"] = "x", true
		o = o.Without(drop).With(set, []byte(`"x"`)).With("last", []byte(`true`))
		if got, err := Decode(o.Bytes()); err != nil || !reflect.DeepEqual(got, any(want)) {
			t.Fatalf("got %s, %v; want %v", o.Bytes(), err, want)
		}
		if fresh, _ := Parse(o.Bytes()); !reflect.DeepEqual(fresh.Names(), o.Names()) || !bytes.Equal(fresh.Get(set), o.Get(set)) {
			t.Fatalf("the members of %s are misplaced", o.Bytes())
		}
	})
}

func FuzzRewrite(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		same, err := Rewrite(raw, func(_, text string) string { return text })
		if err != nil {
			return
		}
		changed, _ := Rewrite(raw, func(_, text string) string { return text + `"` })
		if _, err := Rewrite(changed, func(_, text string) string { return text }); err != nil || !bytes.Equal(same, raw) {
			t.Fatalf("%s became %s and %s: %v", raw, same, changed, err)
		}
	})
}

func TestLimits(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth))
	}
	if _, err := Parse(nested(MaxDepth)); err != nil {
		t.Error(err)
	}
	if _, err := Parse(nested(MaxDepth + 1)); !errors.Is(err, ErrTooDeep) {
		t.Errorf("too deep: %v", err)
	}
	if _, err := ReadAll(bytes.NewReader(make([]byte, MaxSize+1)), -1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("too large: %v", err)
	}
}

func TestCanonicalForm(t *testing.T) {
	canonical := func(text string) string {
		tree, err := Decode([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return string(AppendCanonical(nil, tree))
	}
	if canonical(`{"a":5e1,"b":"\u0078"}`) != canonical(`{ "b":"x", "a":50.00 }`) {
		t.Error("two spellings of one value differ")
	}
	for _, pair := range [][2]string{{`9007199254740995`, `9007199254740996`}, {`"1"`, `1`}, {`["a","b"]`, `["ab"]`}, {`[[],1]`, `[[1]]`}} {
		if canonical(pair[0]) == canonical(pair[1]) {
			t.Errorf("%s and %s are the same", pair[0], pair[1])
		}
	}
}
