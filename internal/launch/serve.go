package launch

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/netutil"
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

// webVariables point clients at the web door.
func webVariables(cell Cell, s *Setup) map[string]string {
	proxy := s.URL
	if !s.Isolated { // anyone on the machine can reach this port
		proxy = strings.Replace(proxy, "://", "://writ:"+cell.Token+"@", 1)
	}
	env := map[string]string{"WRIT_WEB": proxy + strings.TrimSuffix(WebPath, "/")}
	for name, value := range map[string]string{"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost,::1"} {
		env[name], env[strings.ToUpper(name)] = value, value
	}
	rewrites := 0
	for _, h := range cell.View.Grants[0].Hosts {
		if env["NODE_USE_ENV_PROXY"] = "1"; !h.Auth.Given() || strings.Contains(h.Host, "*") {
			continue
		}
		for _, prefix := range []string{"https://%s/", "http://%s/", "git@%s:"} {
			n := strconv.Itoa(rewrites)
			env["GIT_CONFIG_KEY_"+n], env["GIT_CONFIG_VALUE_"+n] = "url."+proxy+WebPath+h.Host+"/.insteadOf", fmt.Sprintf(prefix, h.Host)
			rewrites++
			env["GIT_CONFIG_COUNT"] = strconv.Itoa(rewrites)
		}
	}
	return env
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
	server := &http.Server{ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0), BaseContext: func(net.Listener) context.Context { return ctx }}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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
	p.closers = append(p.closers, closerFunc(cancel), server)
	go func() { _ = server.Serve(netutil.LimitListener(listeners[0], mostConnections)) }()
	for i, l := range listeners[1:] {
		go forward(ctx, cell, netutil.LimitListener(l, mostConnections), loopbacks(cell)[i])
	}
}

// forward turns each connection into a request for a tunnel to the same address on the host.
func forward(ctx context.Context, cell Cell, l net.Listener, address string) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			r := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: address}, Host: address, Body: io.NopCloser(conn),
				Header: http.Header{"Proxy-Authorization": {"Bearer " + cell.Token}}}
			cell.Web.ServeHTTP(&bare{Conn: conn, header: http.Header{}}, r.WithContext(ctx))
		}()
	}
}

// bare is the response to a tunnel whose client speaks no HTTP to us. It hears only what follows a 200.
type bare struct {
	net.Conn
	header  http.Header
	refused bool
}

func (b *bare) Header() http.Header    { return b.header }
func (b *bare) WriteHeader(status int) { b.refused = status != http.StatusOK }
func (b *bare) Flush()                 {}

func (b *bare) Write(p []byte) (int, error) {
	if b.refused {
		return len(p), nil
	}
	return b.Conn.Write(p)
}
