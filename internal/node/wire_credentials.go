package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/upstream"
)

// credential returns what a run presents to a server for one of its tools.
func (n *Node) credential(ctx context.Context, run *gate.Run, c *config.Config, server string, tool config.ToolSettings) (upstream.Credential, error) {
	cred, err := n.Servers.Shared(c, server)
	s := c.Servers[server]
	switch {
	case err != nil || !s.Auth.UsesTokens():
		return cred, err
	case s.Auth.Exchange != nil:
		cred, err = n.asPerson(ctx, c, run.Terms().Actor, s.Target(tool), cred)
	default:
		cred, err = n.asClient(ctx, c, *s.Auth.ClientCredentials, s.Target(tool), cred)
	}
	if err != nil {
		return cred, &action.Refusal{Cause: action.Unavailable, Rule: "credential", Reason: "writ got no token for " + server, Detail: err.Error()}
	}
	return cred, nil
}

func (n *Node) asPerson(ctx context.Context, c *config.Config, actor identity.Actor, target identity.Target, shared upstream.Credential) (upstream.Credential, error) {
	token, err := n.Accounts.Exchanged(ctx, c, actor, target)
	return upstream.Credential{Whose: "as " + actor.Name + " (token exchange)",
		Holder: fmt.Sprintf("%q %q %q", actor.Subject, actor.Tenant, target), Header: withBearer(shared.Header, token)}, err
}

func (n *Node) asClient(ctx context.Context, c *config.Config, cc config.ClientCredentials, target identity.Target, shared upstream.Credential) (upstream.Credential, error) {
	token, client, err := n.Accounts.ClientToken(ctx, c, cc, target)
	return upstream.Credential{Whose: "as " + client + " (client credentials)", Holder: fmt.Sprintf("%q", target), Header: withBearer(shared.Header, token)}, err
}

func withBearer(h http.Header, token secret.Secret) http.Header {
	if h == nil {
		h = http.Header{}
	}
	h.Set("Authorization", "Bearer "+token.Reveal())
	return h
}

// catalog asks a server for its tools, on behalf of whoever applies or reviews the policy. A server
// that knows people is asked as that person if they signed in. Otherwise there is nobody to ask as, so
// writ asks as itself, or with no token if the provider gives it none. No tool is ever called that way.
func (n *Node) catalog(ctx context.Context, actor identity.Actor, c *config.Config, server string) (policy.Catalog, error) {
	cred, err := n.Servers.Shared(c, server)
	var noToken error
	switch s := c.Servers[server]; {
	case err != nil:
	case s.Auth.ClientCredentials != nil:
		cred, err = n.asClient(ctx, c, *s.Auth.ClientCredentials, s.Target(config.ToolSettings{}), cred)
	case s.Auth.Exchange != nil && actor.Method == identity.OIDC:
		cred, err = n.asPerson(ctx, c, actor, s.Target(config.ToolSettings{}), cred)
	case s.Auth.Exchange != nil:
		if cred, noToken = n.asClient(ctx, c, config.ClientCredentials{}, s.Target(config.ToolSettings{}), cred); noToken != nil {
			cred.Header.Del("Authorization")
			noToken = fmt.Errorf("writ has no token of its own for it (%w); sign in as an admin and run `writ tools accept --server URL`", noToken)
		}
	}
	if err != nil {
		return policy.Catalog{}, err
	}
	catalog, err := n.Servers.CatalogAs(ctx, c, server, cred)
	if err != nil {
		err = errors.Join(err, noToken)
	}
	return catalog, err
}
