package test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/cli"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
	"github.com/writ/writ/internal/testbed/provider"
)

func TestEveryCommandIsGroupedAndHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		for _, below := range cmd.Commands() {
			check(below)
		}
	}
	check(cli.Commands())
	if help := testbed.New(t, "").Run("--help"); strings.Contains(help, "Additional Commands") {
		t.Errorf("some commands are in no group:\n%s", help)
	}
}

func TestSlipsAreAnsweredWithTheFix(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, `version: 1
models: {m: {api: openai, url: "http://127.0.0.1:1/v1", key: "${NOT_SET}"}}
agents: {helper: {files: [{operations: [read], paths: ["**"]}]}}
`)
	testbed.Match(t, p.Run("explain", "helper", "file_raed"), `^deny .*did you mean "file_read"`)
	p.Fails("the usage is `writ audit RUN`, as in:\n +writ audit r-", "audit")
	p.Fails(`unknown command "bakup"`, "store", "bakup")
	p.Fails("`writ stop --agent helper`", "stop", "helper")
	p.Fails(`\[agent all\] is required`, "resume")
	p.Fails(`there is no \S*writ.test.yaml; write one like this:\s+tests:`, "test")
	p.Fails(`roles: \{services: \["dana"\]\}`, "keys", "create", "helper", "--owner", "dana")
	testbed.Match(t, p.Try("investigate", "--tool", "none").Stderr, "No event matches")
	testbed.Match(t, p.Run("stop", "--all"), "`writ resume --all`")
}

func TestTheShellCompletesAgentsRunsAndRequests(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, "version: 1\napprovals: {hold: 0s}\nagents: {helper: {tools: [ask_human]}}")
	testbed.Match(t, p.Run("__complete", "run", ""), `^helper\n`)
	testbed.Match(t, p.Run("__complete", "stop", "--agent", ""), `^helper\n`)
	testbed.Match(t, p.Run("__complete", "stop", ""), `^:`)
	if _, err := os.Stat(p.State); err == nil {
		t.Error("completing made a store")
	}
	agent := p.Agent(p.Serve(), "helper")
	agent.Call("ask_human", `{"question":"Why?"}`)
	testbed.Match(t, p.Run("__complete", "audit", "export", ""), `^`+agent.Run+`\thelper, running\n`)
	testbed.Match(t, p.Run("__complete", "respond", ""), `\nap-\w+\thelper, ask_human\n`)
}

func TestAPolicyTestDoesNotPassOnWrongArguments(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, `version: 1
servers: {shop: {command: [shop]}}
agents: {helper: {tools: ["shop_*"], files: [{operations: [read, write], paths: ["**"]}]}}
`)
	p.Write("writ.test.yaml", `tests:
  - {name: typo, agent: helper, tool: file_read, arguments: {file: .env}, expect: deny}
  - {name: meant, agent: helper, tool: file_read, arguments: {file: .env}, expect: deny, rule: schema}
  - {name: refund, agent: helper, tool: shop_refund, expect: ask}
`)
	testbed.Match(t, p.Try("test").String(), `^exit status 1`, `FAIL +typo: .*missing property 'path'`, `ok +meant`, `taken on trust for shop`)
}

func TestBlameSaysWhoAllowedAWrite(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `version: 1
approvals: {hold: 0s, trust_asserted: true}
roles: {staff: [dana], finance: [lee]}
servers: {shop: {url: "`+serveMock(t, mockmcp.New("refund"))+`"}}
agents:
  helper:
    roles: [staff]
    tools: [shop_refund]
    files: [{operations: [read, write], paths: ["**/.env"], mode: deny}, {operations: [read, write], paths: ["**"]}]
  junior: {autonomy: suggest, files: [{operations: [read, write], paths: ["**"]}]}
rules:
  - {name: small, tools: [shop_refund], when: args.amount <= 100, effect: allow}
  - {name: large, tools: [shop_refund], when: args.amount > 100, effect: ask, approval: {role: finance}}
`)
	approve := func(flags ...string) {
		p.Run(append([]string{"approve", testbed.Lines[struct {
			ID string `json:"id"`
		}](p, "approvals")[0].ID}, flags...)...)
	}
	p.Shell("helper", `mkdir out; writ call file_write '{"path":"out/tool.md","content":"x"}'; touch out/direct.md out/.env outer.md`, "--as", "dana")
	p.Shell("junior", `writ call file_write '{"path":"proposed.md","content":"x"}'`)
	approve()
	node := p.Serve()
	agent := p.Agent(node, "helper", "--as", "dana")
	agent.Call("shop_refund", `{"amount":5}`)
	agent.Call("shop_refund", `{"amount":500}`)
	approve("--as", "lee")
	agent.Call("shop_refund", `{"amount":500}`)

	testbed.Match(t, p.Run("blame", "--tool", "shop_refund"), `dana .*shop_refund: ok +lee, in ap-\w+\n.*dana .*shop_refund: ok +the rule small\n$`)
	testbed.Match(t, p.Run("blame", "out/tool.md"), `BY\n.*helper +dana .*write /workspace/out/tool.md: ok +the agent's grants, at autonomy limited\n$`)
	testbed.Match(t, p.Run("blame", filepath.Join(p.Dir, "out/direct.md")), `BY\n.*dana .*created /workspace/out/direct.md directly +the agent's file rules\n$`)
	testbed.Match(t, p.Run("blame", "out/.env"), `nobody: AGAINST THE FILE RULES`)
	testbed.Match(t, p.Run("blame", "proposed.md"), `junior .*to carry out the proposal ap-`)
	if folder := p.Run("blame", "out"); strings.Count(folder, "/workspace/out/") < 3 || strings.Contains(folder, "outer.md") {
		t.Errorf("a folder's changes are:\n%s", folder)
	}
	if seen := testbed.Lines[audit.Deed](p, "blame", "out", "--as", "lee"); len(seen) > 0 {
		t.Errorf("lee sees dana's runs: %v", seen)
	}

	token := strings.TrimSpace(p.Read("../state/api-token"))
	newest := testbed.Lines[audit.Deed](p, "blame", "--tool", "shop_refund", "--limit", "1")
	rest := node.Request(t, token, fmt.Sprintf("GET /api/v1/blame?tool=shop_refund&cursor=%d", newest[0].Seq), "").Body
	if len(newest) != 1 || strings.Contains(rest, "lee") || !strings.Contains(rest, "the rule small") {
		t.Errorf("the pages are %v and %s", newest, rest)
	}
}

func TestGitWorksAfterInit(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, "version: 1")
	_ = os.Remove(filepath.Join(p.Dir, "writ.yaml"))
	p.Write("../home/.gitconfig", "[user]\nname = Dana\nemail = dana@example.com\n")
	p.Write(".gitignore", ".env\n")
	p.Write(".env", "KEY=dummy-secret\n")
	p.Write(".env.example", "KEY=\n")
	p.Write(".mcp.json", fmt.Sprintf(`{"mcpServers":{"shop":{"url":%q}}}`, serveMock(t, mockmcp.New("get_order"))))
	p.Git("init")
	p.Git("add", "-A")
	p.Git("commit", "-m", "one")
	if said := p.Run("init", "--from", ".mcp.json"); strings.Contains(said, "may not open") {
		t.Errorf("init warns without cause:\n%s", said)
	}
	exit := p.Shell("coder", `cat .env; echo > .mcp.json; echo MORE= >> .env.example; git diff --stat && git add -A && git commit -qm two && echo committed`)
	testbed.Match(t, exit.Stdout, `\.env: Permission denied`, `\.mcp\.json: Read-only`, `committed`)

	p.Write("web/.env.production", "KEY=dummy-secret\n")
	p.Git("add", "web")
	p.Write(".env.local", "KEY=dummy-secret\n")
	testbed.Match(t, p.Run("init", "--config", "other.yaml"), `git tracks web/.env.production, which`, `put .env.local in .gitignore`)
}

func TestAKilledAgentLeavesAPlainTerminal(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, "version: 1\nagents: {a: {command: [sh, -c, 'printf \"\\033[?1049h\\033[?25l\"; kill -9 $$']}}")
	cmd := p.Command("run", "a")
	terminal, err := pty.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	screen, _ := io.ReadAll(terminal) // it ends with an error when writ does
	_ = cmd.Wait()
	testbed.Match(t, string(screen), `(?s)\[\?25l.*\[\?25h.*\[\?1047l.*authorised by`)
}

// The service, and the node that it talks to, run in a sandbox whose model door stands for the provider.
func TestAServiceGetsARunForEachRequest(t *testing.T) {
	t.Parallel()
	p := frameworksExample(t, provider.InOrder(provider.Call{Tool: "sum", Args: `{"a":2,"b":3}`}), "")
	exit := p.Shell("langchain", `set -e
export WRIT_STATE=/tmp/state OPENAI_URL=$OPENAI_BASE_URL
export WRIT_SERVICE_KEY=$(writ keys create service --owner dana@example.com)
await() { read -r _ <&3; }
exec 3< <(writ serve 2>&1 | grep --line-buffered listening); await
exec 3< <(node service.mjs); await
node -e 'for (const body of "abc") fetch("http://127.0.0.1:8080", {method: "POST", body}).then((r) => r.text()).then(console.log)'
writ runs`)
	testbed.Match(t, exit.String(), `^exit status 0`, `(\{"run":"r-\w+","text":"done: .*2 and 3 is 5.*\s+){3}`, `(r-\w+ +service +succeeded +dana@example.com.*\s+){3}`)
}
