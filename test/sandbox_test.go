package test

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
)

const writesAll = "version: 1\nagents: {a: {files: [{operations: [read, write], paths: ['**']}]}}"

func runIn(exit testbed.Exit) string {
	return regexp.MustCompile(`r-[0-9a-f]{16}`).FindString(exit.Stderr)
}

// unasked starts a listener, and fails the test if anything reaches it.
func unasked(t *testing.T) *httptest.Server {
	var reached atomic.Bool
	s := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	t.Cleanup(func() {
		if s.Close(); reached.Load() {
			t.Error("a listener that was not granted was reached")
		}
	})
	return s
}

// marker returns a number of seconds by which a test knows its own sleep.
func marker() string { return fmt.Sprintf("600.%d", time.Now().UnixNano()) }

// asOrdinaryUser hands the project and a command to a user other than root, unless the tester is one.
func asOrdinaryUser(p *testbed.Project, cmd *exec.Cmd) {
	if os.Getuid() != 0 {
		return
	}
	const id = 4242
	base := filepath.Dir(p.Dir)
	_ = os.Chmod(filepath.Dir(base), 0o755)
	_ = filepath.WalkDir(base, func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, id, id) })
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
}

func TestPermissionsHideNothingFromTheEndOfARun(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, writesAll)
	goModule(p)
	p.Write("docs/a", "")
	cmd := p.Command("run", "a", "--", "sh", "-c", "echo elsewhere >.git/commondir; chmod 500 .git; touch docs/b; chmod 0 docs")
	asOrdinaryUser(p, cmd)
	out, _ := cmd.CombinedOutput()
	_ = os.Chmod(filepath.Join(p.Dir, "docs"), 0o700)
	if testbed.Match(t, string(out), `hidden +docs/\n`); p.Read(".git/commondir") != "" || strings.Contains(string(out), "deleted") {
		t.Errorf("%s", out)
	}
}

func TestRootIsToldWhoseWorkspaceItIs(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, writesAll)
	if err := os.Chown(p.Dir, 4242, 4242); err != nil {
		t.Skip("the tester is not root")
	}
	p.Fails("belongs to the user 4242.*run writ as that user", "run", "a", "--", "true")
}

func TestTheSandboxShowsNoKeyFileOrNetwork(t *testing.T) {
	t.Parallel()
	for _, user := range []string{"own", "ordinary"} {
		t.Run(user, func(t *testing.T) {
			p := testbed.Sandboxed(t, `
version: 1
models: {m: {api: openai, url: "https://provider.test/v1", key: "${file:key.txt}"}}
agents:
  a:
    env: {GREETING: "${GREETING}"}
    files: [{operations: [read, write], paths: ["**"]}]`)
			p.Write("key.txt", "dummy-key-in-a-file")
			p.Write("../outside.txt", "outside")
			p.State, p.Env = filepath.Join(p.Dir, "state"), []string{"GREETING=hello", "HOST_ONLY=leaked"}
			cmd := p.Command("run", "a", "--input", "the input", "--", "bash", "-c", fmt.Sprintf(`exec 2>&1
echo "$GREETING, $WRIT_INPUT, [$HOST_ONLY], $HOME, $PWD"
cat key.txt %s/outside.txt; ls state; touch /usr/x; echo >>writ.yaml
(exec 3<>/dev/tcp/%s) 2>/dev/null || echo no listener
grep CapEff /proc/self/status; writ call file_read '{"path":"key.txt"}'; writ call file_list '{"path":"state"}'
echo made >mine; exit 7`, filepath.Dir(p.Dir), strings.Replace(unasked(t).Listener.Addr().String(), ":", "/", 1)))
			if user == "ordinary" {
				asOrdinaryUser(p, cmd)
			}
			out, _ := cmd.CombinedOutput()
			testbed.Match(t, string(out), `hello, the input, \[\], /home/agent, /workspace`, `key.txt: Permission denied`, `outside.txt: No such file`,
				`'state': Permission denied`, `/usr/x': Read-only`, `writ.yaml: Read-only`, `no listener`, `CapEff:\s+0+\n`,
				`never readable: /workspace/key.txt`, `never readable: /workspace/state`,
				`status failed \(exit status 7\) · sandbox verified, no network · ledger verified`, `limits memory 8GiB`, `files: 1 changed directly\n +created +mine`)
			if cmd.ProcessState.ExitCode() != 7 || strings.Contains(string(out), "dummy-key") {
				t.Errorf("%v\n%s", cmd.ProcessState, out)
			}
		})
	}
}

func TestRunAndRetry(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, "version: 1\nagents: {a: {command: [sh, agent.sh]}, idle: {}}")
	p.Write("agent.sh", `echo "$WRIT_INPUT" >>~/seen; cat ~/seen; ls`)
	p.Write("other.txt", "")
	first := p.Try("run", "a", "--input", "one", "--task", "T-1")
	testbed.Match(t, first.String(), `^exit status 0\none\nagent.sh\nrun `)
	again := p.Try("retry", runIn(first))
	testbed.Match(t, again.String(), `^exit status 0\none\none\n`, `as a retry of `+runIn(first))
	if runs := testbed.Lines[api.Run](p, "runs"); len(runs) != 2 || runs[0].Task != "T-1" {
		t.Errorf("%+v", runs)
	}
	testbed.Match(t, p.Try("run", "a", "--sandbox", "none", "--", "pwd").String(), `^exit status 0\n`+p.Dir, `not isolated`)
	testbed.Match(t, p.Try("run", "a", "--scene", "tenant=other", "--input", "two").Stdout, `^two\n`)
	testbed.Match(t, p.Try("run", "a", "--", "no-such-program").String(), `^exit status 127`, `cannot start "no-such-program"`)
	p.Fails("idle has no command", "run", "idle")
	p.Fails("after --", "run", "a", "ls")
	granted := p.Grant("a")
	p.Fails("still running", "retry", granted.Run)
	p.Run("stop", granted.Run)
	p.Fails("so it cannot run it again", "retry", granted.Run)
}

func TestTheSandboxEndsWithItsRun(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end  func(*testbed.Project, *exec.Cmd)
		want string
	}{
		"kill":      {func(_ *testbed.Project, cmd *exec.Cmd) { _ = cmd.Process.Kill() }, `^$`},
		"interrupt": {func(_ *testbed.Project, cmd *exec.Cmd) { _ = cmd.Process.Signal(os.Interrupt) }, `status stopped \(by the signal interrupt`},
		"stop":      {func(p *testbed.Project, _ *exec.Cmd) { p.Run("stop", "--all") }, `(?s)status stopped \(stopped by.*ledger verified.*created +made`},
		"narrow": {func(p *testbed.Project, _ *exec.Cmd) {
			p.Write("writ.yaml", strings.Replace(writesAll, ", write", "", 1))
			p.Run("apply")
		}, `status stopped \(the policy now gives it fewer files`},
	} {
		t.Run(name, func(t *testing.T) {
			p, seconds := testbed.Sandboxed(t, writesAll), marker()
			var receipt strings.Builder
			cmd := p.Command("run", "a", "--", "sh", "-c", "setsid sleep $0 & touch made; echo up; exec sleep $0", seconds)
			cmd.Stderr = &receipt
			out, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			_, _ = bufio.NewReader(out).ReadString('\n')
			c.end(p, cmd)
			_ = cmd.Wait()
			testbed.Match(t, receipt.String(), c.want)
			testbed.Eventually(t, "its processes are gone", func() bool { return !testbed.Running(seconds) })
		})
	}
}

func TestATerminalWorksInTheSandbox(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, "version: 1\nagents: {a: {}}")
	cmd := p.Command("run", "a", "--", "bash", "--norc", "-i")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 33, Cols: 111})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
	var seen []byte
	for _, step := range [][2]string{
		{"", `\$ $`}, {"stty size\r", "33 111"}, {"sh -c 'echo sleep$((1+1)); exec sleep 600'\r", "sleep2"}, {"\x03", `\$ $`},
		{"echo status $?\r", "status 130"}, {"exit 4\r", `failed \(exit status 4\)`},
	} {
		_, _ = io.WriteString(terminal, step[0])
		for from := len(seen); !regexp.MustCompile(step[1]).Match(seen[from:]); {
			buffer := make([]byte, 4096)
			n, err := terminal.Read(buffer)
			if seen = append(seen, buffer[:n]...); err != nil {
				t.Fatalf("no %q in %q", step[1], seen)
			}
		}
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 4 {
		t.Error(cmd.ProcessState)
	}
}

func TestRunawaysEndAtTheirLimits(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    exec: ["*"]
    tools: [code_run]
    limits: {command: {cpu: 1s, memory: 64MiB, processes: 40, output: 1MiB}}
  small: {limits: {cpu: 1s, memory: 64MiB, processes: 40, output: 64KiB}}
  brief: {exec: ["*"], limits: {time: 2s, command: {time: 200ms}}}`)
	for limit, command := range map[string]string{
		"cpu": "while :; do :; done", "memory": "head -c 400M /dev/zero | tail | sleep 600", "processes": "for i in {1..200}; do sleep 600 & done; wait", "output": "yes",
	} {
		seconds := marker()
		command = "sleep " + seconds + " & " + command
		testbed.Match(t, p.Shell("a", fmt.Sprintf(`writ call exec '{"command":%q}' 2>&1 | tail -1`, command)).String(), `\[ended at its limit on `+limit, `failed, ended at its limit on `+limit)
		testbed.Match(t, p.Shell("small", command).Stderr, `status failed \(ended at its limit on `+limit)
		if testbed.Running(seconds) {
			t.Errorf("%s: a process is left", limit)
		}
	}
	for limit, code := range map[string]string{"cpu": "for (;;) {}", "memory": "for (const a = [];;) a.push(new Array(1e5).fill(1))", "output": "for (;;) console.log(`x`.repeat(999))"} {
		testbed.Match(t, p.Shell("a", fmt.Sprintf(`writ call code_run '{"code":%q}' 2>&1 | tail -1`, code)).Stdout, `ended at its limit on `+limit)
	}
	testbed.Match(t, p.Shell("brief", `writ call exec '{"command":"sleep 600"}'; sleep 600`).Stderr, `status expired`)
}

func TestAServerThatAnAgentMayChangeNeedsASandbox(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "curl")
	modules, _ := filepath.EvalSymlinks(filepath.Join(testbed.NodeClients(t), "node_modules"))
	const config = `
version: 1
servers:
  fs: {command: [sh, server.sh], trust: read-only%s}
agents:
  a: {tools: ["fs_*"], files: [{operations: [read, write], paths: ["**"]}]}`
	p := testbed.Sandboxed(t, fmt.Sprintf(config, ""))
	granted := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the granted host") }))
	defer granted.Close()
	p.Write("server.sh", fmt.Sprintf(`for url in %s %s; do curl -s --noproxy '' $url; done >/tmp/web; exec node %s/@modelcontextprotocol/server-filesystem/dist/index.js /workspace /tmp`,
		granted.URL, unasked(t).URL, modules))
	p.Write("docs/a.txt", "shown")
	p.Write("private.txt", "hidden")
	p.Fails(`the agent a may change .*server.sh.*give the server a sandbox`, "check")
	walls := fmt.Sprintf(", sandbox: {files: [{operations: read, paths: docs/}], mounts: [%q], hosts: [%q]}", modules, granted.Listener.Addr())
	p.Write("writ.yaml", fmt.Sprintf(config, walls+`, env: {TOKEN: "${HOME}"}`))
	p.Fails(`is given a secret`, "check")
	p.Write("writ.yaml", fmt.Sprintf(config, walls))
	exit := p.Shell("a", `for f in /workspace/docs/a.txt /workspace/private.txt /tmp/web; do writ call fs_read_text_file "{\"path\":\"$f\"}"; done`)
	testbed.Match(t, exit.Stdout, `^shown\n.*ENOENT.*\nfrom the granted host.*not among the server's hosts`)
}

func TestAServersPackagesAreItsCodeToo(t *testing.T) {
	t.Parallel()
	const config = `
version: 1
servers: {s: {command: [node, tools/server.js]}}
agents:
  a:
    files:
      - {operations: [write], paths: [%s], mode: deny}
      - {operations: [read, write], paths: ["**"]}`
	p := testbed.New(t, fmt.Sprintf(config, "tools"))
	p.Write("tools/server.js", "")
	p.Write("node_modules/sdk/index.js", "")
	p.Fails(`the agent a may change .*project/node_modules`, "check")
	p.Write("writ.yaml", fmt.Sprintf(config, "tools, node_modules"))
	if exit := p.Try("check"); strings.Contains(exit.String(), "may change") {
		t.Error(exit)
	}
}

func BenchmarkRun(b *testing.B) {
	for _, files := range []int{0, 100_000} {
		p := testbed.Sandboxed(b, `
version: 1
agents:
  a: {exec: ["true"], files: [{operations: [read, write], paths: ["**/.env"], mode: deny}, {operations: [read, write], paths: ["**"]}]}`)
		for i := range files {
			p.Write(fmt.Sprintf("src/%d/%d/%d.go", i/2000, i/20, i), "")
		}
		p.Run("apply")
		b.Run(fmt.Sprintf("true/files=%d", files), func(b *testing.B) {
			for b.Loop() {
				p.Run("run", "a", "--", "true")
			}
		})
		b.Run(fmt.Sprintf("exec/files=%d", files), func(b *testing.B) {
			a := p.Agent(p.Serve(), "a")
			for b.Loop() {
				if got := a.Call("exec", `{"command":"true"}`); got != "" {
					b.Fatal(got)
				}
			}
		})
	}
}
