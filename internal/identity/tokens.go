package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/secret"
)

const (
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	jwtTokenType    = "urn:ietf:params:oauth:token-type:jwt"
	// unstatedLifetime is how long a token is used if the provider does not say.
	unstatedLifetime = 5 * time.Minute
)

// Tokens are what a provider has issued. Only Access is always there.
type Tokens struct {
	Access, Refresh secret.Secret
	// Expires is when Access does.
	Expires time.Time

	id, issuedType string
}

// seconds is a length of time, which some providers write as a string.
type seconds jsontext.Value

func (s *seconds) UnmarshalJSON(data []byte) error {
	*s = slices.Clone(data)
	return nil
}

func (s seconds) or(unstated time.Duration) time.Duration {
	n, err := strconv.ParseInt(strings.Trim(string(s), `"`), 10, 32)
	if err != nil || n <= 0 {
		return unstated
	}
	return time.Duration(n) * time.Second
}

// grant asks the token endpoint for tokens.
func (c Client) grant(ctx context.Context, kind string, form url.Values) (Tokens, error) {
	var answer struct {
		Access     string  `json:"access_token"`
		Refresh    string  `json:"refresh_token"`
		ID         string  `json:"id_token"`
		Type       string  `json:"token_type"`
		IssuedType string  `json:"issued_token_type"`
		Lifetime   seconds `json:"expires_in"`
	}
	asked := time.Now()
	form.Set("grant_type", kind)
	if err := c.post(ctx, c.TokenURL, form, &answer); err != nil {
		return Tokens{}, err
	}
	if answer.Access == "" || answer.Type != "" && !strings.EqualFold(answer.Type, "Bearer") {
		return Tokens{}, fmt.Errorf("%w: the identity provider returned no bearer token", ErrRejected)
	}
	t := Tokens{secret.New(answer.Access), secret.New(answer.Refresh), asked.Add(answer.Lifetime.or(unstatedLifetime)), answer.ID, answer.IssuedType}
	if stated, ok := peek(t.Access); ok && stated.Expiry != nil && stated.Expiry.Time().Before(t.Expires) {
		t.Expires = stated.Expiry.Time()
	}
	return t, nil
}

// peek reads a token that came straight from the provider, if it is a JWT. It verifies nothing.
func peek(token secret.Secret) (stated jwt.Claims, ok bool) {
	parsed, err := jwt.ParseSigned(token.Reveal(), append([]jose.SignatureAlgorithm{jose.HS256, jose.HS384, jose.HS512}, algorithms...))
	ok = err == nil && parsed.UnsafeClaimsWithoutVerification(&stated) == nil
	return stated, ok
}

// A Target is what a token for an upstream is asked for. Any part may be empty.
type Target struct{ Audience, Resource, Scope string }

func (t Target) form() url.Values {
	form := url.Values{}
	for name, value := range map[string]string{"audience": t.Audience, "resource": t.Resource, "scope": t.Scope} {
		if value != "" {
			form.Set(name, value)
		}
	}
	return form
}

// check refuses a JWT that is not for the target. An opaque token has only the provider's word.
func (t Target) check(token secret.Secret) error {
	stated, ok := peek(token)
	if want := cmp.Or(t.Audience, t.Resource); ok && want != "" && !stated.Audience.Contains(want) {
		return fmt.Errorf("writ asked for the audience %q, and the identity provider returned a token for %q; let writ's client have that audience there",
			want, []string(stated.Audience))
	}
	return nil
}

// Credentials gets a token of the client's own, by the client credentials grant.
func (c Client) Credentials(ctx context.Context, target Target) (Tokens, error) {
	t, err := c.grant(ctx, "client_credentials", target.form())
	if err == nil {
		err = target.check(t.Access)
	}
	if err != nil {
		return Tokens{}, err
	}
	return t, nil
}

// Exchange trades a person's access token for one that is theirs at the target, by RFC 8693.
func (p *Provider) Exchange(ctx context.Context, subject secret.Secret, target Target) (Tokens, error) {
	client, err := p.Client(ctx)
	if err != nil {
		return Tokens{}, err
	}
	form := target.form()
	form.Set("subject_token", subject.Reveal())
	form.Set("subject_token_type", accessTokenType)
	form.Set("requested_token_type", accessTokenType)
	t, err := client.grant(ctx, "urn:ietf:params:oauth:grant-type:token-exchange", form)
	if err == nil {
		err = target.check(t.Access)
	}
	switch stated, _ := peek(t.Access); {
	case err != nil:
		return Tokens{}, err
	case t.Access.Reveal() == subject.Reveal():
		return Tokens{}, errors.New("the identity provider returned the person's own token, which is never passed on")
	case stated.Audience.Contains(p.Audience):
		return Tokens{}, fmt.Errorf("the identity provider returned a token that is also for %q, with which the server could act as the person at writ; "+
			"take that audience out of exchanged tokens, or give writ another", p.Audience)
	case t.issuedType == "":
		slog.Warn("the identity provider left issued_token_type out of a token exchange; taking it for an access token", "audience", target.Audience)
	case t.issuedType != accessTokenType && t.issuedType != jwtTokenType:
		return Tokens{}, fmt.Errorf("writ asked for an access token, and the identity provider returned %.100q", t.issuedType)
	}
	return t, nil
}
