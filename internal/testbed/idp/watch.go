package idp

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// watch counts requests, and notes every token that leaves.
func (p *Provider) watch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorded := httptest.NewRecorder()
		grant := r.PostFormValue("grant_type")
		if front := p.behaviour().Front; front == nil || !front(recorded, r, next) {
			next.ServeHTTP(recorded, r)
		}
		var tokens struct {
			Access  string `json:"access_token"`
			Refresh string `json:"refresh_token"`
			ID      string `json:"id_token"`
		}
		_ = json.Unmarshal(recorded.Body.Bytes(), &tokens) // most answers hold none
		p.mu.Lock()
		p.counts[r.URL.Path]++
		p.counts[grant[strings.LastIndex(grant, ":")+1:]]++
		p.secrets = append(p.secrets, tokens.Access, tokens.Refresh, tokens.ID)
		p.mu.Unlock()
		maps.Copy(w.Header(), recorded.Header())
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(recorded.Body.Bytes())
	})
}

// Count says how often a path, such as "/keys", or a grant, such as "refresh_token" or "token-exchange", was asked for.
func (p *Provider) Count(what string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[what]
}

// Secrets lists every token that has been issued.
func (p *Provider) Secrets() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.secrets), func(token string) bool { return token == "" })
}
