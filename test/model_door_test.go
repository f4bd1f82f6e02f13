package test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/provider"
)

// withModels serves models that all lead to one provider. agents is the rest of the config, from under "agents:".
func withModels(t *testing.T, url, agents string) (*testbed.Project, *testbed.Server) {
	p := testbed.New(t, fmt.Sprintf(`
version: 1
models:
  "gpt-*": {api: openai, url: "%[1]s/v1", key: "${KEY}", price: {input: 1, output: 10, cache_read: 0.1}}
  "claude-*": {api: anthropic, url: "%[1]s", key: "${KEY}", price: {input: 1, output: 10, cache_read: 1e-1}}
  fast: {api: openai, url: "%[1]s/v1/", model: gpt-real, key: "${KEY}"}
  free: {api: openai, url: "%[1]s/v1", key: "${KEY}", price: {input: 0, output: 0}}
agents:
  %[2]s`, url, agents))
	p.Env = []string{"KEY=" + provider.Key}
	p.Run("apply") // so that the server reads the policy back from the store
	return p, p.Serve()
}

const (
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
)

func prompt(model, more string) string {
	return fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":"hello"}]%s}`, model, more)
}

func TestSDKsGetTheSameRepliesAsDirect(t *testing.T) {
	t.Parallel()
	clients, fake := testbed.NodeClients(t), provider.Start(t, nil)
	p, server := withModels(t, fake.URL, `{open: {models: [gpt-x, "claude-*", fast]}, metered: {models: ["gpt-*", "claude-*"], limits: {usd: 100}}}`)
	run := func(url, key string, args ...string) (string, string) {
		var stderr strings.Builder
		cmd := exec.Command("node", append([]string{"sdks.mjs"}, args...)...)
		cmd.Dir, cmd.Stderr = clients, &stderr
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.Home, "OPENAI_BASE_URL=" + url + "/v1", "OPENAI_API_KEY=" + key, "ANTHROPIC_BASE_URL=" + url, "ANTHROPIC_API_KEY=" + key}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %s", err, &stderr)
		}
		return string(out), stderr.String()
	}
	direct, _ := run(fake.URL, provider.Key)
	open, rest := run(server.URL, p.Grant("open").Token, "door")
	metered, _ := run(server.URL, p.Grant("metered").Token)
	if open != direct || metered != direct || strings.Count(direct, "\n") < 20 {
		t.Errorf("direct:\n%s\nthrough the door:\n%s\nunder a limit:\n%s", direct, open, metered)
	}
	testbed.Match(t, rest, `^(listed fast\nlisted gpt-x\n){2}(PermissionDeniedError 403 .*not among open's models.*\n){2}$`)
}

func TestModelRequestPassesUnchanged(t *testing.T) {
	t.Parallel()
	fake := provider.Start(t, nil)
	p, server := withModels(t, fake.URL, `a: {models: ["*"]}`)
	a := p.Agent(server, "a")
	const rest = `, "seed":9007199254740995,"zeta":1.0,"alpha":{"\u00e9":null},"messages":[]}`
	reply := a.Post(chatPath, `{"model": "fast"`+rest, "OpenAI-Beta", "x=1", "OpenAI-Organization", "other", "X-Portkey-Custom-Host", "elsewhere")
	a.Post(messagesPath+"?beta=true", `{"model":"claude-x"`+rest, "Authorization", "", "X-Api-Key", a.Token, "Anthropic-Beta", "a,b", "Anthropic-Version", "2023-06-01")
	got := fake.Requests()
	if reply.Status != 200 || reply.Header.Get("X-Request-Id") != "req_1" || got[0].Body != `{"model": "gpt-real"`+rest || got[1].Body != `{"model":"claude-x"`+rest {
		t.Fatalf("%v, after %v", reply, got)
	}
	seen := fmt.Sprint(got)
	mustContain(t, seen, "Openai-Beta:[x=1]", "Anthropic-Beta:[a,b]", "Anthropic-Version:[2023-06-01]", "/v1/messages?beta=true")
	if strings.Contains(seen, a.Token) || strings.Contains(seen, "other") || strings.Contains(seen, "elsewhere") {
		t.Errorf("the provider got %s", seen)
	}
	for body, want := range map[string]string{
		prompt("fast", `,"Model":"gpt-big"`):    `400 .*only by case`,
		prompt("fast", `,"model":"gpt-big"`):    `400 .*duplicate`,
		prompt("fast", `,"max_tokens":-1`):      `400 .*max_tokens`,
		prompt("fast", `,"max_tokens":"9"`):     `400 .*max_tokens`,
		prompt("claude-x", ""):                  `400 .*speaks the anthropic API`,
		`{"messages":[]}`:                       `400 .*names no model`,
		prompt("unknown", `,"max_tokens":1e20`): `403 .*not among a's models`,
	} {
		testbed.Match(t, a.Post(chatPath, body).String(), `^HTTP `+want)
	}
	testbed.Match(t, a.Post(messagesPath, "{}", "Authorization", "Bearer no").String(), `^HTTP 401 \{"type":"error","error":\{"type":"authentication_error"`)
	testbed.Match(t, a.Post("/v1/files", "{}").String(), `^HTTP 404`)
	p.Lacks(provider.Key, server.Log())
	p.Lacks("hello")
}

func TestParallelCallsNeverOverspend(t *testing.T) {
	t.Parallel()
	testbed.Engines(t, func(t *testing.T, database string) {
		fake := provider.Start(t, nil)
		p := testbed.New(t, fmt.Sprintf(`
version: 1
models: {m: {api: openai, url: %s/v1, key: "${KEY}", price: {input: 1, output: 1}}}
agents: {tokens: {models: [m], limits: {tokens: 2000}}, usd: {models: [m], limits: {usd: 0.002}}}`, fake.URL))
		p.Env = []string{"KEY=" + provider.Key, "WRIT_DATABASE=" + database}
		nodes := []*testbed.Server{p.Serve(), p.Serve()}
		for _, agent := range []string{"tokens", "usd"} {
			grant, before := p.Grant(agent), fake.Spent()
			var calls sync.WaitGroup
			for i := range 200 {
				calls.Go(func() {
					a := testbed.Agent{T: t, Grant: grant, URL: nodes[i%2].URL}
					reply := a.Post(chatPath, prompt("m", []string{"", `,"max_tokens":60`, `,"stream":true`}[i%3]))
					if reply.Status != 200 && (reply.Status != 402 || !strings.Contains(reply.Body, "limits."+agent)) {
						t.Error(reply)
					}
				})
			}
			// No call is refused for others' reservations, so nearly all of the budget is used.
			if calls.Wait(); fake.Spent()-before > 2000 || fake.Spent()-before < 1900 {
				t.Errorf("%s: spent %d of 2000", agent, fake.Spent()-before)
			}
		}
	})
}

func TestOutputIsClampedAndPricesAreRequired(t *testing.T) {
	t.Parallel()
	fake := provider.Start(t, nil)
	p, server := withModels(t, fake.URL, `{tokens: {models: ["*"], limits: {tokens: 3000}}, broke: {models: ["*"], limits: {usd: 0}}}`)
	for _, c := range []struct{ path, body, want string }{
		{chatPath, prompt("gpt-x", `,"max_tokens":100`), `"max_tokens":100\}$`},
		{chatPath, prompt("gpt-x", `,"max_tokens":9000,"n":2`), `"max_tokens":14\d\d,"n":2\}$`},
		{chatPath, prompt("gpt-x", ""), `"max_completion_tokens":29\d\d\}$`},
		{responsesPath, `{"model":"gpt-x","input":"hi"}`, `"max_output_tokens":29\d\d\}$`},
		{messagesPath, prompt("claude-x", `,"max_tokens":128000,"thinking":{"type":"enabled","budget_tokens":31999}`), `"max_tokens":28\d\d,.*"budget_tokens":28\d\d\}`},
	} {
		reply := p.Agent(server, "tokens").Post(c.path, c.body)
		got := fake.Requests()
		testbed.Match(t, reply.String()+got[len(got)-1].Body, `^HTTP 200`, c.want)
	}
	a := p.Agent(server, "broke")
	testbed.Match(t, a.Post(chatPath, prompt("fast", "")).String(), `^HTTP 403 .*give it a price`)
	testbed.Match(t, a.Post(chatPath, prompt("gpt-x", "")).String(), `^HTTP 402 .*limits.usd.*insufficient_quota`)
	testbed.Match(t, a.Post(chatPath, prompt("free", "")).String(), `^HTTP 200`)
	testbed.Match(t, a.Post(messagesPath+"/count_tokens", prompt("claude-x", "")).String(), `^HTTP 200`)
}

func TestEveryEndingIsMetered(t *testing.T) {
	t.Parallel()
	// This provider answers with the request's member "reply". "hang" keeps the stream open.
	var hungUp atomic.Int64
	fake := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		o, _ := rawjson.Parse(body)
		switch reply := o.String("reply"); {
		case reply == "drop":
			panic(http.ErrAbortHandler)
		case reply == "error":
			http.Error(w, "bad key "+r.Header.Get("Authorization"), http.StatusTooManyRequests)
		case o.True("stream"):
			w.Header().Set("Content-Type", "text/event-stream")
			fallthrough
		default:
			_, _ = io.WriteString(w, reply)
		}
		if w.(http.Flusher).Flush(); o.True("hang") {
			<-r.Context().Done()
			hungUp.Add(1)
		}
	}))
	t.Cleanup(fake.Close)
	p, server := withModels(t, fake.URL, `a: {models: ["*"]}`)
	events := func(data ...string) string { return "data: " + strings.Join(data, "\r\n\r\ndata: ") + "\r\n\r\n" }
	const chunk = `{"choices":[{"delta":{"content":"word"}}]}`
	const start = `{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":100,"cache_creation_input_tokens":20,"output_tokens":1}}}`
	body := func(path, reply, more string) string {
		return fmt.Sprintf(`{"model":%q,"stream":%t,"reply":%s%s}`, map[bool]string{true: "claude-x", false: "gpt-x"}[path == messagesPath],
			strings.HasPrefix(reply, "data:"), rawjson.Quote(reply), more)
	}
	charged := func(a *testbed.Agent) string {
		end := p.Finished(a.Run, 1)[0]
		return end.Outcome + " " + string(rawjson.Marshal(end.Usage))
	}
	for _, c := range []struct{ path, reply, want, shown string }{
		{chatPath, `{"usage":{"prompt_tokens":110,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":100}}}`, `ok \{"input":110,"output":5,"cache_read":100,"usd":0.00007\}`, ""},
		{chatPath, `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`, `ok \{"input":0,"output":0,"usd":0\}`, ""},
		{chatPath, `{"choices":[],"usage":null}`, `ok \{"input":[1-9]\d*,"output":[1-9].*"estimated":true`, ""},
		{chatPath, events(chunk, chunk, "[DONE]"), `ok \{"input":[1-9]\d*,"output":2,.*"estimated":true`, ""},
		{chatPath, events(chunk), `failed .*"estimated":true`, `data: \{"error":.*unexpected EOF`},
		{chatPath, "drop", `failed \{"input":[1-9].*"estimated":true`, `^HTTP 502 \{"error"`},
		{chatPath, "error", `failed \{"input":0,"output":0,"usd":0\}`, `^HTTP 429 bad key Bearer \[secret\]`},
		{responsesPath, events(`{"type":"response.incomplete","response":{"usage":{"input_tokens":7,"output_tokens":3}}}`), `ok \{"input":7,"output":3,"usd":0.000037\}`, ""},
		{responsesPath, events(`{"type":"response.failed","response":{"usage":null}}`), `failed .*"estimated":true`, ""},
		{messagesPath, events(start, `{"type":"message_delta","usage":{"output_tokens":8}}`, `{"type":"message_stop"}`),
			`ok \{"input":130,"output":8,"cache_read":100,"cache_write":20,"usd":0.000125\}`, ""},
		{messagesPath, events(start, `{"type":"error","error":{"message":"`+provider.Key+`"}}`), `failed \{"input":130,"output":1,.*"estimated":true`, `event: error\ndata: .*\[secret\]`},
	} {
		a := p.Agent(server, "a")
		reply := a.Post(c.path, body(c.path, c.reply, ""))
		if testbed.Match(t, charged(a), "^"+c.want); c.shown == "" && reply.Body != c.reply {
			t.Errorf("sent %q, and the agent got %q", c.reply, reply.Body)
		}
		testbed.Match(t, reply.String(), c.shown)
	}

	// Each event arrives while the provider still waits. Then the agent leaves, or is stopped.
	for i, leave := range []func(*testbed.Agent, context.CancelFunc){
		func(_ *testbed.Agent, cancel context.CancelFunc) { cancel() },
		func(a *testbed.Agent, _ context.CancelFunc) { p.Run("stop", a.Run) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		a := p.Agent(server, "a")
		resp, err := a.Open(ctx, chatPath, body(chatPath, events(chunk, chunk, chunk), `,"hang":true`))
		if err != nil {
			t.Fatal(err)
		}
		for in, n := bufio.NewReader(resp.Body), 0; n < 6; n++ {
			_, _ = in.ReadString('\n')
		}
		leave(a, cancel)
		testbed.Match(t, charged(a), `^cancelled \{"input":[1-9]\d*,"output":3,.*"estimated":true`)
		testbed.Eventually(t, "the provider's stream is closed", func() bool { return hungUp.Load() == int64(i+1) })
		cancel()
		_ = resp.Body.Close()
	}
}

func TestWaysOutNeedAGrant(t *testing.T) {
	t.Parallel()
	fake := provider.Start(t, nil)
	p, server := withModels(t, fake.URL, `{closed: {models: ["*"]}, open: {models: ["*"], hosted: [web_search, web_fetch, mcp, "code_*", shell, stored, "url:*.example.com"]}}`)
	closed, open := p.Agent(server, "closed"), p.Agent(server, "open")
	part := func(block string) string { return `"messages":[{"role":"user","content":[` + block + `]}]` }
	request := func(path, members string) string {
		return fmt.Sprintf(`{"model":%q,%s}`, map[bool]string{true: "claude-x", false: "gpt-x"}[path == messagesPath], members)
	}
	for _, c := range []struct{ path, members, way string }{
		{messagesPath, `"tools":[{"type":"web_search_20250305","name":"web_search"}]`, "web_search"},
		{messagesPath, `"tools":[{"type":"custom","Type":"web_fetch_20250910"}]`, "web_fetch"},
		{messagesPath, `"mcp_servers":[{"url":"https://a.example.com"}]`, "mcp"},
		{messagesPath, part(`{"type":"tool_result","content":[{"type":"image","source":{"type":"url","url":"https://a.example.com/x"}}]}`), "url:a.example.com"},
		{messagesPath, part(`{"type":"document","source":{"type":"file","file_id":"file_1"}}`), "stored"},
		{chatPath, `"web_search_options":{}`, "web_search"},
		{chatPath, part(`{"type":"image_url","image_url":{"\u0075rl":"https://a.example.com/x"}}`), "url:a.example.com"},
		{responsesPath, `"tools":[{"type":"web_search_preview_2025_03_11"}]`, "web_search"},
		{responsesPath, `"tools":[{"type":"shell","environment":{"type":"container_auto"}}]`, "shell"},
		{responsesPath, `"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"code_interpreter"}]}]}]`, "code_interpreter"},
		{responsesPath, `"input":[{"role":"user","content":[{"type":"input_file","file_url":"https://a.example.com/x"}]}]`, "url:a.example.com"},
		{responsesPath, `"previous_response_id":"resp_0"`, "stored"},
		{responsesPath, `"input":[{"type":"item_reference","id":"msg_0"}]`, "stored"},
		{responsesPath, `"input":[{"id":"msg_0"}]`, "stored"},
	} {
		testbed.Match(t, open.Post(c.path, request(c.path, c.members)).String(), `^HTTP 200`)
		testbed.Match(t, closed.Post(c.path, request(c.path, c.members)).String(), `^HTTP 403 .*hosted grants: `+c.way+`"`)
	}
	testbed.Match(t, open.Post(chatPath, request(chatPath, part(`{"image_url":"https://a.example.com@elsewhere.example/"}`))).String(), `^HTTP 403`)
	testbed.Match(t, closed.Post(chatPath, prompt("gpt-4o-search-preview", "")).String(), `^HTTP 403`)

	for _, c := range []struct{ path, members string }{
		{messagesPath, `"tools":[{"name":"f","input_schema":{"properties":{"image_url":{"type":"string"}}}},{"type":"bash_20250124"}],` +
			part(`{"type":"tool_use","input":{"image_url":"https://a.example.com"}},{"type":"text","text":"https://a.example.com"}`)},
		{chatPath, part(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}`)},
		{responsesPath, `"input":"hi"`},
		{responsesPath, `"previous_response_id":"resp_0","input":[{"id":"msg_0"}]`}, // now its own
		{responsesPath, `"tools":[{"type":"web_search","external_web_access":false},{"type":"function","name":"f"}]`},
	} {
		testbed.Match(t, closed.Post(c.path, request(c.path, c.members)).String(), `^HTTP 200`)
	}
	got := fake.Requests()
	mustContain(t, got[len(got)-1].Body, `"tools":[{"type":"function","name":"f"}]`)
}

// A small PDF can hold a hundred pages.
func TestADocumentReservesTheModelsWholeContext(t *testing.T) {
	t.Parallel()
	fake := provider.Start(t, nil)
	p, server := withModels(t, fake.URL, `{small: {models: ["*"], limits: {tokens: 100000}}, large: {models: ["*"], limits: {tokens: 2000000}}}`)
	for path, body := range map[string]string{
		messagesPath:  `{"model":"claude-x","max_tokens":9,"messages":[{"role":"user","content":[{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"JVBE"}}]}]}`,
		chatPath:      `{"model":"gpt-x","messages":[{"role":"user","content":[{"type":"file","file":{"file_data":"data:application/pdf;base64,JVBE"}}]}]}`,
		responsesPath: `{"model":"gpt-x","input":[{"role":"user","content":[{"type":"input_file","file_data":"data:application/pdf;base64,JVBE"}]}]}`,
	} {
		testbed.Match(t, p.Agent(server, "small").Post(path, body).String(), `^HTTP 402.*max_input`)
		testbed.Match(t, p.Agent(server, "large").Post(path, body).String(), `^HTTP 200`)
	}
}

func TestADearerTierIsRefusedUnderAUSDLimit(t *testing.T) {
	t.Parallel()
	p, server := withModels(t, provider.Start(t, nil).URL, `{open: {models: ["*"]}, metered: {models: ["*"], limits: {usd: 100}}}`)
	open, metered := p.Agent(server, "open"), p.Agent(server, "metered")
	testbed.Match(t, metered.Post(chatPath, prompt("gpt-x", `,"service_tier":"priority"`)).String(), `^HTTP 403 .*limits.usd.*service_tier`)
	testbed.Match(t, metered.Post(messagesPath, prompt("claude-x", `,"max_tokens":9,"speed":"fast"`)).String(), `^HTTP 403 .*speed`)
	testbed.Match(t, metered.Post(chatPath, prompt("gpt-x", `,"service_tier":"flex"`)).String(), `^HTTP 200`)
	testbed.Match(t, open.Post(chatPath, prompt("gpt-x", `,"service_tier":"priority"`)).String(), `^HTTP 200`)
}
