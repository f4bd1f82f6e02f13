package idp

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A Resource is an MCP server that takes only the provider's tokens for its audience.
// Its tools whoami and refund say whose token they got, echo returns the token, and drop hangs up.
type Resource struct {
	URL string

	mu      sync.Mutex // guards the rest
	seen    []string
	revoked []string
}

// Revoke has the server turn down every token that it has seen so far.
func (r *Resource) Revoke() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revoked = slices.Clone(r.seen)
}

// Seen lists the tokens that the server has been sent.
func (r *Resource) Seen() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

// Resource runs such a server until the test ends.
func (p *Provider) Resource(audience string) *Resource {
	server := mcp.NewServer(&mcp.Implementation{Name: audience, Version: "1"}, nil)
	bearer := func(h http.Header) string { return strings.TrimPrefix(h.Get("Authorization"), "Bearer ") }
	for _, name := range []string{"whoami", "refund", "echo", "drop"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, call *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			text := bearer(call.Extra.Header)
			claims, err := p.Verify(text)
			if err == nil && name != "echo" {
				text = fmt.Sprintf("you are %s, with the scope %v", claims.Subject, claims.Claims["scope"])
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, err
		})
	}
	r := new(Resource)
	tools := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		token := bearer(req.Header)
		r.mu.Lock()
		r.seen = append(r.seen, token)
		revoked := slices.Contains(r.revoked, token)
		r.mu.Unlock()
		if claims, err := p.Verify(token); err != nil || revoked || !slices.Contains(claims.Audience, audience) {
			http.Error(w, "not a token for "+audience, http.StatusUnauthorized)
			return
		}
		if req.Header.Get("Mcp-Name") == "drop" {
			panic(http.ErrAbortHandler)
		}
		tools.ServeHTTP(w, req)
	}))
	p.t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	r.URL = listener.URL
	return r
}
