package testbed

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mcp"
)

// An Agent speaks plain HTTP to the doors, so that a test controls every byte.
type Agent struct {
	T testing.TB
	Grant
	URL string
}

// Agent accepts a mandate, for use at a server.
func (p *Project) Agent(s *Server, name string, flags ...string) *Agent {
	p.T.Helper()
	return &Agent{p.T, p.Grant(name, flags...), s.URL}
}

// A Response is one over HTTP, read to its end. Status is 0 if there was none.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

func (r Response) String() string { return fmt.Sprintf("HTTP %d %s", r.Status, r.Body) }

// Open posts a body, and leaves the response to be read. headers are names and values in turn.
func (a *Agent) Open(ctx context.Context, path, body string, headers ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + a.Token}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return http.DefaultClient.Do(req)
}

// Post posts a body. It may be called from any goroutine.
func (a *Agent) Post(path, body string, headers ...string) Response {
	resp, err := a.Open(a.T.Context(), path, body, headers...)
	if err != nil {
		return Response{Body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body) // a test sees that it is cut short
	return Response{resp.StatusCode, resp.Header, string(text)}
}

// RPC sends one MCP request to /mcp, and returns the response as text.
func (a *Agent) RPC(method, params string) string {
	return a.Post("/mcp", string(mcp.Request([]byte("1"), method, []byte(params)))).Body
}

// Call calls a tool, and returns the text of its result. That of an error result starts with "error: ".
func (a *Agent) Call(tool, args string) string {
	body := a.RPC(mcp.CallTool, fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, args))
	if i := strings.LastIndex(body, "\ndata: "); i >= 0 {
		body = body[i+len("\ndata: "):]
	}
	var m struct {
		Result jsontext.Value `json:"result"`
	}
	if json.Unmarshal([]byte(body), &m) != nil || m.Result == nil {
		return "no result: " + body
	}
	if strings.Contains(string(m.Result), `"isError":true`) {
		return "error: " + action.TextOf(m.Result)
	}
	return action.TextOf(m.Result)
}

// Finished waits until n actions of a run have ended or were refused, and returns those events.
func (p *Project) Finished(run string, n int) (ends []ledger.Event) {
	p.T.Helper()
	Eventually(p.T, fmt.Sprintf("%d actions have ended", n), func() bool {
		ends = nil
		for _, e := range Lines[ledger.Event](p, "investigate", "--run", run) {
			if e.Type == ledger.ActionFinished || e.Type == ledger.ActionRefused {
				ends = append(ends, e)
			}
		}
		return len(ends) >= n
	})
	return ends
}

// Lacks fails the test if a secret is in the state folder, the project, or any of the texts.
func (p *Project) Lacks(secret string, texts ...string) {
	p.T.Helper()
	for _, text := range texts {
		if strings.Contains(text, secret) {
			p.T.Errorf("%s is in:\n%s", secret, text)
		}
	}
	_ = filepath.WalkDir(filepath.Dir(p.Dir), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); strings.Contains(string(data), secret) {
				p.T.Errorf("%s is in %s", secret, path)
			}
		}
		return nil
	})
}
