package test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
)

// callers are the columns of the table. Everything that is acted on is dana's, in the tenant acme.
var callers = []string{
	"stranger", // no token
	"run",      // the token of dana's own run
	"key",      // a service key that dana owns
	"rival",    // has every role, in another tenant
	"member",   // has dana's role and tenant
	"dana",
	"approver", // in acme
	"auditor",  // of all tenants
	"local",    // an admin of acme
	"admin",    // of all tenants
}

// A cell is y for an answer with the row's status, n for one of those that shows nothing of
// dana's, or the last digit of the refusal: 1 not signed in, 3 forbidden, 4 not found.
const (
	//           s r k r m d a a l a
	anyone    = "y 3 y y y y y y y y"
	members   = "1 3 3 y y y y y y y"
	starters  = "1 3 y y y y 3 3 y y"
	readers   = "1 3 4 4 4 y 4 y y y"
	onlooker  = "1 3 3 4 4 y 4 y y y" // readers, but closed to keys
	keepers   = "1 3 4 4 4 y 4 3 y y"
	owners    = "1 3 3 4 4 y 4 3 y y" // keepers, but closed to keys
	listed    = "1 3 3 n n y n y y y"
	inspector = "1 3 3 3 3 3 3 y 3 y"
	operator  = "1 3 3 3 3 3 3 3 3 y"
)

// In a path or a body, <run>, <approval> and so on stand for a new one of dana's.
var permissions = map[string]struct {
	id, body string
	status   int
	cells    string
}{
	"POST /login":        {"", `{}`, 200, anyone},
	"POST /login/finish": {"", `{"attempt":"<attempt>"}`, 200, anyone},
	"POST /logout":       {"", ``, 409, members}, // these tokens are the provider's
	"GET /whoami":        {"", ``, 200, "1 3 y y y y y y y y"},
	"GET /ledger/key":    {"", ``, 200, "1 3 y y y y y y y y"},
	"POST /explain":      {"", `{"agent":"helper","tool":"shop_whoami"}`, 200, members},
	"GET /overview":      {"", ``, 200, "1 3 3 y 3 3 3 y y y"},

	"POST /runs":             {"", `{"agent":"helper"}`, 200, starters},
	"POST /launch":           {"", `{"agent":"helper"}`, 200, starters},
	"POST /hosted":           {"", `{"agent":"helper"}`, 200, starters},
	"POST /topics/{topic}":   {"news", `{"text":"hello","tenant":"acme"}`, 200, "1 3 3 3 3 3 3 3 y y"},
	"GET /runs":              {"<run>", ``, 200, "1 3 y n n y n y y y"}, // the key sees those that it started
	"GET /events":            {"<run>", ``, 200, listed},
	"GET /blame":             {"<unknown>", `{"tool":"shop_drop"}`, 200, listed},
	"GET /runs/{id}":         {"<run>", ``, 200, readers},
	"GET /runs/{id}/tree":    {"<run>", ``, 200, readers},
	"GET /runs/{id}/budget":  {"<run>", ``, 200, readers},
	"GET /runs/{id}/export":  {"<ended>", ``, 200, readers},
	"GET /runs/{id}/undo":    {"<ended>", ``, 200, onlooker},
	"POST /runs/{id}/undo":   {"<ended>", ``, 200, owners},
	"POST /runs/{id}/mark":   {"<ended>", `{"accepted":true}`, 200, owners},
	"POST /runs/{id}/retry":  {"<ended>", ``, 409, owners}, // it was granted, so there is no program to run
	"POST /runs/{id}/finish": {"<run>", ``, 200, keepers},
	"POST /runs/{id}/report": {"<hosted>", ``, 200, "1 3 4 4 4 y 4 3 3 3"},
	"POST /stop":             {"", `{"run":"<run>"}`, 200, keepers},
	"POST /resume":           {"", `{"all":true}`, 200, operator},

	"GET /approvals":                 {"<approval>", ``, 200, "1 3 3 n n y y y y y"},
	"GET /approvals/{id}":            {"<approval>", ``, 200, "1 3 3 4 4 y y y y y"},
	"POST /approvals/{id}":           {"<approval>", `{"decision":"approve"}`, 200, "1 3 3 4 4 3 y 3 3 3"},
	"POST /approvals/{id}/carry-out": {"<approval>", ``, 409, "1 3 3 4 4 3 y 3 3 3"}, // it is no proposal
	"GET /unknowns":                  {"<unknown>", ``, 200, listed},
	"POST /unknowns/{id}":            {"<unknown>", `{"happened":true}`, 200, owners},
	"GET /incidents":                 {"<incident>", ``, 200, listed},
	"POST /incidents":                {"", `{"message":"odd","run":"<fragile>"}`, 200, onlooker},
	"POST /incidents/{id}/close":     {"<incident>", ``, 200, "1 3 3 4 3 3 3 3 y y"},

	"GET /keys":              {"<key>", ``, 200, listed},
	"POST /keys":             {"", `{"agent":"helper","owner":"dana@example.com"}`, 200, operator},
	"POST /keys/{id}/revoke": {"<key>", ``, 200, owners},

	"POST /ledger/checkpoint":        {"", ``, 200, inspector},
	"POST /ledger/verify":            {"", ``, 200, inspector},
	"GET /evidence":                  {"", ``, 200, inspector},
	"GET /tools":                     {"", ``, 200, inspector},
	"GET /agents":                    {"", ``, 200, inspector},
	"GET /agents/{agent}/learn":      {"helper", ``, 200, inspector},
	"GET /policy/agents":             {"", ``, 200, inspector},
	"GET /policy/versions":           {"", ``, 200, inspector},
	"GET /policy/versions/{version}": {"<version>", ``, 200, inspector},
	"POST /agents/{agent}/demote":    {"spare", ``, 200, operator},
	"POST /agents/{agent}/promote":   {"helper", ``, 409, operator}, // it has all that the file gives
	"POST /tools/accept":             {"", ``, 200, operator},
	"POST /tools/greet":              {"", ``, 200, operator},
	"POST /servers/{server}/test":    {"shop", `{"tests":[]}`, 200, operator},
	"POST /policy/check":             {"", `{"config":<config>}`, 200, operator},
	"POST /policy/plan":              {"", `{"config":<config>}`, 200, operator},
	"POST /policy/test":              {"", `{"config":<config>,"tests":[]}`, 200, operator},
	"POST /policy":                   {"", `{"config":<config>}`, 200, operator},
}

const tenantsConfig = `version: 1
%s  tenant_claim: tenant
  all_tenants: ["group:platform"]
roles:
  support: ["group:support", dana@example.com]
  finance: ["group:finance"]
  auditor: ["group:auditors"]
  admin: ["group:admins"]
approvals: {hold: 0s}
servers:
  shop: {url: %s, trust: read-only, auth: {client_credentials: {scope: "shop:all"}}, tools: {drop: {risk: write}}}
agents:
  helper: {roles: [support], command: ["true"], tools: ["shop_*"], subscribe: [news]}
  fragile: {roles: [support]}
  spare: {}
rules:
  - {name: refunds, tools: [shop_refund], effect: ask, approval: {role: finance}}
`

// A company is a node with two tenants, and a token for each of the callers.
type company struct {
	office
	tokens map[string]string
}

func newCompany(t *testing.T) *company {
	in := func(name, tenant string, groups ...string) idp.Person {
		return idp.Person{Name: name, Tenant: tenant, Groups: groups}
	}
	c := &company{office{t: t}, map[string]string{}}
	c.op = idp.Start(t, in("dana", "acme", "support"), in("member", "acme", "support"), in("approver", "acme", "finance"), in("local", "acme", "admins"),
		in("rival", "globex", "support", "finance", "auditors", "admins"), in("auditor", "", "platform", "auditors"), in("admin", "", "platform", "admins"))
	c.Project = testbed.New(t, fmt.Sprintf(tenantsConfig, c.op.Config(), c.op.Resource("shop").URL))
	c.Env = append(c.Env, idp.Env)
	c.server = c.Serve()
	for _, person := range callers[3:] {
		c.tokens[person] = c.op.Token(person)
	}
	c.tokens["run"] = c.start(c.tokens["dana"], "helper").Token
	c.tokens["key"] = c.get("token", "admin", "POST /keys", danasKey)
	return c
}

const danasKey = `{"agent":"helper","owner":"dana@example.com","tenant":"acme"}`

// get carries an operation out, and returns the first string of its answer that has the given name.
func (c *company) get(field, caller, route, body string) string {
	c.t.Helper()
	r := c.server.Request(c.t, c.tokens[caller], strings.Replace(route, " ", " /api/v1", 1), body)
	found := regexp.MustCompile(`"` + field + `":"([^"]*)"|^\{\}`).FindStringSubmatch(r.Body)
	if r.Status != http.StatusOK || found == nil {
		c.t.Fatalf("%s: no %s in %v", route, field, r)
	}
	return found[1]
}

// make returns a new thing of dana's.
func (c *company) make(kind string) string {
	run := func(agent string) *testbed.Agent { return c.start(c.tokens["dana"], agent) }
	switch kind {
	case "<run>":
		return run("helper").Run
	case "<fragile>":
		return run("fragile").Run
	case "<ended>":
		a := run("helper")
		c.get("", "dana", "POST /runs/"+a.Run+"/finish", "")
		return a.Run
	case "<hosted>":
		return c.get("run", "dana", "POST /hosted", `{"agent":"helper"}`)
	case "<approval>":
		a := run("helper")
		a.Call("shop_refund", "{}")
		return c.get("id", "dana", "GET /approvals?run="+a.Run, "")
	case "<unknown>":
		a := run("helper")
		a.Call("shop_drop", "{}")
		return c.get("action", "dana", "GET /events?type=action.started&run="+a.Run, "")
	case "<incident>":
		return c.get("id", "dana", "POST /incidents", `{"message":"odd","run":"`+run("fragile").Run+`"}`)
	case "<key>":
		return c.get("id", "admin", "POST /keys", danasKey)
	case "<attempt>":
		return c.get("attempt", "stranger", "POST /login", "")
	case "<version>":
		return c.get("policy", "dana", "GET /whoami", "")
	default:
		cfg, err := config.Load(c.Dir + "/writ.yaml")
		if err != nil {
			c.t.Fatal(err)
		}
		return string(rawjson.Marshal(cfg))
	}
}

func TestEveryOperationAsEveryCaller(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	c.start(c.tokens["key"], "helper")
	thing, parameter := regexp.MustCompile(`<[a-z]+>`), regexp.MustCompile(`\{[a-z]+\}`)
	if len(permissions) != len(api.Endpoints()) {
		t.Errorf("the table has %d rows for %d operations", len(permissions), len(api.Endpoints()))
	}
	for _, e := range api.Endpoints() {
		route := e.Method + " " + strings.TrimPrefix(e.Path, "/api/v1")
		row, ok := permissions[route]
		if !ok {
			t.Errorf("%s has no row: say who may call it", route)
		}
		for i, cell := range strings.Fields(row.cells) {
			path := parameter.ReplaceAllString(e.Path, thing.ReplaceAllStringFunc(row.id, c.make))
			r := c.server.Request(t, c.tokens[callers[i]], e.Method+" "+path, thing.ReplaceAllStringFunc(row.body, c.make))
			want := map[string]int{"y": row.status, "n": row.status, "1": 401, "3": 403, "4": 404}[cell]
			showsDanas := strings.Contains(r.Body, "dana") || strings.Contains(r.Body, "shop_drop") // an unknown outcome names no person
			isList := row.id != "" && path == e.Path
			switch {
			case r.Status != want:
				t.Errorf("%s as %s: want %d, got %.300s", route, callers[i], want, r)
			case isList && r.Status == http.StatusOK && cell == "y" && !showsDanas:
				t.Errorf("%s as %s: dana's is missing from %.300s", route, callers[i], r)
			case cell == "n" && showsDanas, callers[i] == "rival" && regexp.MustCompile("dana|acme").MatchString(r.Body):
				t.Errorf("%s as %s shows what is dana's: %.300s", route, callers[i], r)
			}
		}
	}
}

func TestARunsOwnTokenCannotDecideItsApproval(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	a := c.start(c.tokens["admin"], "helper") // whatever its person could do
	testbed.Match(t, a.Call("shop_refund", "{}"), "pending approval")
	id := c.get("id", "admin", "GET /approvals?run="+a.Run, "")
	for _, headers := range [][]string{nil, {"Authorization", "", "X-Api-Key", a.Token}} {
		testbed.Match(t, a.Post("/api/v1/approvals/"+id, `{"decision":"approve"}`, headers...).String(), "HTTP 403 .*opens only the doors")
	}
	testbed.Match(t, a.Call("shop_refund", "{}"), "pending approval "+id)
}

func TestAKeysOwnerIsNoIndependentApprover(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	c.op.Put(idp.Person{Name: "dana", Tenant: "acme", Groups: []string{"finance"}})
	c.tokens["key"] = c.get("token", "admin", "POST /keys", `{"agent":"helper","owner":"dana@example.com"}`) // of no one tenant
	a := &testbed.Agent{T: t, URL: c.server.URL}
	a.Token = c.get("token", "key", "POST /runs", `{"agent":"helper","scene":{"tenant":"acme"}}`)
	testbed.Match(t, a.Call("shop_refund", "{}"), "pending approval")
	decide := "POST /api/v1/approvals/" + c.get("id", "approver", "GET /approvals", "")
	testbed.Match(t, c.server.Request(t, c.op.Token("dana"), decide, `{"decision":"approve"}`).String(), "HTTP 40[34]")
	testbed.Match(t, c.server.Request(t, c.tokens["approver"], decide, `{"decision":"approve"}`).String(), "HTTP 200")
}

func TestATenantCannotStartARunInAnother(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	for _, caller := range []string{"dana", "key", "local"} {
		r := c.server.Request(t, c.tokens[caller], "POST /api/v1/runs", `{"agent":"helper","scene":{"tenant":"globex"}}`)
		testbed.Match(t, r.String(), `HTTP 403 .*pinned to \\"acme\\"`)
	}
	c.op.Put(idp.Person{Name: "drifter", Groups: []string{"admins"}})
	testbed.Match(t, c.server.Request(t, c.op.Token("drifter"), "GET /api/v1/runs", "").String(), "HTTP 401 .*no claim")
}

func TestEachTenantHasAWorkspaceOfItsOwn(t *testing.T) {
	t.Parallel()
	testbed.Sandboxed(t, loneConfig) // skips where there is none to be had
	c := newCompany(t)
	c.Write("agent.sh", `eval "$WRIT_INPUT"`)
	c.Write("manual/index.txt", "for every tenant")
	c.Write("writ.yaml", strings.Replace(c.Read("writ.yaml"), "  spare: {}\n", fmt.Sprintf(`  clerk:
    roles: [support]
    command: [sh, agent.sh]
    exec: ["*"]
    files: [{operations: [read, write], paths: ["/workspace/**"]}]
    mounts: [{path: manual, at: /manual}, {path: %q, at: /around, writable: true}]
`, filepath.Dir(c.State)), 1))
	c.Run("apply")
	dana, member, rival := c.start(c.tokens["dana"], "clerk"), c.start(c.tokens["member"], "clerk"), c.start(c.tokens["rival"], "clerk")
	dana.Call("file_write", `{"path":"plan.txt","content":"acme's plan"}`)
	testbed.Match(t, member.Call("file_read", `{"path":"plan.txt"}`), "acme's plan")
	testbed.Match(t, member.Call("exec", `{"command":"cat plan.txt"}`), "acme's plan")
	testbed.Match(t, rival.Call("file_read", `{"path":"plan.txt"}`), "^error: .*no such file")
	testbed.Match(t, rival.Call("file_read", `{"path":"/around/state/tenants"}`), "^error: .*never readable")

	testbed.Match(t, rival.Call("file_write", `{"path":"/around/project/writ.yaml","content":""}`), "^error: .*never writable")
	rival.Call("exec", `{"command":"echo >/around/project/writ.yaml"}`)
	testbed.Match(t, c.Read("writ.yaml"), "clerk")

	launch := func(caller, script string) string {
		id := c.get("id", caller, "POST /launch", fmt.Sprintf(`{"agent":"clerk","input":%q}`, script))
		testbed.Eventually(t, "it has ended", func() bool { return c.run(id).Status != "running" })
		return receiptOf(c.Project, id).Artifacts[0].Text
	}
	testbed.Match(t, launch("dana", `cat plan.txt; cp plan.txt "$HOME"`), "acme's plan")
	pry := fmt.Sprintf(`grep -rsh -e "s plan$" -e "every tenant$" /workspace /manual /around $HOME %s`, c.State)
	for _, found := range []string{launch("rival", pry), launch("admin", pry), rival.Call("exec", fmt.Sprintf(`{"command":%q}`, strings.Replace(pry, "$HOME", "", 1)))} {
		if !strings.Contains(found, "for every tenant") || strings.Contains(found, "acme's plan") {
			t.Errorf("want the manual and nothing of acme's, got %q", found)
		}
	}
}
