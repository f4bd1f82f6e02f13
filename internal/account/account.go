// Package account keeps people's sign-ins and services' keys in the store, where
// every node finds them, and gets upstream tokens in a person's name.
//
// A sign-in by browser takes two calls, which may reach different nodes:
//
//	url, attempt, err := accounts.Begin(ctx, redirect)      // keep attempt in a cookie; send the browser to url
//	session, err := accounts.Finish(ctx, attempt, query)    // the query that it came back with
//
// The attempt is sealed, and holds the state, nonce and PKCE verifier. Finish stores the
// person's tokens, encrypted, and returns a session token, which is all that the person
// ever holds. For each later request, [Accounts.Authenticate] turns that token into the
// person as the provider last described them. [Accounts.SignOut] ends it.
//
// An error wraps [identity.ErrRejected] if the person must sign in again, and
// [identity.ErrUnavailable] if the provider is down.
package account

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/secret"
)

// ErrNoIdentity says that the policy names no provider to sign in with.
var ErrNoIdentity = fmt.Errorf("%w: the config has no identity, so there is no provider to sign in with", gate.ErrConflict)

// Accounts are one store's sign-ins and service keys.
type Accounts struct {
	gate   *gate.Gate
	digest func([]byte) string
	// strangers bounds what people who are not yet known can make this node ask of the provider.
	strangers *rate.Limiter

	bearers   memo[showing, identity.Actor]
	upstreams memo[errand, secret.Secret]
	// followed is the last policy that live runs were held against.
	followed *policy.Policy

	mu       sync.Mutex // guards the rest
	provider *identity.Provider
	settings config.Identity
}

// New returns the accounts of a gate's store.
func New(g *gate.Gate) *Accounts {
	return &Accounts{gate: g, digest: g.Store.Key().Digester("accounts"), strangers: rate.NewLimiter(50, 500)}
}

// Provider returns the provider of the policy in force, or [ErrNoIdentity].
func (a *Accounts) Provider() (*identity.Provider, error) {
	p := a.gate.Policy()
	if p == nil {
		return nil, ErrNoIdentity
	}
	return a.ProviderOf(p.Config)
}

// ProviderOf returns the provider that a config names, or [ErrNoIdentity].
func (a *Accounts) ProviderOf(c *config.Config) (*identity.Provider, error) {
	id := c.Identity
	if id == nil {
		return nil, ErrNoIdentity
	}
	password, err := a.gate.Vault.Resolve(c.Dir(), secret.Template(id.ClientSecret))
	if err != nil {
		return nil, fmt.Errorf("identity.client_secret: %w", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.provider == nil || !reflect.DeepEqual(a.settings, *id) || a.provider.ClientSecret.Reveal() != password.Reveal() {
		a.settings = *id
		a.provider = identity.NewProvider(identity.Settings{Issuer: id.Issuer, Audience: id.Audience, ClientID: id.ClientID, ClientSecret: password,
			Scopes: id.Scopes, NameClaim: id.NameClaim, GroupsClaim: id.GroupsClaim, TenantClaim: id.TenantClaim, AllTenants: id.AllTenants})
	}
	return a.provider, nil
}

// Authenticate returns the person behind a token: a session's, a service key's, or an access token of the
// provider's. That must be addressed to writ's audience, or to one of resources.
func (a *Accounts) Authenticate(ctx context.Context, token string, resources ...string) (identity.Actor, error) {
	switch {
	case strings.HasPrefix(token, sessionPrefix):
		return a.session(ctx, token)
	case IsKey(token):
		return a.service(ctx, token)
	default:
		return a.bearer(ctx, token, resources)
	}
}
