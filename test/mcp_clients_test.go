package test

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

type runBearer string

func (token runBearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

func overHTTP(a *testbed.Agent, path string) sdk.Transport {
	return &sdk.StreamableClientTransport{Endpoint: a.URL + path, HTTPClient: &http.Client{Transport: runBearer(a.Token)}}
}

// connectSDK connects the official Go client, which has roots and answers every request for input.
func connectSDK(t *testing.T, transport sdk.Transport, version string) *sdk.ClientSession {
	t.Helper()
	client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, &sdk.ClientOptions{
		ElicitationHandler: func(_ context.Context, _ *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			answer := map[string]any{"name": "Ada", "color": "green", "username": "Ada"}
			return &sdk.ElicitResult{Action: "accept", Content: answer}, nil
		},
		CreateMessageHandler: func(context.Context, *sdk.CreateMessageRequest) (*sdk.CreateMessageResult, error) { //nolint:staticcheck // deprecated, and in use
			return &sdk.CreateMessageResult{Role: "assistant", Model: "m", Content: &sdk.TextContent{Text: "Paris"}}, nil //nolint:staticcheck
		},
	})
	client.AddRoots(&sdk.Root{URI: "file:///private"}) //nolint:staticcheck
	session, err := client.Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	if got := session.InitializeResult().ProtocolVersion; got != version {
		t.Fatalf("asked for %s and got %s", version, got)
	}
	return session
}

func callSDK(t *testing.T, session *sdk.ClientSession, tool string, args map[string]any) string {
	t.Helper()
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		t.Fatal(err)
	}
	return action.TextOf(rawjson.Marshal(result))
}

func TestEveryPairingOfVersionAndTransport(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, fmt.Sprintf(`
version: 1
servers:
  modernhttp: {url: %s, trust: read-only}
  modernstdio: {command: [%s], trust: read-only}
  legacyhttp: {url: %s, trust: read-only}
  legacystdio: {command: [%s, ask], trust: read-only}
agents:
  clerk:
    tools: ["*"]
    sampling: ["*http"]
    prompts: [modernstdio_test_simple_prompt]
    resources: ["legacyhttp:test://template/*"]`, serveFixture(t, true), conformanceFixture(t), serveFixture(t, false), mockProgram(t)))
	server := p.Serve()
	for _, version := range mcp.Versions {
		for _, transport := range []string{"http", "stdio"} {
			t.Run(version+" "+transport, func(t *testing.T) {
				var way sdk.Transport = &sdk.CommandTransport{Command: p.Command("mcp", "clerk")}
				if transport == "http" {
					way = overHTTP(p.Agent(server, "clerk"), "/mcp")
				}
				s := connectSDK(t, way, version)
				for _, upstream := range []string{"modernhttp", "modernstdio"} {
					testbed.Match(t, callSDK(t, s, upstream+"_test_input_required_result_multi_round", nil), `Ada likes green`)
					testbed.Match(t, callSDK(t, s, upstream+"_test_input_required_result_list_roots", nil), `exposed 0 root`)
				}
				testbed.Match(t, callSDK(t, s, "legacyhttp_test_elicitation", map[string]any{"message": "Who?"}), `accept.*Ada`)
				testbed.Match(t, callSDK(t, s, "legacystdio_ask", map[string]any{"method": mcp.Elicit}), `accept.*Ada`)
				testbed.Match(t, callSDK(t, s, "legacystdio_ask", map[string]any{"method": mcp.ListRoots}), `does not relay`)

				testbed.Match(t, callSDK(t, s, "modernhttp_test_input_required_result_sampling", nil), `Paris`)
				testbed.Match(t, callSDK(t, s, "legacyhttp_test_sampling", map[string]any{"prompt": "?"}), `Paris`)
				testbed.Match(t, callSDK(t, s, "modernstdio_test_input_required_result_sampling", nil), `refused by policy.*sampling`)
				testbed.Match(t, callSDK(t, s, "legacystdio_ask", map[string]any{"method": mcp.Sample}), `refused by policy.*sampling`)

				if _, err := s.ListTools(t.Context(), nil); err != nil { // from which the client learns what to mirror
					t.Fatal(err)
				}
				testbed.Match(t, callSDK(t, s, "modernhttp_test_x_mcp_header", map[string]any{"region": "Zürich\n"}), `region=Zürich\n`)
				readsFollowTheirGrants(t, s)
			})
		}
	}
	p.Run("audit", "verify")
}

func readsFollowTheirGrants(t *testing.T, s *sdk.ClientSession) {
	prompts, err := s.ListPrompts(t.Context(), nil)
	if err != nil || len(prompts.Prompts) != 1 {
		t.Fatalf("prompts: %s, %v", rawjson.Marshal(prompts), err)
	}
	if _, err := s.GetPrompt(t.Context(), &sdk.GetPromptParams{Name: prompts.Prompts[0].Name}); err != nil {
		t.Error(err)
	}
	_, err = s.GetPrompt(t.Context(), &sdk.GetPromptParams{Name: "modernstdio_test_prompt_with_image"})
	testbed.Match(t, fmt.Sprint(err), `not among clerk's prompts`)
	if resources, err := s.ListResources(t.Context(), nil); err != nil || len(resources.Resources) != 0 {
		t.Errorf("resources: %s, %v", rawjson.Marshal(resources), err)
	}
	read, err := s.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "test://template/7/data"})
	if err != nil || !strings.Contains(read.Contents[0].Text, "Data for ID: 7") {
		t.Errorf("read %v, %v", read, err)
	}
	_, err = s.ReadResource(t.Context(), &sdk.ReadResourceParams{URI: "test://static-text"})
	testbed.Match(t, fmt.Sprint(err), `not among clerk's resources`)
}

func TestRoundsOfInputAreOneActionAndAStateWorksOnce(t *testing.T) {
	t.Parallel()
	mock := mockmcp.New("ask")
	p, a := behindDoor(t, mock, "")
	round := func(a *testbed.Agent, args, more string) string {
		return a.Post("/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shop_ask","arguments":`+args+more+`,"_meta":{`+
			`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{}}}}}`,
			mcp.VersionHeader, mcp.Modern, mcp.MethodHeader, mcp.CallTool, mcp.NameHeader, "shop_ask").Body
	}
	const args = `{"method":"elicitation/create"}`
	_, state, _ := strings.Cut(strings.TrimRight(round(a, args, ""), "}"), `"requestState":`)
	answer := `,"inputResponses":{"input":{"action":"decline"}},"requestState":` + state
	other := &testbed.Agent{T: t, Grant: p.Grant("clerk"), URL: a.URL}
	mustContain(t, round(other, args, answer), "-32602")
	mustContain(t, round(a, `{"method":"other"}`, answer), "-32602")
	mustContain(t, round(a, args, answer), "decline", `"resultType":"complete"`)
	mustContain(t, round(a, args, answer), "-32602")
	if ends := endsOf(p.Finished(a.Run, 1)); ends != "ok" || len(mock.Got(mcp.CallTool)) != 1 {
		t.Errorf("outcomes %s, after %d calls", ends, len(mock.Got(mcp.CallTool)))
	}
}

// On stdio, nothing says which call a server's question belongs to.
func TestAQuestionNeverGoesToAnotherRun(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, fmt.Sprintf("version: 1\nservers: {s: {command: [%s, ask, wait], trust: read-only}}\nagents: {clerk: {tools: [\"s_*\"]}}", mockProgram(t)))
	server := p.Serve()
	waiting, err := p.Agent(server, "clerk").Open(t.Context(), "/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"s_wait","_meta":{"progressToken":1}}}`)
	if err != nil {
		t.Fatal(err)
	}
	defer waiting.Body.Close()
	s := connectSDK(t, overHTTP(p.Agent(server, "clerk"), "/mcp/s"), mcp.Legacy)
	testbed.Match(t, callSDK(t, s, "ask", map[string]any{"method": mcp.Elicit}), `no one client to ask`)
}

func TestMCPCommandRenewsOnExpiryAndNeverAfterAStop(t *testing.T) {
	t.Parallel()
	p := testbed.New(t, fmt.Sprintf(`
version: 1
servers: {s: {command: [%s, echo], trust: read-only}}
agents:
  brief: {tools: [s_echo], limits: {time: 2s}}
  long: {tools: [s_echo]}`, mockProgram(t)))
	p.Run("apply")
	brief := connectSDK(t, &sdk.CommandTransport{Command: p.Command("mcp", "brief")}, mcp.Legacy)
	testbed.Eventually(t, "a call runs under a second mandate", func() bool {
		return len(testbed.Lines[api.Run](p, "runs")) > 1 && callSDK(t, brief, "s_echo", nil) == "{}" || brief.Ping(t.Context(), nil) != nil
	})
	testbed.Match(t, p.Run("runs"), `brief +expired`)
	_ = brief.Close()

	long := connectSDK(t, &sdk.CommandTransport{Command: p.Command("mcp", "long")}, mcp.Legacy)
	p.Run("stop", testbed.Lines[api.Run](p, "runs")[0].ID)
	for range 3 {
		testbed.Match(t, callSDK(t, long, "s_echo", nil), `refused by policy \(mandate\).*stopped`)
	}
	if runs := p.Run("runs"); strings.Count(runs, "long") != 1 {
		t.Errorf("a stopped client got another mandate:\n%s", runs)
	}
}

func TestCallCommand(t *testing.T) {
	t.Parallel()
	_, a := behindDoor(t, mockmcp.New("echo"), "")
	call := func(args ...string) string {
		cmd := exec.Command(testbed.Binary(t), append([]string{"call"}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), []string{"WRIT_URL=" + a.URL, "WRIT_TOKEN=" + a.Token}, strings.NewReader(`{"from":"stdin"}`)
		out, _ := cmd.CombinedOutput()
		return fmt.Sprintf("%d %s", cmd.ProcessState.ExitCode(), out)
	}
	testbed.Match(t, call("shop_echo", `{"n":9007199254740995}`), `^0 \{"n":9007199254740995\}\n$`)
	testbed.Match(t, call("shop_echo", "-"), `^0 \{"from":"stdin"\}`)
	testbed.Match(t, call("shop_echo", "--json"), `^0 \{"content":`)
	testbed.Match(t, call("shop_wipe"), `^1 refused by policy`)
	testbed.Match(t, call("shop_echo", "{oops"), `^2 .*must be a JSON object`)
}
