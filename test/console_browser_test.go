package test

import (
	"fmt"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

// printedLink returns the one-time link that serve started with.
func printedLink(t *testing.T, s *testbed.Server) (link string) {
	t.Helper()
	testbed.Eventually(t, "serve prints a link", func() bool {
		link = regexp.MustCompile(`http://\S+/signin/link\S+`).FindString(s.Log())
		return link != ""
	})
	return link
}

func noComplaints(b *testbed.Browser) {
	b.T.Helper()
	if complaints := b.Complaints(); len(complaints) > 0 {
		b.T.Errorf("the browser's console shows %q", complaints)
	}
}

// fits fails if the page scrolls sideways.
func fits(b *testbed.Browser, width int64) {
	b.T.Helper()
	if b.Eval(fmt.Sprint(`document.documentElement.scrollWidth <= `, width)) != "true" {
		b.T.Errorf("%s is %s wide", b.Eval(`location.pathname`), b.Eval(`document.documentElement.scrollWidth`))
	}
}

func TestConsoleInABrowser(t *testing.T) {
	t.Parallel()
	const hold = "approvals: {hold: 5m}\n"
	t.Run("desktop, by the link", func(t *testing.T) {
		browser, b := testbed.NewBrowser(t, 1280, 800), newBranch(t, "", hold)
		browser.Open(printedLink(t, b.Serve())) // another node than the agent's
		browser.Sees("h1", "Overview")
		decideAndStop(browser, 1280, b, "approved by ")
	})
	t.Run("phone, by OIDC", func(t *testing.T) {
		browser := testbed.NewBrowser(t, 360, 740, chromedp.EmulateMobile)
		provider := idp.Start(t, idp.Person{Name: "ada", Groups: []string{"ops"}})
		b := &branch{Project: testbed.New(t, ""), bank: testbed.NewBank(t)}
		b.Env = []string{idp.Env}
		b.configure(hold + provider.Config())
		b.Write("writ.yaml", strings.Replace(b.Read("writ.yaml"), "roles: {", `roles: {admin: ["group:ops"], `, 1))
		b.node, b.grant = b.Serve(), b.Grant("teller")

		browser.Open(b.node.URL + "/runs")
		browser.Follow("#sign-in")
		browser.Type("[name=person]", "ada")
		browser.Follow("button")
		browser.Sees("h1", "Runs")
		for _, complaint := range browser.Complaints() { // the provider's own page has no icon
			if !strings.Contains(complaint, "404") {
				t.Error(complaint)
			}
		}
		decideAndStop(browser, 360, b, "approved by ada@example.com")
	})
}

func decideAndStop(browser *testbed.Browser, width int64, b *branch, approved string) {
	t := browser.T
	browser.Follow(`nav a[href="/approvals"]`)
	browser.Sees("main", "Nothing is waiting")
	browser.Eval(`window.same = true`)
	reply := make(chan testbed.Reply, 1)
	go func() { reply <- b.call("bank_refund", `{"to":"王芳","amount":900}`) }()
	browser.Sees("a.request", "bank_refund")
	browser.Sees("#waiting", "1")
	if browser.Eval(`window.same`) != "true" {
		t.Error("the page was reloaded")
	}
	fits(browser, width)
	noComplaints(browser)

	browser.Do(chromedp.KeyEvent("j"))
	browser.Sees(":focus", "bank_refund")
	browser.Follow("a.request")
	browser.Sees(".arguments", "王芳")
	browser.Sees(".left", " left")
	fits(browser, width)
	browser.Follow("#edit")
	browser.Type("#argument-1", "90")
	fits(browser, width)
	browser.Follow("#approve")
	if got := <-reply; !got.OK || !strings.Contains(got.Text, `{"to":"王芳","amount":90}`) {
		t.Fatalf("the agent got %+v", got)
	}
	browser.Sees("#state", "executed")
	browser.Sees(".arguments del", "900")

	browser.Follow("#run")
	b.runs("bank_balance", `{}`)
	browser.Sees(".timeline", "bank_balance") // the agent goes on, and the page follows
	b.refused("bank_close", `{}`, "refused by policy")
	browser.Sees(".timeline", "bank_close")
	browser.Click("[commandfor=stop]")
	browser.Follow("#stop .solid")
	browser.Sees("#state", "stopped")
	browser.Sees("#ledger", "verified")
	testbed.Match(t, browser.Text(".answers"), `Who authorised it\s+\w+`, `2 actions`, `bank_refund\s+1`, `1 call\s+bank_close`)
	testbed.Match(t, browser.Text(".timeline"), `ok, edited, `+approved, `rule autonomy`, `refused: `)
	fits(browser, width)
	// This comes after the receipt is read, since the live page would count it as one more refusal.
	if got := b.call("bank_balance", `{}`); got.OK {
		t.Error("the stopped run went on")
	}
	b.saw("refund", 1)
	noComplaints(browser)
}

func TestConsoleHoldsARequestThatChangesOnTheScreen(t *testing.T) {
	t.Parallel()
	browser := testbed.NewBrowser(t, 360, 740, chromedp.EmulateMobile)
	b := newBranch(t, "", noHold+"rules: [{name: two, tools: [bank_refund], effect: ask, approval: {role: finance, count: 2}}]\n")
	id := b.held("bank_refund", `{"amount":5}`)
	browser.Open(b.Link(b.node, "--as", "lee"))
	browser.Open(b.node.URL + "/approvals/" + id)
	b.Run("approve", id, "--as", "sam", "--edit", `{"amount":5000}`)
	browser.Sees("#stale:not([hidden])", "has changed")
	if shown := browser.Text(".arguments"); strings.Contains(shown, "5000") || browser.Eval(`document.querySelector("#request").inert`) != "true" {
		t.Errorf("the request can still be approved, and shows %s", shown)
	}
	browser.Follow("#stale a")
	browser.Sees(".arguments", "5000")
	browser.Sees(".votes", "sam")
	browser.Sees(".head", "Approved so far by sam")
	browser.Follow("#approve")
	browser.Sees(".decide .solid", "Back to the inbox") // and not Reject, where the thumb has just been
	browser.Click("[commandfor=reject]")
	browser.Type("#reject textarea", "too much")
	browser.Follow("#reject .solid")
	b.refused("bank_refund", `{"amount":5}`, `rejected by lee.*too much`)
	noComplaints(browser)
}

func TestConsoleShowsMarkupAsText(t *testing.T) {
	t.Parallel()
	const (
		markup = `</textarea></title>"'><img src=x id=planted>` + "\u202e"
		shown  = `<img src=x id=planted>\u202e`
	)
	browser, quoted := testbed.NewBrowser(t, 360, 740, chromedp.EmulateMobile), string(rawjson.Quote(markup))
	definition := func(name, more string) string {
		return fmt.Sprintf(`{"name":%q,"description":%s,"inputSchema":{"type":"object","title":%[2]s}%s}`, name, quoted, more)
	}
	mock := mockmcp.New(definition("send", ""), definition("drop", ""))
	server := httptest.NewServer(mock)
	t.Cleanup(server.Close)
	p := testbed.New(t, fmt.Sprintf(`version: 1
approvals: {hold: 0s}
servers: {mail: {url: %q, trust: internal, tools: {drop: {risk: write}}}}
agents:
  clerk: {tools: ["mail_*", ask_human], files: [{operations: [write], paths: ["/workspace/*.txt"], mode: ask}]}
rules: [{name: look, tools: [mail_send], effect: ask, reason: %s}]
`, server.URL, quoted))
	s := p.Serve()
	clerk := p.Agent(s, "clerk", "--task", strings.TrimSuffix(markup, "\u202e"))
	args := fmt.Sprintf(`{%s:%[1]s,"nested":[%[1]s],"long":%q}`, quoted, strings.Repeat("w", 300))
	clerk.Call("mail_send", args)
	clerk.Call("ask_human", `{"question":`+quoted+`}`)
	clerk.Call("file_write", `{"path":"a.txt","content":`+quoted+`}`)
	clerk.Call("mail_send", `{}`)
	clerk.Call("mail_drop", args)
	clerk.Call("unknown"+strings.TrimSuffix(markup, "\u202e"), `{}`)
	held := testbed.Lines[api.Approval](p, "approvals")
	p.Run("reject", held[3].ID, "-m", markup)
	p.Run("incidents", "open", "--run", clerk.Run, "-m", markup)
	p.Run("autonomy", "promote", "clerk", "--override", markup)
	mock.SetTools(definition("send", `,"title":`+quoted), definition("drop", ""))

	browser.Open(p.Link(s))
	check := func(page, text string) {
		t.Helper()
		testbed.Eventually(t, page+" shows "+text, func() bool {
			browser.Eval(`document.querySelectorAll("details").forEach((d) => (d.open = true))`)
			return strings.Contains(browser.Eval(`document.body.innerText + [...document.querySelectorAll("textarea")].map((t) => t.value)`), text)
		})
		if browser.Eval(`!document.querySelector("img, #planted") && !document.documentElement.outerHTML.includes("\u202e")`) != "true" {
			t.Errorf("%s has taken text for markup, or hides a character", page)
		}
		fits(browser, 360)
	}
	request, run := "/approvals/"+held[0].ID, "/runs/"+clerk.Run
	version := "/policy/" + rawObject(t, p.Run("audit", clerk.Run, "--json"), "mandate").String("policy_version")
	for page, text := range map[string]string{
		"/": shown, "/approvals": shown, "/approvals?show=all": shown, request: shown, request + "/edit": shown, request + "/edit?as=json": "id=planted",
		"/approvals/" + held[1].ID: shown, "/approvals/" + held[2].ID: shown, "/approvals/" + held[3].ID: shown,
		"/runs": "id=planted>", run: shown, run + "/undo": "mail_drop", "/incidents": shown, "/agents": "clerk", "/agents/clerk": shown,
		"/tools": `+  "title": "</textarea>`, "/tools?find=planted": shown, "/tools/changes": shown, "/policy": "in force", version: shown,
	} {
		browser.Open(s.URL + page)
		check(page, text)
	}
	browser.Open(s.URL + "/explain?agent=clerk&tool=mail_send")
	browser.Follow("#explain")
	check("/explain", shown)
	noComplaints(browser)
}

func rawObject(t *testing.T, text, member string) rawjson.Object {
	t.Helper()
	object, err := rawjson.Parse([]byte(text))
	if err == nil {
		object, err = object.Object(member)
	}
	if err != nil {
		t.Fatal(err)
	}
	return object
}
