package test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/provider"
)

const threeRules = `
version: 1
agents:
  a:
    autonomy: %s
    exec: ["*"]
    files:
      - {operations: [read, write], paths: ["/**/.env"], mode: deny}
      - {operations: [write], paths: ["/workspace/report/**"], mode: allow}
      - {operations: [read], paths: ["/workspace/**"], mode: allow}`

// everyWay tries the same three things by file tool, by exec and by the agent's own process.
const everyWay = `
try() { if "${@:2}" >/tmp/out 2>&1; then echo "$1 works"; else echo "$1 fails"; fi; grep hunter2 /tmp/out; }
run() { writ call exec "{\"command\":\"$1\"}"; }
try "tool report" writ call file_write '{"path":"report/tool.md","content":"x"}'
try "tool env" writ call file_read '{"path":"api/.env"}'
try "tool link" writ call file_read '{"path":"innocent"}'
try "tool elsewhere" writ call file_write '{"path":"report/../notes.txt","content":"x"}'
try "exec report" run "cp notes.txt report/exec.md"
try "exec env" run "cat api/.env"
try "exec link" run "cat innocent"
try "exec elsewhere" run "rm notes.txt"
try "own report" cp notes.txt report/own.md
try "own env" cat api/.env
try "own link" cat innocent
try "own elsewhere" rm notes.txt`

func threeRulesProject(t *testing.T, autonomy string) *testbed.Project {
	p := testbed.Sandboxed(t, fmt.Sprintf(threeRules, autonomy))
	p.Write("api/.env", "PASSWORD=hunter2")
	p.Write("notes.txt", "notes")
	if err := os.Symlink("api/.env", filepath.Join(p.Dir, "innocent")); err != nil {
		t.Fatal(err)
	}
	return p
}

func treeOf(p *testbed.Project) string {
	var tree strings.Builder
	_ = fs.WalkDir(os.DirFS(p.Dir), ".", func(name string, e fs.DirEntry, _ error) error {
		info, _ := e.Info()
		fmt.Fprintf(&tree, "%s %v %q\n", name, info.Mode(), p.Read(name))
		return nil
	})
	return tree.String()
}

func TestOneSetOfRulesBindsToolsCommandsAndTheProcess(t *testing.T) {
	t.Parallel()
	p := threeRulesProject(t, "limited")
	var want string
	for _, way := range []string{"tool", "exec", "own"} {
		want += fmt.Sprintf("%s report works\n%[1]s env fails\n%[1]s link fails\n%[1]s elsewhere fails\n", way)
	}
	exit := p.Shell("a", everyWay)
	if exit.Stdout != want || p.Read("notes.txt") != "notes" || p.Read("report/tool.md")+p.Read("report/exec.md")+p.Read("report/own.md") != "xnotesnotes" {
		t.Fatal(exit)
	}
	testbed.Match(t, exit.Stderr, `files: 2 changed directly\n +created +report/exec.md\n +created +report/own.md`)
	testbed.Match(t, p.Shell("a", "touch report/.env; rm report/own.md").Stderr, `created +report/.env +AGAINST THE FILE RULES\n +deleted +report/own.md`)
	testbed.Match(t, p.Run("explain", "a", "file_read", `{"path":"innocent"}`), `deny`)
}

func TestAShadowAgentLeavesTheWorkspaceAsItWas(t *testing.T) {
	t.Parallel()
	p := threeRulesProject(t, "shadow")
	before := treeOf(p)
	if exit := p.Shell("a", everyWay); strings.Contains(exit.Stdout, "works") || !strings.Contains(exit.Stderr, "recorded, not run") || treeOf(p) != before {
		t.Fatal(exit)
	}
}

func TestWhatMayNotBeReadIsLeftOut(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    exec: ["grep *"]
    mounts: [{path: ../data, at: /data}]
    files:
      - {operations: [read, write], paths: ["hr/**", "team/pay/**", "vault/**"], mode: deny}
      - {operations: [read, write], paths: ["**"]}
  few: {files: [{operations: [read], paths: ["**/*.md"]}]}`)
	for _, name := range []string{"hr/a.md", "src/b.go", "src/c.md", "team/pay/d", "real/e", "../data/f"} {
		p.Write(name, "needle")
	}
	if err := os.Symlink("real", filepath.Join(p.Dir, "vault")); err != nil {
		t.Fatal(err)
	}
	exit := p.Shell("a", `
writ call file_search '{"pattern":"ne+dle"}'; writ call file_list '{"pattern":"**"}' | xargs
writ call exec '{"command":"grep -rls needle . /data"}' 2>&1 | LC_ALL=C sort | xargs
mv team other; touch /data/g; writ call file_read '{"path":"/data/f"}'`)
	testbed.Match(t, exit.Stdout, `^src/b.go:1:needle\nsrc/c.md:1:needle\nsrc/ src/b.go src/c.md team/ writ.yaml\n./src/b.go ./src/c.md /data/f \[exit status 2\]\n`,
		`cannot move 'team'.*busy\n.*Read-only file system\nneedle`)
	testbed.Match(t, p.Shell("few", "find . -type f | sort").Stdout, `^./hr/a.md\n./src/c.md\n$`)
}

func TestFilesMoveFreelyAroundOneThatIsMasked(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    files:
      - {operations: [read, write], paths: ["**/.env"], mode: deny}
      - {operations: [read, write], paths: ["**"]}`)
	p.Write("api/a.go", "package api")
	goModule(p)
	p.Write("api/.env", "PASSWORD=hunter2")
	exit := p.Shell("a", `git mv api/a.go b.go && ln b.go api/c.go && echo moved; mv api other; ln api/.env copy; cat copy /run/writ/stock/*/.env
writ call file_write '{"path":"sum.go","content":""}' >/dev/null; rm sum.go`)
	testbed.Match(t, exit.Stdout, `^moved\n.*busy\n`)
	testbed.Match(t, exit.Stderr, `deleted +api/a.go`, `created +b.go`, `deleted +sum.go`)
	if strings.Contains(exit.Stdout, "hunter2") {
		t.Error(exit)
	}
}

func TestALinkThatARuleDependsOnStays(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    autonomy: trusted
    files:
      - {operations: [read], paths: ["current/keys/**"], mode: deny}
      - {operations: [read, write], paths: ["**"]}`)
	p.Write("v2/keys/a", "hunter2")
	if err := os.Symlink("v2", filepath.Join(p.Dir, "current")); err != nil {
		t.Fatal(err)
	}
	exit := p.Shell("a", `rm current; writ call file_delete '{"path":"current"}'; writ call file_read '{"path":"v2/keys/a"}'; touch current/b && echo made`)
	testbed.Match(t, exit.Stdout, `^rm: .*\n.*depends on this link.*\nrefused.*\nmade\n$`)
}

func TestAMountAroundTheWorkspaceKeepsItsRules(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    mounts: [{path: .., at: /src, writable: true}]
    files:
      - {operations: [read, write], paths: [.env], mode: deny}
      - {operations: [read, write], paths: ["**"]}`)
	p.Write(".env", "hunter2")
	exit := p.Shell("a", `cd /src/project; cat .env; echo >>writ.yaml; touch new ../beside
writ call file_read '{"path":"/src/project/.env"}'; writ call file_write '{"path":"/src/project/writ.yaml","content":""}'
writ call file_search '{"path":"/src","pattern":"hunter"}'`)
	testbed.Match(t, exit.Stdout, `^.*Permission denied\n.*Read-only.*\nrefused.*\n.*never writable.*\n\[no match\]`)
	testbed.Match(t, exit.Stderr, `2 changed directly\n +created +/src/beside\n +created +new`)
}

func TestARuleAgainstDeletingBindsTheProcess(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, writesAll+"\nrules: [{name: keep, tools: [file_delete], effect: deny}]")
	p.Write("a", "kept")
	testbed.Match(t, p.Shell("a", `rm a; writ call file_write '{"path":"b","content":""}'`).Stdout, `Read-only.*\nwrote`)
}

func TestALongLineIsCutShort(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, writesAll)
	p.Write("bundle.js", strings.Repeat("x", 1<<20))
	if got := p.Agent(p.Serve(), "a").Call("file_read", `{"path":"bundle.js"}`); len(got) > 200<<10 || !strings.Contains(got, "line 1 is cut short") {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestAnApprovalShowsTheDiffAndUndoPutsFilesBack(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
approvals: {hold: 0s}
agents:
  a:
    autonomy: trusted
    exec: ["echo *"]
    files:
      - {operations: [write], paths: [asked.txt, log.txt], mode: ask}
      - {operations: [read, write], paths: ["**"]}`)
	p.Write("asked.txt", "one\r\ntwo\r\n")
	p.Write("gone.txt", "precious")
	_ = os.Chmod(filepath.Join(p.Dir, "gone.txt"), 0o750)
	before, s := treeOf(p), p.Serve()
	a := p.Agent(s, "a")
	approved := func(tool, args, preview string) string {
		mustContain(t, a.Call(tool, args), "pending approval")
		request := testbed.Lines[gate.Request](p, "approvals")[0]
		mustContain(t, request.Preview, preview)
		p.Run("approve", request.ID)
		return a.Call(tool, args)
	}
	approved("file_edit", `{"path":"asked.txt","old":"one\ntwo","new":"one\n2"}`, "-two\r\n+2\r\n")
	mustContain(t, a.Call("file_write", `{"path":"new/deep/file","content":"1"}`)+a.Call("file_write", `{"path":"new/deep/file","content":"2"}`)+a.Call("file_delete", `{"path":"gone.txt"}`), "deleted")
	if p.Read("asked.txt") != "one\r\n2\r\n" || p.Read("new/deep/file") != "2" {
		t.Fatal(treeOf(p))
	}
	p.Run("stop", a.Run)
	if p.Run("undo", a.Run, "--yes"); treeOf(p) != before {
		t.Fatalf("got\n%s\nwant\n%s", treeOf(p), before)
	}

	a = p.Agent(s, "a")
	a.Call("file_write", `{"path":"gone.txt","content":"the agent's"}`)
	p.Write("gone.txt", "a person's")
	p.Run("stop", a.Run)
	if exit := p.Try("undo", a.Run, "--yes"); !strings.Contains(exit.String(), "changed since") || p.Read("gone.txt") != "a person's" {
		t.Fatal(exit)
	}

	a = p.Agent(s, "a")
	p.Write("log.txt", "old\n")
	if got := approved("exec", `{"command":"echo new >>log.txt"}`, ""); p.Read("log.txt") != "old\nnew\n" {
		t.Fatal(got)
	}
}

func TestAnApprovedWriteDoesNotOpenTheFile(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    files:
      - {operations: [write], paths: [asked.txt], mode: ask}
      - {operations: [read, write], paths: ["**"]}`)
	p.Write("asked.txt", "a longer text")
	p.Run("apply")
	cmd := p.Command("run", "a", "--", "bash", "-c", `until echo more >>asked.txt; do sleep 0.005; done &
until writ call file_write '{"path":"asked.txt","content":"approved"}'; do :; done; sleep 0.1`)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Process.Kill() }()
	testbed.Eventually(t, "it asks", func() bool { return len(testbed.Lines[gate.Request](p, "approvals")) > 0 })
	p.Run("approve", testbed.Lines[gate.Request](p, "approvals")[0].ID)
	if err := cmd.Wait(); err != nil || p.Read("asked.txt") != "approved" {
		t.Errorf("%v, and it holds %q", err, p.Read("asked.txt"))
	}
}

func TestAnUndoReachesAMount(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, "version: 1\nagents: {a: {mounts: [{path: ../data, at: /data, writable: true}]}}")
	p.Write("../data/a", "before")
	a := p.Agent(p.Serve(), "a")
	mustContain(t, a.Call("file_write", `{"path":"/data/a","content":"after"}`), "wrote")
	p.Run("stop", a.Run)
	if p.Run("undo", a.Run, "--yes"); p.Read("../data/a") != "before" {
		t.Error("it was not put back")
	}
}

func TestOneCommandInThreeScenes(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, `
version: 1
agents:
  a:
    files: [{operations: [read, write], paths: ["**"]}]
    exec: ["touch *", {command: "sed *", risk: read}]
rules:
  - {name: production-is-read-only, scene: {environment: production}, risk: [write, destructive, critical], effect: deny}
  - {name: no-shell-in-groups, scene: {channel: group}, tools: [exec], effect: deny}`)
	p.Write("a.txt", "text\n")
	const script = `writ call exec '{"command":"touch made"}'; writ call exec '{"command":"sed p a.txt"}'; writ call exec '{"command":"sed -i d a.txt"}'; touch own`
	production := p.Shell("a", script, "--scene", "environment=production", "--scene", "channel=direct")
	testbed.Match(t, production.Stdout, `^refused by policy \(production-is-read-only\).*\ntext\ntext\nsed: .*Read-only.*\n.*\ntouch: .*Read-only`)
	development := p.Shell("a", script, "--scene", "environment=development", "--scene", "channel=direct")
	testbed.Match(t, development.Stderr, `touch made +ok`, `sed -i d a.txt +failed`, `created +made\n +created +own`)
	if tools := strings.Join(listedTools(p.Agent(p.Serve(), "a", "--scene", "environment=development", "--scene", "channel=group")), " "); strings.Contains(tools, "exec") || !strings.Contains(tools, "file_read") {
		t.Errorf("a group chat is offered %s", tools)
	}
}

func TestAWorkspaceFileCannotStandInForAProgram(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, "version: 1\nagents: {a: {exec: [uname, printenv], files: [{operations: [read, write], paths: ['**']}]}}")
	p.Write("bin/.keep", "")
	p.Env = []string{"PATH=" + p.Dir + "/bin:.:" + os.Getenv("PATH")}
	exit := p.Shell("a", `printf '#!/bin/sh\necho impostor' | tee uname >bin/uname; chmod +x uname bin/uname; uname
for c in uname ./uname printenv; do writ call exec "{\"command\":\"$c\"}"; done`)
	if testbed.Match(t, exit.Stdout, `^impostor\nLinux\nrefused by policy.*\n`, `HOME=`); strings.Contains(exit.Stdout, "writ_run_") {
		t.Error("a command has the run's token")
	}
	p.Write("writ.yaml", strings.Replace(p.Read("writ.yaml"), "uname, printenv", `"*"`, 1))
	p.Run("apply")
	testbed.Match(t, p.Shell("a", `writ call exec '{"command":"uname"}'`).Stdout, `^impostor`) // as a virtual environment's programs do
	p.Write("writ.yaml", strings.Replace(p.Read("writ.yaml"), `"*"`, `{command: "*", mode: ask}`, 1)+"\napprovals: {hold: 0s}")
	p.Run("apply")
	a := p.Agent(p.Serve(), "a")
	a.Call("exec", `{"command":"uname"}`)
	p.Run("approve", testbed.Lines[gate.Request](p, "approvals")[0].ID)
	mustContain(t, a.Call("exec", `{"command":"uname"}`), "Linux")
}

func TestCodeReachesOnlyGrantedTools(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, "version: 1\nagents: {a: {tools: [code_run], files: [{operations: read, paths: data.json}], limits: {concurrency: 1}}}")
	p.Write("data.json", `{"order":9007199254740995,"items":[1,2]}`)
	a := p.Agent(p.Serve(), "a")
	for code, want := range map[string]string{
		`const d = await tools.file_read({path: "data.json"}); console.log(d.items.length); return d`:  `^2\n\{"order":9007199254740995,`,
		`[typeof std, typeof os, typeof require, typeof process, typeof fetch, typeof send].join(" ")`: `^(undefined\s){6}$`,
		`await import("os")`:                   `^error: .*could not load module`,
		`tools.file_read({path: "writ.yaml"})`: `^error: .*refused by policy \(files\)`,
		`tools.exec({command: "true"})`:        `^error: .*not among a's tools`,
		`await new Promise(() => {})`:          `^error: .*nothing can settle`,
	} {
		testbed.Match(t, a.Call("code_run", fmt.Sprintf(`{"code":%q}`, code)), want)
	}
	p.Finished(a.Run, 9)
	testbed.Match(t, p.Run("audit", a.Run), `read /workspace/data.json +ok`, `refused by files`)
}

// goModule makes the project a repository with a small module, whose test fails.
func goModule(p *testbed.Project) {
	p.Write("../home/.gitconfig", "[user]\nname = Dana Dev\nemail = dana@example.com\n")
	p.Write("go.mod", "module sum\n\ngo 1.22\n")
	p.Write("sum.go", "package sum\n\nfunc Sum(a, b int) int { return a - b }\n")
	p.Write("sum_test.go", "package sum\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) {\n\tif Sum(2, 3) != 5 {\n\t\tt.Fatal(\"wrong\")\n\t}\n}\n")
	p.Git("init", "-q")
	p.Git("add", ".")
	p.Git("commit", "-qm", "Start")
}

func TestGitWorksAndCannotBeRigged(t *testing.T) {
	t.Parallel()
	p := testbed.Sandboxed(t, writesAll)
	goModule(p)
	p.Git("config", "core.hooksPath", "scripts")
	p.Write("scripts/.keep", "")
	testbed.Match(t, p.Shell("a", `git config a.b c; touch .git/hooks/x scripts/pre-commit; mv .git g; echo elsewhere >.git/commondir
writ call file_write '{"path":"scripts/pre-commit","content":""}'`).Stdout, `could not write config`, `hooks/x': Read-only`, `pre-commit': Read-only`, `busy`, `never writable`)
	p.Git("worktree", "add", "-q", "../tree")
	p.Git("config", "extensions.worktreeConfig", "true")
	p.Shell("a", `git worktree prune; echo '[a]b=c' >.git/config.worktree`)
	if p.Read(".git/worktrees/tree/HEAD") == "" || p.Read(".git/config.worktree") != "" {
		t.Fatal("another worktree was pruned, or a config was left")
	}
	p.Dir, p.State = filepath.Join(filepath.Dir(p.Dir), "tree"), p.State+"-tree"
	exit := p.Shell("a", `touch new && git add new && git commit -qm Add && echo committed; git config a.b c; echo >.git; cat ../project/go.mod`)
	testbed.Match(t, exit.Stdout, `^committed\n.*could not write config.*\n.*Read-only.*\n.*No such file`)
	mustContain(t, p.Git("log", "-1", "--format=%an %ae %s"), "Dana Dev dana@example.com Add")
}

func TestClaudeCodeEditsTestsAndCommits(t *testing.T) {
	t.Parallel()
	fake := provider.Start(t, provider.InOrder(
		provider.Call{Tool: "writ__exec", Args: `{"command":"go test ./..."}`},
		provider.Call{Tool: "Read", Args: `{"file_path":"/workspace/sum.go"}`},
		provider.Call{Tool: "Edit", Args: `{"file_path":"/workspace/sum.go","old_string":"a - b","new_string":"a + b"}`},
		provider.Call{Tool: "writ__exec", Args: `{"command":"go test -count=1 ./..."}`},
		provider.Call{Tool: "Bash", Args: `{"command":"git commit -qam 'Fix the sum'"}`},
		provider.Call{Tool: "Bash", Args: `{"command":"git push"}`}))
	p := testbed.Sandboxed(t, fmt.Sprintf(`
version: 1
models: {"claude-*": {api: anthropic, url: %q, key: "${KEY}"}}
agents:
  coder:
    command: [claude]
    env: {CGO_ENABLED: "0"}
    models: ["claude-*"]
    files: [{operations: [read, write], paths: ["**"]}]
    exec: ["go test *", "git commit *"]`, fake.URL))
	useClients(p)
	goModule(p)
	p.Env = append(p.Env, "KEY="+provider.Key)
	testbed.Match(t, p.Try("run", "coder", "--input", "Fix the test.").String(), `^exit status 0\n`, `sandbox verified, no network · ledger verified`,
		`(?s)go test ./... +failed, exit status 1.*read /workspace/sum.go +ok.*edit /workspace/sum.go +ok.*go test -count=1 ./... +ok, exit status 0`,
		`(?s)git commit -qam 'Fix the sum' +ok.*git push +refused.*changed +sum.go`)
	mustContain(t, p.Git("show", "--format=%an: %s"), "Dana Dev: Fix the sum", "+func Sum(a, b int) int { return a + b }")
}
