package test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
)

// sandboxedOffice is an office with a coder, whose sandbox is built wherever it is run. files are names and contents in turn.
func sandboxedOffice(t *testing.T, more string, files ...string) *office {
	testbed.Sandboxed(t, loneConfig) // skips where there is none to be had
	o := newOffice(t, "1h")
	o.config += `  coder:
    roles: [support]
    command: [sh, -c, 'echo "$WRIT_INPUT"']
    env: {GREETING: "$${HOME}"}
    tools: ["shop_*"]
    files: [{operations: [read, write], paths: ["/workspace/**"]}]
` + more
	for i := 0; i < len(files); i += 2 {
		o.Write(files[i], files[i+1])
	}
	o.Write("writ.yaml", o.config)
	o.Run("apply")
	return o
}

func TestTwoPeopleRunOneAgentEachAsThemselves(t *testing.T) {
	t.Parallel()
	o := sandboxedOffice(t, "")
	for name, flag := range map[string]string{"dana": "--device", "lee": "--browser"} {
		exit := o.signIn(name, flag).Try("run", "helper")
		testbed.Match(t, exit.String(), "^exit status 0\nyou are "+name+",", "authorised by "+name+`@example.com \(oidc, `+o.op.URL,
			`shop_whoami +ok +as `+name+`@example.com \(token exchange\)`, "status succeeded · sandboxed on the caller's machine.* ledger verified")
	}
}

func TestPromiseTheAgentNeverHoldsASecret(t *testing.T) {
	t.Parallel()
	o := sandboxedOffice(t, "")
	dana := o.signIn("dana", "--browser")
	// It shows all that it can find, and has the server send its token back.
	const pry = `env; cat /proc/*/environ /proc/*/cmdline; grep -rsa "" "$HOME" /workspace /tmp %s %s; writ call shop_echo; writ call shop_whoami`
	script := fmt.Sprintf(pry, dana.Home, o.State)
	hosted := dana.Shell("coder", script)
	o.Write("writ.yaml", strings.Replace(o.config, `'echo "$WRIT_INPUT"'`, `'eval "$WRIT_INPUT"'`, 1))
	o.Run("apply")
	launched := o.server.Request(t, o.op.Token("lee"), "POST /api/v1/launch", fmt.Sprintf(`{"agent":"coder","input":%q}`, script))
	run := testbed.Lines[api.Run](o.Project, "runs")[0].ID
	var onNode string
	testbed.Eventually(t, "the run on the node has ended: "+launched.Body, func() bool {
		onNode = o.Run("audit", run, "--json")
		return strings.Contains(onNode, "you are lee")
	})
	testbed.Match(t, hosted.Stdout, "WRIT_TOKEN=writ_run_", `\[secret\]\nyou are dana`)

	shown := []string{hosted.String(), onNode, o.server.Log(), o.Run("investigate", "--json"), o.Run("audit", "export", run)}
	if len(o.op.Secrets()) < 6 {
		t.Fatalf("the provider issued only %d tokens", len(o.op.Secrets()))
	}
	for _, token := range append(o.op.Secrets(), idp.ClientSecret) {
		o.Lacks(token, shown...)
		dana.Lacks(token) // not even her own machine has them
	}
	o.Lacks("writ_user_", shown...)
}

func TestAHostedAgentWorksHereAndReachesOutThroughTheNode(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "curl")
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "the page") }))
	defer site.Close()
	host := strings.TrimPrefix(site.URL, "http://")
	o := sandboxedOffice(t, "    hosts: ['"+host+"']\nworkflows:\n  twice:\n    roles: [support]\n    steps: [{name: a, agent: coder}, {name: b, agent: coder}]\n")
	dana := o.signIn("dana", "--browser")
	dana.Write("notes.txt", "her notes\n")
	exit := dana.Shell("coder", `cat notes.txt; echo "$GREETING"; echo done > result.txt
		curl -s `+site.URL+`; curl -s --noproxy "" `+site.URL+`; curl -s "$WRIT_WEB/`+host+`/"
		curl -s -o /dev/null -w '%{http_code}\n' "$WRIT_URL/api/v1/whoami"; exit 3`)
	testbed.Match(t, exit.String(), `^exit status 3\nher notes\n\$\{HOME\}\n(the page\n){3}404\n`, "status failed", "1 changed directly")
	testbed.Match(t, dana.Read("result.txt"), "done")

	testbed.Match(t, dana.Run("run", "coder", "--input", "once more"), "^once more\n$")
	last := testbed.Lines[api.Run](dana, "runs")[0].ID
	testbed.Match(t, dana.Run("retry", last), "^once more\n$")
	testbed.Match(t, dana.Run("run", "twice", "--input", "on the node"), "^on the node")
	o.signIn("ada", "--browser").Fails("has no command", "run", "other")
}

func TestANodeShowsAnAgentNothingOfTheHostsHome(t *testing.T) {
	t.Parallel()
	o := sandboxedOffice(t, "")
	dana := o.signIn("dana", "--browser")
	dana.Write("../home/diary", "echo dear diary\n")
	o.Write("writ.yaml", o.config+"    mounts: ["+dana.Home+"]\n  nosy: {roles: [support], command: [sh, "+dana.Home+"/diary]}\n")
	o.Run("apply")
	testbed.Match(t, dana.Shell("coder", "cat "+dana.Home+"/diary").Stdout, "No such file")
	dana.Fails("which is in your home", "run", "nosy")
	dana.Dir = dana.Home
	dana.Fails("holds your home", "run", "coder")
}

func TestAStopAtTheNodeEndsAHostedAgent(t *testing.T) {
	t.Parallel()
	o := sandboxedOffice(t, "")
	dana := o.signIn("dana", "--browser")
	for want, end := range map[string]func(run string){
		"stopped by": func(run string) { o.Run("stop", run) },
		"fewer files": func(string) {
			o.Write("writ.yaml", strings.Replace(o.config, "[read, write]", "[read]", 1))
			o.Run("apply")
		},
	} {
		ended := make(chan testbed.Exit, 1)
		go func() { ended <- dana.Shell("coder", "writ call shop_whoami; sleep 600") }()
		var runs []api.Run
		testbed.Eventually(t, "it runs", func() bool {
			runs = testbed.Lines[api.Run](o.Project, "runs", "--status", "running")
			return len(runs) > 0
		})
		o.Finished(runs[0].ID, 1)
		end(runs[0].ID)
		testbed.Match(t, (<-ended).String(), "^exit status [1-9]", "status stopped", want)
		o.Write("writ.yaml", o.config)
		o.Run("apply")
	}
}

func TestARunWhoseHostFallsSilentIsLost(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	testbed.Match(t, o.server.Request(t, o.op.Token("dana"), "POST /api/v1/hosted", `{"agent":"helper"}`).String(), "HTTP 200")
	testbed.Eventually(t, "it is lost", func() bool {
		time.Sleep(time.Second)
		return strings.Contains(o.Run("runs"), "lost")
	})
}

func TestAHostedAgentNeverWorksOnTheNodesFiles(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "curl")
	o := sandboxedOffice(t, `    exec: ["cat *"]
    spawn: [coder, plain]
  plain: {command: [echo, from the child]}
`)
	o.Write("notes.txt", "the node's notes\n")
	dana := o.signIn("dana", "--browser")
	dana.Write("notes.txt", "her notes\n")
	post := `curl -s -H "Authorization: Bearer $WRIT_TOKEN" -H 'Content-Type: application/json' $WRIT_URL`
	exit := dana.Shell("coder", strings.Join([]string{
		`writ call file_read '{"path":"notes.txt"}'`,
		`writ call file_write '{"path":"notes.txt","content":"gone"}'`,
		`writ call exec '{"command":"cat notes.txt"}'`,
		spawning("coder", "x"),
		spawning("plain", "x"),
		post + `/v1/actions -d '{"tool":"exec","arguments":{"command":"cat notes.txt"}}'`, // as a coding agent's own tool asks
		post + `/mcp -d '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'`,
	}, "\n"))
	testbed.Match(t, exit.Stdout, `(?s)(the node cannot reach it.*){3}would work on other files.*from the child.*"verdict":"allow".*"name":"spawn"`)
	for _, unwanted := range []string{"node's notes", `"name":"file_`, `"name":"exec"`} {
		if strings.Contains(exit.Stdout, unwanted) {
			t.Errorf("%s is in %s", unwanted, exit.Stdout)
		}
	}
	testbed.Match(t, o.Read("notes.txt"), "node's notes")
	o.signIn("ada", "--browser").Fails("a command of dana@example.com's own", "retry", runIn(exit))
}

func TestARetryThroughAServerFollowsARunOfTheNode(t *testing.T) {
	t.Parallel()
	o := sandboxedOffice(t, "  failing: {roles: [support], command: [sh, -c, 'echo no luck >&2; exit 4']}\n")
	ada := o.signIn("ada", "--browser")
	again := ada.Try("retry", runIn(o.Try("run", "coder", "--input", "on the node")))
	testbed.Match(t, again.String(), "^exit status 0\non the node\n", "authorised by ada@example.com", "status succeeded · sandbox verified")
	testbed.Match(t, ada.Try("retry", runIn(o.Try("run", "failing"))).String(), "^exit status 1", "status failed", "no luck")
}

// awaitHold runs a command until it says that a call waits for a person, has approve approve it, and waits for its end.
func awaitHold(p *testbed.Project, approve func(id string), args ...string) {
	p.T.Helper()
	cmd := p.Command(args...)
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		p.T.Fatal(err)
	}
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	var said string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if said += lines.Text() + "\n"; strings.Contains(lines.Text(), "waits for a person") {
			approve(approvalID.FindString(lines.Text()))
		}
	}
	if err := cmd.Wait(); err != nil || strings.Count(said, "waits for a person") != 1 {
		p.T.Fatalf("writ %v: %v\n%s", args, err, said)
	}
}

func TestARemoteCommandSaysWhenItWaitsForAPerson(t *testing.T) {
	t.Parallel()
	o := sandboxedOffice(t, `approvals: {hold: 5m}
contracts: [refund.yaml]
rules: [{name: look, tools: [shop_refund, shop_whoami], effect: ask}]
`, "refund.yaml", `action_type: shop_refund
risk_class: low
recovery: {mode: compensate, tool: shop_whoami, arguments: "{}"}
`)
	dana := o.signIn("dana", "--browser")
	approve := func(id string) { dana.Run("approve", id) }
	awaitHold(dana, approve, "run", "coder", "--", "writ", "call", "shop_refund")
	awaitHold(dana, approve, "undo", testbed.Lines[api.Run](dana, "runs")[0].ID)
}
