package testbed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/rawjson"
)

// A Bank is an MCP server on loopback that remembers what really reached it. Its
// tools (balance, pay, refund and revoke) answer with their arguments.
type Bank struct {
	URL string

	mu    sync.Mutex
	calls []BankCall
	fault func(BankCall) Fault
}

// A BankCall is one tool call as the bank saw it.
type BankCall struct {
	Tool string
	Args rawjson.Object
}

// A Fault is what the bank does once it has seen a call.
type Fault int

// The faults.
const (
	Answer Fault = iota
	Drop         // close the connection without a reply
	Hang         // wait until the caller leaves
	Fail         // answer with an error result
)

const bankTool = `{"name":%q,"description":"Moves or shows money.","inputSchema":{"type":"object","properties":` +
	`{"ref":{"type":"string"},"to":{"type":"string"},"key":{"type":"string"},"amount":{"type":"number"}}}}`

// NewBank starts a bank, until the test ends.
func NewBank(t testing.TB) *Bank {
	b := new(Bank)
	server := httptest.NewServer(http.HandlerFunc(b.serve))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	b.URL = server.URL + "/mcp"
	return b
}

// Misbehave has fault decide what follows each call. nil always answers.
func (b *Bank) Misbehave(fault func(BankCall) Fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fault = fault
}

// Calls returns the calls of one tool that reached the bank, or all of them for "".
func (b *Bank) Calls(tool string) []BankCall {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.calls), func(c BankCall) bool { return tool != "" && c.Tool != tool })
}

func (b *Bank) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	message, err := rawjson.Parse(body)
	if err != nil || message.Get("id") == nil {
		w.WriteHeader(map[bool]int{true: http.StatusAccepted, false: http.StatusMethodNotAllowed}[err == nil])
		return
	}
	reply := `"error":{"code":-32601,"message":"method not found"}`
	switch message.String("method") {
	case "initialize":
		reply = `"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"bank","version":"1"}}`
	case "tools/list":
		reply = fmt.Sprintf(`"result":{"tools":[`+bankTool+strings.Repeat(","+bankTool, 3)+`]}`, "balance", "pay", "refund", "revoke")
	case "tools/call":
		params, _ := message.Object("params")
		call := BankCall{Tool: params.String("name")}
		call.Args, _ = params.Object("arguments")
		reply = `"result":` + string(b.call(r.Context(), call).Body)
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, message.Get("id"), reply)
}

func (b *Bank) call(ctx context.Context, call BankCall) action.Result {
	b.mu.Lock()
	b.calls = append(b.calls, call)
	fault := b.fault
	b.mu.Unlock()
	if fault != nil {
		switch fault(call) {
		case Hang:
			<-ctx.Done()
			panic(http.ErrAbortHandler)
		case Drop:
			panic(http.ErrAbortHandler)
		case Fail:
			return action.Text(action.Failed, "the bank said no")
		case Answer:
		}
	}
	return action.Text(action.OK, string(call.Args.Bytes()))
}

// A Reply is a tool's result as an agent gets it. After a failed request, Text is the error.
type Reply struct {
	Text string
	OK   bool
}

var agentClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}

// Call calls a tool through a node's tool door, as the run's agent.
func (g Grant) Call(ctx context.Context, s *Server, tool, args string) Reply {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, args)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/mcp", strings.NewReader(body))
	if err != nil {
		return Reply{Text: err.Error()}
	}
	req.Header = http.Header{"Authorization": {"Bearer " + g.Token}, "Content-Type": {"application/json"},
		"Accept": {"application/json, text/event-stream"}, "Mcp-Protocol-Version": {"2025-11-25"}}
	resp, err := agentClient.Do(req)
	if err != nil {
		return Reply{Text: err.Error()}
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	if i := strings.LastIndex(string(data), "\ndata: "); i >= 0 || strings.HasPrefix(string(data), "data: ") { // a long wait is answered as a stream
		data = data[i+1+len("data: "):]
	}
	message, _ := rawjson.Parse(data)
	result, _ := message.Object("result")
	if result.Get("content") == nil {
		return Reply{Text: fmt.Sprintf("%s: %s", resp.Status, data)}
	}
	return Reply{action.TextOf(result.Bytes()), !result.True("isError")}
}
