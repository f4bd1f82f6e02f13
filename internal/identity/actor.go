// Package identity says who a person is, and how writ knows.
//
// An [Actor] is a person. A [Provider] is an OpenID Connect provider: it signs people
// in, verifies the tokens that callers show, and exchanges them for upstream ones.
// It stores nothing; package account does that.
package identity

import (
	"os"
	"os/user"
	"slices"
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
	// Via is the id of the sign-in or service key through which they were identified. It is no secret.
	Via string `json:"via,omitempty"`
}

// subjectPrefix starts the name of a person for whom the provider vouches no other.
const subjectPrefix = "sub:"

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
	if strings.HasPrefix(a.Name, subjectPrefix) {
		return a.Name // two subjects may differ only by case
	}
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

// Among reports whether a list of members has the person, by name or as group:NAME.
func (a Actor) Among(members []string) bool {
	return slices.ContainsFunc(members, func(entry string) bool {
		if group, ok := strings.CutPrefix(entry, "group:"); ok {
			return slices.Contains(a.Groups, group)
		}
		return a.Named(entry)
	})
}

// How describes the identification, as in "oidc, https://id.example.com".
func (a Actor) How() string {
	if a.Issuer == "" {
		return string(a.Method)
	}
	return string(a.Method) + ", " + a.Issuer
}
