package identity

import (
	"net/netip"
	"net/url"
)

// Loopback reports whether a URL names this machine.
func Loopback(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return address.IsLoopback() || u.Hostname() == "localhost"
}

// Confidential reports whether a token may be sent to a URL: it is HTTPS, or stays on this machine.
func Confidential(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && (u.Scheme == "https" || u.Scheme == "http" && Loopback(u))
}
