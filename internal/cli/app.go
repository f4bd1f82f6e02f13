package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/node"
	"github.com/writ/writ/internal/store"
)

// An app is one invocation of writ.
type app struct {
	stdin, stdout, stderr *os.File

	configPath, stateDir, database, keyFile, server, as string
	json                                                bool

	// toolsOnly is set by commands that call no model, and so need no provider's key.
	toolsOnly bool
	// node is nil until a command opens the store. Main closes it.
	node *node.Node
	// link is nil until a command connects to the node that --server names.
	link *api.Remote
}

// configFile returns the path of writ.yaml.
func (a *app) configFile() string { return cmp.Or(a.configPath, os.Getenv("WRIT_CONFIG"), "writ.yaml") }

// remote returns the URL of the node to act through, or "".
func (a *app) remote() string { return cmp.Or(a.server, os.Getenv("WRIT_SERVER")) }

// stateRoot returns the folder that holds every config's default state folder.
func stateRoot() (string, error) {
	root, err := node.StateRoot()
	if err != nil {
		return "", usagef("there is no home folder to keep state in; name one with --state")
	}
	return root, nil
}

// storeOptions says where the store is, without opening it.
func (a *app) storeOptions() (o store.Options, err error) {
	o = store.Options{Dir: cmp.Or(a.stateDir, os.Getenv("WRIT_STATE")), Database: cmp.Or(a.database, os.Getenv("WRIT_DATABASE")), KeyFile: cmp.Or(a.keyFile, os.Getenv("WRIT_KEY"))}
	if o.Dir == "" {
		root, err := stateRoot()
		if err != nil {
			return o, err
		}
		path := config.RealPath(a.configFile())
		sum := sha256.Sum256([]byte(path))
		o.Dir = filepath.Join(root, fmt.Sprintf("%s-%x", filepath.Base(filepath.Dir(path)), sum[:6]))
	}
	if o.Dir, err = filepath.Abs(o.Dir); err == nil && o.KeyFile != "" {
		o.KeyFile, err = filepath.Abs(o.KeyFile)
	}
	return o, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// open opens this machine's node, once.
func (a *app) open(ctx context.Context) (*node.Node, error) {
	if a.node != nil {
		return a.node, nil
	}
	options, err := a.storeOptions()
	if err != nil {
		return nil, err
	}
	// In the wrong folder, an empty answer from a new store would be a wrong one.
	if options.Database == "" && !exists(filepath.Join(options.Dir, store.SQLiteFile)) && !exists(a.configFile()) {
		return nil, usagef("there is no %s here, and no store in %s; run `writ init`, or name one with --config or --state", a.configFile(), options.Dir)
	}
	a.node, err = node.Open(ctx, options)
	return a.node, err
}

// actor returns the person at this machine's store: its admin, or the name that they assert.
func (a *app) actor() (identity.Actor, error) {
	if a.as == "" {
		return identity.Local(), nil
	}
	if p := a.node.Gate.Policy(); p != nil && p.Config.Identity != nil {
		return identity.Actor{}, usagef("--as is for a config without identity; use `writ login` and --server to act as yourself")
	}
	return identity.Actor{Name: a.as, Method: identity.Asserted}, nil
}

// client returns the person and the node that operations go through.
func (a *app) client(ctx context.Context) (api.Client, error) {
	if a.remote() != "" {
		remote, err := a.connect()
		return api.Client{Remote: remote}, err
	}
	n, err := a.open(ctx)
	if err != nil {
		return api.Client{}, err
	}
	actor, err := a.actor()
	return api.Client{Service: n.API, Actor: actor}, err
}

// call carries out one operation.
func call[In, Out any](cmd *cobra.Command, a *app, op api.Op[In, Out], in In) (out Out, err error) {
	client, err := a.client(cmd.Context())
	if err != nil {
		return out, err
	}
	return op.Call(cmd.Context(), client, in)
}

// pages calls each with the items of a list, page by page, until there are no more or limit are reached.
// paging points into the query. A limit of zero means all.
func pages[In, Item any](cmd *cobra.Command, a *app, op api.Op[In, api.Page[Item]], query *In, paging *api.Paging, limit int, each func([]Item) error) error {
	for seen := 0; limit == 0 || seen < limit; {
		if paging.Limit = 1000; limit > 0 {
			paging.Limit = limit - seen
		}
		page, err := call(cmd, a, op, *query)
		if err == nil {
			err = each(page.Items)
		}
		if seen += len(page.Items); err != nil || page.Next == 0 {
			return err
		}
		paging.Cursor = page.Next
	}
	return nil
}

// sceneFlags adds --scene and --task, and returns what reads them.
func sceneFlags(cmd *cobra.Command) func() (map[string]string, error) {
	pairs := cmd.Flags().StringArray("scene", nil, "add a `KEY=VALUE` to the scene; may be repeated")
	task := cmd.Flags().String("task", "", "set the scene key task to this `name`")
	return func() (map[string]string, error) {
		scene := map[string]string{}
		if *task != "" {
			scene["task"] = *task
		}
		for _, pair := range *pairs {
			key, value, _ := strings.Cut(pair, "=")
			if _, twice := scene[key]; key == "" || value == "" || twice {
				return nil, usagef("--scene takes KEY=VALUE, each key once, and not %q", pair)
			}
			scene[key] = value
		}
		return scene, nil
	}
}

// collect returns the items of a list, up to limit, or all if that is zero.
func collect[In, Item any](cmd *cobra.Command, a *app, op api.Op[In, api.Page[Item]], query *In, paging *api.Paging, limit int) (all []Item, err error) {
	err = pages(cmd, a, op, query, paging, limit, func(items []Item) error {
		all = append(all, items...)
		return nil
	})
	return all, err
}
