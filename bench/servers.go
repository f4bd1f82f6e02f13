package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"github.com/writ/writ/internal/rawjson"
)

// serveHelper is a child process of the benchmark, so that its CPU time is its own.
func serveHelper(kind, address, upstream string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	switch kind {
	case "upstream":
		return http.Serve(listener, http.HandlerFunc(echo))
	case "proxy":
		to, err := url.Parse(upstream)
		if err != nil {
			return err
		}
		proxy := httputil.NewSingleHostReverseProxy(to)
		proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
		return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex() // or some streams are cut short
			proxy.ServeHTTP(w, r)
		}))
	}
	return errors.New("-serve takes upstream or proxy")
}

// echo is an MCP server and a chat provider that both answer with what they were sent.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request, err := rawjson.Parse(body)
	switch {
	case r.URL.Path == "/text":
		size, _ := strconv.Atoi(r.URL.Query().Get("bytes"))
		fmt.Fprint(w, strings.Repeat("text ", size/5))
	case err != nil:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case strings.HasSuffix(r.URL.Path, "/chat/completions"):
		echoChat(w, request)
	case request.Get("id") == nil:
		w.WriteHeader(http.StatusAccepted)
	default:
		tools, _ := strconv.Atoi(r.URL.Query().Get("tools"))
		reply(w, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,%s}`, request.Get("id"), echoMCP(request, tools)))
	}
}

func reply(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body)
}

func echoMCP(request rawjson.Object, moreTools int) string {
	const tool = `{"name":%q,"description":"Answers with its message.","inputSchema":{"type":"object","properties":{"message":{"type":"string"}},"required":["message"]}}`
	switch request.String("method") {
	case "tools/call":
		params, _ := request.Object("params")
		args, _ := params.Object("arguments")
		return `"result":{"content":[{"type":"text","text":` + string(args.Get("message")) + `}]}`
	case "initialize":
		return `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"1"}}`
	case "tools/list":
		list := fmt.Appendf(nil, tool+","+tool, "echo", "risky")
		for i := range moreTools {
			list = fmt.Appendf(list, ","+tool, fmt.Sprint("t", i))
		}
		return `"result":{"tools":[` + string(list) + `]}`
	case "ping":
		return `"result":{}`
	}
	return `"error":{"code":-32601,"message":"method not found"}`
}

func echoChat(w http.ResponseWriter, request rawjson.Object) {
	const usage, pieces = `"usage":{"prompt_tokens":50,"completion_tokens":50,"total_tokens":100}`, 16
	messages := request.Get("messages")
	message, _ := rawjson.Parse(messages[1 : len(messages)-1])
	if !request.True("stream") {
		reply(w, fmt.Appendf(nil, `{"id":"c1","object":"chat.completion","model":"echo","choices":[{"index":0,"message":{"role":"assistant","content":%s},"finish_reason":"stop"}],%s}`, message.Get("content"), usage))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	const chunk = `data: {"id":"c1","object":"chat.completion.chunk","model":"echo","choices":[{"index":0,"delta":`
	for i, text := 0, message.String("content"); i < pieces; i++ {
		fmt.Fprintf(w, chunk+`{"content":"%s"},"finish_reason":null}]}`+"\n\n", text[len(text)*i/pieces:len(text)*(i+1)/pieces])
		_ = http.NewResponseController(w).Flush()
	}
	fmt.Fprint(w, chunk+`{},"finish_reason":"stop"}],`+usage+"}\n\ndata: [DONE]\n\n")
}
