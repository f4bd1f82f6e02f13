package launch

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// WebPath starts the local URLs, /web/HOST/PATH, at which the web door adds a host's credential.
const WebPath = "/web/"

// mostConnections keeps one sandbox from using up the node's descriptors.
const mostConnections = 1024

// ports lists the doors' port, and then those of the host's loopback that are
// granted. Clients never take loopback through a proxy, so those are listened on inside.
func ports(cell Cell) []int {
	if cell.Web == nil && cell.Doors == nil {
		return nil
	}
	ports := []int{doorPort}
	for _, address := range loopbacks(cell) {
		ports = append(ports, port(address))
	}
	return ports
}

func loopbacks(cell Cell) (addresses []string) {
	if cell.Web == nil {
		return nil
	}
	for _, h := range cell.View.Grants[0].Hosts {
		name, _, _ := net.SplitHostPort(h.Host)
		ip, _ := netip.ParseAddr(name)
		taken := port(h.Host) == doorPort || slices.ContainsFunc(addresses, func(a string) bool { return port(a) == port(h.Host) })
		if (name == "localhost" || ip == netip.AddrFrom4([4]byte{127, 0, 0, 1})) && port(h.Host) != 0 && !taken {
			addresses = append(addresses, h.Host)
		}
	}
	return addresses
}

func port(address string) int {
	n, _ := strconv.Atoi(address[strings.LastIndexByte(address, ':')+1:])
	return n
}

// ForWeb reports whether a request is meant for the web door.
func ForWeb(r *http.Request) bool {
	return r.Method == http.MethodConnect || r.URL.IsAbs() || strings.HasPrefix(r.URL.Path, WebPath)
}

type closerFunc func()

func (f closerFunc) Close() error { f(); return nil }

// serve answers the process at its listeners. Only the process can reach those
// of a sandbox, so there the web door needs no token from it, and a command has none.
func (p *Process) serve(cell Cell, listeners []net.Listener) {
	if len(listeners) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var open, serving atomic.Int64
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0), BaseContext: func(net.Listener) context.Context { return ctx }}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		serving.Add(1)
		defer serving.Add(-1)
		if r.URL.IsAbs() && "http://"+r.URL.Host == p.Setup.URL { // from a client that ignores no_proxy
			r.URL.Scheme, r.URL.Host = "", ""
		}
		switch web := ForWeb(r); {
		case web && cell.Web != nil:
			if p.Setup.Isolated {
				r.Header.Set("Proxy-Authorization", "Bearer "+cell.Token)
			}
			cell.Web.ServeHTTP(w, r)
		case !web && cell.Doors != nil:
			cell.Doors.ServeHTTP(w, r)
		default:
			http.NotFound(w, r)
		}
	})
	p.closers = append(p.closers, closerFunc(cancel), server, closerFunc(func() {
		// Calls that were cut short record their ends before the run does.
		for deadline := time.Now().Add(3 * time.Second); serving.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}))
	go func() { _ = server.Serve(limited{listeners[0], &open}) }()
	for i, l := range listeners[1:] {
		go forward(ctx, server.Handler, limited{l, &open}, loopbacks(cell)[i])
	}
}

// forward turns each connection into a request for a tunnel to the same address on the host.
func forward(ctx context.Context, web http.Handler, l net.Listener, address string) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			r := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: address}, Host: address, Header: http.Header{}}
			web.ServeHTTP(bare{conn}, r.WithContext(ctx))
		}()
	}
}

// bare is the response to a client that speaks no HTTP to us. To it, a refusal is a closed connection.
type bare struct{ conn net.Conn }

func (bare) Header() http.Header         { return http.Header{} }
func (bare) WriteHeader(int)             {}
func (bare) Write(p []byte) (int, error) { return len(p), nil }

// AcceptTunnel answers a CONNECT, and returns the client's connection and what it sends.
func AcceptTunnel(w http.ResponseWriter) (net.Conn, io.Reader, error) {
	if b, ok := w.(bare); ok {
		return b.conn, b.conn, nil
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n") // if the client has gone, the copy finds that too
	return conn, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn), nil
}

// A limited listener has at most mostConnections open. Its connections can still be half closed.
type limited struct {
	net.Listener
	open *atomic.Int64
}

func (l limited) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := counted{conn.(*net.TCPConn), sync.OnceFunc(func() { l.open.Add(-1) })}
		if l.open.Add(1) <= mostConnections {
			return &c, nil
		}
		_ = c.Close()
	}
}

type counted struct {
	*net.TCPConn
	closed func()
}

func (c *counted) Close() error {
	c.closed()
	return c.TCPConn.Close()
}
