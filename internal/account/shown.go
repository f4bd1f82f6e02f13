package account

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// shown is what is known of an access token that a caller showed.
type shown struct {
	// Resources are the audiences, beside writ's own, that it may have had.
	Resources []string  `json:"resources,omitzero"`
	Issued    time.Time `json:"issued,omitzero"`
}

// A showing is one token, shown for some resources to one provider's settings.
type showing struct {
	provider *identity.Provider
	digest   string
}

// bearer verifies an access token of the provider's, and keeps it for the runs that its person starts.
func (a *Accounts) bearer(ctx context.Context, token string, resources []string) (identity.Actor, error) {
	p, err := a.Provider()
	if err != nil {
		return identity.Actor{}, err
	} else if token == "" || strings.HasPrefix(token, "writ_") {
		return identity.Actor{}, fmt.Errorf("%w: run `writ login`, or send an access token from %s", identity.ErrRejected, p.Issuer)
	}
	key := showing{p, a.digest([]byte(strings.Join(resources, " ") + "\n" + token))}
	return a.bearers.get(ctx, key, func(ctx context.Context) (identity.Actor, time.Time, error) {
		// A JWT is checked here. Any other string would be put to the provider.
		if !identity.IsJWT(token) && !a.strangers.Allow() {
			return identity.Actor{}, time.Time{}, ErrBusy
		}
		b, err := p.Verify(ctx, secret.New(token), resources...)
		if err != nil {
			return identity.Actor{}, time.Time{}, err
		}
		// An application's later tokens for the same person take the place of its earlier ones.
		b.Actor.Via = "t-" + a.digest(fmt.Appendf(nil, "%q %q %q", personKey(b.Actor), b.Client, b.Actor.Tenant))
		s := &signIn{Actor: b.Actor, Shown: &shown{resources, b.Issued}, Ends: b.Expires}
		a.keep(s, identity.Tokens{Access: secret.New(token), Expires: b.Expires})
		a.vouch(s, p, time.Now())
		return b.Actor, s.Good, a.gate.Store.Write(ctx, func(tx *store.Tx) error { return a.putShown(tx, s) })
	})
}

func (a *Accounts) putShown(tx *store.Tx, s *signIn) error {
	stored, err := signIns.Get(tx.Reader, s.Actor.Via)
	switch {
	case errors.Is(err, store.ErrNotFound):
		signIns.Put(tx, s)
		return nil
	case err != nil:
		return err
	case stored.Shown.Issued.After(s.Shown.Issued) && tx.Now.Before(stored.Ends): // an old token does not bring back what a new one took away
		stored.Due = tx.Now
		signIns.Put(tx, stored)
		return nil
	}
	signIns.Put(tx, s)
	return a.endOutgrown(tx, stored.Actor, s.Actor)
}
