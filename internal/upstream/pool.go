// Package upstream is writ's client of MCP servers, over stdio or Streamable
// HTTP and in either era of the protocol.
//
// A [Pool] starts each server when it is first needed, and again after it has
// died. Get a [Link] to one, and [Link.Call] it. A request that may have had an
// effect is never sent twice: an error that does not wrap [ErrLost] means that
// the server turned it down, or never got it.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

// Errors that callers tell apart.
var (
	ErrLost    = errors.New("the server may have got the request, and its reply was lost")
	ErrChanged = errors.New("the server has changed or dropped this tool since it was accepted; a person can review that with `writ tools accept`")
)

// A Pool holds one node's connections to servers.
type Pool struct {
	// Heard, if not nil, is told when a server's lists or resources change, and on whose
	// connection it said so. Set it before the first call.
	Heard func(server, holder string, m mcp.Message)
	// TurnedDown, if not nil, is told of each bearer token that a server answers with 401.
	TurnedDown func(token secret.Secret)
	// Confine starts a stdio server that has a sandbox. It is killed when ctx ends, and wait says how it ended.
	Confine func(ctx context.Context, c *config.Config, name string, stdin io.Reader, stdout, stderr io.Writer) (wait func() string, err error)

	vault *secret.Vault
	homes string

	mu      sync.Mutex // guards the rest
	servers map[identity]*server
	places  map[place]string
	closed  bool
	retired sync.WaitGroup
}

// An identity is one connection. Configs that agree on how to reach a server share it.
type identity struct{ name, route, holder string }

// A place is one server of one config.
type place struct {
	config *config.Config
	name   string
}

// New returns a pool whose stdio servers have their homes in stateDir.
func New(vault *secret.Vault, stateDir string) *Pool {
	return &Pool{vault: vault, homes: filepath.Join(stateDir, "servers"), servers: map[identity]*server{}, places: map[place]string{}}
}

// A Credential is how one call authenticates to a server.
type Credential struct {
	// Whose says for the ledger whose it is, and how it was obtained.
	Whose string
	// Holder keeps people's sessions apart. It is empty for a credential that all share.
	Holder string
	Header http.Header
}

// Shared returns the credential that the config gives a server.
func (p *Pool) Shared(c *config.Config, name string) (Credential, error) {
	s := c.Servers[name]
	var cred Credential
	if s.Auth.Bearer != "" || len(s.Auth.Headers) > 0 || len(s.Env) > 0 {
		cred = Credential{Whose: "key: " + name, Header: http.Header{}}
	}
	for header, template := range s.Auth.Headers {
		value, err := p.vault.Resolve(c.Dir(), template)
		if err != nil {
			return cred, err
		}
		cred.Header.Set(header, value.Reveal())
	}
	if s.Auth.Bearer != "" {
		token, err := p.vault.Resolve(c.Dir(), secret.Template(s.Auth.Bearer))
		if err != nil {
			return cred, err
		}
		cred.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	return cred, nil
}

func route(c *config.Config, name string) string {
	s := c.Servers[name]
	return fmt.Sprintf("%q %q %q %q %q %s %v", c.Dir(), s.URL, s.Command, s.Env, s.Dir, rawjson.Marshal(s.Auth), s.Sandbox)
}

// Link returns the way to one of c's servers. It connects when it is first used.
func (p *Pool) Link(c *config.Config, name string, cred Credential) (Link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return Link{}, errClosed
	}
	at := place{c, name}
	if p.places[at] == "" {
		if _, ok := c.Servers[name]; !ok {
			return Link{}, errors.New(config.Unknown("server", name, config.Names(c.Servers)))
		}
		p.places[at] = route(c, name)
	}
	id := identity{name, p.places[at], cred.Holder}
	if p.servers[id] == nil {
		p.servers[id] = newServer(p, c, name, cred.Holder)
	}
	if cred.Holder != "" {
		p.servers[id].lastUse.Store(&use{cred.Header, time.Now()})
	}
	return Link{p.servers[id], cred.Header}, nil
}

// DropIdle ends the sessions of holders who have made no call for an hour, so that they do not pile up.
func (p *Pool) DropIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	for id, s := range p.servers {
		if last := s.lastUse.Load(); last != nil && time.Since(last.at) > time.Hour {
			delete(p.servers, id)
			p.retired.Go(s.retire)
		}
	}
}

// Catalog asks a server what it offers now.
func (p *Pool) Catalog(ctx context.Context, c *config.Config, name string) (policy.Catalog, error) {
	cred, err := p.Shared(c, name)
	if err != nil {
		return policy.Catalog{}, err
	}
	return p.CatalogAs(ctx, c, name, cred)
}

// CatalogAs is [Pool.Catalog] with a credential other than the shared one.
func (p *Pool) CatalogAs(ctx context.Context, c *config.Config, name string, cred Credential) (policy.Catalog, error) {
	link, err := p.Link(c, name, cred)
	if err != nil {
		return policy.Catalog{}, err
	}
	return link.Catalog(ctx)
}

// Catalog asks the server what it offers now.
func (l Link) Catalog(ctx context.Context) (policy.Catalog, error) {
	var catalog policy.Catalog
	err := l.use(ctx, func(s *session) error {
		tools, err := s.list(ctx, l.header, mcp.Tools, 0)
		if err == nil {
			catalog = policy.Catalog{Version: s.title, Tools: make([]jsontext.Value, len(tools.items))}
			for i, tool := range tools.items {
				catalog.Tools[i] = l.server.pool.vault.RedactJSON(tool)
			}
		}
		return err
	})
	if err != nil {
		err = errors.New(l.server.pool.vault.Redact(err.Error()))
	}
	return catalog, err
}

// Retain stops the servers that c no longer has, or reaches in another way, once their calls have ended.
func (p *Pool) Retain(c *config.Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.places)
	for id, s := range p.servers {
		if id.route != route(c, id.name) {
			delete(p.servers, id)
			p.retired.Go(s.retire)
		}
	}
}

// Close stops every server, and waits until their processes are gone.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	for _, s := range p.servers {
		p.retired.Go(s.stop)
	}
	p.mu.Unlock()
	p.retired.Wait()
}
