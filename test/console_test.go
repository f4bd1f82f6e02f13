package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

const financeDecides = noHold + "rules: [{name: two, tools: [bank_refund], effect: ask, approval: {role: finance, count: 2}}]\n"

// pageSays checks the page that a form led to.
func pageSays(t *testing.T, page testbed.Response, status int, patterns ...string) {
	t.Helper()
	if page.Status != status {
		t.Fatalf("HTTP %d, and not %d: %s", page.Status, status, page.Words())
	}
	testbed.Match(t, page.Words(), patterns...)
}

func (b *branch) request(id string) api.Approval {
	return testbed.Lines[api.Approval](b.Project, "approvals", id)[0]
}

func TestConsoleKeepsRequestsFromThoseWithoutTheRole(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", financeDecides)
	id := b.held("bank_refund", `{"to":"private-payee","amount":5}`)
	request, run := "/approvals/"+id, "/runs/"+b.grant.Run
	eve, dana := b.Visit(b.node, "--as", "eve"), b.Visit(b.node, "--as", "dana")
	for path, status := range map[string]int{
		"/": 200, "/approvals": 200, "/approvals?show=all": 200, "/runs": 200, "/runs?person=dana": 200, "/incidents": 200, "/frame": 200,
		request: 404, request + "/edit": 404, run: 404, run + "/undo": 404, run + "/export": 404,
		"/agents": 403, "/agents/teller": 403, "/tools": 403, "/tools/changes": 403, "/policy": 403,
	} {
		page := eve.Load(path)
		if text := page.Words(); page.Status != status || strings.Contains(text, "private-payee") || strings.Contains(text, "bank_refund") {
			t.Errorf("%s: HTTP %d %s", path, page.Status, text)
		}
	}
	for _, decision := range []string{"approve", "reject", "respond"} {
		pageSays(t, eve.Submit(request, "decision", decision, "version", "1", "message", "x"), 404)
		pageSays(t, dana.Submit(request, "decision", decision, "version", "1", "message", "x"), 403, `dana may not decide`)
	}
	pageSays(t, eve.Submit(request+"/edit", "version", "1", "argument-0", "eve", "argument-1", "5"), 404)
	pageSays(t, eve.Submit("/stop", "run", b.grant.Run, "back", "/runs"), 200, `not found`)
	pageSays(t, dana.Submit("/stop", "all", "true", "back", "/runs"), 200, `it takes an admin`)
	dana.Sees(request, `private-payee`, `not yours to decide`)
	b.node.Stranger(t).Sees(request, `^Sign in`)
	if r := b.request(id); r.State != "waiting" || len(r.Votes) > 0 || r.Version != 1 {
		t.Errorf("the request is now %+v", r)
	}
	b.Visit(b.node, "--as", "lee").Sees("/approvals", `Needs your decision bank_refund`)
}

func TestConsoleFormsAreBound(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", financeDecides+"limits: [{name: cap, tools: [bank_refund], sum: args.amount, max: 100}]\n")
	const asked = `{"to":"a\u202e\r\n","amount":5,"ref":"\nx","order":9007199254740995}`
	id := b.held("bank_refund", asked)
	request, lee, sam := "/approvals/"+id, b.Visit(b.node, "--as", "lee"), b.Visit(b.node, "--as", "sam")

	page := lee.Load(request)
	testbed.Match(t, page.Header.Get("Content-Security-Policy"), `default-src 'none'`, `script-src 'self';`, `frame-ancestors 'none'`)
	approve := url.Values{"decision": {"approve"}, "version": {"1"}}
	pageSays(t, lee.Send("POST", request, approve), 403, `load the page again`)
	approve.Set("token", sam.Load(request).Field("token"))
	pageSays(t, lee.Send("POST", request, approve), 403, `load the page again`)
	approve.Set("token", page.Field("token"))
	pageSays(t, lee.Send("POST", request, approve, "Sec-Fetch-Site", "same-site"), 403)
	pageSays(t, lee.Send("POST", request, approve, "Origin", "https://elsewhere.example.com"), 403)
	pageSays(t, lee.Submit(request, "decision", "approve"), 400, `which version`)
	pageSays(t, lee.Submit(request, "decision", "approve", "version", "0"), 400, `which version`)

	edit := func(amount string) testbed.Response { // as a browser sends the form
		return sam.Submit(request+"/edit", "version", "1", "argument-0", `"a\u202e\r\n"`, "argument-1", amount, "argument-2", "\r\nx", "argument-3", "9007199254740995")
	}
	pageSays(t, edit("1,5"), 400, `must be a number`)
	pageSays(t, edit(`"five"`), 403, `amount`)
	refused := edit("500")
	pageSays(t, refused, 403, `the limit of 100`)
	testbed.Match(t, refused.Body, `value="500"`)
	pageSays(t, sam.Submit(request+"/edit?as=json", "version", "1", "json", `{"amount":1,"amount":2}`), 400, `must be a JSON object`)
	pageSays(t, edit("50"), 200, `counted. It still needs 1`)
	pageSays(t, edit("60"), 200, `has changed since it was shown`)

	pageSays(t, lee.Submit(request, "decision", "respond", "version", "1", "message", "my draft"), 409, `has changed since it was shown`, `my draft`)
	pageSays(t, lee.Send("POST", request, approve), 409, `has changed since it was shown`)
	b.refused("bank_refund", asked, `pending approval`)
	pageSays(t, lee.Submit(request, "decision", "approve", "version", "2"), 200, `Approved\.`)
	b.runs("bank_refund", asked)
	if sent := string(b.bank.Calls("refund")[0].Args.Bytes()); sent != strings.NewReplacer(":5,", ":50,", `\u202e`, "\u202e").Replace(asked) {
		t.Errorf("the bank got %s", sent)
	}
}

func TestConsoleSessionsSpanNodes(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		b := newBranch(t, database, noHold)
		other, link := b.Serve(), strings.TrimPrefix(printedLink(t, b.node), b.node.URL)
		first, second := other.Stranger(t), b.node.Stranger(t)
		first.Sees(link, `^Overview`)
		second.Sees(link, `has been used`)
		first.URL = b.node.URL
		first.Sees("/runs", `teller`)
		b.Lacks(strings.TrimPrefix(link, "/signin/link?code="))

		address, _ := url.Parse(b.node.URL)
		second.Jar.SetCookies(address, first.Jar.Cookies(address))
		second.Sees("/runs", `teller`)
		first.URL = other.URL
		pageSays(t, first.Submit("/signout"), 200, `You are signed out`)
		second.Sees("/runs", `^Sign in`)
		pageSays(t, second.Send("POST", "/stop", url.Values{"all": {"true"}}), 200, `nothing was done`)
	})
}

func TestConsoleSessionsEndWithTheSignIn(t *testing.T) {
	t.Parallel()
	ada := idp.Person{Name: "ada", Groups: []string{"ops"}}
	provider := idp.Start(t, ada)
	const roles = "version: 1\nroles: {admin: ['group:ops']}\n"
	p := testbed.New(t, roles)
	p.Env = []string{idp.Env}
	one, two := p.Serve(), p.Serve()
	local := p.Visit(one)
	p.Write("writ.yaml", roles+provider.Config()+"  revalidate: 100ms\n")
	p.Run("apply")
	signedOut := func(v *testbed.Visitor) func() bool {
		return func() bool { return strings.Contains(v.Load("/runs").Words(), "Continue with 127.0.0.1") }
	}
	testbed.Eventually(t, "a link no longer counts", signedOut(local))
	testbed.Eventually(t, "the other node has the policy", signedOut(two.Stranger(t)))
	p.Fails(`sign in at its provider`, "console")

	v := one.Stranger(t)
	v.CheckRedirect = func(r *http.Request, _ []*http.Request) error { // the provider's answer reaches the other node
		if r.URL.Path == "/signin/callback" {
			r.URL.Host = strings.TrimPrefix(two.URL, "http://")
		}
		return nil
	}
	for _, next := range []string{"//elsewhere.example.com/", "/agents"} {
		_, page := provider.Browse(v.Client, one.URL+"/signin/start?next="+url.QueryEscape(next), "ada")
		testbed.Match(t, page, `<title>(Overview|Agents) `, `ada@example.com`)
	}
	one.Stranger(t).Sees("/signin/callback?code=x&state=y", `start again`)
	v.Sees("/policy", `in force`)

	provider.Put(idp.Person{Name: "ada"})
	testbed.Eventually(t, "she has lost the role", func() bool { return v.Load("/policy").Status == http.StatusForbidden })
	provider.Put(idp.Person{Name: "ada", Disabled: true})
	testbed.Eventually(t, "her session has ended", signedOut(v))
	v.URL = two.URL
	v.Sees("/runs", `^Sign in`)

	provider.Put(ada)
	provider.Browse(v.Client, one.URL+"/signin/start", "ada")
	pageSays(t, v.Submit("/signout"), 200, `You are signed out`)
	testbed.Match(t, p.Run("investigate", "--json"), `its person signed out`)
	for _, secret := range provider.Secrets() {
		p.Lacks(secret, one.Log(), two.Log())
	}
}

func TestConsoleActs(t *testing.T) {
	t.Parallel()
	mock := mockmcp.New("look", "drop")
	server := httptest.NewServer(mock)
	t.Cleanup(server.Close)
	p := testbed.New(t, `version: 1
approvals: {hold: 0s}
servers: {up: {url: "`+server.URL+`", trust: internal, tools: {look: {risk: write}, drop: {risk: write}}}}
agents:
  clerk: {tools: ["up_*", ask_human], files: [{operations: [write], paths: ["/workspace/*.txt"]}], limits: {calls: 50}}
  junior: {tools: ["up_*"], autonomy: suggest}
`)
	s := p.Serve()
	v, clerk := p.Visit(s), p.Agent(s, "clerk")
	run := "/runs/" + clerk.Run
	last := func() string {
		waiting := testbed.Lines[api.Approval](p, "approvals")
		return "/approvals/" + waiting[len(waiting)-1].ID
	}

	clerk.Call("ask_human", `{"question":"Which?"}`)
	pageSays(t, v.Submit(last(), "decision", "respond", "version", "1", "message", "第二个"), 200, `on its way`)
	testbed.Match(t, clerk.Call("ask_human", `{"question":"Which?"}`), `第二个`)
	p.Agent(s, "junior").Call("up_look", `{"at":1}`)
	pageSays(t, v.Submit(last(), "decision", "approve", "version", "1"), 200, `Approved and carried out. {"at":1}`, `executed`)

	clerk.Call("file_write", `{"path":"a.txt","content":"x"}`)
	clerk.Call("up_drop", `{}`)
	clerk.Call("up_nothing", `{}`)
	resolve := regexp.MustCompile(`/unknowns/a-\w+`).FindString(v.Load(run).Body)
	v.Sees("/incidents", `Whether up_drop had its effect`)
	pageSays(t, v.Submit(resolve, "happened", "false", "back", run), 200, `Resolved`, `failed, .*as found by`, `Calls 2 of 50`)
	testbed.Eventually(t, "the overview has counted", func() bool {
		return regexp.MustCompile(`Calls 3 .*Refusals 1 .*Average wait for approval \d`).MatchString(v.Load("/?span=month").Words())
	})

	pageSays(t, v.Submit("/stop", "all", "true", "back", "/"), 200, `Stopped 2 runs`, `Everything is stopped`)
	p.Fails(`stopped`, "grant", "clerk")
	pageSays(t, v.Submit("/resume", "all", "true"), 200, `New runs may start`)
	v.Sees(run+"/undo", `file_write .*to undo`, `Undo 1 change`)
	v.Submit(run + "/undo")
	testbed.Eventually(t, "it is undone", func() bool {
		return strings.Contains(v.Load(run+"/undo").Words(), "already undone") && p.Read("a.txt") == ""
	})
	pageSays(t, v.Submit(run+"/mark", "accepted", "false"), 200, `Marked as not accepted`)
	p.Write("run.jsonl", v.Load(run+"/export").Body)
	p.Write("key.txt", p.Run("audit", "key"))
	p.Run("audit", "verify", "--bundle", "run.jsonl", "--public-key", "key.txt")

	reported := v.Submit("/incidents", "run", clerk.Run, "message", "It went wrong.")
	v.Sees("/agents", `clerk held below limited`)
	pageSays(t, v.Submit(regexp.MustCompile(`/incidents/i-\w+/close`).FindString(reported.Body)), 200, `No incident is open`)
	pageSays(t, v.Submit("/agents/clerk/promote", "reason", "fixed"), 200, `in force is limited`)
	pageSays(t, v.Submit("/agents/clerk/demote"), 200, `in force is supervised`)

	mock.SetTools("look", "drop", "one")
	seen := v.Load("/tools/changes").Field("seen")
	mock.SetTools("look", "drop", "one", "two")
	pageSays(t, v.Submit("/tools/accept", "seen", seen, "name", "up_one"), 200, `changed again`, `2 tools`)
	pageSays(t, v.Submit("/tools/accept", "seen", v.Load("/tools/changes").Field("seen"), "name", "up_one"), 200, `Accepted 1 change`, `3 tools`)
	v.Sees(regexp.MustCompile(`/policy/\w+\?seq=\d+`).FindString(v.Load("/policy").Body), `in force`, `up_one.* widens`)

	pageSays(t, v.Submit("/explain", "agent", "junior", "tool", "up_look", "scene", "channel = mail\r\n"), 200, `Proposal`, `Grants .*allow`)
	pageSays(t, v.Submit("/explain", "agent", "junior", "tool", "up_look", "arguments", "{oops"), 400, `must be a JSON object`, `\{oops`)
}

func TestConsoleRetriesAndShowsAFamily(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `version: 1
agents:
  lead: {spawn: [aide], command: [writ, call, spawn, '{"agent": "aide", "input": "go"}']}
  aide: {command: [echo, "<b>done</b>"]}
`)
	p.Run("run", "lead")
	v, runs := p.Visit(p.Serve()), testbed.Lines[api.Run](p, "runs")
	child, root := "/runs/"+runs[0].ID, "/runs/"+runs[1].ID
	v.Sees(child, `Family lead r-\w+ succeeded aide r-\w+ succeeded`)
	v.Sees(root, `Retry Undo`, `sandbox verified`)
	pageSays(t, v.Submit(child+"/retry"), 200, `within its parent's mandate`)
	pageSays(t, v.Submit(root+"/retry"), 200, `This is the new run`, `as a retry of `+runs[1].ID)
	again := "/runs/" + testbed.Lines[api.Run](p, "runs", "--agent", "lead")[0].ID
	testbed.Eventually(t, "its output shows", func() bool { return strings.Contains(v.Load(again).Words(), "<b>done</b>") })
	v.Sees(again, `the agent's own account`)
}

func TestConsolePagesItsLists(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", noHold)
	for i := range 60 {
		b.held("bank_revoke", ref(i))
		b.runs("bank_balance", ref(i))
	}
	v, next := b.Visit(b.node), regexp.MustCompile(`rel="next" href="([^"]+)"`)
	for start, entries := range map[string]struct {
		marker string
		want   int
	}{"/approvals": {`class="row request"`, 60}, "/approvals?show=all": {`class="row request"`, 60}, "/runs/" + b.grant.Run: {`<details id="a-`, 120}} {
		first := v.Load(start).Body
		second := v.Load(strings.ReplaceAll(next.FindStringSubmatch(first)[1], "&amp;", "&")).Body
		if got := strings.Count(first+second, entries.marker); got != entries.want || next.MatchString(second) {
			t.Errorf("the two pages of %s list %d", start, got)
		}
	}
}

func TestConsoleKeepsTenantsApart(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		provider := idp.Start(t, idp.Person{Name: "lee", Tenant: "acme"}, idp.Person{Name: "ada", Tenant: "acme"}, idp.Person{Name: "sam"})
		b := &branch{Project: testbed.New(t, ""), bank: testbed.NewBank(t)}
		b.Env = []string{idp.Env, "WRIT_DATABASE=" + database}
		b.configure(financeDecides + provider.Config() + "  tenant_claim: tenant\n  all_tenants: [sam@example.com]\n")
		b.Write("writ.yaml", strings.Replace(b.Read("writ.yaml"), "[lee, sam]", "[lee@example.com, sam@example.com], auditor: [ada@example.com]", 1))
		b.node = b.Serve()
		for _, tenant := range []string{"acme", "globex"} {
			b.grant = b.Grant("teller", "--scene", "tenant="+tenant)
			b.runs("bank_balance", `{}`)
			b.held("bank_refund", `{"to":"refund-`+tenant+`"}`)
			b.held("bank_revoke", `{"to":"revoke-`+tenant+`"}`)
		}
		for person, want := range map[string]string{"lee": "[refund-acme]", "ada": "[refund-acme revoke-acme]", "sam": "[refund-acme refund-globex]"} {
			v := b.node.Stranger(t)
			provider.Browse(v.Client, b.node.URL+"/signin/start", person)
			if got := fmt.Sprint(regexp.MustCompile(`re\w+-(acme|globex)`).FindAllString(v.Load("/approvals").Words(), -1)); got != want {
				t.Errorf("%s sees %s, and not %s", person, got, want)
			}
			if person == "ada" {
				v.Sees("/", `Calls 1 `)
				pageSays(t, v.Load("/runs/"+b.grant.Run), 404)
			}
		}
	})
}
