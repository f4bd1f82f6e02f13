package test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/provider"
)

func fetchPage(t *testing.T, url, token string) string {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "")
	release := make(chan struct{})
	b.bank.Misbehave(func(testbed.BankCall) testbed.Fault { <-release; return testbed.Answer })
	running, held := make(chan testbed.Reply), make(chan testbed.Reply)
	go func() { running <- b.call("bank_pay", ref(1)) }()
	go func() { held <- b.call("bank_refund", ref(2)) }()
	testbed.Eventually(t, "one runs and one is held", func() bool {
		return len(b.bank.Calls("pay")) == 1 && len(testbed.Lines[api.Approval](b.Project, "approvals")) == 1
	})
	testbed.Match(t, fetchPage(t, b.node.URL+"/readyz", ""), `^200`)
	_ = b.node.Cmd.Process.Signal(syscall.SIGTERM)
	testbed.Match(t, (<-held).Text, `pending approval`)
	testbed.Eventually(t, "it is not ready", func() bool { return !strings.HasPrefix(fetchPage(t, b.node.URL+"/readyz", ""), "200") })
	if close(release); !(<-running).OK {
		t.Error("the call in flight was cut")
	}
	if b.node.Wait(); b.node.Cmd.ProcessState.ExitCode() != 0 {
		t.Errorf("%v\n%s", b.node.Cmd.ProcessState, b.node.Log())
	}
	testbed.Match(t, b.Run("audit", b.grant.Run), `status running`, `bank_pay +ok`, `bank_refund +waiting`)
}

func TestMetricsLogsAndTraces(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var spans []byte
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		spans = append(spans, body...)
	}))
	t.Cleanup(collector.Close)
	model := provider.Start(t, provider.InOrder())
	p := testbed.New(t, fmt.Sprintf("version: 1\nmodels: {m: {api: openai, url: %s/v1, key: '${KEY}'}}\nagents: {a: {models: [m]}}\n", model.URL))
	p.Env = []string{"KEY=" + provider.Key, "OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}
	node := p.Serve("--log", "json", "--log-level", "debug")
	agent := p.Agent(node, "a")

	const trace, parent = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	agent.Post("/v1/chat/completions", `{"model":"m","messages":[{"role":"user","content":"private words"}]}`, "traceparent", "00-"+trace+"-"+parent+"-01")
	agent.Call("nothing", `{}`)
	if sent := model.Requests()[0].Header.Get("traceparent"); !strings.Contains(sent, trace) || strings.Contains(sent, parent) {
		t.Errorf("the provider got the traceparent %q", sent)
	}
	testbed.Match(t, fetchPage(t, node.URL+"/metrics", ""), `writ_actions_total\{door="model",outcome="ok"\} 1`, `writ_actions_total\{door="tool",outcome="refused"\} 1`,
		`writ_model_tokens_total\{direction="input"\} 40`, `writ_store_writable 1`)
	testbed.Match(t, fetchPage(t, node.URL+"/metrics", agent.Token), `^403`)
	p.Run("stop", agent.Run)
	testbed.Eventually(t, "the stop is logged", func() bool { return strings.Contains(node.Log(), `"msg":"run.stopped","seq":`) })
	node.Stop()
	if !bytes.Contains(spans, []byte("model m")) || !bytes.Contains(spans, []byte(agent.Run)) || bytes.Contains(spans, []byte("private words")) {
		t.Errorf("spans: %q", spans)
	}
	p.Lacks(provider.Key, node.Log(), string(spans))
}

func TestFloodsFillNoDiskAndStarveNoRun(t *testing.T) {
	t.Parallel()
	b := newBranch(t, "", "  noisy: {limits: {refusals: 50}}\n")
	b.node = b.Serve("--max-connections", "32")
	noisy := b.Grant("noisy")
	b.runs("bank_pay", ref("before"))
	before := len(b.events())
	for i := range 300 {
		testbed.Grant{Token: fmt.Sprint("writ_run_r-0_", i)}.Call(t.Context(), b.node, "bank_pay", `{}`)
		noisy.Call(t.Context(), b.node, "bank_pay", ref(i))
	}
	if grown := len(b.events()) - before; grown != 50+2 { // its end, and one try after that
		t.Errorf("the ledger grew by %d events", grown)
	}
	testbed.Match(t, b.Run("audit", noisy.Run), `stopped by limits.refusals`)

	for range 200 { // connections that never finish a request
		conn, err := net.Dial("tcp", strings.TrimPrefix(b.node.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "POST /mcp HTTP/1.1\r\n")
	}
	b.runs("bank_pay", ref("during"))
	testbed.Match(t, fetchPage(t, b.node.URL+"/metrics", ""), `writ_connections 3[012]\n`)
}
