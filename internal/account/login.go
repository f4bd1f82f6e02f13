package account

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

// AttemptLifetime is how long a person has to sign in by browser.
const AttemptLifetime = 10 * time.Minute

// ErrBusy says that too many sign-ins are under way.
var ErrBusy = errors.New("too many sign-ins are under way; try again in a moment")

// A Session is a sign-in as its person holds it.
type Session struct {
	Actor   identity.Actor
	Token   secret.Secret
	Expires time.Time
}

// An attempt is a sign-in under way. The person's browser or terminal keeps it, sealed, so that any node can finish it.
type attempt struct {
	Browser identity.Attempt `json:"browser,omitzero"`
	Device  string           `json:"device,omitzero"`
	Issuer  string           `json:"issuer"`
	Expires time.Time        `json:"expires"`
}

const attemptContext = "a sign-in under way"

func (a *Accounts) seal(at attempt) string {
	return base64.RawURLEncoding.EncodeToString(a.gate.Store.Key().Seal(attemptContext, rawjson.Marshal(at)))
}

// Begin starts a sign-in by browser. It returns where to send the browser, and
// the sealed attempt for [Accounts.Finish]. The provider must know redirect.
func (a *Accounts) Begin(ctx context.Context, redirect string) (address, sealed string, err error) {
	return a.BeginWith(ctx, identity.NewAttempt(redirect))
}

// BeginWith is [Accounts.Begin] for a caller that has added to the attempt's state.
func (a *Accounts) BeginWith(ctx context.Context, browser identity.Attempt) (address, sealed string, err error) {
	p, err := a.Provider()
	if err == nil {
		address, err = p.AuthorizationURL(ctx, browser)
	}
	if err != nil {
		return "", "", err
	}
	return address, a.seal(attempt{Browser: browser, Issuer: p.Issuer, Expires: time.Now().Add(AttemptLifetime)}), nil
}

// BeginDevice starts a sign-in by device code. The code itself is only in the sealed attempt.
func (a *Accounts) BeginDevice(ctx context.Context) (d identity.Device, sealed string, err error) {
	p, err := a.providerForStranger()
	if err == nil {
		d, err = p.BeginDevice(ctx)
	}
	if err != nil {
		return d, "", err
	}
	sealed, d.Code = a.seal(attempt{Device: d.Code, Issuer: p.Issuer, Expires: d.Expires}), ""
	return d, sealed, nil
}

func (a *Accounts) providerForStranger() (*identity.Provider, error) {
	if !a.strangers.Allow() {
		return nil, ErrBusy
	}
	return a.Provider()
}

// Finish ends a sign-in, and stores the person's tokens. answer is the query that the
// browser came back with. A sign-in by device code has none: see [identity.Provider.PollDevice].
func (a *Accounts) Finish(ctx context.Context, sealed string, answer url.Values) (Session, error) {
	var at attempt
	data, err := base64.RawURLEncoding.DecodeString(sealed)
	if err == nil {
		data, err = a.gate.Store.Key().Open(attemptContext, data)
	}
	stale := fmt.Errorf("%w: this sign-in took too long, or was not begun here; start again", identity.ErrRejected)
	if err != nil || json.Unmarshal(data, &at) != nil || time.Now().After(at.Expires) {
		return Session{}, stale
	}
	p, err := a.providerForStranger()
	if err != nil {
		return Session{}, err
	} else if p.Issuer != at.Issuer {
		return Session{}, stale
	}
	var actor identity.Actor
	var tokens identity.Tokens
	if at.Device != "" {
		actor, tokens, err = p.PollDevice(ctx, at.Device)
	} else {
		actor, tokens, err = p.Redeem(ctx, at.Browser, answer)
	}
	if err != nil {
		return Session{}, err
	}
	return a.open(ctx, p, actor, tokens)
}
