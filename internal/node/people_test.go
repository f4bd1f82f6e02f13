package node

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/store"
)

// everywhere says that it listens on every address, and listens on none.
type everywhere struct{ net.Listener }

func (everywhere) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 7400} }

func TestWhomAnOpenAddressServes(t *testing.T) {
	const withIdentity = "identity: {issuer: 'https://id.example.com', audience: writ}\n"
	for _, c := range []struct{ config, host, want string }{
		{"", "127.0.0.1:7400", "serves only the doors, since other machines can reach it"},
		{"url: https://writ.example.com\n", "writ.example.com", "serves only the doors, since other machines can reach it"},
		{withIdentity, "127.0.0.1:7400", "would cross the network in clear"},
		{withIdentity + "url: https://writ.example.com\n", "other.example.com", "does not go by that host name"},
		{withIdentity + "url: https://writ.example.com\n", "writ.example.com", "not signed in"}, // the local token no longer counts
	} {
		dir := t.TempDir()
		file := filepath.Join(t.TempDir(), "writ.yaml")
		if err := os.WriteFile(file, []byte("version: 1\n"+c.config), 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Load(file)
		if err != nil {
			t.Fatal(err)
		}
		n, err := Open(t.Context(), store.Options{Dir: dir})
		if err != nil {
			t.Fatal(err)
		}
		defer n.Close()
		if _, err := api.Apply.Call(t.Context(), api.Client{Service: n.API, Actor: identity.Local()}, api.Draft{Config: cfg}); err != nil {
			t.Fatal(err)
		}
		handler, err := n.servePeople(Serving{Listener: everywhere{}})
		if err != nil {
			t.Fatal(err)
		}
		token, _ := LocalToken(dir)
		r, w := httptest.NewRequest(http.MethodGet, "/api/v1/runs", nil), httptest.NewRecorder()
		r.Host = c.host
		r.Header.Set("Authorization", "Bearer "+token.Reveal())
		if handler.ServeHTTP(w, r); !strings.Contains(w.Body.String(), c.want) {
			t.Errorf("with %q, at %s: got %s, want %q", c.config, c.host, w.Body, c.want)
		}
	}
}
