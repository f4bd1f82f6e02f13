package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/identity"
)

// Serve answers on a listener until ctx ends, and then lets calls in flight finish.
func (n *Node) Serve(ctx context.Context, listener net.Listener) error {
	if err := n.Gate.Start(ctx); err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400) // the live heap is small, so the default would collect every few hundred calls
	}
	go n.greet(ctx)
	mux := http.NewServeMux()
	mux.Handle("/", n.Doors)
	mux.HandleFunc("GET /healthz", n.serveHealth)
	server := &http.Server{Handler: n.withWeb(mux), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10}
	server.RegisterOnShutdown(n.Tools.EndStreams)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := server.Shutdown(draining); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}

func (n *Node) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if err := n.Store.Health(); err != nil {
		http.Error(w, "the store cannot be written, so every action is refused; see the log", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// greet keeps trying the servers that have never been reached.
func (n *Node) greet(ctx context.Context) {
	for pause := time.Second; ; pause = min(2*pause, 15*time.Second) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if p := n.Gate.Policy(); p != nil && len(p.Unreached()) > 0 {
			_, _ = api.Greet.Call(ctx, api.Client{Service: n.API, Actor: identity.Local()}, api.None{}) // tried again next time
		}
	}
}
