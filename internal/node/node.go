// Package node is the only place that wires the rooms together.
package node

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/builtin/topic"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/run"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// A Node is one writ process on one store. Opening it starts no server and no
// background work; a node that serves agents calls Gate.Start.
type Node struct {
	Options store.Options
	Store   *store.Store
	Vault   *secret.Vault
	Gate    *gate.Gate
	API     *api.Service
	// Accounts signs people in, and says who is behind a token.
	Accounts *account.Accounts
	// Doors serves all that an agent may reach, and nothing that is for people.
	Doors *http.ServeMux

	doorParts
	builtinParts

	// life ends at shutDown, and with it every request and every agent that the node still has.
	life     context.Context
	shutDown func()
	// closers run in reverse order, before the gate and the store are closed.
	closers []func()
}

// Open opens the store, and does what has come due since a node last ran.
func Open(ctx context.Context, options store.Options) (*Node, error) {
	s, err := store.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	n := &Node{Options: options, Store: s, Vault: new(secret.Vault), Doors: http.NewServeMux()}
	life, end := context.WithCancelCause(context.Background())
	n.life, n.shutDown = life, func() { end(run.ErrShutdown) }
	if n.Gate, err = gate.New(ctx, s, n.Vault, options.Dir); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	n.Accounts = account.New(n.Gate)
	n.API = &api.Service{Gate: n.Gate, Accounts: n.Accounts}
	n.API.Reconnect = func(c *config.Config, server string) {
		others := *c
		others.Servers = maps.Clone(c.Servers)
		delete(others.Servers, server)
		n.Servers.Retain(&others)
	}
	n.wireDoors()
	n.wireBuiltins()
	n.Gate.Chores = []gate.Chore{n.Accounts.Revalidate, n.Runner.SweepHosts, n.keepCheckpoint, n.tidy}
	_ = n.Gate.Sweep(ctx) // a store that cannot be written can still be read
	return n, nil
}

// tidy drops what has had its time.
func (n *Node) tidy(ctx context.Context, _ bool) error {
	n.Servers.DropIdle()
	return topic.Erase(ctx, n.Store)
}

// Close stops the node's servers and leaves the store.
func (n *Node) Close() error {
	for _, closer := range slices.Backward(n.closers) {
		closer()
	}
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return errors.Join(n.Gate.Close(ctx), n.Store.Close())
}
