package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
)

// A Target is what a token for a server is asked for.
type Target struct {
	Audience string `json:"audience,omitzero" doc:"The audience to ask for. A JWT for another is refused."`
	Resource string `json:"resource,omitzero" doc:"The resource to ask for, for a provider that goes by RFC 8707."`
	Scope    string `json:"scope,omitzero" doc:"The scopes to ask for, with spaces between them."`
}

// ClientCredentials get a token that is an OAuth client's own.
type ClientCredentials struct {
	Target
	TokenURL     string   `json:"token_url,omitzero" doc:"The token endpoint. The default is that of identity."`
	ClientID     string   `json:"client_id,omitzero" doc:"The client. The default is that of identity."`
	ClientSecret Password `json:"client_secret,omitzero" doc:"That client's secret, as a reference."`
}

// UsesTokens reports whether the credential comes from an OAuth provider.
func (a Auth) UsesTokens() bool { return a.Exchange != nil || a.ClientCredentials != nil }

// Target returns what the token for one of the server's tools is asked for. The zero settings give the server's own.
func (s Server) Target(t ToolSettings) identity.Target {
	var target Target
	if s.Auth.Exchange != nil {
		target = *s.Auth.Exchange
	} else if s.Auth.ClientCredentials != nil {
		target = s.Auth.ClientCredentials.Target
	}
	return identity.Target{Audience: cmp.Or(t.Audience, target.Audience), Resource: target.Resource, Scope: cmp.Or(t.Scope, target.Scope)}
}

// Credential says whose credential calls to one of the server's tools carry, and its scope.
func (s Server) Credential(t ToolSettings) string {
	switch {
	case s.Auth.Exchange != nil:
		return "the person's, by token exchange" + describeTarget(s.Target(t))
	case s.Auth.ClientCredentials != nil:
		return "client credentials" + describeTarget(s.Target(t))
	case s.Auth.Bearer != "":
		return "shared bearer token"
	case len(s.Auth.Headers) > 0:
		return "shared headers"
	case len(s.Env) > 0:
		return "the server's own environment"
	default:
		return "none"
	}
}

func describeTarget(t identity.Target) (text string) {
	if audience := cmp.Or(t.Audience, t.Resource); audience != "" {
		text = ", for " + audience
	}
	if t.Scope != "" {
		text += ", scope " + t.Scope
	}
	return text
}

func (c *Config) checkAuth(r *Report, key Key, s Server) {
	auth, hasClient := key.At("auth"), c.Identity != nil && c.Identity.ClientID != ""
	authorises := slices.ContainsFunc(Names(s.Auth.Headers), func(name string) bool { return strings.EqualFold(name, "Authorization") })
	if s.Auth.UsesTokens() && (authorises || s.Auth.Bearer != "" || s.Auth.Exchange != nil && s.Auth.ClientCredentials != nil) {
		r.Add(auth, "give one of exchange, client_credentials, and a shared bearer or Authorization header; none stands in for another")
	}
	if exchange := s.Auth.Exchange; exchange != nil && !hasClient {
		r.Add(auth.At("exchange"), "token exchange needs identity, with a client_id")
	} else if exchange != nil && exchange.Audience+exchange.Resource == "" {
		r.Add(auth.At("exchange"), "give the audience, or the resource, that the server's tokens are for")
	}
	if cc := s.Auth.ClientCredentials; cc != nil {
		at := auth.At("client_credentials")
		checkConfidential(r, at.At("token_url"), secret.Template(cc.TokenURL))
		switch {
		case (cc.ClientID == "") != (cc.ClientSecret == ""):
			r.Add(at, "give client_id and client_secret together")
		case cc.TokenURL != "" && cc.ClientID == "":
			r.Add(at, "a token_url needs its own client_id and client_secret; those of identity are sent nowhere else")
		case cc.TokenURL == "" && !hasClient:
			r.Add(at, "give token_url, client_id and client_secret, or an identity with a client_id")
		}
	}
	for pattern, t := range s.Tools {
		if t.Audience+t.Scope != "" && !s.Auth.UsesTokens() {
			r.Add(key.At("tools", pattern), "audience and scope are for a server whose auth is exchange or client_credentials")
		}
	}
}
