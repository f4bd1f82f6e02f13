package main

import (
	"bytes"
	"fmt"
	"strings"
	"time"
)

// timed returns the median time of five tries, after one that is not counted.
func timed(do func()) string {
	times := make([]time.Duration, 6)
	for i := range times {
		start := time.Now()
		do()
		times[i] = time.Since(start)
	}
	return milliseconds(median(times[1:]))
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func (p *project) timedRun(args ...string) string { return timed(func() { p.run(args...) }) }

// features times each feature through its real interface, on an input and on one ten times as large.
func (r *rig) features() {
	var names []string
	times := map[string][]string{}
	for _, scale := range []int{1, 10} {
		note := func(name, took string) {
			if times[name] == nil {
				names = append(names, name)
			}
			times[name] = append(times[name], took)
		}
		p := r.newProject(100*scale, 100*scale)
		node := p.serve("writ")
		caller := node.connect(0)
		node.tokens = []string{p.grant("coder")}
		coder := node.connect(0)
		tool := func(name, args string) string {
			return timed(func() {
				if must(coder.post(node.mcp, toolCall(name, args))); bytes.Contains(coder.reply.Bytes(), []byte(`"isError":true`)) {
					panic(fmt.Errorf("%s: %.300s", name, &coder.reply))
				}
			})
		}
		text := strings.Repeat("a line of text that is forty bytes long ", 2560*scale)
		note("`writ check`, 100 rules and tools", p.timedRun("check"))
		note("`writ explain`, the same", p.timedRun("explain", "caller", "up_echo", `{"message":"m"}`))
		note("`writ run` of `true`, the same", p.timedRun("run", "coder", "--", "true"))
		note("`tools/list`, 100 tools", timed(func() { must(caller.post(node.mcp, `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`)) }))
		note("Chat, a prompt of 100 KiB", timed(func() { check(caller.call(node, load{kind: "chat"}, text)) }))
		note("`file_write`, 100 KiB", tool("file_write", `{"path":"big.txt","content":"`+strings.ReplaceAll(text, "long ", `long\n`)+`"}`))
		note("`file_read`, 100 KiB", tool("file_read", `{"path":"big.txt"}`))
		note("`exec` of `true`", tool("exec", `{"command":"true"}`))
		note("`exec`, 100 KiB of output", tool("exec", `{"command":"head -n 100000 big.txt"}`))
		note("`code_run`, a loop of 100,000", tool("code_run", fmt.Sprintf(`{"code":"let n = 0; for (let i = 0; i < %d; i++) n += i; n"}`, 100_000*scale)))
		task := text[:len(text)/20]
		note("`web_fetch`, 100 KiB", tool("web_fetch", fmt.Sprintf(`{"url":"%s/text?bytes=%d"}`, r.upstream, len(text))))
		note("`spawn`, 5 KiB in and out", tool("spawn", `{"agent":"parrot","input":"`+task+`"}`))
		note("A workflow of three steps, 5 KiB", p.timedRun("run", "chain", "--input", task))
		note("`context_publish`, 5 KiB", tool("context_publish", `{"topic":"news","text":"`+task+`"}`))
		note("`context_read`, six of those", tool("context_read", `{"topic":"news","after":0}`))
		p.write("writ.test.yaml", "tests:\n"+strings.Repeat("  - {agent: caller, tool: up_echo, arguments: {message: m}, expect: allow}\n", 100*scale))
		note("`writ test`, 100 tests", p.timedRun("test"))
		for i := range 10_000 * scale {
			p.write(fmt.Sprintf("src/%d/%d.txt", i/100, i%100), "text\n")
		}
		note("`writ run` of `true`, 10,000 files", p.timedRun("run", "coder", "--", "true"))
		note("`file_search`, 10,000 files", tool("file_search", `{"pattern":"needle"}`))
	}
	table("Feature", "Small", "Ten times as large")
	for _, name := range names {
		row(append([]string{name}, times[name]...)...)
	}
}
