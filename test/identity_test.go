package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
)

// An office is a node with a real identity provider, and a shop that knows people.
type office struct {
	*testbed.Project
	t      *testing.T
	op     *idp.Provider
	shop   *idp.Resource
	server *testbed.Server
	config string
}

const officeConfig = `version: 1
%s  revalidate: %s
roles:
  support: ["group:support", owner@example.com]
  admin: [ada@example.com]
servers:
  shop:
    url: %s
    trust: read-only
    auth: {exchange: {audience: shop, scope: "shop:read"}}
    tools:
      refund: {scope: "shop:refund"}
  stock:
    url: %[3]s
    trust: read-only
    auth: {client_credentials: {audience: shop, scope: "shop:stock"}}
agents:
  helper:
    roles: [support]
    command: [writ, call, shop_whoami]
    tools: ["shop_*", "stock_*"]
  other: {roles: [support]}
`

func supporter(name string) idp.Person { return idp.Person{Name: name, Groups: []string{"support"}} }

func newOffice(t *testing.T, revalidate string, env ...string) *office {
	o := &office{t: t, op: idp.Start(t, supporter("dana"), supporter("lee"), idp.Person{Name: "ada"})}
	o.shop = o.op.Resource("shop")
	o.config = fmt.Sprintf(officeConfig, o.op.Config(), revalidate, o.shop.URL)
	o.Project = testbed.New(t, o.config)
	o.Env = append(env, idp.Env)
	o.server = o.Serve("--log-level", "debug")
	return o
}

// signIn returns a person at their own machine, signed in.
func (o *office) signIn(name, flag string) *testbed.Project {
	o.t.Helper()
	person := o.server.Visitor(o.t)
	said := person.Login(flag, func(link string) { o.op.Browse(http.DefaultClient, link, name) })
	testbed.Match(o.t, said, "signed in to .* as "+name+"@example.com")
	return person
}

// start asks for a run as a service does.
func (o *office) start(token, agent string) *testbed.Agent {
	o.t.Helper()
	a := &testbed.Agent{T: o.t, URL: o.server.URL}
	r := o.server.Request(o.t, token, "POST /api/v1/runs", `{"agent":"`+agent+`"}`)
	if r.Status != http.StatusOK || json.Unmarshal([]byte(r.Body), &a.Grant) != nil {
		o.t.Fatal(r)
	}
	return a
}

func (o *office) run(id string) api.Run {
	o.t.Helper()
	runs := testbed.Lines[api.Run](o.Project, "runs")
	return runs[slices.IndexFunc(runs, func(r api.Run) bool { return r.ID == id })]
}

func (o *office) awaitRevoked(a *testbed.Agent, reason string) {
	o.t.Helper()
	testbed.Eventually(o.t, "the run has ended", func() bool { return o.run(a.Run).Status != "running" })
	run := o.run(a.Run)
	testbed.Match(o.t, string(run.Status)+": "+run.Reason, "^revoked: .*"+reason)
	testbed.Match(o.t, a.Call("shop_whoami", "{}"), "the run has ended")
}

func TestEachToolGetsItsOwnScopeAndTokensAreCached(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	token := o.op.Token("dana")
	first, second := o.start(token, "helper"), o.start(token, "helper")
	for _, a := range []*testbed.Agent{first, second, first} {
		testbed.Match(t, a.Call("shop_whoami", "{}"), "^you are dana, with the scope shop:read$")
		testbed.Match(t, a.Call("shop_refund", "{}"), "^you are dana, with the scope shop:refund$")
		testbed.Match(t, a.Call("stock_whoami", "{}"), "^you are writ")
	}
	if n := o.op.Count("token-exchange"); n != 2 {
		t.Errorf("%d exchanges, want one for each scope", n)
	}
	testbed.Match(t, first.Call("shop_echo", "{}"), `^\[secret\]$`)
	o.Finished(first.Run, 7)
	testbed.Match(t, o.Run("audit", first.Run), `shop_whoami .* as dana@example.com \(token exchange\)`, `stock_whoami .* as writ \(client credentials\)`)
	if slices.Contains(o.shop.Seen(), token) {
		t.Error("the caller's token was passed upstream")
	}

	o.shop.Revoke()
	testbed.Match(t, first.Call("shop_whoami", "{}"), "^error: .*HTTP 401")
	testbed.Eventually(t, "a token that was turned down is replaced", func() bool { return strings.HasPrefix(first.Call("shop_whoami", "{}"), "you are dana") })

	// Whoever did not sign in has nothing to exchange, and gets nobody else's token.
	testbed.Match(t, o.Agent(o.server, "helper").Call("shop_whoami", "{}"), "^error: .*no token of theirs to exchange")

	// A wider scope is no part of a mandate that was accepted before it.
	o.Write("writ.yaml", strings.Replace(o.config, `scope: "shop:refund"`, `scope: "shop:everything"`, 1))
	o.Run("apply")
	first.Call("shop_refund", "{}") // may be turned down for the revoked token of this scope
	testbed.Match(t, first.Call("shop_refund", "{}"), "^error: .*start a new run")
}

func TestTenCallsWithAnExpiredTokenRefreshOnce(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) { refreshOnce(t, newOffice(t, "1h", "WRIT_DATABASE="+database)) })
}

func refreshOnce(t *testing.T, o *office) {
	nodes := []*testbed.Server{o.server, o.Serve()}
	const lifetime = 4 * time.Second
	o.op.Behave(idp.Habits{Lifetime: lifetime})
	dana := o.signIn("dana", "--browser")
	grant := dana.Grant("helper")
	for _, node := range nodes { // or their upkeep would refresh it in good time
		node.Stop()
	}
	time.Sleep(lifetime)
	before := o.op.Count("refresh_token")
	o.op.Behave(idp.Habits{Front: func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.FormValue("grant_type") == "refresh_token" {
			time.Sleep(time.Second) // so that the calls overlap
		}
		return false
	}})
	nodes = []*testbed.Server{o.Serve(), o.Serve()}
	var calls sync.WaitGroup
	for i := range 10 {
		calls.Go(func() {
			a := &testbed.Agent{T: t, Grant: grant, URL: nodes[i%2].URL}
			if got := a.Call([]string{"shop_whoami", "shop_refund"}[i/2%2], "{}"); !strings.HasPrefix(got, "you are dana") {
				t.Errorf("call %d: %s", i, got)
			}
		})
	}
	if calls.Wait(); o.op.Count("refresh_token")-before != 1 {
		t.Errorf("%d refreshes, want 1", o.op.Count("refresh_token")-before)
	}
}

// rewriteExchange has the provider's answers to token exchanges changed on their way.
func rewriteExchange(change func(r *http.Request, answer map[string]any)) idp.Habits {
	return idp.Habits{Front: func(w http.ResponseWriter, r *http.Request, provider http.Handler) bool {
		if !strings.HasSuffix(r.FormValue("grant_type"), "token-exchange") {
			return false
		}
		recorded, answer := httptest.NewRecorder(), map[string]any{}
		provider.ServeHTTP(recorded, r)
		_ = json.Unmarshal(recorded.Body.Bytes(), &answer) // a test sees that it is empty
		if change(r, answer); answer["error"] != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
		_ = json.MarshalWrite(w, answer)
		return true
	}}
}

func TestWhatAnExchangeReturnsIsChecked(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	token, elsewhere, alsoWrit := o.op.Token("dana"), o.op.Token("dana", "billing"), o.op.Token("dana", "shop", idp.Audience)
	a, listings := o.start(token, "helper"), len(o.shop.Seen())
	for want, change := range map[string]func(*http.Request, map[string]any){
		`asked for the audience "shop".* for \["billing"\]`: func(_ *http.Request, m map[string]any) { m["access_token"] = elsewhere },
		`asked for the audience "shop".* for \["writ"\]`:    func(r *http.Request, m map[string]any) { m["access_token"] = r.FormValue("subject_token") },
		`could act as the person at writ`:                   func(_ *http.Request, m map[string]any) { m["access_token"] = alsoWrit },
		`asked for an access token`: func(_ *http.Request, m map[string]any) {
			m["issued_token_type"] = "urn:ietf:params:oauth:token-type:id_token"
		},
		`invalid_target: no exchange of \[secret\]`: func(r *http.Request, m map[string]any) {
			m["error"], m["error_description"] = "invalid_target", "no exchange of "+r.FormValue("subject_token")
		},
	} {
		o.op.Behave(rewriteExchange(change))
		testbed.Match(t, a.Call("shop_whoami", "{}"), "^error: .*"+want)
	}
	for _, sent := range o.shop.Seen()[listings:] {
		if claims, err := o.op.Verify(sent); err != nil || claims.Subject != idp.ClientID {
			t.Errorf("after a failed exchange, the server was sent %+v, %v", claims, err)
		}
	}

	o.op.Behave(rewriteExchange(func(_ *http.Request, m map[string]any) { delete(m, "issued_token_type") }))
	testbed.Match(t, a.Call("shop_whoami", "{}"), "^you are dana")
	testbed.Eventually(t, "it has warned", func() bool { return strings.Contains(o.server.Log(), "left issued_token_type out") })
	o.Lacks(token, o.server.Log())
}

func TestARunEndsWithWhatItRestsOn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(o *office, dana *testbed.Project)
		reason string
	}{
		"the group": {func(o *office, _ *testbed.Project) { o.op.Put(idp.Person{Name: "dana"}) }, "lost the role support"},
		"the account": {func(o *office, dana *testbed.Project) {
			o.op.Put(idp.Person{Name: "dana", Groups: []string{"support"}, Disabled: true})
			testbed.Eventually(o.t, "dana is signed out", func() bool { return strings.Contains(dana.Try("runs").Stderr, "writ login") })
		}, "can no longer be refreshed"},
		"the sign-in": {func(_ *office, dana *testbed.Project) {
			dana.Run("logout")
			dana.Fails("writ login", "runs")
		}, "signed out"},
		"the policy": {func(o *office, _ *testbed.Project) {
			o.Write("writ.yaml", strings.Replace(o.config, `"group:support"`, "lee@example.com", 1))
			o.Run("apply")
		}, "may no longer start helper"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOffice(t, "1s")
			dana := o.signIn("dana", "--browser")
			run, lees := dana.Agent(o.server, "helper"), o.start(o.op.Token("lee"), "helper")
			testbed.Eventually(t, "the sign-in has been refreshed twice", func() bool { return o.op.Count("refresh_token") >= 2 })
			testbed.Match(t, run.Call("shop_whoami", "{}"), "^you are dana")
			c.change(o, dana)
			o.awaitRevoked(run, c.reason)
			testbed.Match(t, lees.Call("shop_whoami", "{}"), "^you are lee")
		})
	}
}

func TestARunOutlastsAnOutageButNotItsToken(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1s")
	lasting := o.signIn("dana", "--browser").Agent(o.server, "helper")
	o.op.Behave(idp.Habits{Lifetime: 6 * time.Second})
	brief, extended := o.start(o.op.Token("lee"), "helper"), o.start(o.op.Token("ada"), "helper")
	o.op.Behave(idp.Habits{})
	testbed.Match(t, o.server.Request(t, o.op.Token("ada"), "GET /api/v1/whoami", "").String(), "HTTP 200")
	o.op.Behave(idp.Habits{Front: func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	}})
	o.awaitRevoked(brief, "sign-in")
	testbed.Match(t, lasting.Call("shop_whoami", "{}"), "^error: .*identity provider is not available")
	o.op.Behave(idp.Habits{})
	testbed.Match(t, lasting.Call("shop_whoami", "{}"), "^you are dana")
	testbed.Match(t, extended.Call("shop_whoami", "{}"), "^you are ada")
}

func TestAServiceKeyStartsOneAgentUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	ada := o.signIn("ada", "--browser")
	ada.Fails("list them by name", "keys", "create", "helper", "--owner", "dana@example.com")
	key := testbed.Lines[api.NewKey](ada, "keys", "create", "helper", "--owner", "owner@example.com", "--expires", "30d")[0]
	adas := testbed.Lines[api.NewKey](ada, "keys", "create", "helper", "--owner", "ada@example.com")[0]
	o.Lacks(key.Token, ada.Run("keys"), ada.Run("investigate"))

	a := o.start(key.Token, "helper")
	testbed.Match(t, a.Call("stock_whoami", "{}"), "^you are writ")
	testbed.Match(t, a.Call("shop_whoami", "{}"), "^error: .*no token of theirs")
	testbed.Match(t, o.server.Request(t, key.Token, "POST /api/v1/runs", `{"agent":"other"}`).String(), "HTTP 403 .*starts only helper")
	testbed.Match(t, o.server.Request(t, key.Token, "GET /api/v1/runs/"+a.Run, "").String(), `HTTP 200 .*"method":"service"`)
	// A key has none of its owner's powers, even if that is an admin.
	testbed.Match(t, o.server.Request(t, adas.Token, "GET /api/v1/runs/"+a.Run, "").String(), "HTTP 404")
	testbed.Match(t, o.server.Request(t, adas.Token, "POST /api/v1/stop", `{"all":true}`).String(), "HTTP 403")

	ada.Run("keys", "revoke", key.ID)
	o.awaitRevoked(a, "key was revoked by ada@example.com")
	testbed.Match(t, o.server.Request(t, key.Token, "POST /api/v1/runs", `{"agent":"helper"}`).String(), "HTTP 401 .*revoked")
	testbed.Match(t, o.server.Request(t, key.Token+"0", "GET /api/v1/whoami", "").String(), "HTTP 401")
}

func TestARemoteApplyChangesThePolicyAndNotTheMachine(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	ada, dana := o.signIn("ada", "--device"), o.signIn("dana", "--browser")
	ada.Write("writ.yaml", o.config)
	testbed.Match(t, ada.Run("plan"), "no changes") // though her copy is in another folder

	// The policy before a change says who may make it.
	promoted := strings.Replace(o.config, "admin: [ada@example.com]", "admin: [dana@example.com]", 1)
	dana.Write("writ.yaml", promoted)
	dana.Fails("takes an admin", "apply")

	marker := o.Dir + "/ran"
	for key, config := range map[string]string{
		"servers.evil":         strings.Replace(o.config, "servers:\n", "servers:\n  evil: {command: [touch, "+marker+"]}\n", 1),
		"servers.shop":         strings.Replace(o.config, o.shop.URL, o.shop.URL+"/elsewhere", 1),
		"models.m":             o.config + "models:\n  m: {api: openai, url: '" + o.shop.URL + "', key: '${WRIT_CLIENT_SECRET}'}\n",
		"hooks.0":              o.config + "hooks:\n  - {name: h, command: [touch, " + marker + "]}\n",
		"agents.spy.mounts.0":  o.config + "  spy: {mounts: [" + o.Home + "]}\n",
		"agents.spy.env.PRIZE": o.config + "  spy: {env: {PRIZE: '${file:" + o.Home + "/.keep}'}}\n",
		"workspace":            o.config + "workspace: " + o.Home + "\n",
		"identity":             strings.Replace(o.config, "  revalidate:", "  name_claim: nickname\n  revalidate:", 1),
	} {
		ada.Write("writ.yaml", config)
		for _, command := range []string{"check", "apply"} {
			ada.Fails(key+": this change reaches the server's", command)
		}
	}
	if _, err := os.Stat(marker); err == nil {
		t.Error("a remote admin's program ran")
	}

	ada.Write("writ.yaml", promoted)
	testbed.Match(t, ada.Run("apply"), "applied policy")
	ada.Fails("takes an admin", "apply")
	testbed.Match(t, dana.Run("whoami"), "roles: admin, support")
	o.Write("writ.yaml", promoted)
	testbed.Match(t, o.Run("plan"), "no changes") // it means on the server what the same file there does

	dana.Write("writ.yaml", promoted+"  spy: {mounts: ["+o.Home+"]}\n")
	trusting := o.Serve("--trust-admins")
	dana.Env = append(dana.Env, "WRIT_API_TOKEN="+o.op.Token("dana"))
	testbed.Match(t, dana.Run("apply", "--server", trusting.URL), "applied policy")
}

func TestEveryCommandWorksThroughAServerOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	ada := o.signIn("ada", "--browser")
	ada.Write("writ.yaml", o.config)
	run := ada.Agent(o.server, "helper")
	testbed.Match(t, run.Call("shop_whoami", "{}"), "^you are ada")
	for _, command := range []string{
		"whoami", "check", "plan", "apply", "tools", "tools accept", "keys", "runs", "approvals", "incidents", "autonomy", "explain helper shop_whoami",
		"stop " + run.Run, "audit " + run.Run, "audit verify", "audit verify " + run.Run, "audit key", "audit checkpoint", "audit export " + run.Run,
		"investigate --run " + run.Run, "evidence", "learn helper", "undo " + run.Run, "stop --all", "resume --all",
	} {
		ada.Run(strings.Fields(command)...)
	}
	for _, command := range []string{"serve", "mcp helper", "store backup copy"} {
		ada.Fails("leave out --server", strings.Fields(command)...)
	}
	ada.Fails("you act as yourself", "runs", "--as", "dana@example.com")
	ada.Fails("starts with https://", "runs", "--server", "http://writ.example.com")
	if _, err := os.Stat(ada.State); err == nil {
		t.Error("a command made a store on the caller's machine")
	}
}

func TestAProposalRestsOnItsPersonUntilItIsCarriedOut(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1s")
	config := strings.Replace(o.config, `refund: {scope:`, `refund: {risk: write, scope:`, 1)
	config = strings.Replace(config, `"shop:stock"}}`, `"shop:stock"}}`+"\n    tools: {refund: {risk: write}}", 1)
	o.Write("writ.yaml", strings.Replace(config, "  helper:\n", "  helper:\n    autonomy: suggest\n", 1))
	o.Run("apply")
	ada, dana := o.signIn("ada", "--browser"), o.signIn("dana", "--browser")
	propose := func(a *testbed.Agent, tool string) string {
		id := approvalID.FindString(a.Call(tool, "{}"))
		testbed.Match(t, o.server.Request(t, o.op.Token("ada"), "POST /api/v1/runs/"+a.Run+"/finish", "").String(), "HTTP 200")
		return id
	}
	var ids [4]string
	for i, tool := range []string{"shop_refund", "shop_refund", "stock_refund", "stock_refund"} {
		ids[i] = propose(dana.Agent(o.server, "helper"), tool)
	}
	testbed.Match(t, ada.Run("approve", ids[0]), "you are dana, with the scope shop:refund")

	dana.Run("logout") // the node still has the token that it exchanged
	ada.Fails("dana@example.com, who must sign in first", "approve", ids[1])
	testbed.Match(t, ada.Run("approve", ids[2]), "you are writ")
	dana = o.signIn("dana", "--browser")
	testbed.Match(t, ada.Run("approve", ids[1]), "you are dana")

	o.op.Put(idp.Person{Name: "dana"})
	testbed.Eventually(t, "writ has heard", func() bool { return !strings.Contains(dana.Run("whoami"), "support") })
	ada.Fails("has lost the role support", "approve", ids[3])

	key := testbed.Lines[api.NewKey](ada, "keys", "create", "helper", "--owner", "owner@example.com")[0]
	id := propose(o.start(key.Token, "helper"), "stock_refund")
	ada.Run("keys", "revoke", key.ID)
	ada.Fails("key was revoked", "approve", id)
}
