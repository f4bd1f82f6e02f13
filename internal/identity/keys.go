package identity

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/writ/writ/internal/secret"
)

// algorithms are all that writ accepts, whatever a token or a key says. None uses a shared secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// clockSkew is how far the provider's clock may run ahead of ours. Expiry gets no such grace.
const clockSkew = time.Minute

type keySet []jose.JSONWebKey

// A keyring is the provider's signing keys.
type keyring struct {
	document[keySet]
	// refetches bounds what tokens with unknown keys can make writ ask of the provider.
	refetches *rate.Limiter
}

func newKeyring() *keyring { return &keyring{refetches: rate.NewLimiter(rate.Every(5*time.Second), 1)} }

func (p *Provider) keySet(ctx context.Context, outdated func(*keySet) bool) (*keySet, error) {
	e, err := p.endpoints(ctx)
	if err != nil {
		return nil, err
	}
	return p.keys.get(outdated, func() (*keySet, error) {
		var published struct {
			Keys []jsontext.Value `json:"keys"`
		}
		if err := get(ctx, e.Keys, secret.Secret{}, &published); err != nil {
			return nil, fmt.Errorf("%w: its keys could not be read (%s)", ErrUnavailable, detail(err))
		}
		var keys keySet
		for _, raw := range published.Keys {
			var key jose.JSONWebKey
			// A kind of key that writ does not know must not spoil the others.
			if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
				keys = append(keys, key)
			}
		}
		return &keys, nil
	})
}

// open returns a token's claims if one of the keys signed it.
func (keys *keySet) open(token *jwt.JSONWebToken) (registered jwt.Claims, all claims, ok bool) {
	header := token.Headers[0]
	ok = slices.ContainsFunc(*keys, func(key jose.JSONWebKey) bool {
		fits := (header.KeyID == "" || key.KeyID == header.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm)
		return fits && token.Claims(key.Key, &registered, &all) == nil
	})
	return registered, all, ok
}

// verifyJWT checks a token's signature, issuer and times, and that it is addressed to one of the audiences.
// If no known key fits, mayRefetch says whether to look for new ones.
func (p *Provider) verifyJWT(ctx context.Context, raw string, mayRefetch func() bool, audiences ...string) (jwt.Claims, claims, error) {
	token, err := jwt.ParseSigned(raw, algorithms)
	if err != nil {
		return jwt.Claims{}, nil, fmt.Errorf("%w: the token is malformed, or not signed with a public key", ErrRejected)
	}
	keys, err := p.keySet(ctx, nil)
	if err != nil {
		return jwt.Claims{}, nil, err
	}
	registered, all, ok := keys.open(token)
	if !ok {
		// The provider may have rotated its keys, and another request may have fetched them meanwhile.
		if keys, err = p.keySet(ctx, func(now *keySet) bool { return now == keys && mayRefetch() }); err != nil {
			return jwt.Claims{}, nil, err
		}
		registered, all, ok = keys.open(token)
	}
	if !ok {
		return jwt.Claims{}, nil, fmt.Errorf("%w: the token is not signed by a key of %s", ErrRejected, p.Issuer)
	}
	return registered, all, p.checkClaims(registered, audiences)
}

func (p *Provider) checkClaims(c jwt.Claims, audiences []string) error {
	switch now := time.Now(); {
	case c.Issuer != p.Issuer:
		return fmt.Errorf("%w: the token is from another issuer than %s", ErrRejected, p.Issuer)
	case !slices.ContainsFunc(audiences, c.Audience.Contains):
		return fmt.Errorf("%w: the token is for the audience %q, and not for %q", ErrRejected, []string(c.Audience), audiences[0])
	case c.Subject == "":
		return fmt.Errorf("%w: the token names no subject", ErrRejected)
	case c.Expiry == nil:
		return fmt.Errorf("%w: the token never expires", ErrRejected)
	case !now.Before(c.Expiry.Time()):
		return fmt.Errorf("%w: the token has expired; get a new one", ErrRejected)
	case c.NotBefore.Time().After(now.Add(clockSkew)):
		return fmt.Errorf("%w: the token is not valid yet; check this machine's clock", ErrRejected)
	}
	return nil
}
