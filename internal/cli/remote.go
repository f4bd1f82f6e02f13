package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/node"
	"github.com/writ/writ/internal/secret"
)

// connect returns the way to the node that --server names.
func (a *app) connect() (*api.Remote, error) {
	switch {
	case a.link != nil:
		return a.link, nil
	case a.as != "":
		return nil, usagef("--as is for this machine's store; through --server you act as yourself")
	case !identity.Confidential(a.remote()):
		return nil, usagef("--server takes a URL that starts with https://, or with http:// for this machine, and not %q", a.remote())
	}
	// A redirect would take the token elsewhere, or turn a POST into a GET.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	a.link = &api.Remote{URL: strings.TrimRight(a.remote(), "/"), HTTP: client, Token: a.apiToken}
	return a.link, nil
}

// apiToken returns what the person shows to the remote node.
func (a *app) apiToken(context.Context) (secret.Secret, error) {
	if token := os.Getenv("WRIT_API_TOKEN"); token != "" {
		return secret.New(strings.TrimSpace(token)), nil
	}
	if server, err := url.Parse(a.link.URL); err == nil && identity.Loopback(server) {
		options, err := a.storeOptions()
		if err != nil {
			return secret.Secret{}, err
		}
		if token, err := node.LocalToken(options.Dir); !errors.Is(err, fs.ErrNotExist) {
			return token, err
		}
	}
	return secret.Secret{}, fmt.Errorf("%w: run `writ login --server %s`, or set WRIT_API_TOKEN", api.ErrUnauthenticated, a.link.URL)
}
