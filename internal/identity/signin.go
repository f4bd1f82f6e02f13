package identity

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/secret"
)

// An Attempt is a sign-in by browser that is under way. Whoever began it keeps it
// until the provider sends the browser back, and shows it to nobody.
type Attempt struct {
	State    string `json:"state"`
	Nonce    string `json:"nonce"`
	Verifier string `json:"verifier"`
	Redirect string `json:"redirect"`
}

// NewAttempt returns an attempt whose browser is to come back to redirect.
func NewAttempt(redirect string) Attempt {
	return Attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: rand.Text() + rand.Text(), Redirect: redirect}
}

func (p *Provider) scope(e *endpoints) string { return strings.Join(p.scopes(e), " ") }

func (p *Provider) scopes(e *endpoints) []string {
	scopes := p.Scopes
	if scopes == nil {
		scopes = []string{"email", "profile"}
		for _, scope := range []string{"offline_access", "groups"} { // some providers refuse a scope that they do not know
			if slices.Contains(e.Scopes, scope) {
				scopes = append(scopes, scope)
			}
		}
	}
	return append([]string{"openid"}, without(scopes, "openid")...)
}

func without(scopes []string, scope string) []string {
	return slices.DeleteFunc(slices.Clone(scopes), func(s string) bool { return s == scope })
}

// ResourceScopes lists the scopes that another client's token needs, for writ to learn who its person is.
func (p *Provider) ResourceScopes(ctx context.Context) []string {
	e, err := p.endpoints(ctx)
	if err != nil {
		e = new(endpoints) // the client will find for itself that the provider is down
	}
	return without(p.scopes(e), "offline_access")
}

// AuthorizationURL returns where to send the browser.
func (p *Provider) AuthorizationURL(ctx context.Context, a Attempt) (string, error) {
	if _, err := p.Client(ctx); err != nil {
		return "", err
	}
	e, err := p.endpoints(ctx)
	if err != nil {
		return "", err
	}
	u, err := url.Parse(e.Authorization)
	if err != nil || !Confidential(e.Authorization) {
		return "", fmt.Errorf("%w: it has no authorization endpoint that starts with https://", ErrUnavailable)
	}
	challenge, query := sha256.Sum256([]byte(a.Verifier)), u.Query()
	maps.Copy(query, url.Values{
		"response_type": {"code"}, "client_id": {p.ClientID}, "redirect_uri": {a.Redirect}, "scope": {p.scope(e)}, "state": {a.State}, "nonce": {a.Nonce},
		"code_challenge": {base64.RawURLEncoding.EncodeToString(challenge[:])}, "code_challenge_method": {"S256"},
	})
	u.RawQuery = query.Encode()
	return u.String(), nil
}

// Redeem ends a sign-in by browser. answer is the query that the browser came back with.
func (p *Provider) Redeem(ctx context.Context, a Attempt, answer url.Values) (Actor, Tokens, error) {
	switch {
	case a.State == "" || answer.Get("state") != a.State:
		return Actor{}, Tokens{}, fmt.Errorf("%w: this answer belongs to another sign-in; start again", ErrRejected)
	case answer.Has("iss") && answer.Get("iss") != p.Issuer:
		return Actor{}, Tokens{}, fmt.Errorf("%w: this answer is from another issuer than %s", ErrRejected, p.Issuer)
	case answer.Has("error"):
		return Actor{}, Tokens{}, &Denial{answer.Get("error"), answer.Get("error_description")}
	}
	return p.signIn(ctx, "authorization_code", a.Nonce, url.Values{"code": {answer.Get("code")}, "redirect_uri": {a.Redirect}, "code_verifier": {a.Verifier}})
}

// A Device is a sign-in by RFC 8628 that is under way: the person enters UserCode at URL, on any machine.
type Device struct {
	// Code is shown to nobody.
	Code, UserCode, URL string
	Interval            time.Duration
	Expires             time.Time
}

// BeginDevice starts a sign-in by device code.
func (p *Provider) BeginDevice(ctx context.Context) (Device, error) {
	client, err := p.Client(ctx)
	if err != nil {
		return Device{}, err
	}
	e, err := p.endpoints(ctx)
	if err != nil {
		return Device{}, err
	} else if e.Device == "" {
		return Device{}, fmt.Errorf("%w: %s offers no sign-in by device code; use a browser", ErrRejected, p.Issuer)
	}
	var answer struct {
		Code     string  `json:"device_code"`
		UserCode string  `json:"user_code"`
		URI      string  `json:"verification_uri"`
		URL      string  `json:"verification_url"` // Google's name for it
		Complete string  `json:"verification_uri_complete"`
		Interval seconds `json:"interval"`
		Lifetime seconds `json:"expires_in"`
	}
	if err := client.post(ctx, e.Device, url.Values{"scope": {p.scope(e)}, "client_id": {p.ClientID}}, &answer); err != nil {
		return Device{}, err
	}
	return Device{answer.Code, answer.UserCode, cmp.Or(answer.Complete, answer.URI, answer.URL),
		answer.Interval.or(5 * time.Second), time.Now().Add(answer.Lifetime.or(unstatedLifetime))}, nil
}

// PollDevice asks once how a sign-in by device code stands. Until the person is
// done, the error is a [Denial] with the code authorization_pending or slow_down.
func (p *Provider) PollDevice(ctx context.Context, code string) (Actor, Tokens, error) {
	return p.signIn(ctx, "urn:ietf:params:oauth:grant-type:device_code", "", url.Values{"device_code": {code}})
}

func (p *Provider) signIn(ctx context.Context, grant, nonce string, form url.Values) (Actor, Tokens, error) {
	client, err := p.Client(ctx)
	if err != nil {
		return Actor{}, Tokens{}, err
	}
	t, err := client.grant(ctx, grant, form)
	if err != nil {
		return Actor{}, Tokens{}, err
	}
	c, err := p.verifyID(ctx, t.id)
	if err == nil && nonce != "" && c.text("nonce") != nonce {
		err = fmt.Errorf("%w: the ID token belongs to another sign-in; start again", ErrRejected)
	}
	if err != nil {
		return Actor{}, Tokens{}, err
	}
	actor, err := p.actor(ctx, c, t.Access)
	return actor, t, err
}

func (p *Provider) verifyID(ctx context.Context, token string) (claims, error) {
	if token == "" {
		return nil, fmt.Errorf("%w: the provider returned no ID token; let writ's client have the scope openid", ErrRejected)
	}
	// It came from the provider itself, so strangers' tokens must not have used up its refetch.
	registered, c, err := p.verifyJWT(ctx, token, func() bool { return true }, p.ClientID)
	foreign := func(audience string) bool { return audience != p.ClientID && audience != p.Audience }
	switch party := c.text("azp"); {
	case err != nil:
		return nil, err
	case party != "" && party != p.ClientID:
		return nil, fmt.Errorf("%w: the ID token was issued to another client", ErrRejected)
	case party == "" && slices.ContainsFunc(registered.Audience, foreign):
		return nil, fmt.Errorf("%w: the ID token is for other audiences too, and does not say which it was issued to", ErrRejected)
	}
	return c, nil
}

// Refresh trades a refresh token for new tokens. The old one may be spent by it, so
// store the new ones before anything else, and then ask who they are for with [Provider.Reidentify].
func (p *Provider) Refresh(ctx context.Context, refresh secret.Secret) (Tokens, error) {
	client, err := p.Client(ctx)
	if err != nil {
		return Tokens{}, err
	}
	t, err := client.grant(ctx, "refresh_token", url.Values{"refresh_token": {refresh.Reveal()}})
	if err == nil && t.Refresh.Reveal() == "" {
		t.Refresh = refresh
	}
	return t, err
}

// Reidentify returns a person as the provider describes them now, given the tokens of a refresh.
func (p *Provider) Reidentify(ctx context.Context, subject string, t Tokens) (Actor, error) {
	var c claims
	var err error
	if t.id != "" {
		c, err = p.verifyID(ctx, t.id)
	} else {
		c, err = p.userInfo(ctx, t.Access, subject)
	}
	if err != nil {
		return Actor{}, err
	} else if c.text("sub") != subject {
		return Actor{}, fmt.Errorf("%w: the provider answered about another person", ErrRejected)
	}
	return p.actor(ctx, c, t.Access)
}

// Revoke tells the provider that a refresh token is no longer wanted, if it has a way to hear that.
func (p *Provider) Revoke(ctx context.Context, refresh secret.Secret) error {
	e, err := p.endpoints(ctx)
	if err != nil || e.Revocation == "" || refresh.Reveal() == "" {
		return err
	}
	return p.client(e).post(ctx, e.Revocation, url.Values{"token": {refresh.Reveal()}, "token_type_hint": {"refresh_token"}}, nil)
}
