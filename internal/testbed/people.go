package testbed

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Request sends one request, such as "GET /api/v1/runs", with a bearer token
// unless that is "". headers are names and values in turn.
func (s *Server) Request(t testing.TB, token, route, body string, headers ...string) Response {
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return Response{Body: err.Error()}
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return Response{Body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body) // a test sees that it is cut short
	return Response{resp.StatusCode, resp.Header, string(text)}
}

// Visitor returns someone at another machine, with an empty folder and home, who acts through the server.
func (s *Server) Visitor(t testing.TB) *Project {
	t.Helper()
	p := New(t, "")
	if err := os.Remove(filepath.Join(p.Dir, "writ.yaml")); err != nil {
		t.Fatal(err)
	}
	p.Env = append(p.Env, "WRIT_SERVER="+s.URL)
	return p
}

// Login runs `writ login` with a flag, and has browse open the link that it prints.
func (p *Project) Login(flag string, browse func(link string)) string {
	p.T.Helper()
	var stdout strings.Builder
	cmd := p.Command("login", flag)
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		p.T.Fatal(err)
	}
	defer func() { _ = cmd.Process.Kill() }()
	lines := bufio.NewReader(stderr)
	first, _ := lines.ReadString('\n')
	if link, ok := strings.CutPrefix(strings.TrimSpace(first), "Open "); ok {
		browse(link)
	}
	rest, _ := io.ReadAll(lines)
	if err := cmd.Wait(); err != nil {
		p.T.Fatalf("writ login: %v\n%s%s", err, first, rest)
	}
	return stdout.String()
}
