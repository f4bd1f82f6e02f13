package sse

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/writ/writ/internal/rawjson"
)

func readAll(r io.Reader) (raw string, data []string, err error) {
	events := NewReader(r)
	defer events.Release()
	for {
		e, err := events.Next()
		if err != nil {
			return raw, data, err
		}
		raw, data = raw+string(e.Raw), append(data, string(e.Data))
	}
}

const sample = "\ufeffdata: a\r\ndata:b\r\n\r\n: comment\n\nevent: x\nid: 7\ndata:  c\n\ndata: last"

func TestFields(t *testing.T) {
	if _, data, _ := readAll(strings.NewReader(sample)); !slices.Equal(data, []string{"a\nb", "", " c", "last"}) {
		t.Errorf("%q", data)
	}
}

func TestRetryIsInMilliseconds(t *testing.T) {
	if e, _ := NewReader(strings.NewReader("retry: 1500\nretry: soon\n\n")).Next(); e.Retry.Seconds() != 1.5 {
		t.Error(e.Retry)
	}
}

func TestAnEventHasALimit(t *testing.T) {
	if _, _, err := readAll(strings.NewReader(strings.Repeat("data: "+strings.Repeat("x", 1<<20)+"\n", 17))); !errors.Is(err, rawjson.ErrTooLarge) {
		t.Error(err)
	}
}

func FuzzNoByteIsLostAndReadsDoNotMatter(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, stream string) {
		raw, whole, _ := readAll(strings.NewReader(stream))
		if _, dribbled, _ := readAll(iotest.OneByteReader(strings.NewReader(stream))); raw != stream || !slices.Equal(whole, dribbled) {
			t.Errorf("%q gave %q, %q and %q", stream, raw, whole, dribbled)
		}
	})
}
