package account

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/store"
)

const (
	// renewalLease outlasts all the requests of one renewal.
	renewalLease = 6 * identity.RequestLimit
	// renewalRetry is how soon a provider that gave no answer is asked again.
	renewalRetry = 5 * time.Second
)

// current returns a sign-in for which the provider vouches, asking it again if that is due.
//
// A refresh token may be good for one use only. So whoever renews first takes a
// lease in the store, and everyone else, on any node, waits for what it saves.
func (a *Accounts) current(ctx context.Context, id string) (*signIn, error) {
	for {
		p, err := a.Provider()
		if errors.Is(err, ErrNoIdentity) {
			return nil, errSignedOut
		} else if err != nil {
			return nil, err
		}
		s, err := signIns.Get(a.gate.Store.Read(ctx), id)
		if errors.Is(err, store.ErrNotFound) {
			return nil, errSignedOut
		} else if err != nil {
			return nil, err
		}
		now := time.Now()
		switch holds := now.Before(s.Vouched) && s.Reading == a.reading(p); {
		case s.Actor.Issuer != p.Issuer || !now.Before(s.Ends):
			return nil, errSignedOut
		case holds && now.Before(s.Good):
			return s, nil
		case holds && now.Before(s.Lease) && now.Sub(s.Good) < a.interval(): // a slow provider holds up only one caller
			return s, nil
		case now.Before(s.Lease):
			err = pause(ctx, 20*time.Millisecond)
		default:
			var renewed *signIn
			if renewed, err = a.renew(ctx, p, s); renewed != nil {
				return renewed, nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

var errOvertaken = errors.New("the sign-in was changed meanwhile")

// replace changes a sign-in, provided that it is as it was read. It is not cut short, since s may hold the only refresh token.
func (a *Accounts) replace(ctx context.Context, read *signIn, change func(*store.Tx) error) error {
	return a.gate.Store.Write(context.WithoutCancel(ctx), func(tx *store.Tx) error {
		stored, err := signIns.Get(tx.Reader, read.Actor.Via)
		if errors.Is(err, store.ErrNotFound) || err == nil && (!stored.Lease.Equal(read.Lease) || !stored.Good.Equal(read.Good)) {
			return errOvertaken
		} else if err != nil {
			return err
		}
		return change(tx)
	})
}

// renew asks the provider about a sign-in, and saves what it says. If another
// caller was first, it returns neither a sign-in nor an error.
func (a *Accounts) renew(ctx context.Context, p *identity.Provider, read *signIn) (*signIn, error) {
	leased := *read
	leased.Lease = time.Now().Add(renewalLease)
	err := a.replace(ctx, read, func(tx *store.Tx) error { signIns.Put(tx, &leased); return nil })
	next := leased
	var answer error
	if err == nil {
		answer = a.ask(ctx, p, &next)
		err = a.replace(ctx, &leased, func(tx *store.Tx) error { return a.settle(tx, p, read.Actor, &next, answer) })
	}
	switch {
	case errors.Is(err, errOvertaken):
		return nil, nil
	case err != nil:
		return nil, err
	case final(answer):
		return nil, fmt.Errorf("%w (%s)", errSignedOut, answer.Error())
	case answer != nil && (!time.Now().Before(next.Vouched) || next.Reading != a.reading(p)):
		return nil, fmt.Errorf("%w: the sign-in could not be refreshed (%s)", identity.ErrUnavailable, answer.Error())
	case answer != nil:
		slog.Warn("a sign-in could not be refreshed, and holds until its token expires", "person", next.Actor.Name, "error", answer)
	}
	return &next, nil
}

// final reports whether an error is the provider's last word on a sign-in. A fault in writ's own client is not the person's.
func final(err error) bool {
	_, denied := errors.AsType[*identity.Denial](err)
	return identity.Denied(err, "invalid_grant", "access_denied", "invalid_token") || !denied && errors.Is(err, identity.ErrRejected)
}

// ask updates s from the provider. Even after an error, s may hold new tokens.
func (a *Accounts) ask(ctx context.Context, p *identity.Provider, s *signIn) error {
	t, err := a.tokens(s)
	if err != nil {
		return fmt.Errorf("%w: %w", identity.ErrRejected, err)
	}
	actor := s.Actor
	switch {
	case s.Shown != nil:
		var b identity.Bearer
		b, err = p.Verify(ctx, t.Access, s.Shown.Resources...)
		actor = b.Actor
	case t.Refresh.Reveal() != "":
		if t, err = p.Refresh(ctx, t.Refresh); err == nil {
			a.keep(s, t)
			actor, err = p.Reidentify(ctx, actor.Subject, t)
		}
	case s.Reading != a.reading(p): // there is no way to read the person anew
		err = fmt.Errorf("%w: the config's identity has changed", identity.ErrRejected)
	}
	if err == nil {
		actor.Via = s.Actor.Via
		s.Actor = actor
	}
	return err
}

// settle saves what came of asking the provider, and ends the runs that it no longer supports.
func (a *Accounts) settle(tx *store.Tx, p *identity.Provider, before identity.Actor, s *signIn, answer error) error {
	if final(answer) {
		return a.close(tx, s, "its person's sign-in can no longer be refreshed")
	}
	s.Lease = time.Time{}
	if answer == nil {
		a.vouch(s, p, tx.Now)
	} else {
		s.Good = tx.Now.Add(min(renewalRetry, a.interval()))
		s.Due = s.Good
	}
	signIns.Put(tx, s)
	switch {
	case answer == nil:
		return a.endOutgrown(tx, before, s.Actor)
	case !tx.Now.Before(s.Vouched):
		return a.endRuns(tx, before, lapsed("its person's sign-in expired, and the identity provider did not refresh it"))
	}
	return nil
}
