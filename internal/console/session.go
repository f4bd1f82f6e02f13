package console

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/store"
)

// sessionLifetime is the longest that a session lasts, however it began.
const sessionLifetime = 12 * time.Hour

// A session is one browser's sign-in. It is in the store, so every node knows it and
// signing out ends it everywhere. Its id is a digest of the cookie's secret.
type session struct {
	ID string `json:"id"`
	// SignIn is the sealed token of a sign-in at the provider, which says anew at each request who the person is.
	SignIn []byte `json:"sign_in,omitzero"`
	// Actor is whom a link was made for.
	Actor   identity.Actor `json:"actor,omitzero"`
	Expires time.Time      `json:"expires"`
}

func indexSession(s *session) store.Index { return store.Index{ID: s.ID, Due: s.Expires} }

var (
	sessions = store.Table[session]{Kind: "session", Index: indexSession}
	// links holds one-time links. Each is a session that nobody has claimed yet.
	links = store.Table[session]{Kind: "sign-in link", Index: indexSession}
)

// keep stores a new session or link and returns its secret. It clears out some that have expired.
func keep(ctx context.Context, in *store.Store, table store.Table[session], s *session) (secret string, err error) {
	secret = rand.Text()
	s.ID = digest(in, table.Kind, secret)
	return secret, in.Write(ctx, func(tx *store.Tx) error {
		expired, err := table.List(tx.Reader, store.Query{DueBy: tx.Now, Limit: 100})
		for _, old := range expired {
			table.Delete(tx, old.ID)
		}
		table.Put(tx, s)
		return err
	})
}

// startSession signs the browser in, and sends it on.
func (v *visit) startSession(s *session, next string) error {
	s.Expires = time.Now().Add(sessionLifetime)
	secret, err := keep(v.r.Context(), v.store(), sessions, s)
	if err != nil {
		return err
	}
	putCookie(v, "session", secret, sessionLifetime)
	http.Redirect(v.w, v.r, ownPath(next), http.StatusSeeOther)
	return nil
}

// findSession returns the browser's session, or [api.ErrUnauthenticated].
func (v *visit) findSession() (*session, error) {
	secret, ok := getCookie[string](v, "session")
	if !ok {
		return nil, api.ErrUnauthenticated
	}
	s, err := sessions.Get(v.store().Read(v.r.Context()), digest(v.store(), sessions.Kind, secret))
	if errors.Is(err, store.ErrNotFound) || err == nil && time.Now().After(s.Expires) {
		return nil, api.ErrUnauthenticated
	} else if err != nil {
		return nil, err
	}
	s.Actor, err = v.personOf(s)
	return s, err
}

const signInContext = "console sign-in"

// personOf returns who is behind a session now. A link counts only while the policy has no identity.
func (v *visit) personOf(s *session) (identity.Actor, error) {
	if (s.SignIn != nil) != (v.issuer() != "") {
		return identity.Actor{}, api.ErrUnauthenticated
	} else if s.SignIn == nil {
		return s.Actor, nil
	}
	token, err := v.store().Key().Open(signInContext, s.SignIn)
	if err != nil {
		return identity.Actor{}, api.ErrUnauthenticated
	}
	return v.API.Accounts.Authenticate(v.r.Context(), string(token))
}

// formToken goes into every form. Only a page of this session has it.
func (v *visit) formToken() string { return digest(v.store(), "forms", v.session.ID) }

func signOut(v *visit) error {
	err := v.store().Write(v.r.Context(), func(tx *store.Tx) error {
		sessions.Delete(tx, v.session.ID)
		return nil
	})
	if err == nil && v.session.SignIn != nil {
		err = v.API.Accounts.SignOut(v.r.Context(), v.session.Actor)
	}
	if err != nil {
		return err
	}
	v.dropCookie("session")
	return v.conclude("/signin", "You are signed out.", nil)
}
