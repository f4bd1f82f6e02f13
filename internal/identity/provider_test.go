package identity_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/testbed/idp"
)

var dana = idp.Person{Name: "dana", Groups: []string{"support"}, Tenant: "acme"}

func settings(op *idp.Provider) identity.Settings {
	return identity.Settings{Issuer: op.URL, Audience: idp.Audience, ClientID: idp.ClientID, ClientSecret: secret.New(idp.ClientSecret)}
}

func rejected(t *testing.T, err error, why string) {
	t.Helper()
	if !errors.Is(err, identity.ErrRejected) || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want a rejection that says %q", err, why)
	}
}

func TestSignInByBrowser(t *testing.T) {
	t.Parallel()
	op := idp.Start(t, dana)
	p := identity.NewProvider(settings(op))
	back := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) }))
	defer back.Close()
	browse := func() (identity.Attempt, url.Values) {
		attempt := identity.NewAttempt(back.URL + "/back")
		link, err := p.AuthorizationURL(t.Context(), attempt)
		if err != nil {
			t.Fatal(err)
		}
		_, query := op.Browse(http.DefaultClient, link, "dana")
		answer, _ := url.ParseQuery(query)
		return attempt, answer
	}

	attempt, answer := browse()
	actor, tokens, err := p.Redeem(t.Context(), attempt, answer)
	if err != nil || actor.Name != "dana@example.com" || !actor.Among([]string{"group:support"}) || tokens.Refresh.Reveal() == "" {
		t.Fatalf("got %+v, %v", actor, err)
	}
	_, _, err = p.Redeem(t.Context(), attempt, answer)
	rejected(t, err, "invalid_grant")

	for why, spoil := range map[string]func(*identity.Attempt){
		"answer belongs to another sign-in":   func(a *identity.Attempt) { a.State = "other" },
		"ID token belongs to another sign-in": func(a *identity.Attempt) { a.Nonce = "other" },
		"invalid_grant":                       func(a *identity.Attempt) { a.Verifier += "x" },
	} {
		attempt, answer := browse()
		spoil(&attempt)
		_, _, err := p.Redeem(t.Context(), attempt, answer)
		rejected(t, err, why)
	}
}

func TestOnlyAGoodTokenIsVerified(t *testing.T) {
	t.Parallel()
	op, other := idp.Start(t, dana), idp.Start(t, dana)
	p := identity.NewProvider(settings(op))
	verify := func(token string) error {
		_, err := p.Verify(t.Context(), secret.New(token))
		return err
	}
	good := op.Token("dana")
	if err := verify(good); err != nil {
		t.Fatal(err)
	}
	parts := strings.Split(good, ".")
	header := func(alg string) string { return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"` + alg + `"}`)) }
	rejected(t, verify(header("none")+"."+parts[1]+"."), "not signed with a public key")
	rejected(t, verify(header("HS256")+"."+parts[1]+"."+parts[2]), "not signed with a public key")
	rejected(t, verify(parts[0]+"."+strings.Split(op.Token("lee"), ".")[1]+"."+parts[2]), "not signed by a key")
	rejected(t, verify(other.Token("dana")), "not signed by a key")
	rejected(t, verify(op.Token("dana", "shop")), `for the audience ["shop"]`)
	op.Behave(idp.Habits{Lifetime: -time.Second})
	rejected(t, verify(op.Token("dana")), "expired")

	op.Behave(idp.Habits{Opaque: true})
	opaque := op.Token("dana")
	if err := verify(opaque); err != nil {
		t.Errorf("an opaque token: %v", err)
	}
	rejected(t, verify(op.Token("dana", "shop")), "for the audience")
	op.Put(idp.Person{Name: "dana", Disabled: true})
	rejected(t, verify(opaque), "does not know the token")

	s := settings(op)
	s.Issuer += "/"
	if err := identity.NewProvider(s).Check(t.Context()); err == nil || !strings.Contains(err.Error(), "must be exactly") {
		t.Errorf("another spelling of the issuer: %v", err)
	}
}

func TestARotatedKeyWithNoAlgIsFetchedOnce(t *testing.T) {
	t.Parallel()
	op, other := idp.Start(t, dana), idp.Start(t, dana)
	p := identity.NewProvider(settings(op))
	if err := p.Check(t.Context()); err != nil {
		t.Fatal(err)
	}
	op.Rotate()
	good, foreign := secret.New(op.Token("dana")), secret.New(other.Token("dana"))
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			if _, err := p.Verify(t.Context(), good); err != nil {
				t.Error(err)
			}
		})
	}
	if callers.Wait(); op.Count("/keys") != 2 {
		t.Errorf("the keys were fetched %d times, want once and once more", op.Count("/keys"))
	}
	start := time.Now()
	for range 50 {
		_, err := p.Verify(t.Context(), foreign)
		rejected(t, err, "not signed by a key")
	}
	if more := op.Count("/keys") - 2; more > 1+int(time.Since(start)/(5*time.Second)) {
		t.Errorf("unknown keys caused %d more fetches", more)
	}
}

func TestNamesAndTenants(t *testing.T) {
	t.Parallel()
	op := idp.Start(t, dana, idp.Person{Name: "mallory", Email: "dana@example.com", Unverified: true, Tenant: "acme"},
		idp.Person{Name: "drifter"}, idp.Person{Name: "olga", Groups: []string{"platform"}, Tenant: "acme"})
	s := settings(op)
	s.TenantClaim, s.AllTenants = "tenant", []string{"group:platform"}
	p := identity.NewProvider(s)
	for person, want := range map[string]string{"dana": "dana@example.com in acme", "mallory": "sub:mallory in acme", "olga": "olga@example.com in "} {
		if b, err := p.Verify(t.Context(), secret.New(op.Token(person))); err != nil || b.Actor.Name+" in "+b.Actor.Tenant != want {
			t.Errorf("%s is %+v, %v; want %s", person, b.Actor, err, want)
		}
	}
	_, err := p.Verify(t.Context(), secret.New(op.Token("drifter")))
	rejected(t, err, `no claim "tenant"`)
	if (identity.Actor{Name: "sub:aB"}).Is(identity.Actor{Name: "sub:Ab"}) {
		t.Error("subjects that differ by case pass for one person")
	}
}

func TestAnIDTokenMustBeWritsOwn(t *testing.T) {
	t.Parallel()
	op := idp.Start(t, dana)
	p := identity.NewProvider(settings(op))
	for addressed, why := range map[string]string{
		`"aud":"writ"`:                       "",
		`"aud":["writ","shop"],"azp":"writ"`: "",
		`"aud":["writ","shop"],"azp":"shop"`: "issued to another client",
		`"aud":["writ","shop"]`:              "other audiences too",
		`"aud":"shop"`:                       "for the audience",
	} {
		id := op.Sign(fmt.Sprintf(`{"iss":%q,"sub":"dana","exp":%d,%s}`, op.URL, time.Now().Add(time.Hour).Unix(), addressed))
		op.Behave(idp.Habits{Front: func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			if r.FormValue("device_code") == "" {
				return false
			}
			fmt.Fprintf(w, `{"access_token":"opaque","id_token":%q}`, id)
			return true
		}})
		if _, _, err := p.PollDevice(t.Context(), "code"); why != "" {
			rejected(t, err, why)
		} else if err != nil {
			t.Errorf("%s: %v", addressed, err)
		}
	}
}
