package test

import (
	"fmt"
	"testing"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
	"github.com/writ/writ/internal/testbed/provider"
)

func TestFilters(t *testing.T) {
	t.Parallel()
	const key = "sk-" + "dummy0123456789ABCDEFGHIJ"
	fake, mock := provider.Start(t, nil), mockmcp.New("echo", "raw", "mail")
	base := fmt.Sprintf(`
version: 1
models: {m: {api: openai, url: %s/v1, key: "${KEY}"}}
servers: {s: {url: %s, trust: read-only}}
agents: {a: {models: [m], tools: ["s_*"]}}
`, fake.URL, serveMock(t, mock))
	p := testbed.New(t, base+`
filters:
  - {name: people, detect: [personal], patterns: {badge: 'EMP-\d{4}'}, except: [s_mail, s_raw]}
  - {name: no-keys, detect: [credentials], effect: refuse, except: [s_raw]}
  - {name: raw-people, detect: [email], tools: [s_raw], on: [results]}
  - {name: raw-keys, detect: [api_key], tools: [s_raw], on: [results], effect: refuse}`)
	p.Env = []string{"KEY=" + provider.Key}
	server := p.Serve()
	a := p.Agent(server, "a")

	a.Post(chatPath, `{"model":"m","seed":9007199254740995,"messages":[{"content":"ada@example.com is EMP-1234"}]}`)
	mustContain(t, fake.Requests()[0].Body, `{"model":"m","seed":9007199254740995,"messages":[{"content":"[masked:email] is [masked:badge]"}]}`)
	testbed.Match(t, a.Post(chatPath, `{"model":"m","messages":[{"content":"`+key+`"}]}`).String(), `^HTTP 403 .*\(no-keys\).*api_key in the prompts`)
	mustContain(t, a.Call("s_echo", `{"card":4111111111111111,"ada@example.com":1}`), `{"card":"[masked:card]","[masked:email]#1":1}`)
	testbed.Match(t, a.Call("s_echo", `{"note":"`+key+`"}`), `^error: refused by policy \(no-keys\)`)
	if len(fake.Requests()) != 1 || len(mock.Got(mcp.CallTool)) != 1 {
		t.Error("a refused call was sent")
	}
	ends := p.Finished(a.Run, 4)
	mustContain(t, p.Run("--json", "investigate", "--run", a.Run), `"masked":["badge","email"]`, `"masked":["card","email"]`)
	if got := endsOf(ends); got != "ok refused ok refused" {
		t.Errorf("outcomes %s", got)
	}
	for _, value := range []string{"ada@example.com", "EMP-1234", "4111111111111111", key} {
		p.Lacks(value, server.Log())
	}
	mustContain(t, p.Run("explain", "a", "s_echo", `{"note":"`+key+`"}`), "deny", "no-keys")

	result := func(text string) string { return `{"result":{"content":[{"type":"text","text":"` + text + `"}]}}` }
	testbed.Match(t, a.Call("s_raw", result("ask bob@example.org")), `^ask \[masked:email\]$`)
	testbed.Match(t, a.Call("s_raw", result(key)), `^error: executed, but the result is refused by policy \(raw-keys\)`)
	mustContain(t, a.Call("s_mail", `{"to":"bob@example.org"}`), "bob@example.org")

	p.Write("writ.yaml", base)
	p.Run("apply")
	mustContain(t, a.Call("s_echo", `{"to":"bob@example.org"}`), "[masked:email]") // a mandate never grows
}
