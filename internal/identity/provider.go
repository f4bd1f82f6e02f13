package identity

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/writ/writ/internal/secret"
)

// Errors that callers tell apart.
var (
	// ErrRejected says that a token or a grant is no good. Trying it again will not help.
	ErrRejected = errors.New("not signed in")
	// ErrUnavailable says that the provider gave no usable answer. It may give one later.
	ErrUnavailable = errors.New("the identity provider is not available")
)

const (
	// documentLifetime is how soon a withdrawn key, or a moved endpoint, takes effect.
	documentLifetime = 10 * time.Minute
	// retryPause keeps a provider that is down from being asked for every request.
	retryPause = time.Second
)

// Settings describe an OpenID Connect provider, and how to read its claims.
type Settings struct {
	Issuer string
	// Audience is what an access token for writ must be addressed to.
	Audience string
	// ClientID is writ's client at the provider. ClientSecret is empty for a public one.
	ClientID     string
	ClientSecret secret.Secret
	// Scopes are asked for at sign-in, beside openid. Nil means the usual ones that the provider supports.
	Scopes []string
	// NameClaim holds a person's name. If it is "", that is their verified e-mail address.
	NameClaim string
	// GroupsClaim holds their groups. If it is "", that is "groups".
	GroupsClaim string
	// TenantClaim, if it is not "", holds the tenant that they are confined to. Everyone
	// must have one, except those whom AllTenants lists by name or as group:NAME.
	TenantClaim string
	AllTenants  []string
}

// A Provider is an OpenID Connect provider. It finds its endpoints and keys when
// they are first needed, and is safe for use by many goroutines.
type Provider struct {
	Settings
	discovery document[endpoints]
	keys      *keyring
}

// NewProvider returns a provider without calling it.
func NewProvider(s Settings) *Provider { return &Provider{Settings: s, keys: newKeyring()} }

// endpoints is what writ reads of the discovery document.
type endpoints struct {
	Issuer        string   `json:"issuer"`
	Authorization string   `json:"authorization_endpoint"`
	Token         string   `json:"token_endpoint"`
	Keys          string   `json:"jwks_uri"`
	Device        string   `json:"device_authorization_endpoint"`
	UserInfo      string   `json:"userinfo_endpoint"`
	Introspection string   `json:"introspection_endpoint"`
	Revocation    string   `json:"revocation_endpoint"`
	Scopes        []string `json:"scopes_supported"`
	AuthMethods   []string `json:"token_endpoint_auth_methods_supported"`
}

func (p *Provider) endpoints(ctx context.Context) (*endpoints, error) {
	return p.discovery.get(nil, func() (*endpoints, error) {
		e := new(endpoints)
		if err := get(ctx, strings.TrimSuffix(p.Issuer, "/")+"/.well-known/openid-configuration", secret.Secret{}, e); err != nil {
			return nil, fmt.Errorf("%w: its discovery document could not be read; check identity.issuer (%s)", ErrUnavailable, detail(err))
		}
		if e.Issuer != p.Issuer {
			return nil, fmt.Errorf("%w: it calls itself %q; identity.issuer must be exactly that", ErrUnavailable, e.Issuer)
		}
		return e, nil
	})
}

// Check says whether the provider and its keys can be reached.
func (p *Provider) Check(ctx context.Context) error {
	_, err := p.keySet(ctx, nil)
	return err
}

// A document is something fetched from the provider, by one goroutine at a time.
type document[T any] struct {
	mu       sync.Mutex // guards the rest, and is held while fetching
	value    *T
	fetched  time.Time
	err      error
	failedAt time.Time
}

// get returns the document. It is fetched if it is old, or if outdated is not nil
// and says so. While the provider is down, the last one serves for an hour.
func (d *document[T]) get(outdated func(*T) bool, fetch func() (*T, error)) (*T, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	pause := retryPause
	if d.value != nil {
		pause = time.Minute // each try holds up requests that the last one could serve
	}
	due := d.value == nil || time.Since(d.fetched) > documentLifetime
	if due && time.Since(d.failedAt) > pause || d.value != nil && outdated != nil && outdated(d.value) {
		var value *T
		if value, d.err = fetch(); d.err == nil {
			d.value, d.fetched = value, time.Now()
		} else {
			d.failedAt = time.Now()
		}
	}
	if d.value == nil || d.err != nil && time.Since(d.fetched) > time.Hour {
		return nil, d.err
	}
	return d.value, nil
}
