package test

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

const loneConfig = "version: 1\nagents:\n  helper: {}\n"

func TestWithoutIdentityTheAPINeedsTheLocalToken(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, loneConfig)
	s := p.Serve()
	run := p.Grant("helper", "--server", s.URL)
	testbed.Match(t, p.Run("runs", "--server", s.URL), run.Run)

	file := filepath.Join(p.State, "api-token")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the token's file: %v, %v", info, err)
	}
	data, _ := os.ReadFile(file)
	token := strings.TrimSpace(string(data))
	for name, c := range map[string]struct {
		token   string
		headers []string
		want    int
	}{
		"the token":             {token, nil, http.StatusOK},
		"its own page":          {token, []string{"Origin", s.URL}, http.StatusOK},
		"no token":              {"", nil, http.StatusUnauthorized},
		"another token":         {token + "x", nil, http.StatusUnauthorized},
		"a run's token":         {run.Token, nil, http.StatusForbidden},
		"another site's page":   {token, []string{"Origin", "https://evil.example"}, http.StatusForbidden},
		"another port's page":   {token, []string{"Origin", "http://127.0.0.1:1"}, http.StatusForbidden},
		"a page with no origin": {token, []string{"Origin", "null"}, http.StatusForbidden},
		"a rebound name":        {token, []string{"Host", "evil.example"}, http.StatusForbidden},
	} {
		if r := s.Request(t, c.token, "GET /api/v1/runs", "", c.headers...); r.Status != c.want {
			t.Errorf("%s: got %v, want %d", name, r, c.want)
		}
	}
	testbed.New(t, loneConfig).Fails("not signed in", "runs", "--server", s.URL)
}

func TestServeDoesTLS(t *testing.T) {
	t.Parallel()
	// The standard library's test certificate is for 127.0.0.1 and example.com.
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	pair := donor.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	p := testbed.Sandboxed(t, "version: 1\nagents:\n  helper: {tools: [code_run]}\n")
	p.Write("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	p.Write("../key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	p.Fails("--tls-cert and --tls-key", "serve", "--tls-cert", "cert.pem", "--tls-key", "cert.pem")
	s := p.Serve("--tls-cert", "cert.pem", "--tls-key", "../key.pem")
	testbed.Match(t, s.URL, "^https://")
	p.Fails("certificate", "runs", "--server", s.URL)
	if runtime.GOOS == "linux" { // elsewhere the system says whom to trust
		p.Env = append(p.Env, "SSL_CERT_FILE="+p.Dir+"/cert.pem", "WRIT_SERVER="+s.URL)
		testbed.Match(t, p.Run("run", "helper", "--", "writ", "call", "code_run", `{"code":"console.log(6*7)"}`), "42")
	}
}
