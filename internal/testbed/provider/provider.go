// Package provider is a scripted stand-in for OpenAI and Anthropic: the one fake in the tests.
package provider

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Key is the only key that the provider takes.
const Key = "dummy-provider-key-5f1c"

// Input is the count of input tokens that every call reports.
const Input = 40

// A Call is a tool call by the model. Tool is the end of the name that the client gave the tool.
type Call struct{ Tool, Args string }

// A Script chooses the model's next call from the results so far. With nil, the model answers "done:" and those results.
type Script func(results []string) *Call

// InOrder is the script that makes each call once.
func InOrder(calls ...Call) Script {
	return func(results []string) *Call {
		if len(results) < len(calls) {
			return &calls[len(results)]
		}
		return nil
	}
}

// A Request is one that the provider got.
type Request struct {
	Path   string
	Header http.Header
	Body   string
}

// A Provider serves both APIs. It writes as many tokens as a call allows, up to 50.
type Provider struct {
	URL    string
	script Script

	mu       sync.Mutex
	requests []Request
	spent    int
}

// Start serves a script on loopback, until the test ends.
func Start(t testing.TB, script Script) *Provider {
	p := &Provider{script: script}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.URL = server.URL
	return p
}

// Requests returns what the provider has got.
func (p *Provider) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Spent returns the tokens that it has reported, in and out.
func (p *Provider) Spent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spent
}

type object = map[string]any

// An item is a message, a block, an input item or a tool, in any of the APIs.
type item struct {
	Type, Role, Name string
	Content, Output  json.RawMessage
	Function         *item
	Tools            []item
}

type request struct {
	Model         string
	Stream        bool
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	MaxTokens     int `json:"max_tokens"`
	MaxCompletion int `json:"max_completion_tokens"`
	MaxOutput     int `json:"max_output_tokens"`
	Messages      []item
	Input         json.RawMessage
	Tools         []item
}

// A turn is what the model says: text, or a call to name.
type turn struct {
	request
	w                             http.ResponseWriter
	id, text, namespace, name, in string
	output                        int
}

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	t := &turn{w: w}
	_ = json.Unmarshal(body, &t.request) // what does not fit is not needed
	t.output = min(50, cmp.Or(t.MaxTokens, t.MaxCompletion, t.MaxOutput, 50))
	p.mu.Lock()
	p.requests, p.spent = append(p.requests, Request{r.URL.RequestURI(), r.Header, string(body)}), p.spent+Input+t.output
	p.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Request-Id", "req_1")
	if r.Header.Get("Authorization") != "Bearer "+Key && r.Header.Get("X-Api-Key") != Key {
		http.Error(w, `{"error":{"type":"authentication_error","message":"wrong key"}}`, http.StatusUnauthorized)
		return
	}
	t.decide(p.script)
	switch r.URL.Path {
	case "/v1/chat/completions":
		t.chat()
	case "/v1/responses":
		t.respond()
	case "/v1/messages":
		t.message()
	case "/v1/messages/count_tokens":
		t.send(object{"input_tokens": Input})
	case "/v1/embeddings":
		t.send(object{"object": "list", "model": t.Model, "usage": object{"prompt_tokens": Input, "total_tokens": Input},
			"data": []object{{"object": "embedding", "index": 0, "embedding": "AACAPwAAAEA="}}})
	default:
		http.NotFound(w, r)
	}
}

func items(raw json.RawMessage) (list []item) {
	_ = json.Unmarshal(raw, &list) // plain text has none
	return list
}

func (t *turn) decide(script Script) {
	var results []string
	for _, m := range slices.Concat(t.Messages, items(t.Input)) {
		if t.Tools = append(t.Tools, m.Tools...); m.Role == "tool" || strings.HasSuffix(m.Type, "call_output") {
			results = append(results, string(m.Content)+string(m.Output))
		}
		for _, block := range items(m.Content) {
			if block.Type == "tool_result" {
				results = append(results, string(block.Content))
			}
		}
	}
	t.id, t.text = fmt.Sprint(len(results)), "done: "+strings.Join(results, " | ")
	if script == nil || len(t.Tools) == 0 {
		return
	}
	if call := script(results); call != nil {
		t.in, t.name = call.Args, call.Tool // a tool that the client lacks is called all the same
		t.find(call.Tool, "", t.Tools)
	}
}

// endsInsideWord keeps Edit from finding NotebookEdit.
func endsInsideWord(name, suffix string) bool {
	before := strings.TrimSuffix(name, suffix)
	return before != "" && !strings.ContainsAny(before[len(before)-1:], "_-.")
}

func (t *turn) find(suffix, namespace string, tools []item) {
	for _, tool := range tools {
		if name := cmp.Or(tool.Function, &tool).Name; tool.Tools == nil && strings.HasSuffix(name, suffix) && !endsInsideWord(name, suffix) {
			t.namespace, t.name = namespace, name
		}
		t.find(suffix, tool.Name, tool.Tools)
	}
}
