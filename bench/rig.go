package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/writ/writ/internal/rawjson"
)

// A rig holds the processes and folders of one benchmark.
type rig struct {
	options
	dir, writ string
	children  []*exec.Cmd
}

func newRig(o options) (r *rig, err error) {
	r = &rig{options: o}
	if r.dir, err = os.MkdirTemp("", "writ-bench-"); err != nil {
		return r, err
	}
	r.writ = filepath.Join(r.dir, "bin", "writ")
	build := exec.Command("go", "build", "-trimpath", "-o", r.writ, ".")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return r, fmt.Errorf("building writ: %w; run this from the repository's root", err)
	}
	if r.upstream == "" {
		r.upstream, _ = r.start(exec.Command(os.Args[0], "-serve", "upstream"))
	}
	return r, onLoopback(r.upstream)
}

func (r *rig) close() {
	for _, child := range r.children {
		_ = child.Process.Signal(syscall.SIGTERM)
		_ = child.Wait()
	}
	_ = os.RemoveAll(r.dir)
}

// start runs a server, and returns its URL and pid.
func (r *rig) start(cmd *exec.Cmd) (url string, pid int) {
	output := must(cmd.StdoutPipe())
	cmd.Stderr = cmd.Stdout
	check(cmd.Start())
	r.children = append(r.children, cmd)
	var said string
	for lines := bufio.NewScanner(output); lines.Scan(); said += lines.Text() + "\n" {
		if url, ok := strings.CutPrefix(lines.Text(), "listening on "); ok {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return strings.Fields(url)[0], cmd.Process.Pid
		}
	}
	panic(fmt.Errorf("%v ended:\n%s", cmd.Args, said))
}

// A project is one writ.yaml and its store.
type project struct {
	*rig
	dir, state, database string
}

const providerKey = "dummy-key-for-the-benchmark"

// newProject writes a config with a token check, schema validation, limits and so many rules.
// Two rules have a condition that each call of echo is put to, and the rest are about other tools.
func (r *rig) newProject(tools, rules int) *project {
	base := must(os.MkdirTemp(r.dir, "project-"))
	p := &project{rig: r, dir: filepath.Join(base, "work"), state: filepath.Join(base, "state")}
	config := fmt.Sprintf(`version: 1
approvals: {hold: 10s}
models:
  echo: {api: openai, url: "%[1]s/v1", key: "${BENCH_KEY}", price: {input: 0.25, output: 2}}
servers:
  up:
    url: "%[1]s/mcp?tools=%[2]d"
    trust: internal
    auth: {bearer: "${BENCH_KEY}"}
    tools: {"*": {risk: read}, risky: {risk: critical}, t0: {risk: write}}
agents:
  caller: {tools: ["up_*"], models: [echo], limits: {calls: 1000000000, usd: 1000000, approvals: 1000000, refusals: 1000000}}
  coder:
    tools: [code_run]
    files: [{operations: [read, write], paths: ["/**/.env"], mode: deny}, {operations: [read, write], paths: ["/workspace/**"]}]
    exec: ["true", "head *"]
    hosts: ["%[3]s"]
    spawn: [parrot]
    publish: [news]
    subscribe: [news]
  parrot: {command: [printenv, WRIT_INPUT]}
workflows:
  chain: {steps: [{name: one, agent: parrot}, {name: two, agent: parrot}, {name: three, agent: parrot}]}
rules:
  - {name: no-drop, tools: [up_echo], when: 'args.message.startsWith("DROP")', effect: deny}
  - {name: no-force, tools: [up_echo], when: has(args.force), effect: ask}
`, r.upstream, tools, strings.TrimPrefix(r.upstream, "http://"))
	for i := range rules - 2 {
		config += fmt.Sprintf("  - {name: r%d, tools: [up_t%d], when: 'args.message == \"m%[1]d\"', effect: deny}\n", i, i%tools)
	}
	p.write("writ.yaml", config)
	return p
}

func (p *project) write(name, content string) {
	check(os.MkdirAll(filepath.Dir(filepath.Join(p.dir, name)), 0o755))
	check(os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o644))
}

func (p *project) command(args ...string) *exec.Cmd {
	cmd := exec.Command(p.writ, args...)
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), "BENCH_KEY="+providerKey, "WRIT_STATE="+p.state, "WRIT_DATABASE="+p.database)
	return cmd
}

func (p *project) run(args ...string) []byte {
	var stderr bytes.Buffer
	cmd := p.command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		panic(fmt.Errorf("writ %v: %w\n%s", args, err, &stderr))
	}
	return out
}

func (p *project) grant(agent string) string {
	return must(rawjson.Parse(p.run("grant", agent))).String("token")
}

// serve starts a node, with one run.
func (p *project) serve(name string) *target {
	url, pid := p.start(p.command("serve", "--listen", "127.0.0.1:0"))
	return &target{name: name, mcp: url + "/mcp", chat: url + "/v1/chat/completions", pid: pid, tool: "up_echo", tokens: []string{p.grant("caller")}}
}

func (r *rig) bareProxy() *target {
	url, pid := r.start(exec.Command(os.Args[0], "-serve", "proxy", "-upstream", r.upstream))
	return &target{name: "bare proxy", mcp: url + "/mcp", chat: url + "/v1/chat/completions", pid: pid, tool: "echo", tokens: []string{""}}
}
