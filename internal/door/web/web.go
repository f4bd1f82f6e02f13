// Package web is the door to the web: an HTTP proxy with CONNECT, local URLs at
// which it adds a host's credential, and the web_fetch tool.
package web

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/secret"
)

// A Door serves the proxy, and carries out web_fetch.
type Door struct {
	Gate *gate.Gate

	// Runs share no connections, since each may dial other addresses.
	transports gate.PerRun[*http.Transport]
	uploads    gate.Turns
}

// A route is the way to a target, as it was checked.
type route struct {
	policy.Target
	addresses []netip.Addr
	// credential holds the headers to add.
	credential http.Header
}

// find resolves a granted target. Only the addresses that it returns are dialled,
// so a name cannot resolve to one thing for the check and another for the connection.
func find(ctx context.Context, target policy.Target, grants []config.Grants) (*route, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", target.Host)
	if err != nil {
		return nil, &action.Refusal{Cause: action.Unavailable, Rule: policy.ByHosts, Reason: "the name does not resolve", Detail: target.Host}
	}
	addresses = slices.DeleteFunc(addresses, func(ip netip.Addr) bool { return !target.MayDial(ip, grants) })
	if len(addresses) == 0 {
		return nil, &action.Refusal{Rule: policy.ByHosts, Detail: target.Host,
			Reason: "the name resolves to a private, loopback or link-local address, which must be granted itself"}
	}
	return &route{Target: target, addresses: addresses}, nil
}

func (r *route) dial(ctx context.Context) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: max(3*time.Second, 20*time.Second/time.Duration(len(r.addresses)))}
	for _, ip := range r.addresses {
		if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(ip.Unmap(), r.Port).String()); err == nil {
			break
		}
	}
	return conn, err
}

func (r *route) isLocal() bool {
	return !slices.ContainsFunc(r.addresses, func(ip netip.Addr) bool { return !ip.Unmap().IsLoopback() })
}

// route finds the way to a URL that has been judged, and says whose credential goes with it.
func (d *Door) route(ctx context.Context, run *gate.Run, address string) (u *url.URL, r *route, whose string, err error) {
	u, target, err := policy.ParseURL(address)
	grants := run.Judge().Grants()
	if err == nil {
		r, err = find(ctx, target, grants)
	}
	auth := target.Auth(grants)
	if err != nil || !auth.Given() || u.Scheme != "https" && !r.isLocal() {
		return u, r, "", err
	}
	var errs []error
	resolve := func(t secret.Template) string {
		value, err := d.Gate.Vault.Resolve(run.Lineage()[0].Policy.Config.Dir(), t)
		errs = append(errs, err)
		return value.Reveal()
	}
	r.credential = http.Header{}
	for name, value := range auth.Headers {
		r.credential.Set(name, resolve(value))
	}
	if auth.Bearer != "" {
		r.credential.Set("Authorization", "Bearer "+resolve(secret.Template(auth.Bearer)))
	} else if auth.Password != "" {
		pair := base64.StdEncoding.EncodeToString([]byte(auth.User + ":" + resolve(secret.Template(auth.Password))))
		d.Gate.Vault.Learn(pair, time.Time{})
		r.credential.Set("Authorization", "Basic "+pair)
	}
	return u, r, "key: " + target.Host, errors.Join(errs...)
}

type routeKey struct{}

func newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return ctx.Value(routeKey{}).(*route).dial(ctx)
		},
		ForceAttemptHTTP2: true, TLSHandshakeTimeout: 20 * time.Second, ResponseHeaderTimeout: 5 * time.Minute,
		IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: 16, MaxResponseHeaderBytes: 1 << 20,
	}
}

// send makes one request along a route. It follows no redirect.
func (d *Door) send(run *gate.Run, r *route, req *http.Request) (*http.Response, error) {
	for name, values := range r.credential {
		req.Header[name] = values
	}
	return d.transports.Of(run, newTransport).RoundTrip(req.WithContext(context.WithValue(req.Context(), routeKey{}, r)))
}

func outcomeOf(resp *http.Response) (outcome action.Outcome, note string) {
	if outcome = action.OK; resp.StatusCode >= 400 {
		outcome = action.Failed
	}
	return outcome, fmt.Sprintf("status %d", resp.StatusCode)
}
