package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

// claims are what one token, or one answer of the provider, says.
type claims map[string]jsontext.Value

// at returns a claim by its name, or by a path such as realm_access.roles.
func (c claims) at(path string) jsontext.Value {
	if value, ok := c[path]; ok {
		return value
	}
	var inner claims
	if first, rest, nested := strings.Cut(path, "."); nested && json.Unmarshal(c[first], &inner) == nil {
		return inner.at(rest)
	}
	return nil
}

// text returns a claim that is a string or a number, or "".
func (c claims) text(path string) (text string) {
	if value := c.at(path); value.Kind() == '0' {
		return string(value)
	} else if json.Unmarshal(value, &text) != nil {
		return ""
	}
	return text
}

// list reads a claim that is a list of names, one name, or an object whose keys are the names.
func (c claims) list(path string) (names []string) {
	var keyed claims
	switch value := c.at(path); {
	case json.Unmarshal(value, &names) == nil:
		return names
	case json.Unmarshal(value, &keyed) == nil:
		return slices.Sorted(maps.Keys(keyed))
	case c.text(path) != "":
		return []string{c.text(path)}
	}
	return nil
}

// ofAnotherKind reports whether the claims bear the marks of an ID token or a logout token.
func (c claims) ofAnotherKind() bool {
	return c["at_hash"] != nil || c["events"] != nil || c.text("typ") == "ID" || c.text("token_use") == "id"
}

func (p *Provider) groupsClaim() string { return cmp.Or(p.GroupsClaim, "groups") }

// name returns the name that the claims vouch for, or "". Anyone can type another's
// address into their profile, so one that the provider has not verified is no name.
func (p *Provider) name(c claims) string {
	if p.NameClaim != "" && p.NameClaim != "email" {
		return c.text(p.NameClaim)
	} else if string(c["email_verified"]) == "true" || c.text("email_verified") == "true" {
		return c.text("email")
	}
	return ""
}

// actor makes a person of verified claims. What they lack is asked of the provider, with the access token.
func (p *Provider) actor(ctx context.Context, c claims, access secret.Secret) (Actor, error) {
	a := Actor{Method: OIDC, Issuer: p.Issuer, Subject: c.text("sub")}
	read := func(c claims) {
		a.Name = cmp.Or(a.Name, p.name(c))
		if a.Groups == nil {
			a.Groups = c.list(p.groupsClaim())
		}
		if p.TenantClaim != "" {
			a.Tenant = cmp.Or(a.Tenant, c.text(p.TenantClaim))
		}
	}
	read(c)
	if a.Name == "" || a.Groups == nil || p.TenantClaim != "" && a.Tenant == "" {
		// A token may well be good for writ and not for that endpoint.
		info, err := p.userInfo(ctx, access, a.Subject)
		if errors.Is(err, ErrUnavailable) {
			return Actor{}, err
		}
		read(info)
	}
	if a.Name == "" || strings.HasPrefix(strings.ToLower(a.Name), subjectPrefix) {
		a.Name = subjectPrefix + a.Subject
	}
	switch {
	case a.Among(p.AllTenants):
		a.Tenant = ""
	case p.TenantClaim != "" && a.Tenant == "":
		return Actor{}, fmt.Errorf("%w: the provider gives %s no claim %q, and identity.all_tenants does not list them", ErrRejected, a.Name, p.TenantClaim)
	}
	return a, nil
}

func (p *Provider) userInfo(ctx context.Context, access secret.Secret, subject string) (claims, error) {
	e, err := p.endpoints(ctx)
	if err != nil {
		return nil, err
	} else if e.UserInfo == "" {
		return nil, fmt.Errorf("%w: the provider has no userinfo endpoint", ErrRejected)
	}
	var info claims
	if err := get(ctx, e.UserInfo, access, &info); err != nil {
		return nil, err
	} else if info.text("sub") != subject {
		return nil, fmt.Errorf("%w: the provider answered about another person", ErrRejected)
	}
	return info, nil
}

// A Bearer is someone who has shown an access token that was verified.
type Bearer struct {
	Actor Actor
	// Client is the application that the token was issued to, if it says.
	Client          string
	Issued, Expires time.Time
}

// IsJWT reports whether a token has the form of a signed JWT.
func IsJWT(token string) bool { return strings.Count(token, ".") == 2 }

// Verify checks an access token that a caller shows: a JWT by the provider's keys,
// and any other by introspection. It must be for writ's audience, or for one of resources.
func (p *Provider) Verify(ctx context.Context, token secret.Secret, resources ...string) (Bearer, error) {
	var registered jwt.Claims
	var c claims
	var err error
	if audiences := append([]string{p.Audience}, resources...); IsJWT(token.Reveal()) {
		registered, c, err = p.verifyJWT(ctx, token.Reveal(), p.keys.refetches.Allow, audiences...)
	} else {
		registered, c, err = p.introspect(ctx, token.Reveal(), audiences...)
	}
	if err != nil {
		return Bearer{}, err
	} else if c.ofAnotherKind() {
		return Bearer{}, fmt.Errorf("%w: this is an ID token or a logout token; send an access token", ErrRejected)
	}
	b := Bearer{Client: cmp.Or(c.text("client_id"), c.text("azp")), Issued: registered.IssuedAt.Time(), Expires: registered.Expiry.Time()}
	b.Actor, err = p.actor(ctx, c, token)
	return b, err
}

// introspect asks the provider about an opaque token, by RFC 7662.
func (p *Provider) introspect(ctx context.Context, token string, audiences ...string) (registered jwt.Claims, c claims, err error) {
	e, err := p.endpoints(ctx)
	if err != nil {
		return registered, nil, err
	} else if e.Introspection == "" || p.ClientSecret.Reveal() == "" {
		return registered, nil, fmt.Errorf("%w: the token is no JWT, and writ cannot ask %s about it", ErrRejected, p.Issuer)
	}
	if err := p.client(e).post(ctx, e.Introspection, url.Values{"token": {token}, "token_type_hint": {"access_token"}}, &c); err != nil {
		return registered, nil, err
	}
	isRefresh := strings.Contains(strings.ToLower(c.text("token_type")), "refresh")
	if string(c["active"]) != "true" || isRefresh || json.Unmarshal(rawjson.Marshal(c), &registered) != nil {
		return registered, nil, fmt.Errorf("%w: %s does not know the token as a live access token", ErrRejected, p.Issuer)
	}
	registered.Issuer = cmp.Or(registered.Issuer, p.Issuer) // it answered itself
	return registered, c, p.checkClaims(registered, audiences)
}
