package policy

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// The web door's tools. The proxy makes the last two, which rules can name but agents never see.
const (
	WebFetch   = "web_fetch"
	WebRequest = "web_request"
	WebTunnel  = "web_tunnel"
)

const urlProperty = `"url":{"type":"string","minLength":1,"maxLength":16384}`

func hasHosts(g config.Grants) bool { return len(g.Hosts) > 0 }

var webTools = []*builtin{{
	name: WebFetch, door: action.Web, risk: action.Read, granted: hasHosts, judge: judgeURL,
	description: "Fetch a URL on a granted host, and give its text. A long page comes in parts.",
	schema:      object(`"url"`, urlProperty, `"offset":{"type":"integer","minimum":0,"maximum":1000000000,"description":"The first byte of the text to give."}`),
}, {
	name: WebRequest, door: action.Web, risk: action.Write, hidden: true, granted: hasHosts, judge: judgeURL,
	description: "An HTTP request through the proxy.",
	schema:      object(`"method","url"`, `"method":{"type":"string"}`, urlProperty, `"body":{"type":"string"}`),
	risks:       func(config.Grants) []action.Risk { return []action.Risk{action.Read, action.Write} },
}, {
	name: WebTunnel, door: action.Web, risk: action.Write, hidden: true, granted: hasHosts,
	description: "A connection through the proxy. writ cannot see what passes in it.",
	schema:      object(`"host"`, `"host":{"type":"string","maxLength":300}`),
	judge: func(s *seat, r *request, g *grant) {
		g.object = r.text("host")
		target, err := ParseTarget(g.object, 0)
		s.judgeTarget(g, target, err)
	},
}}

func judgeURL(s *seat, r *request, g *grant) {
	if g.object = r.text("url"); r.text("body") == "" && slices.Contains([]string{"GET", "HEAD"}, r.text("method")) {
		g.risk = action.Read
	}
	_, target, err := ParseURL(g.object)
	s.judgeTarget(g, target, err)
}

func (s *seat) judgeTarget(g *grant, target Target, err error) {
	if err != nil {
		g.Ruling = Ruling{Rule: BySchema, Reason: "the address is not valid", Detail: err.Error()}
	} else if !target.Among(s.agent.Hosts) {
		g.Ruling = denied(ByHosts, "not among %s's hosts", s.terms.Agent)
		g.Detail = target.String()
	}
}

// A Target is a host, in lower case and with no final dot, and a port.
type Target struct {
	Host string
	Port uint16
}

func (t Target) String() string { return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port))) }

// hostName ends in a label that starts with a letter, since resolvers read 0x7f.1 as an address.
var hostName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`)

// ParseTarget reads HOST:PORT. The port may be left out if there is a usual one.
func ParseTarget(text string, usual uint16) (Target, error) {
	host, port, err := splitPort(text)
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if ip, ipErr := netip.ParseAddr(host); ipErr == nil && ip.Zone() == "" {
		host = ip.Unmap().String()
	} else if !hostName.MatchString(host) {
		err = errors.New("a host is an IP address, or a name in ASCII (punycode)")
	}
	if port = cmp.Or(port, usual); err == nil && port == 0 {
		err = errors.New("it needs a port")
	}
	return Target{host, port}, err
}

func splitPort(text string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), 0, nil
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || n == 0 {
		return host, 0, errors.New("a port is a number from 1 to 65535")
	}
	return host, uint16(n), nil
}

// ParseURL reads a URL that the web door can fetch.
func ParseURL(text string) (*url.URL, Target, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil {
		return nil, Target{}, errors.New("a URL starts with https:// or http://, and has no user or password")
	}
	target, err := ParseTarget(u.Host, map[string]uint16{"http": 80, "https": 443}[u.Scheme])
	return u, target, err
}

// Among reports whether an entry grants the target.
func (t Target) Among(hosts []config.Host) bool { return t.entry(hosts) != nil }

// entry returns the most specific entry that grants the target, or nil.
func (t Target) entry(hosts []config.Host) (best *config.Host) {
	for i, h := range hosts {
		if t.matches(h.Host) && (best == nil || moreSpecific(h.Host, best.Host) > 0) {
			best = &hosts[i]
		}
	}
	return best
}

func (t Target) matches(entry string) bool {
	host, port, err := splitPort(strings.ToLower(entry))
	if err != nil || port != t.Port && (port != 0 || t.Port != 80 && t.Port != 443) {
		return false
	}
	if ip, err := netip.ParseAddr(t.Host); err == nil {
		network, _ := netip.ParsePrefix(host)
		granted, _ := netip.ParseAddr(host)
		return granted.Unmap() == ip || network.Contains(ip) || host == "*" && IsPublic(ip)
	}
	return config.Glob(strings.TrimSuffix(host, "."), t.Host)
}

// Auth returns the credential that all the grants give the target, if they give the same.
func (t Target) Auth(grants []config.Grants) (auth config.HostAuth) {
	for i, g := range grants {
		entry := t.entry(g.Hosts)
		if entry == nil || i > 0 && !entry.Auth.Equal(auth) {
			return config.HostAuth{}
		}
		auth = entry.Auth
	}
	return auth
}

// MayDial reports whether a granted target may be reached at the address that its
// name resolved to. One that is not public must be granted itself, by all the grants.
func (t Target) MayDial(ip netip.Addr, grants []config.Grants) bool {
	ip = ip.Unmap().WithZone("")
	return IsPublic(ip) || !slices.ContainsFunc(grants, func(g config.Grants) bool {
		named := t.entry(g.Hosts)
		byName := t.Host == "localhost" && ip.IsLoopback() && named != nil && !strings.Contains(named.Host, "*")
		return !byName && Target{ip.String(), t.Port}.entry(g.Hosts) == nil
	})
}

// IsPublic reports whether an address is one of the internet's.
func IsPublic(ip netip.Addr) bool {
	ip = ip.Unmap()
	if bytes := ip.As16(); netip.MustParsePrefix("64:ff9b::/96").Contains(ip) { // NAT64 reaches the address within
		ip = netip.AddrFrom4([4]byte(bytes[12:]))
	}
	reserved := []string{"0.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "2001::/32", "2002::/16"}
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && (ip.Is4() || netip.MustParsePrefix("2000::/3").Contains(ip)) &&
		!slices.ContainsFunc(reserved, func(network string) bool { return netip.MustParsePrefix(network).Contains(ip) })
}
