// Package idp runs a real OpenID Connect provider, zitadel/oidc, on loopback for tests.
//
//	provider := idp.Start(t, idp.Person{Name: "dana", Groups: []string{"support"}})
//	p := testbed.New(t, "version: 1\n"+provider.Config()+"roles: {support: ['group:support']}\n")
//	p.Env = append(p.Env, idp.Env)
//
// dana is then dana@example.com. The sign-in page has a field input[name=person], for
// the short name, and one button. A browser fills that in; [Provider.Browse] does
// it without one. Any redirect URI on loopback is allowed. Refresh tokens are good once.
package idp

import (
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// writ's client at the provider, and the variable that [Provider.Config] takes its secret from.
const (
	ClientID     = "writ"
	ClientSecret = "dummy-client-secret"
	Audience     = "writ"
	Env          = "WRIT_CLIENT_SECRET=" + ClientSecret
)

// A Person has an account. Name is their subject, and Name@example.com their address unless Email gives one.
type Person struct {
	Name, Email string
	Groups      []string
	// Tenant is the claim "tenant".
	Tenant string
	// Unverified says that nobody checked the address, and Disabled that their tokens are no longer honoured.
	Unverified, Disabled bool
}

// Habits are how the provider behaves. The zero Habits are ordinary.
type Habits struct {
	// Lifetime is that of access tokens. The default is an hour.
	Lifetime time.Duration
	// Opaque access tokens are no JWTs.
	Opaque bool
	// Front, if set, gets each request first, and says whether it has answered.
	Front func(w http.ResponseWriter, r *http.Request, provider http.Handler) bool
}

// A Provider is a running provider. URL is its issuer.
type Provider struct {
	URL string
	t   testing.TB
	op  *op.Provider

	mu       sync.Mutex // guards the rest
	habits   Habits
	people   map[string]Person
	keys     []*key
	requests map[string]*request // by id, by code and by refresh token
	devices  map[string]*op.DeviceAuthorizationState
	issued   map[string]issue
	counts   map[string]int
	secrets  []string
}

// Start runs a provider until the test ends.
func Start(t testing.TB, people ...Person) *Provider {
	t.Helper()
	server := httptest.NewUnstartedServer(nil)
	p := &Provider{URL: "http://" + server.Listener.Addr().String(), t: t, people: map[string]Person{}, requests: map[string]*request{},
		devices: map[string]*op.DeviceAuthorizationState{}, issued: map[string]issue{}, counts: map[string]int{}}
	p.Put(people...)
	p.Rotate()
	config := &op.Config{CodeMethodS256: true, GrantTypeRefreshToken: true,
		DeviceAuthorization: op.DeviceAuthorizationConfig{Lifetime: 5 * time.Minute, PollInterval: time.Second, UserFormPath: "/device", UserCode: op.UserCodeBase20}}
	rand.Read(config.CryptoKey[:])
	var err error
	if p.op, err = op.NewProvider(config, storage{Provider: p}, op.StaticIssuer(p.URL), op.WithAllowInsecure(), op.WithLogger(slog.New(slog.DiscardHandler))); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/", p.op)
	mux.HandleFunc("/login", p.serveLogin)
	mux.HandleFunc("/device", p.serveLogin)
	server.Config.Handler = p.watch(mux)
	server.Start()
	t.Cleanup(server.Close)
	return p
}

// Config returns the identity block of a writ.yaml. Lines indented by two spaces that follow it belong to it.
func (p *Provider) Config() string {
	return fmt.Sprintf("identity:\n  issuer: %s\n  audience: %s\n  client_id: %s\n  client_secret: ${WRIT_CLIENT_SECRET}\n", p.URL, Audience, ClientID)
}

// Put adds or replaces people.
func (p *Provider) Put(people ...Person) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, person := range people {
		p.people[person.Name] = person
	}
}

// Behave sets the provider's habits.
func (p *Provider) Behave(h Habits) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.habits = h
}

func (p *Provider) behaviour() Habits {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.habits
}

// serveLogin is the page at which a person says who they are. It takes their word for it.
func (p *Provider) serveLogin(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprint(w, `<!doctype html><title>Sign in</title><form method="post"><input name="person"><button>Sign in</button></form>`)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	name, id := r.FormValue("person"), r.FormValue("id")
	if person, known := p.people[name]; !known || person.Disabled {
		http.Error(w, "no such person", http.StatusForbidden)
	} else if device := p.devices[r.FormValue("user_code")]; device != nil {
		device.Subject, device.Done, device.AuthTime = name, true, time.Now()
		fmt.Fprint(w, "signed in")
	} else if request := p.requests[id]; request != nil {
		request.subject, request.authTime = name, time.Now()
		http.Redirect(w, r, p.URL+"/authorize/callback?id="+id, http.StatusSeeOther)
	} else {
		http.NotFound(w, r)
	}
}

// Browse opens a link that leads to the sign-in page, signs a person in, and follows
// where that leads. It returns the last page. A browser with a cookie jar keeps what was set.
func (p *Provider) Browse(browser *http.Client, link, person string) (status int, page string) {
	p.t.Helper()
	resp, err := browser.Get(link)
	if err == nil {
		_ = resp.Body.Close()
		resp, err = browser.PostForm(resp.Request.URL.String(), url.Values{"person": {person}})
	}
	if err != nil {
		p.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // a test sees that it is cut short
	return resp.StatusCode, string(body)
}

// Token returns an access token that a person got through some other application. The default audience is writ's.
func (p *Provider) Token(person string, audience ...string) string {
	p.t.Helper()
	return p.TokenFrom("app", person, audience...)
}

// TokenFrom is [Provider.Token] for an application with the given client id.
func (p *Provider) TokenFrom(clientID, person string, audience ...string) string {
	p.t.Helper()
	if audience == nil {
		audience = []string{Audience}
	}
	app, r := client{p, clientID}, &request{subject: person, audience: audience}
	token, _, _, err := op.CreateAccessToken(op.ContextWithIssuer(p.t.Context(), p.URL), r, app.AccessTokenType(), p.op, app, "")
	if err != nil {
		p.t.Fatal(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.secrets = append(p.secrets, token)
	return token
}

// Verify does what a server does with the token that it is sent.
func (p *Provider) Verify(token string) (*oidc.AccessTokenClaims, error) {
	ctx := op.ContextWithIssuer(p.t.Context(), p.URL)
	return op.VerifyAccessToken[*oidc.AccessTokenClaims](ctx, token, p.op.AccessTokenVerifier(ctx))
}
