package web

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
)

// ForServer returns the proxy of a sandboxed server. A server is no run, and what
// it is asked to do has passed the gate already, so this only keeps it to its hosts.
func ForServer(grants config.Grants) http.Handler {
	relay := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: newTransport(), FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "writ: "+err.Error(), http.StatusBadGateway)
		}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, target, err := policy.ParseURL(r.URL.String())
		if r.Method == http.MethodConnect {
			target, err = policy.ParseTarget(r.URL.Host, 0)
		}
		if err == nil && !target.Among(grants.Hosts) {
			err = action.Refuse(policy.ByHosts, "%s is not among the server's hosts", target)
		}
		var way *route
		if err == nil {
			way, err = find(r.Context(), target, []config.Grants{grants})
		}
		var far net.Conn
		if err == nil && r.Method == http.MethodConnect {
			far, err = way.dial(r.Context())
		}
		switch {
		case err != nil:
			http.Error(w, "writ: "+err.Error(), http.StatusForbidden)
		case far != nil:
			defer far.Close()
			join(r.Context(), w, far)
		default:
			_ = http.NewResponseController(w).EnableFullDuplex() // or the relay may cut a stream short
			relay.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), routeKey{}, way)))
		}
	})
}
