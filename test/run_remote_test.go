package test

import (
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

// sandboxedOffice is an office with a coder, whose sandbox is built wherever it is run.
func sandboxedOffice(t *testing.T, more string) *office {
	testbed.Sandboxed(t, loneConfig) // skips where there is none to be had
	o := newOffice(t, "1h")
	o.config += `  coder:
    roles: [support]
    command: [sh, -c, 'echo "$WRIT_INPUT"']
    env: {GREETING: "$${HOME}"}
    tools: ["shop_*"]
    files: [{operations: [read, write], paths: ["/workspace/**"]}]
` + more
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
