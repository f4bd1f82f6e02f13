// Package identity says who a person is, and how writ knows.
package identity

import (
	"os"
	"os/user"
	"strconv"
	"strings"
)

// A Method is how a person was identified.
type Method string

// The methods.
const (
	OS       Method = "os"       // opened the store as this operating-system user, and so is its admin
	Asserted Method = "asserted" // a name that such a user gave with --as
	OIDC     Method = "oidc"     // showed a token of the configured issuer
	Service  Method = "service"  // owns the service key that was shown
)

// An Actor is a person on whose authority something happens. The zero Actor is nobody.
type Actor struct {
	Name    string   `json:"name"`
	Method  Method   `json:"method"`
	Issuer  string   `json:"issuer,omitempty"`
	Subject string   `json:"subject,omitempty"`
	Groups  []string `json:"groups,omitempty"`
	// Tenant confines the person to runs whose scene has that tenant.
	Tenant string `json:"tenant,omitempty"`
}

// Local returns the operating-system user.
func Local() Actor {
	name := "uid-" + strconv.Itoa(os.Getuid())
	if u, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		name = u.Username
	}
	return Actor{Name: name, Method: OS}
}

// Is reports whether a and o are the same person.
func (a Actor) Is(o Actor) bool {
	if a.Subject != "" && a.Subject == o.Subject && a.Issuer == o.Issuer {
		return true
	}
	return a.Name != "" && a.Tenant == o.Tenant && a.Key() == o.Key()
}

// Key is the same for every spelling of the person's name.
func (a Actor) Key() string {
	// Only ASCII is folded, or the Kelvin sign would pass for a K.
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, a.Name)
}

// Named reports whether name is the person's, in any case.
func (a Actor) Named(name string) bool { return a.Is(Actor{Name: name, Tenant: a.Tenant}) }

// How describes the identification, as in "oidc, https://id.example.com".
func (a Actor) How() string {
	if a.Issuer == "" {
		return string(a.Method)
	}
	return string(a.Method) + ", " + a.Issuer
}
