package mcp

import (
	"bytes"
	"net/http"
	"testing"

	"golang.org/x/net/http/httpguts"
)

func FuzzARequestSurvivesEncoding(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":9007199254740995,"method":"tools/call","params":{"name":"a","arguments":{"n":1.0}}}`))
	f.Add([]byte(`{"jsonrpc":"2.0","id":"x","error":{"code":1,"message":"m"}}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		m, err := Parse(raw)
		if err != nil || m.Method == "" {
			if _, err := ParseReply(Response(m.ID, []byte("{}"), err)); err != nil {
				t.Errorf("the answer to %q is malformed: %v", raw, err)
			}
			return
		}
		again, err := Parse(Request(m.ID, m.Method, m.Params.Bytes()))
		if err != nil || again.Method != m.Method || !bytes.Equal(again.ID, m.ID) || !bytes.Equal(again.Params.Bytes(), m.Params.Bytes()) {
			t.Errorf("%q became %+v, %v", raw, again, err)
		}
	})
}

func FuzzAnyTextIsSafeInAHeader(f *testing.F) {
	for _, text := range []string{"plain", " padded ", "a\r\nX-Injected: 1", "Zürich", "=?base64?YQ==?="} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if value := EncodeHeader(text); !httpguts.ValidHeaderFieldValue(value) || !HeaderSays(http.Header{NameHeader: {value}}, NameHeader, text) {
			t.Errorf("%q became %q", text, value)
		}
	})
}
