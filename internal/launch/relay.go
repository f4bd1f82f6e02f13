package launch

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"
)

// idleLimit is below that of any server or balancer, so that no call crosses with the closing of its connection.
const idleLimit = 4 * time.Second

// A Relay sends a process's requests to the doors of a node elsewhere. It adds
// no credential of the person's, and reaches nothing there that is for people.
type Relay struct{ Node *url.URL }

// Doors returns the handler of the tool, model and action doors.
func (r Relay) Doors() http.Handler {
	forward := proxy(func(p *httputil.ProxyRequest) { p.SetURL(r.Node) }, nil)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if path := req.URL.Path; climbs(path) || path != "/mcp" && !strings.HasPrefix(path, "/mcp/") && !strings.HasPrefix(path, "/v1/") {
			http.NotFound(w, req)
			return
		}
		forward(w, req)
	})
}

// climbs reports whether a proxy in front of the node might take a path for one outside its folder.
func climbs(path string) bool { return strings.Contains(path, "/..") }

// Web returns the handler of the web door, for which the node is the proxy.
func (r Relay) Web() http.Handler {
	keepToken := func(p *httputil.ProxyRequest) {
		p.Out.Header["Proxy-Authorization"] = p.In.Header["Proxy-Authorization"]
	}
	local := proxy(func(p *httputil.ProxyRequest) { p.SetURL(r.Node); keepToken(p) }, nil)
	absolute := proxy(keepToken, http.ProxyURL(r.Node))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.Method == http.MethodConnect:
			if err := r.tunnel(w, req); err != nil {
				unreachable(w, req, err)
			}
		case req.URL.Scheme == "http":
			absolute(w, req)
		case req.URL.IsAbs() || climbs(req.URL.Path):
			http.Error(w, "writ: ask for an https URL with CONNECT, and for a path without ..", http.StatusBadRequest)
		default:
			local(w, req)
		}
	})
}

func proxy(rewrite func(*httputil.ProxyRequest), via func(*http.Request) (*url.URL, error)) http.HandlerFunc {
	p := &httputil.ReverseProxy{Rewrite: rewrite, FlushInterval: -1, ErrorHandler: unreachable, ErrorLog: log.New(io.Discard, "", 0),
		Transport: &http.Transport{Proxy: via, DisableCompression: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: idleLimit}}
	return func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // or a reply that starts early is cut short
		p.ServeHTTP(w, req)
	}
}

func unreachable(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, "writ: the node gave no answer, so the call may or may not have run: "+err.Error(), http.StatusBadGateway)
}

func (r Relay) dial(ctx context.Context) (net.Conn, error) {
	address := net.JoinHostPort(r.Node.Hostname(), cmp.Or(r.Node.Port(), map[string]string{"http": "80", "https": "443"}[r.Node.Scheme]))
	if r.Node.Scheme == "https" {
		return new(tls.Dialer).DialContext(ctx, "tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (r Relay) tunnel(w http.ResponseWriter, req *http.Request) error {
	far, err := r.dial(req.Context())
	if err != nil {
		return err
	}
	defer far.Close()
	defer context.AfterFunc(req.Context(), func() { _ = far.Close() })()
	ask := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: req.Host}, Host: req.Host,
		Header: http.Header{"Proxy-Authorization": req.Header["Proxy-Authorization"]}}
	if err := ask.Write(far); err != nil {
		return err
	}
	replies := bufio.NewReader(far)
	resp, err := http.ReadResponse(replies, ask) //nolint:bodyclose // it is the connection
	if err != nil {
		return err
	} else if resp.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(resp.Body, 4096)) // the status says enough
		http.Error(w, strings.TrimSpace(string(why)), resp.StatusCode)
		return nil
	}
	near, from, err := AcceptTunnel(w)
	if err != nil {
		return err
	}
	Join(req.Context(), near, from, far, replies)
	return nil
}

// Join copies both ways until both sides have finished or ctx ends, and says how much went out and came in.
func Join(ctx context.Context, near net.Conn, fromNear io.Reader, far net.Conn, fromFar io.Reader) (out, in int64) {
	defer near.Close()
	cut := func() { _, _ = near.Close(), far.Close() }
	defer context.AfterFunc(ctx, cut)()
	pass := func(to net.Conn, from io.Reader) int64 {
		n, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			cut()
		}
		return n
	}
	sent := make(chan int64, 1)
	go func() { sent <- pass(far, fromNear) }()
	in = pass(near, fromFar)
	return <-sent, in
}
