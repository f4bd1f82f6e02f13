package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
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
	if token, err := loadSession(a.link.URL); !errors.Is(err, fs.ErrNotExist) {
		return token, err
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

// remoteClient is the client of a command that means nothing without --server.
func (a *app) remoteClient(command string) (api.Client, error) {
	if a.remote() == "" {
		return api.Client{}, usagef("%s needs the node's URL, in --server or WRIT_SERVER; on this machine's own store you are its admin already", command)
	}
	remote, err := a.connect()
	return api.Client{Remote: remote}, err
}

// sessionFile returns where the token for one node is kept. No agent can read that folder.
func sessionFile(server string) (string, error) {
	root, err := stateRoot()
	return filepath.Join(root, "logins", url.QueryEscape(server)), err
}

func saveSession(server, token string) error {
	path, err := sessionFile(server)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), forgetSession(server))
	}
	if err != nil {
		return err
	}
	return secret.Place(path, []byte(token+"\n"))
}

func loadSession(server string) (secret.Secret, error) {
	path, err := sessionFile(server)
	if err != nil {
		return secret.Secret{}, fs.ErrNotExist // with no home, there was no login
	}
	data, err := os.ReadFile(path)
	return secret.New(strings.TrimSpace(string(data))), err
}

func forgetSession(server string) error {
	path, err := sessionFile(server)
	if err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
