package account

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

const (
	sessionPrefix = "writ_user_"
	// sessionLifetime is the longest that a sign-in lasts, however long the provider would refresh it.
	sessionLifetime = 30 * 24 * time.Hour
)

var errSignedOut = fmt.Errorf("%w: this sign-in has ended; run `writ login` again", identity.ErrRejected)

// A signIn is a person's tokens, and what the provider last said of them. Its id is Actor.Via.
type signIn struct {
	Actor identity.Actor `json:"actor"`
	// Tokens is a sealed keptTokens. Expires is when its access token does.
	Tokens  []byte    `json:"tokens"`
	Expires time.Time `json:"expires"`
	// Shown is set if the access token is one that a caller showed, and so writ cannot refresh it.
	Shown *shown `json:"shown,omitzero"`
	// Reading stands for the settings under which Actor was read from the claims.
	Reading string `json:"reading"`
	// Until Good, the provider need not be asked again. After Vouched, its last word no longer counts.
	Good    time.Time `json:"good"`
	Vouched time.Time `json:"vouched"`
	// Ends is when the record goes.
	Ends time.Time `json:"ends"`
	// Lease is set while one node asks the provider.
	Lease time.Time `json:"lease,omitzero"`
	// Due is when upkeep next looks at it.
	Due time.Time `json:"due"`
}

type keptTokens struct {
	Access  string `json:"access"`
	Refresh string `json:"refresh,omitzero"`
}

var signIns = store.Table[signIn]{Kind: "sign-in", Index: func(s *signIn) store.Index {
	return store.Index{ID: s.Actor.Via, Key: personKey(s.Actor), Due: s.Due}
}}

func personKey(actor identity.Actor) string { return actor.Issuer + " " + actor.Subject }

// The sealed tokens open only in their own record, for their own person.
func (s *signIn) context() string { return "the sign-in " + s.Actor.Via + " of " + personKey(s.Actor) }

func (a *Accounts) keep(s *signIn, t identity.Tokens) {
	s.Tokens = a.gate.Store.Key().Seal(s.context(), rawjson.Marshal(keptTokens{t.Access.Reveal(), t.Refresh.Reveal()}))
	s.Expires = t.Expires
}

func (a *Accounts) tokens(s *signIn) (identity.Tokens, error) {
	var kept keptTokens
	data, err := a.gate.Store.Key().Open(s.context(), s.Tokens)
	if err == nil {
		err = json.Unmarshal(data, &kept)
	}
	return identity.Tokens{Access: secret.New(kept.Access), Refresh: secret.New(kept.Refresh), Expires: s.Expires}, err
}

// vouch notes that the provider has just stood by the person.
func (a *Accounts) vouch(s *signIn, p *identity.Provider, now time.Time) {
	s.Reading, s.Vouched = a.reading(p), s.Expires
	s.Good = now.Add(min(a.interval(), s.Expires.Sub(now)/2))
	s.Due = s.Good
}

func (a *Accounts) reading(p *identity.Provider) string {
	return a.digest(fmt.Appendf(nil, "%q", append([]string{p.Audience, p.ClientID, p.NameClaim, p.GroupsClaim, p.TenantClaim}, p.AllTenants...)))
}

// interval is how often the provider is asked whether a sign-in that is in use still holds.
func (a *Accounts) interval() time.Duration {
	if id := a.gate.Policy().Config.Identity; id != nil && id.Revalidate > 0 {
		return id.Revalidate.Time()
	}
	return time.Minute
}

// open stores a new sign-in.
func (a *Accounts) open(ctx context.Context, p *identity.Provider, actor identity.Actor, t identity.Tokens) (Session, error) {
	actor.Via = "s-" + strings.ToLower(rand.Text())
	s := &signIn{Actor: actor, Ends: time.Now().Add(sessionLifetime)}
	a.keep(s, t)
	if t.Refresh.Reveal() == "" {
		s.Ends = t.Expires
	}
	a.vouch(s, p, time.Now())
	err := a.gate.Store.Write(ctx, func(tx *store.Tx) error {
		signIns.Put(tx, s)
		tx.Append(gate.ActBy(actor, ledger.SignedIn))
		return nil
	})
	return Session{actor, secret.New(a.tokenOf(sessionPrefix, actor.Via)), s.Ends}, err
}

// A token is a record's id and a keyed digest of it, so the store holds none and a bad one costs no query.
func (a *Accounts) tokenOf(prefix, id string) string {
	return prefix + id + "_" + a.digest([]byte(prefix+id))
}

func (a *Accounts) idOf(prefix, token string) (id string, genuine bool) {
	id, _, _ = strings.Cut(strings.TrimPrefix(token, prefix), "_")
	return id, subtle.ConstantTimeCompare([]byte(token), []byte(a.tokenOf(prefix, id))) == 1
}

func (a *Accounts) session(ctx context.Context, token string) (identity.Actor, error) {
	id, genuine := a.idOf(sessionPrefix, token)
	if !genuine {
		return identity.Actor{}, fmt.Errorf("%w: this token is not from here; run `writ login`", identity.ErrRejected)
	}
	s, err := a.current(ctx, id)
	if err != nil {
		return identity.Actor{}, err
	}
	return s.Actor, nil
}

// SignOut ends the sign-in through which a person was identified, and the runs that it started.
func (a *Accounts) SignOut(ctx context.Context, actor identity.Actor) error {
	var s *signIn
	err := a.gate.Store.Write(ctx, func(tx *store.Tx) (err error) {
		if s, err = signIns.Get(tx.Reader, actor.Via); err != nil {
			return err
		} else if s.Shown != nil {
			return fmt.Errorf("%w: this token is the identity provider's, and only the provider can end it", gate.ErrConflict)
		}
		return a.close(tx, s, "its person signed out")
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if p, err := a.Provider(); err == nil && p.Issuer == s.Actor.Issuer {
		t, _ := a.tokens(s) // what does not open cannot be revoked
		if err := p.Revoke(ctx, t.Refresh); err != nil {
			slog.Warn("a refresh token was erased, and the identity provider was not told", "error", err)
		}
	}
	return nil
}

// close erases a sign-in, and ends the runs that rest on it.
func (a *Accounts) close(tx *store.Tx, s *signIn, reason string) error {
	signIns.Delete(tx, s.Actor.Via)
	if s.Shown == nil {
		e := gate.ActBy(s.Actor, ledger.SignedOut)
		e.Reason = reason
		tx.Append(e)
	}
	return a.endRuns(tx, s.Actor, lapsed(reason))
}
