package node

import (
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
)

// people is the side of a serving node that is for people: the API and the console.
type people struct {
	*Node
	Serving
	// localToken is the one in the state folder. It counts only while the policy has no identity.
	localToken secret.Secret
}

// servePeople returns the handler of every path that is neither a door nor an operator's probe.
func (n *Node) servePeople(s Serving) (http.Handler, error) {
	token, err := createLocalToken(n.Options.Dir)
	if err != nil {
		return nil, err
	}
	p := &people{n, s, token}
	if why := p.closed(); why != "" {
		slog.Info(why)
	}
	mux := http.NewServeMux()
	n.API.Mount(mux, p.authenticate, p.baseURL)
	p.mountClients(mux)
	p.mountConsole(mux)
	return p.guard(mux), nil
}

// guard keeps requests from where they should not come from away from all that is for people.
func (p *people) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch closed := p.closed(); {
		case closed != "":
			api.Fail(w, &api.Error{Status: http.StatusNotFound, Message: closed})
		case !p.answersTo(r.Host):
			api.Fail(w, fmt.Errorf("%w: this node does not go by that host name; set url in the config to where people reach it", gate.ErrForbidden))
		case !p.ownOrigin(r):
			api.Fail(w, fmt.Errorf("%w: a web page from elsewhere may not call this node", gate.ErrForbidden))
		case strings.HasPrefix(door.Token(r), gate.TokenPrefix):
			api.Fail(w, fmt.Errorf("%w: a run's token opens only the doors", gate.ErrForbidden))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// closed says why this address serves only the doors, or "" if it serves people too.
func (p *people) closed() string {
	switch c := p.Gate.Policy().Config; {
	case p.loopback():
		return ""
	case c.Identity == nil:
		return "this address serves only the doors, since other machines can reach it and the config has no identity"
	case p.TLS == nil && !strings.HasPrefix(c.URL, "https://"):
		return "this address serves only the doors, since people's tokens would cross the network in clear; " +
			"give serve --tls-cert and --tls-key, or set url in the config to the https:// address of a proxy"
	default:
		return ""
	}
}

// answersTo reports whether a Host header names this node. A page whose own name
// has been pointed at this address sends that name; no page can do so with an address.
func (p *people) answersTo(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	if _, err := netip.ParseAddr(name); err == nil || strings.EqualFold(name, "localhost") {
		return true
	}
	public, err := url.Parse(p.Gate.Policy().Config.URL)
	return name != "" && (err == nil && strings.EqualFold(public.Hostname(), name) || p.TLS != nil && p.TLS.covers(name))
}

// ownOrigin reports whether a request comes from one of this node's own pages, or from no page.
func (p *people) ownOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" || r.Header.Get("Sec-Fetch-Site") == "same-origin" {
		return true
	}
	public, err := url.Parse(p.Gate.Policy().Config.URL)
	return strings.EqualFold(origin, p.scheme()+"://"+r.Host) || err == nil && strings.EqualFold(origin, public.Scheme+"://"+public.Host)
}

// baseURL returns where people reach this node, with no slash at the end. The guard has checked the request's Host.
func (p *people) baseURL(r *http.Request) string {
	if public := p.Gate.Policy().Config.URL; public != "" {
		return strings.TrimRight(public, "/")
	}
	return p.scheme() + "://" + r.Host
}

// authenticate returns the person whose token a request to the API carries.
func (p *people) authenticate(r *http.Request) (identity.Actor, error) {
	token := door.Token(r)
	if p.Gate.Policy().Config.Identity != nil || account.IsKey(token) {
		return p.Accounts.Authenticate(r.Context(), token)
	} else if subtle.ConstantTimeCompare([]byte(token), []byte(p.localToken.Reveal())) == 1 {
		return identity.Local(), nil
	}
	return identity.Actor{}, fmt.Errorf("%w: send the token in the file %s of the node's state folder", api.ErrUnauthenticated, localTokenFile)
}
