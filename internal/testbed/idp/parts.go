package idp

import (
	"crypto/rand"
	"crypto/rsa"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// A key signs tokens. As published, it says nothing of its algorithm unless it is the first.
type key struct {
	id      string
	private *rsa.PrivateKey
	first   bool
}

func (k *key) ID() string                                { return k.id }
func (k *key) Key() any                                  { return k.private }
func (*key) SignatureAlgorithm() jose.SignatureAlgorithm { return jose.RS256 }

type publicKey struct{ *key }

func (publicKey) Use() string { return "sig" }
func (k publicKey) Key() any  { return &k.private.PublicKey }
func (k publicKey) Algorithm() jose.SignatureAlgorithm {
	if k.first {
		return jose.RS256
	}
	return ""
}

// Rotate signs with a new key from now on. The old ones stay published.
func (p *Provider) Rotate() {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		p.t.Fatal(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys = append(p.keys, &key{rand.Text(), private, len(p.keys) == 0})
}

// Sign returns a JWT with any payload, under the current key.
func (p *Provider) Sign(payload string) (token string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: p.keys[len(p.keys)-1].private}, nil)
	var signed *jose.JSONWebSignature
	if err == nil {
		signed, err = signer.Sign([]byte(payload))
	}
	if err == nil {
		token, err = signed.CompactSerialize()
	}
	if err != nil {
		p.t.Fatal(err)
	}
	return token
}

// A client is writ, which has a secret, or any other application, which has none.
type client struct {
	provider *Provider
	id       string
}

func same(scopes []string) []string { return scopes }

func (c client) GetID() string                                              { return c.id }
func (client) RedirectURIs() []string                                       { return nil }
func (client) RedirectURIGlobs() []string                                   { return []string{"http*://{127.0.0.1,localhost}:*/**"} }
func (client) PostLogoutRedirectURIs() []string                             { return nil }
func (client) PostLogoutRedirectURIGlobs() []string                         { return nil }
func (client) ApplicationType() op.ApplicationType                          { return op.ApplicationTypeWeb }
func (client) ResponseTypes() []oidc.ResponseType                           { return []oidc.ResponseType{oidc.ResponseTypeCode} }
func (client) GrantTypes() []oidc.GrantType                                 { return oidc.AllGrantTypes }
func (client) LoginURL(id string) string                                    { return "/login?id=" + id }
func (client) IDTokenLifetime() time.Duration                               { return time.Hour }
func (client) DevMode() bool                                                { return true }
func (client) RestrictAdditionalIdTokenScopes() func([]string) []string     { return same } //nolint:revive // the library's name
func (client) RestrictAdditionalAccessTokenScopes() func([]string) []string { return same }
func (client) IsScopeAllowed(string) bool                                   { return true }
func (client) IDTokenUserinfoClaimsAssertion() bool                         { return false }
func (client) ClockSkew() time.Duration                                     { return 0 }

func (c client) AuthMethod() oidc.AuthMethod {
	if c.id == ClientID {
		return oidc.AuthMethodBasic
	}
	return oidc.AuthMethodNone
}

func (c client) AccessTokenType() op.AccessTokenType {
	if c.provider.behaviour().Opaque {
		return op.AccessTokenTypeBearer
	}
	return op.AccessTokenTypeJWT
}

// A request is a sign-in, from the authorisation request to its last refresh.
type request struct {
	oidc.AuthRequest
	id, subject string
	audience    []string
	authTime    time.Time
}

func (r *request) GetID() string                      { return r.id }
func (*request) GetACR() string                       { return "" }
func (*request) GetAMR() []string                     { return []string{"pwd"} }
func (r *request) GetAudience() []string              { return r.audience }
func (r *request) GetAuthTime() time.Time             { return r.authTime }
func (r *request) GetClientID() string                { return r.ClientID }
func (r *request) GetNonce() string                   { return r.Nonce }
func (r *request) GetRedirectURI() string             { return r.RedirectURI }
func (r *request) GetResponseType() oidc.ResponseType { return r.ResponseType }
func (r *request) GetResponseMode() oidc.ResponseMode { return r.ResponseMode }
func (r *request) GetScopes() []string                { return r.Scopes }
func (r *request) GetState() string                   { return r.State }
func (r *request) GetSubject() string                 { return r.subject }
func (r *request) Done() bool                         { return r.subject != "" }
func (r *request) SetCurrentScopes(scopes []string)   { r.Scopes = scopes }

func (r *request) GetCodeChallenge() *oidc.CodeChallenge {
	if r.CodeChallenge == "" {
		return nil
	}
	return &oidc.CodeChallenge{Challenge: r.CodeChallenge, Method: r.CodeChallengeMethod}
}
