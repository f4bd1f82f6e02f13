package idp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// storage is what the library asks of its host. The embedded interface is nil: no test reaches what is left to it.
type storage struct {
	op.Storage
	*Provider
}

// An issue is an access token that was handed out.
type issue struct {
	audience []string
	expires  time.Time
}

var errUnknown = errors.New("unknown")

func (s storage) lock() func() {
	s.mu.Lock()
	return s.mu.Unlock
}

func (s storage) GetClientByClientID(_ context.Context, id string) (op.Client, error) {
	return client{s.Provider, id}, nil
}

func (storage) AuthorizeClientIDSecret(_ context.Context, id, secret string) error {
	if id != ClientID || secret != ClientSecret {
		return errUnknown
	}
	return nil
}

func (s storage) SigningKey(context.Context) (op.SigningKey, error) {
	defer s.lock()()
	return s.keys[len(s.keys)-1], nil
}

func (storage) SignatureAlgorithms(context.Context) ([]jose.SignatureAlgorithm, error) {
	return []jose.SignatureAlgorithm{jose.RS256}, nil
}

func (s storage) KeySet(context.Context) (keys []op.Key, _ error) {
	defer s.lock()()
	for _, k := range s.keys {
		keys = append(keys, publicKey{k})
	}
	return keys, nil
}

// CreateAuthRequest addresses the tokens to the resource that is asked for, or else to writ.
func (s storage) CreateAuthRequest(_ context.Context, asked *oidc.AuthRequest, _ string) (op.AuthRequest, error) {
	defer s.lock()()
	r := &request{AuthRequest: *asked, id: rand.Text(), audience: asked.Resource}
	if len(r.audience) == 0 {
		r.audience = []string{Audience}
	}
	s.requests[r.id] = r
	return r, nil
}

func (s storage) find(handle string) (*request, error) {
	defer s.lock()()
	if r := s.requests[handle]; r != nil && !s.people[r.subject].Disabled {
		return new(*r), nil
	}
	return nil, errUnknown
}

func (s storage) AuthRequestByID(_ context.Context, id string) (op.AuthRequest, error) {
	return s.find(id)
}

func (s storage) AuthRequestByCode(_ context.Context, code string) (op.AuthRequest, error) {
	return s.find(code)
}

func (s storage) TokenRequestByRefreshToken(_ context.Context, token string) (op.RefreshTokenRequest, error) {
	r, err := s.find(token)
	return struct{ op.RefreshTokenRequest }{r}, err // or the library takes it for an authorisation request
}

func (s storage) SaveAuthCode(_ context.Context, id, code string) error {
	defer s.lock()()
	s.requests[code] = s.requests[id]
	return nil
}

func (s storage) DeleteAuthRequest(_ context.Context, id string) error {
	defer s.lock()()
	for handle, r := range s.requests {
		if r.id == id {
			delete(s.requests, handle)
		}
	}
	return nil
}

func (s storage) CreateAccessToken(_ context.Context, r op.TokenRequest) (string, time.Time, error) {
	defer s.lock()()
	id, expires := rand.Text(), time.Now().Add(cmp.Or(s.habits.Lifetime, time.Hour))
	s.issued[id] = issue{r.GetAudience(), expires}
	return id, expires, nil
}

func (s storage) CreateAccessAndRefreshTokens(ctx context.Context, r op.TokenRequest, spent string) (string, string, time.Time, error) {
	id, expires, err := s.CreateAccessToken(ctx, r)
	defer s.lock()()
	if spent != "" && s.requests[spent] == nil {
		return "", "", expires, oidc.ErrInvalidGrant()
	}
	delete(s.requests, spent)
	signIn, refresh := r.(op.IDTokenRequest), "refresh-"+rand.Text()
	s.requests[refresh] = &request{AuthRequest: oidc.AuthRequest{ClientID: signIn.GetClientID(), Scopes: r.GetScopes()},
		subject: r.GetSubject(), audience: r.GetAudience(), authTime: signIn.GetAuthTime()}
	return id, refresh, expires, err
}

func (s storage) GetRefreshTokenInfo(_ context.Context, _, token string) (string, string, error) {
	r, err := s.find(token)
	if err != nil {
		return "", "", op.ErrInvalidRefreshToken
	}
	return r.subject, token, nil
}

func (s storage) RevokeToken(_ context.Context, token, _, _ string) *oidc.Error {
	defer s.lock()()
	delete(s.requests, token)
	return nil
}

// SetUserinfoFromScopes leaves ID tokens bare, as the specification has it, so that a client must ask for the rest.
func (storage) SetUserinfoFromScopes(_ context.Context, info *oidc.UserInfo, subject, _ string, _ []string) error {
	info.Subject = subject
	return nil
}

func (storage) GetPrivateClaimsFromScopes(context.Context, string, string, []string) (map[string]any, error) {
	return nil, nil
}

func (s storage) SetUserinfoFromToken(_ context.Context, info *oidc.UserInfo, id, subject, _ string) error {
	defer s.lock()()
	person, known := s.people[subject]
	if !known || person.Disabled || time.Now().After(s.issued[id].expires) {
		return errUnknown
	}
	info.Subject, info.Email, info.EmailVerified = subject, cmp.Or(person.Email, subject+"@example.com"), oidc.Bool(!person.Unverified)
	info.AppendClaims("groups", person.Groups)
	if person.Tenant != "" {
		info.AppendClaims("tenant", person.Tenant)
	}
	return nil
}

func (s storage) SetIntrospectionFromToken(ctx context.Context, answer *oidc.IntrospectionResponse, id, subject, _ string) error {
	info := new(oidc.UserInfo)
	if err := s.SetUserinfoFromToken(ctx, info, id, subject, ""); err != nil {
		return err
	}
	defer s.lock()()
	answer.SetUserInfo(info)
	answer.Audience, answer.Expiration = s.issued[id].audience, oidc.FromTime(s.issued[id].expires)
	return nil
}

func (s storage) StoreDeviceAuthorization(_ context.Context, client, code, userCode string, expires time.Time, scopes []string) error {
	defer s.lock()()
	s.devices[code] = &op.DeviceAuthorizationState{ClientID: client, Audience: []string{Audience}, Scopes: scopes, Expires: expires}
	s.devices[userCode] = s.devices[code]
	return nil
}

func (s storage) GetDeviceAuthorizatonState(_ context.Context, _, code string) (*op.DeviceAuthorizationState, error) {
	defer s.lock()()
	if s.devices[code] == nil {
		return nil, errUnknown
	}
	return new(*s.devices[code]), nil
}

func (s storage) ClientCredentials(ctx context.Context, id, secret string) (op.Client, error) {
	return client{s.Provider, id}, s.AuthorizeClientIDSecret(ctx, id, secret)
}

// ClientCredentialsTokenRequest gives a token for the audience that its scopes start with, as in shop:read.
func (storage) ClientCredentialsTokenRequest(_ context.Context, id string, scopes []string) (op.TokenRequest, error) {
	r := &oidc.JWTTokenRequest{Subject: id, Scopes: scopes}
	for _, scope := range scopes {
		audience, _, _ := strings.Cut(scope, ":")
		r.Audience = append(r.Audience, audience)
	}
	return r, nil
}

// ValidateTokenExchangeRequest refuses a disabled person, and the audience "forbidden".
func (s storage) ValidateTokenExchangeRequest(_ context.Context, r op.TokenExchangeRequest) error {
	defer s.lock()()
	if s.people[r.GetSubject()].Disabled || slices.Contains(r.GetAudience(), "forbidden") {
		return oidc.ErrInvalidTarget()
	}
	return nil
}

func (storage) CreateTokenExchangeRequest(context.Context, op.TokenExchangeRequest) error { return nil }

func (storage) GetPrivateClaimsFromTokenExchangeRequest(_ context.Context, r op.TokenExchangeRequest) (map[string]any, error) {
	return map[string]any{"scope": strings.Join(r.GetScopes(), " ")}, nil
}

func (storage) SetUserinfoFromTokenExchangeRequest(context.Context, *oidc.UserInfo, op.TokenExchangeRequest) error {
	return nil
}
