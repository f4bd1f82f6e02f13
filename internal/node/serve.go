package node

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/telemetry"
)

// Serving says how a node serves.
type Serving struct {
	Listener net.Listener
	// TLS, if not nil, is the certificate that Listener presents.
	TLS *Certificate
	// TrustAdmins lets an admin who signs in do all that one at this machine can.
	TrustAdmins bool
	// Metrics, if not nil, serves /metrics, /healthz and /readyz to whoever reaches it.
	Metrics net.Listener
	// MaxConnections bounds the connections to Listener.
	MaxConnections int
	// Drain is how long calls in flight get to finish, once the node is told to stop.
	Drain time.Duration
}

// loopback reports whether only this machine can reach the listener.
func (s Serving) loopback() bool {
	addr, ok := s.Listener.Addr().(*net.TCPAddr)
	return ok && addr.IP.IsLoopback()
}

func (s Serving) scheme() string {
	if s.TLS != nil {
		return "https"
	}
	return "http"
}

// URL returns the listener's own address.
func (s Serving) URL() string { return s.scheme() + "://" + s.Listener.Addr().String() }

func newServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: slowClient, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10, ConnContext: withGuest, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug)}
}

// Serve answers until ctx ends, and then drains.
func (n *Node) Serve(ctx context.Context, s Serving) error {
	metrics, err := n.observe(ctx)
	if err == nil {
		err = n.Gate.Start(ctx)
	}
	if err != nil {
		return err
	}
	forPeople, err := n.servePeople(s)
	if err != nil {
		return err
	}
	n.API.TrustAdmins = s.TrustAdmins
	go n.greet(ctx)
	keeper := &doorman{Listener: s.Listener, limit: s.MaxConnections, claims: map[string]int{}}
	metrics.Gauge("writ_connections", "Open connections.", keeper.connections)

	var draining atomic.Bool
	operators := http.NewServeMux()
	operators.HandleFunc("GET /healthz", n.serveHealth)
	operators.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) { n.serveReadiness(w, r, draining.Load()) })
	operators.Handle("GET /metrics", closedToRuns(metrics.Handler()))

	mux := http.NewServeMux()
	for _, path := range []string{"/mcp", "/mcp/", "/v1/"} {
		mux.Handle(path, n.Doors)
	}
	mux.Handle("/", forPeople)
	mux.Handle("/healthz", operators)
	mux.Handle("/readyz", operators)
	if s.loopback() {
		mux.Handle("/metrics", operators)
	}
	handler := n.withWeb(mux)
	server := newServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		keeper.recognise(n.Gate, r)
		handler.ServeHTTP(w, telemetry.Join(r))
	}))
	server.BaseContext = func(net.Listener) context.Context { return n.life }
	server.RegisterOnShutdown(n.Tools.EndStreams)
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(s.TLS.wrap(keeper)) }()
	if s.Metrics != nil {
		side := newServer(operators)
		defer side.Close()
		go func() { failed <- side.Serve(s.Metrics) }()
	}
	select {
	case err = <-failed:
	case <-ctx.Done():
		draining.Store(true)
		n.drain(server, s.Drain)
	}
	return err
}

// drain stops accepting, answers held calls "pending", and waits for those that
// run. Streams that carry no call would never end, and are cut after that.
func (n *Node) drain(server *http.Server, patience time.Duration) {
	slog.Info("draining", "calls", n.Gate.Busy())
	n.Gate.Drain()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	go func() {
		for quiet := 0; quiet < 10 && ctx.Err() == nil; quiet++ { // the last replies need a moment to go out
			if time.Sleep(20 * time.Millisecond); n.Gate.Busy() > 0 {
				quiet = 0
			}
		}
		cancel()
	}()
	_ = server.Shutdown(ctx) // what is left is closed next, and its end recorded
	n.shutDown()
	_ = server.Close()
	n.Gate.Settle(2 * time.Second)
}

func closedToRuns(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(door.Token(r), gate.TokenPrefix) {
			http.Error(w, "a run's token opens only the doors", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (n *Node) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if err := n.Store.Health(); err != nil {
		http.Error(w, "the store cannot be written, so every action is refused; see the log", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (n *Node) serveReadiness(w http.ResponseWriter, r *http.Request, draining bool) {
	if _, err := n.Store.Read(r.Context()).Size(); draining || err != nil {
		http.Error(w, "draining, or the store cannot be read", http.StatusServiceUnavailable)
		return
	}
	n.serveHealth(w, r)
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
