package account

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// expiryMargin is how long before its expiry an upstream token is replaced, so that none runs out on the way.
const expiryMargin = 30 * time.Second

// An errand is a token for an upstream: who asks for it, for whom, and for what.
type errand struct {
	tokenURL, client string
	// person is "" for a token of the client's own.
	person string
	target identity.Target
}

func (a *Accounts) upstream(ctx context.Context, e errand, ask func(context.Context) (identity.Tokens, error)) (secret.Secret, error) {
	return a.upstreams.get(ctx, e, func(ctx context.Context) (secret.Secret, time.Time, error) {
		t, err := ask(ctx)
		if err != nil {
			return secret.Secret{}, time.Time{}, err
		}
		a.gate.Vault.Learn(t.Access.Reveal(), t.Expires.Add(time.Minute)) // a server may echo it
		return t.Access, t.Expires.Add(-min(expiryMargin, time.Until(t.Expires)/2)), nil
	})
}

// Forget drops a token that a server has turned down, so that the next call gets another. One
// that is brand new stays, or a server that takes none would have the provider asked for every call.
func (a *Accounts) Forget(token secret.Secret) {
	a.upstreams.forget(5*time.Second, func(kept secret.Secret) bool { return kept.Reveal() == token.Reveal() })
}

// Exchanged returns a token that is the person's own at the target. There is no other to fall back on.
func (a *Accounts) Exchanged(ctx context.Context, c *config.Config, actor identity.Actor, target identity.Target) (secret.Secret, error) {
	p, err := a.ProviderOf(c)
	if err != nil {
		return secret.Secret{}, err
	} else if actor.Method != identity.OIDC || actor.Issuer != p.Issuer {
		return secret.Secret{}, fmt.Errorf("%s did not sign in with %s, so there is no token of theirs to exchange; use `writ login` and --server", actor.Name, p.Issuer)
	}
	return a.upstream(ctx, errand{p.Issuer, p.ClientID, personKey(actor) + " " + actor.Tenant, target}, func(ctx context.Context) (identity.Tokens, error) {
		s, err := a.subject(ctx, actor)
		if err != nil {
			return identity.Tokens{}, err
		}
		t, err := a.tokens(s)
		if err != nil {
			return identity.Tokens{}, err
		}
		return p.Exchange(ctx, t.Access, target)
	})
}

// subject returns the sign-in whose token is exchanged.
func (a *Accounts) subject(ctx context.Context, actor identity.Actor) (*signIn, error) {
	s, err := a.signInOf(ctx, actor)
	if errors.Is(err, errSignedOut) {
		return nil, fmt.Errorf("%s is no longer signed in", actor.Name)
	} else if err != nil {
		return nil, err
	}
	if lost := outgrown(a.gate.Policy(), actor, s.Actor); lost != "" {
		return nil, errors.New("the mandate no longer holds: " + lost)
	}
	return s, nil
}

// signInOf returns the sign-in behind a mandate. A proposal may be carried out after
// that one has ended, and then the person's latest in the same tenant stands in.
func (a *Accounts) signInOf(ctx context.Context, actor identity.Actor) (*signIn, error) {
	s, err := a.current(ctx, actor.Via)
	if !errors.Is(err, errSignedOut) {
		return s, err
	}
	others, err := signIns.List(a.gate.Store.Read(ctx), store.Query{Key: personKey(actor), Newest: true})
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		if other.Actor.Tenant != actor.Tenant {
			continue
		}
		if s, err := a.current(ctx, other.Actor.Via); !errors.Is(err, identity.ErrRejected) {
			return s, err
		}
	}
	return nil, errSignedOut
}

// ClientToken returns a token of an OAuth client's own, and that client's id.
func (a *Accounts) ClientToken(ctx context.Context, c *config.Config, cc config.ClientCredentials, target identity.Target) (secret.Secret, string, error) {
	client, err := a.client(ctx, c, cc)
	if err != nil {
		return secret.Secret{}, "", err
	}
	token, err := a.upstream(ctx, errand{tokenURL: client.TokenURL, client: client.ID, target: target}, func(ctx context.Context) (identity.Tokens, error) {
		return client.Credentials(ctx, target)
	})
	return token, client.ID, err
}

// client returns writ's own client at its provider, with whatever cc gives in its place.
func (a *Accounts) client(ctx context.Context, c *config.Config, cc config.ClientCredentials) (client identity.Client, err error) {
	client.TokenURL = cc.TokenURL
	if cc.TokenURL == "" {
		p, err := a.ProviderOf(c)
		if err == nil {
			client, err = p.Client(ctx)
		}
		if err != nil {
			return client, err
		}
	}
	if cc.ClientID != "" {
		client.ID = cc.ClientID
		client.Secret, err = a.gate.Vault.Resolve(c.Dir(), secret.Template(cc.ClientSecret))
	}
	return client, err
}
