package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
	"github.com/writ/writ/internal/testbed/provider"
)

// useClients puts the real clients on the project's PATH, which is what shows them in the sandbox.
func useClients(p *testbed.Project) (modules string) {
	modules, err := filepath.EvalSymlinks(filepath.Join(testbed.NodeClients(p.T), "node_modules"))
	if err != nil {
		p.T.Fatal(err)
	}
	if doctor := p.Try("doctor"); strings.Contains(doctor.String(), "--sandbox none") {
		testbed.Skip(p.T, "needs a sandbox: %v", doctor)
	}
	p.Env = append(p.Env, "PATH="+filepath.Join(modules, ".bin")+":"+os.Getenv("PATH"))
	return modules
}

// frameworksExample is examples/frameworks, with a scripted provider. more is added to its config.
func frameworksExample(t *testing.T, script provider.Script, more string) *testbed.Project {
	fake, p := provider.Start(t, script), testbed.New(t, "version: 1")
	modules := useClients(p)
	files, _ := filepath.Glob(filepath.Join(testbed.Root(), "examples", "frameworks", "*.*"))
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if filepath.Ext(file) == ".yaml" {
			text = append(text, more...)
		}
		p.Write(filepath.Base(file), string(text))
	}
	if err := os.Symlink(modules, filepath.Join(p.Dir, "node_modules")); err != nil {
		t.Fatal(err)
	}
	p.Env = append(p.Env, "OPENAI_URL="+fake.URL+"/v1", "ANTHROPIC_URL="+fake.URL, "OPENAI_API_KEY="+provider.Key, "ANTHROPIC_API_KEY="+provider.Key)
	return p
}

func TestFrameworksRunUnmodified(t *testing.T) {
	t.Parallel()
	for _, agent := range []string{"langchain", "deepagents", "openai-agents"} {
		t.Run(agent, func(t *testing.T) {
			calls := []provider.Call{{Tool: "sum", Args: `{"a":2,"b":3}`}, {Tool: "sum", Args: `{"a":2000,"b":3}`}}
			if agent == "langchain" {
				calls = append(calls, provider.Call{Tool: "shout", Args: `{"text":"quiet"}`})
			}
			p := frameworksExample(t, provider.InOrder(calls...), "")
			exit := p.Try("run", agent, "--input", "Add.")
			testbed.Match(t, exit.String(), `^exit status 0\ndone: .*2 and 3 is 5.*refused by policy \(small-sums\)`,
				`sandbox verified`, `ledger verified`, `model +\S+ .* in / .* out`, `tool +demo_get-sum +ok`, `tool +demo_get-sum +refused`)
			if agent == "langchain" {
				testbed.Match(t, exit.String(), `QUIET`, `shout +ok.*reported`)
			}
			p.Lacks(provider.Key, exit.String())
		})
	}
}

func TestFrameworksCompleteACallApprovedAfterTheHold(t *testing.T) {
	t.Parallel()
	for _, agent := range []string{"langchain", "openai-agents"} {
		t.Run(agent, func(t *testing.T) {
			var p *testbed.Project
			p = frameworksExample(t, func(results []string) *provider.Call {
				if len(results) == 0 {
					return &provider.Call{Tool: "echo", Args: `{"message":"late"}`}
				}
				pending := regexp.MustCompile(`pending approval ([\w-]+)`).FindStringSubmatch(results[len(results)-1])
				if pending == nil {
					return nil
				} else if len(results) == 2 { // two holds have ended
					p.Try("approve", pending[1])
				}
				return &provider.Call{Tool: "approval_wait", Args: fmt.Sprintf(`{"id":%q}`, pending[1])}
			}, "approvals: {hold: 300ms}")
			exit := p.Try("run", agent, "--input", "Echo.")
			testbed.Match(t, exit.String(), `^exit status 0\ndone: (.*pending approval){2}.*Echo: late`, `demo_echo +ok, approved by`)
		})
	}
}

// A user's two minutes: writ init, then writ run coder.
func TestCodingAgentsRunAfterInit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		agent, provider, base string
		calls                 []provider.Call
	}{
		{"claude", "ANTHROPIC", "", []provider.Call{
			{Tool: "shop_get_order", Args: `{"id":1}`}, {Tool: "shop_get_order", Args: `{"id":13}`},
			{Tool: "Bash", Args: `{"command":"cat /proc/self/environ"}`},
			{Tool: "Bash", Args: `{"command":"touch forbidden"}`}}},
		{"codex", "OPENAI", "/v1", []provider.Call{
			{Tool: "exec", Args: `text(await tools.mcp__writ__shop_get_order({id: 1}))`}, {Tool: "exec", Args: `text(await tools.mcp__writ__shop_get_order({id: 13}))`},
			{Tool: "exec", Args: `text(await tools.exec_command({cmd: "cat /proc/self/environ"}))`},
			{Tool: "exec", Args: `text(await tools.exec_command({cmd: "touch forbidden"}))`}}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			fake, p := provider.Start(t, provider.InOrder(c.calls...)), testbed.New(t, "version: 1")
			useClients(p)
			p.Env = append(p.Env, c.provider+"_API_KEY="+provider.Key, c.provider+"_BASE_URL="+fake.URL+c.base)
			p.Write(".mcp.json", fmt.Sprintf(`{"mcpServers":{"shop":{"url":%q}}}`, serveMock(t, mockmcp.New("get_order"))))
			_ = os.Remove(filepath.Join(p.Dir, "writ.yaml"))
			mustContain(t, p.Run("init", "--from", ".mcp.json"), "To run "+c.agent)
			written, _ := os.ReadFile(filepath.Join(p.Dir, "writ.yaml"))
			p.Write("writ.yaml", string(written)+`
rules:
  - {name: unlucky, tools: [shop_get_order], when: args.id == 13, effect: deny}
  - {name: no-touching, tools: [exec], when: args.command.startsWith("touch"), effect: deny}`)
			p.Run("apply")

			exit := p.Try("run", "coder", "--input", "Look up the orders.")
			testbed.Match(t, exit.String(), `^exit status 0\ndone: .*id\\*":1.*refused by policy \(unlucky\).*WRIT_RUN=r-.*refused by policy \(no-touching\)`,
				`sandbox verified`, `ledger verified`, `model +\S+ .* in / .* out`, `tool +shop_get_order +ok`, `tool +shop_get_order +refused`, `exec .*cat.* ok.*reported`, `exec .*refused`)
			if _, err := os.Stat(filepath.Join(p.Dir, "forbidden")); err == nil {
				t.Error("a refused command ran")
			}
			p.Lacks(provider.Key, exit.String())

			// The next run finds the agent's own state, and goes on with the same conversation.
			again := map[string][]string{"claude": {"claude", "--continue"}, "codex": {"codex", "exec", "resume", "--last"}}[c.agent]
			before := len(fake.Requests())
			p.Run(append([]string{"run", "coder", "--input", "Go on.", "--"}, again...)...)
			mustContain(t, fake.Requests()[before].Body, "Look up the orders.", "Go on.")
		})
	}
}

func TestOfficialClientUsesRealServersFromTheSandbox(t *testing.T) {
	t.Parallel()
	p, mock := testbed.New(t, "version: 1"), mockmcp.New()
	modules, folder := useClients(p), filepath.Join(filepath.Dir(p.Dir), "files")
	script, _ := os.ReadFile(filepath.Join(testbed.NodeClients(t), "sandboxed.mjs"))
	p.Write("agent.mjs", string(script))
	p.Write("../files/note.txt", "a note")
	p.Write("../outside.txt", "not served")
	if err := os.Symlink(modules, filepath.Join(p.Dir, "node_modules")); err != nil {
		t.Fatal(err)
	}
	p.Write("writ.yaml", fmt.Sprintf(`
version: 1
servers:
  fs: {command: [mcp-server-filesystem, %[1]s], trust: read-only}
  every: {command: [mcp-server-everything], trust: read-only}
agents:
  reader:
    command: [node, agent.mjs, %[1]s, %[2]q]
    tools: [fs_read_text_file, every_get-env, "every_trigger-long-*"]
    files: [{operations: [read], paths: ["/workspace/**"]}]`, folder, serveMock(t, mock)))
	p.Env = append(p.Env, "HOST_ONLY=dummy-host-value")
	exit := p.Try("run", "reader")
	testbed.Match(t, exit.String(), `^exit status 0\ntools approval_wait every_get-env every_trigger-long-running-operation file_list file_read file_search fs_read_text_file\n`,
		`fs_read_text_file "a note"\nfs_read_text_file ".*outside allowed directories`, `fs_write_file "refused by policy`, `every_get-env ".*PATH`,
		`progress 1\n`, `file unreachable\nlistener unreachable`, `sandbox verified, no network`, `ledger verified`)
	p.Lacks("dummy-host-value", exit.String())
}
