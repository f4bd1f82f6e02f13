package test

import (
	"archive/tar"
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

const hostToken = "dummy-host-token-91c4"

func serveWeb(t *testing.T, handler http.HandlerFunc) (address string) {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

// npmRegistry has one package. If it is private, it wants the token.
func npmRegistry(private bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case private && r.Header.Get("Authorization") != "Bearer "+hostToken:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/greet":
			fmt.Fprintf(w, `{"name":"greet","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"greet","version":"1.0.0","dist":{"tarball":"http://%s/greet/-/greet-1.0.0.tgz"}}}}`, r.Host)
		case r.URL.Path == "/greet/-/greet-1.0.0.tgz":
			zipped := gzip.NewWriter(w)
			archive := tar.NewWriter(zipped)
			for name, text := range map[string]string{"package.json": `{"name":"greet","version":"1.0.0"}`, "index.js": `console.log("hello from greet")`} {
				_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Size: int64(len(text)), Mode: 0o644})
				_, _ = io.WriteString(archive, text)
			}
			_, _ = archive.Close(), zipped.Close()
		default:
			http.NotFound(w, r)
		}
	}
}

func TestNpmInstallsThroughTheWebDoor(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "curl")
	testbed.NodeClients(t)
	open, private, other := serveWeb(t, npmRegistry(false)), serveWeb(t, npmRegistry(true)), unasked(t).URL
	p := testbed.Sandboxed(t, fmt.Sprintf(`
version: 1
agents:
  a:
    exec: ["*"]
    env: {npm_config_audit: "false", npm_config_update_notifier: "false", npm_config_fetch_retries: "0", npm_config_prefer_online: "true"}
    files: [{operations: [read, write], paths: ["**"]}]
    hosts: [%q, {host: %q, auth: {bearer: "${TOKEN}"}}]`, open, private))
	p.Env = []string{"TOKEN=" + hostToken}
	install := func(flags string) testbed.Exit {
		return p.Shell("a", fmt.Sprintf(`writ call exec '{"command":%q}'`, `rm -rf node_modules ~/.npm; npm install --no-save greet `+flags+` && node -r greet -e 0`))
	}
	testbed.Match(t, install("--registry http://"+open).String(), `hello from greet`, `granted hosts only`, `web +`+open+` +ok, tunnel`)
	testbed.Match(t, p.Shell("a", "rm -r node_modules; no_proxy= NO_PROXY= npm install --no-save greet --registry http://"+open).String(), `^exit status 0`, `web +http://`+open+`/greet +ok, status 200`)
	exit := install("--replace-registry-host always --registry $WRIT_WEB/" + private + "/")
	testbed.Match(t, exit.String(), `hello from greet`, `ok, status 200 +key: 127.0.0.1`)
	p.Lacks(hostToken, exit.String())
	testbed.Match(t, install("--registry "+other).Stdout, `ECONNREFUSED`)
	testbed.Match(t, p.Shell("a", fmt.Sprintf("curl -s --noproxy '' %s; curl -sp --noproxy '' %[1]s; curl -s $WRIT_WEB/%s/", other, strings.TrimPrefix(other, "http://"))).Stderr,
		`(?s)(refused by hosts: not among a's hosts.*){2}`)
}

func TestWebFetch(t *testing.T) {
	t.Parallel()
	other := unasked(t)
	plain := serveWeb(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "plain got [%s]", r.Header.Get("Authorization"))
	})
	site := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if to := map[string]string{"/moved": "/page", "/away": other.URL, "/plain": "http://" + plain, "/loop": "/loop"}[r.URL.Path]; to != "" {
			http.Redirect(w, r, to, http.StatusFound)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=iso-8859-1")
		fmt.Fprintf(w, "<script>hidden()</script><h1>Caf\xe9</h1><a href=/next>on</a><p>you sent %s</p>", r.Header.Get("Authorization"))
	}))
	defer site.Close()
	_, port, _ := strings.Cut(other.Listener.Addr().String(), ":")
	p := testbed.New(t, fmt.Sprintf(`
version: 1
agents:
  a: {hosts: [{host: %q, auth: {bearer: "${TOKEN}"}}, %q, "*:%s"]}`, site.Listener.Addr(), plain, port))
	p.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw})))
	p.Env = []string{"TOKEN=" + hostToken, "SSL_CERT_FILE=" + filepath.Join(p.Dir, "ca.pem")}
	a := p.Agent(p.Serve(), "a")
	for address, want := range map[string]string{
		site.URL + "/moved":        `^Café\non \(https://.*/next\)\nyou sent Bearer \[secret\]$`,
		site.URL + "/plain":        `^plain got \[\]$`,
		site.URL + "/away":         `^error: it redirects to .*not among a's hosts`,
		site.URL + "/loop":         `^error: it redirects more than 10 times`,
		"http://localhost:" + port: `^error: refused by policy \(hosts\): the name resolves to a private, loopback`,
	} {
		testbed.Match(t, a.Call("web_fetch", fmt.Sprintf(`{"url":%q}`, address)), want)
	}
	if got := (&testbed.Agent{T: t, URL: a.URL}).Post("/web/"+plain+"/", ""); got.Status != http.StatusUnauthorized {
		t.Errorf("without a token: %v", got)
	}
	testbed.Match(t, a.Post("/web/"+plain+"/", "body").Body, `^plain got \[\]$`)
}

func TestGitGetsItsCredentialFromTheDoor(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "git")
	testbed.Need(t, "curl")
	origin := testbed.New(t, "version: 1")
	goModule(origin)
	git, _ := exec.LookPath("git")
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + origin.Dir, "GIT_HTTP_EXPORT_ALL=1"}}
	host := serveWeb(t, func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "bot" || password != hostToken {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path == "/echo" {
			fmt.Fprint(w, r.Header.Get("Authorization"), " ", password)
		} else {
			backend.ServeHTTP(w, r)
		}
	})
	p := testbed.Sandboxed(t, fmt.Sprintf("version: 1\nagents: {a: {hosts: [{host: %q, auth: {user: bot, password: '${TOKEN}'}}]}}", host))
	p.Env = []string{"TOKEN=" + hostToken}
	exit := p.Shell("a", fmt.Sprintf("cd && git clone -q http://%s/.git clone && head -1 clone/go.mod; curl -s $WRIT_WEB/%[1]s/echo", host))
	testbed.Match(t, exit.Stdout, `^module sum\nBasic \[secret\] \[secret\]$`)
	p.Lacks(hostToken, exit.String())
}
