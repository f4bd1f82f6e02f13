package test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/testbed"
)

func hookSays(p *testbed.Project, url, token, event string, flags ...string) string {
	cmd := p.Command(append([]string{"hook"}, flags...)...)
	cmd.Env, cmd.Stdin = append(cmd.Env, "WRIT_URL="+url, "WRIT_TOKEN="+token, "TMPDIR="+p.Home), strings.NewReader(event)
	out, _ := cmd.CombinedOutput()
	return fmt.Sprintf("%d %s", cmd.ProcessState.ExitCode(), out)
}

func toolEvent(name, tool, input string) string {
	return fmt.Sprintf(`{"hook_event_name":%q,"tool_name":%q,"tool_input":%s,"tool_use_id":"u1","cwd":"/workspace/src"}`, name, tool, input)
}

func TestTheHookMapsAClientsToolsToOurs(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, `
version: 1
approvals: {hold: 0s}
agents:
  a:
    exec: ["ls *", {command: "make *", mode: ask}]
    files: [{operations: [read, write], paths: ["src/**"]}]`)
	a := p.Agent(p.Serve(), "a")
	const allowed, denied = `^0 .*"permissionDecision":"allow"`, `^0 .*"permissionDecision":"deny".*refused by policy`
	for _, c := range [][3]string{
		{"Bash", `{"command":"ls; rm x"}`, denied}, {"Bash", `{"command":"ls > ../x"}`, denied}, {"Read", `{"file_path":"../writ.yaml"}`, denied},
		{"Write", `{"file_path":"/workspace/src/a","content":""}`, allowed}, {"Grep", `{"pattern":"x"}`, allowed}, {"WebFetch", `{"url":"https://a.test"}`, denied},
		{"apply_patch", `{"command":"*** Begin Patch\n*** Add File: b\n+x\n*** End Patch"}`, allowed},
		{"apply_patch", `{"command":"*** Begin Patch\n*** Add File: b\n+x\n*** Update File: ../c\n@@\n-a\n+b\n*** End Patch"}`, denied},
		{"mcp__other__send", `{}`, denied}, {"mcp__writ__exec", `{}`, `^0 $`}, {"TodoWrite", `{}`, `^0 $`}, {"Bash", `{"command":"ls > x"}`, allowed},
	} {
		testbed.Match(t, hookSays(p, a.URL, a.Token, toolEvent("PreToolUse", c[0], c[1])), c[2])
	}
	testbed.Match(t, hookSays(p, a.URL, a.Token, toolEvent("PostToolUse", "Bash", `{}`)), `^0 $`)
	for command, want := range map[string]string{"ls": `^0 \{"hookSpecificOutput":\{"hookEventName":"PreToolUse"\}\}`, "rm x": denied} {
		fromCodex := `{"turn_id":"1","tool_name":"Bash","tool_use_id":"u2","tool_input":{"command":"` + command + `"},"cwd":"/workspace/src"}`
		testbed.Match(t, hookSays(p, a.URL, a.Token, fromCodex), want)
	}
	testbed.Match(t, p.Run("audit", a.Run), `ls > x +ok, reported by the agent`)

	asked := toolEvent("PreToolUse", "Bash", `{"command":"make all","timeout":5}`)
	testbed.Match(t, hookSays(p, a.URL, a.Token, asked, "--timeout", "2s"), `"deny".*pending approval`)
	p.Run("approve", testbed.Lines[gate.Request](p, "approvals")[0].ID, "--edit", `{"command":"make test","dir":"/workspace/src"}`)
	testbed.Match(t, hookSays(p, a.URL, a.Token, asked), allowed, `"updatedInput":\{"command":"make test","timeout":5\}`)
}

func TestNobodyIsAskedAboutWhatTheMountsWouldStop(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    files:
      - {operations: [read, write], paths: [src/asked], mode: ask}
      - {operations: [write], paths: ["src/new/**"], mode: ask}
      - {operations: [read], paths: ["**"]}`)
	p.Write("src/asked", "")
	var script string
	for _, c := range [][2]string{{"Read", `{"file_path":"asked"}`}, {"Write", `{"file_path":"new/a","content":""}`}, {"Write", `{"file_path":"b","content":""}`}} {
		script += fmt.Sprintf("writ hook <<<'%s'\n", toolEvent("PreToolUse", c[0], c[1]))
	}
	exit := p.Shell("a", script)
	testbed.Match(t, exit.Stdout, `(?s)"deny".*call writ's file_read tool.*"deny".*call writ's file_write tool.*"deny".*no file rule lets`)
	testbed.Match(t, exit.Stderr, `write /workspace/src/b +refused`)
}

func TestTheHookBlocksAtEveryFailure(t *testing.T) {
	t.Parallel()
	p, event := testbed.New(t, "version: 1"), toolEvent("PreToolUse", "Bash", `{"command":"ls"}`)
	answering := func(status int, body string) string {
		return "http://" + serveWeb(t, func(w http.ResponseWriter, r *http.Request) {
			switch _, _ = io.Copy(io.Discard, r.Body); status {
			case 0:
				<-r.Context().Done()
			case 1:
				panic(http.ErrAbortHandler)
			default:
				w.WriteHeader(status)
				fmt.Fprint(w, body)
			}
		})
	}
	fine := answering(200, `{"verdict":"allow","arguments":{"command":"ls","dir":"/workspace/src"}}`)
	testbed.Match(t, hookSays(p, fine, "t", event), `^0 .*"allow"`)
	for _, c := range [][2]string{
		{"", event}, {fine, "{oops"}, {fine, ""}, {fine, toolEvent("PreToolUse", "Bash", `{"command":"ls","command":"rm"}`)},
		{answering(0, ""), event}, {answering(1, ""), event}, {answering(500, `{"verdict":"allow"}`), event}, {answering(200, "<html>"), event}, {answering(200, "{}"), event},
	} {
		testbed.Match(t, hookSays(p, c[0], "t", c[1], "--timeout", "300ms"), `^2 writ: blocked`)
	}
}
