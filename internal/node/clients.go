package node

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/rawjson"
)

const resourceMetadata = "/.well-known/oauth-protected-resource"

// mountClients serves MCP clients that sign their person in. Each agent is a protected resource of its own.
func (p *people) mountClients(mux *http.ServeMux) {
	mux.HandleFunc("/agents/{agent}/mcp", p.serveClient)
	mux.HandleFunc("GET "+resourceMetadata+"/agents/{agent}/mcp", p.serveMetadata)
}

func clientPath(r *http.Request) string {
	return "/agents/" + url.PathEscape(r.PathValue("agent")) + "/mcp"
}

// serveMetadata answers by RFC 9728. It says the same of any name, since the caller is a stranger.
func (p *people) serveMetadata(w http.ResponseWriter, r *http.Request) {
	provider, err := p.Accounts.Provider()
	if err != nil {
		api.Fail(w, &api.Error{Status: http.StatusNotFound, Message: p.Vault.Redact(err.Error())})
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(rawjson.Marshal(struct {
		Resource string   `json:"resource"`
		Servers  []string `json:"authorization_servers"`
		Scopes   []string `json:"scopes_supported"`
		Methods  []string `json:"bearer_methods_supported"`
	}{p.baseURL(r) + clientPath(r), []string{provider.Issuer}, provider.ResourceScopes(r.Context()), []string{"header"}}))
}

func (p *people) serveClient(w http.ResponseWriter, r *http.Request) {
	run, err := p.clientRun(r)
	if err != nil {
		if api.Status(err) == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", p.challenge(r))
		}
		api.Fail(w, &api.Error{Status: api.Status(err), Message: p.Vault.Redact(err.Error())})
		return
	}
	// From here on the request is the run's, and the caller's token is no part of it.
	asRun := r.Clone(r.Context())
	asRun.URL.Path = "/mcp"
	asRun.Header.Set("Authorization", "Bearer "+run.Token().Reveal())
	asRun.Header.Del("X-Api-Key")
	p.Tools.ServeHTTP(w, asRun)
}

// challenge tells a client where to sign in, and what to ask for there.
func (p *people) challenge(r *http.Request) string {
	challenge := fmt.Sprintf("Bearer resource_metadata=%q", p.baseURL(r)+resourceMetadata+clientPath(r))
	if provider, err := p.Accounts.Provider(); err == nil {
		challenge += fmt.Sprintf(", scope=%q", strings.Join(provider.ResourceScopes(r.Context()), " "))
	}
	if door.Token(r) != "" {
		challenge += `, error="invalid_token"`
	}
	return challenge
}

func (p *people) clientRun(r *http.Request) (*gate.Run, error) {
	if _, err := p.Accounts.Provider(); err != nil {
		return nil, err
	}
	// A token may be addressed to this very resource only if the config says where that is: a caller chooses the Host header.
	var resources []string
	if p.Gate.Policy().Config.URL != "" {
		resources = []string{p.baseURL(r) + clientPath(r)}
	}
	actor, err := p.Accounts.Authenticate(r.Context(), door.Token(r), resources...)
	if err != nil {
		return nil, err
	} else if actor.Method != identity.OIDC {
		return nil, fmt.Errorf("%w: a service key starts runs with POST /api/v1/runs, and the run's token opens /mcp", gate.ErrForbidden)
	}
	return p.Accounts.ClientRun(r.Context(), actor, r.PathValue("agent"))
}
