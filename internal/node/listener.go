package node

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
)

// slowClient is how long a client may take to send a request, or to take one write of a reply.
const slowClient = time.Minute

// A doorman bounds a listener's connections. When it is full, the oldest that has
// shown no run's token makes room, so that strangers cannot crowd agents out. No
// run can claim more than half of the places.
type doorman struct {
	net.Listener
	limit int

	mu        sync.Mutex // guards the rest, and each guest's place and run
	open      int
	strangers list.List
	claims    map[string]int
}

type guest struct {
	net.Conn
	doorman *doorman
	known   atomic.Bool
	place   *list.Element // among the strangers
	run     string
	leaving sync.Once
}

func (d *doorman) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		g := &guest{Conn: conn, doorman: d}
		d.mu.Lock()
		d.open++
		g.place = d.strangers.PushBack(g)
		full, oldest := d.open > d.limit, d.strangers.Front().Value.(*guest)
		d.mu.Unlock()
		if full {
			_ = oldest.Close()
		}
		if !full || oldest != g {
			return g, nil
		}
	}
}

func (d *doorman) connections() float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return float64(d.open)
}

type guestKey struct{}

func withGuest(ctx context.Context, conn net.Conn) context.Context {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok { // TLS
		conn = wrapped.NetConn()
	}
	return context.WithValue(ctx, guestKey{}, conn)
}

// recognise keeps the place of a connection that shows a run's token.
func (d *doorman) recognise(g *gate.Gate, r *http.Request) {
	guest, ok := r.Context().Value(guestKey{}).(*guest)
	if !ok || guest.known.Load() {
		return
	}
	run, genuine := g.RunOf(door.Token(r))
	d.mu.Lock()
	defer d.mu.Unlock()
	if genuine && guest.place != nil && d.claims[run] < d.limit/2 {
		d.strangers.Remove(guest.place)
		d.claims[run]++
		guest.place, guest.run = nil, run
		guest.known.Store(true)
	}
}

func (g *guest) Write(p []byte) (int, error) {
	if err := g.SetWriteDeadline(time.Now().Add(slowClient)); err != nil {
		return 0, err
	}
	return g.Conn.Write(p)
}

// CloseWrite lets the server end a reply cleanly when it has not read the whole request.
func (g *guest) CloseWrite() error {
	if tcp, ok := g.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

func (g *guest) Close() error {
	g.leaving.Do(func() {
		d := g.doorman
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.open--; g.place != nil {
			d.strangers.Remove(g.place)
			g.place = nil
		} else if d.claims[g.run]--; d.claims[g.run] == 0 {
			delete(d.claims, g.run)
		}
	})
	return g.Conn.Close()
}
