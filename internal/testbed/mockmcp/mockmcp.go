// Package mockmcp is an MCP server that misbehaves on request. It is written on
// raw JSON, so that tests can say what bytes it sends and see what it got.
package mockmcp

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
)

// A Server is a legacy server. A tool's name says what it does:
//
//	raw     answers with its argument "result"
//	drop    takes the call, and closes without a reply
//	wait    reports progress, and waits until it is released or cancelled
//	ask     asks the client for input, and answers with the response
//	touch   announces that the resource at its argument "uri" has changed
//	leak    answers with its credentials, and fail with an error that holds them
//
// Any other echoes its arguments.
type Server struct {
	mu       sync.Mutex
	tools    []string
	session  int
	received []Received
	waiting  map[string]chan string

	// PageSize splits the list of tools. Endless makes its last page point back at the first.
	PageSize int
	Endless  bool
	// Dribble answers over HTTP as a stream, in writes of 1 KB.
	Dribble bool
}

// Received is one message that the server got.
type Received struct {
	mcp.Message
	Header http.Header
}

// New returns a server of these tools. Each is a name, or a whole definition.
func New(tools ...string) *Server {
	s := &Server{waiting: map[string]chan string{}}
	s.SetTools(tools...)
	return s
}

// SetTools replaces the tools, and tells nobody.
func (s *Server) SetTools(tools ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tools = slices.Clone(tools)
	for i, tool := range tools {
		if !strings.HasPrefix(tool, "{") {
			s.tools[i] = fmt.Sprintf(`{"name":%q,"inputSchema":{"type":"object"}}`, tool)
		}
	}
}

// Restart forgets every session.
func (s *Server) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session++
}

// Got returns the messages of one method.
func (s *Server) Got(method string) []Received {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.received), func(r Received) bool { return r.Method != method })
}

// Release ends the calls that wait.
func (s *Server) Release() {
	for _, call := range s.Got(mcp.CallTool) {
		s.signal(string(call.ID), "released")
	}
}

func (s *Server) channel(id string) chan string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[id] == nil {
		s.waiting[id] = make(chan string, 1)
	}
	return s.waiting[id]
}

func (s *Server) signal(id, text string) {
	select {
	case s.channel(id) <- text:
	default:
	}
}

func text(s string) string {
	return fmt.Sprintf(`{"content":[{"type":"text","text":%s}]}`, rawjson.Quote(s))
}

// handle returns false to drop the connection.
func (s *Server) handle(r Received, send func([]byte)) bool {
	s.mu.Lock()
	s.received = append(s.received, r)
	tools := s.tools
	s.mu.Unlock()
	result, err := "{}", error(nil)
	args, _ := r.Params.Object("arguments")
	credentials := fmt.Sprint(r.Header, os.Args, os.Getenv("MOCK_TOKEN"))
	switch name := r.Params.String("name"); {
	case r.Method == "":
		s.signal(string(r.ID), cmp.Or(string(r.Result), fmt.Sprint(r.Error)))
		return true
	case r.ID == nil:
		s.signal(string(r.Params.Get("requestId")), "cancelled")
		return true
	case r.Method == "initialize":
		result = `{"protocolVersion":"2025-06-18","capabilities":{"tools":{},"resources":{"subscribe":true}},"serverInfo":{"name":"mock","version":"7"}}`
	case r.Method == mcp.Tools.Method:
		result = s.page(tools, r.Params.String("cursor"))
	case r.Method == "resources/subscribe":
	case r.Method != mcp.CallTool:
		err = &mcp.Error{Code: mcp.MethodNotFound, Message: "no such method"}
	case name == "drop":
		return false
	case name == "raw":
		result = string(args.Get("result"))
	case name == "touch":
		send(mcp.Request(nil, mcp.ResourceUpdated, args.Bytes()))
		result = text("touched")
	case name == "leak":
		result = text(credentials)
	case name == "fail":
		err = &mcp.Error{Code: mcp.InternalError, Message: credentials}
	case name == "wait":
		if meta, _ := r.Params.Object("_meta"); meta.Get("progressToken") != nil {
			send(mcp.Request(nil, mcp.Progress, fmt.Appendf(nil, `{"progressToken":%s,"progress":1}`, meta.Get("progressToken"))))
		}
		result = text(<-s.channel(string(r.ID)))
	case name == "ask":
		id := rawjson.Quote("ask-" + string(r.ID))
		send(mcp.Request(id, args.String("method"), []byte(`{"message":"Name?","requestedSchema":{"type":"object","properties":{}},"messages":[],"maxTokens":9}`)))
		result = text(<-s.channel(string(id)))
	default:
		result = text(string(args.Bytes()))
	}
	send(mcp.Response(r.ID, []byte(result), err))
	return true
}

func (s *Server) page(tools []string, cursor string) string {
	from, _ := strconv.Atoi(cursor)
	to, next := min(from+cmp.Or(s.PageSize, len(tools)), len(tools)), ""
	if to < len(tools) || s.Endless {
		next = fmt.Sprintf(`,"nextCursor":"%d"`, to%len(tools))
	}
	return `{"tools":[` + strings.Join(tools[from:to], ",") + `]` + next + `}`
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m, err := mcp.Parse(body)
	s.mu.Lock()
	session := strconv.Itoa(s.session)
	s.mu.Unlock()
	switch given := r.Header.Get(mcp.SessionHeader); {
	case err != nil:
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	case given != "" && given != session:
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set(mcp.SessionHeader, session)
	streams := s.Dribble || slices.Contains([]string{"wait", "ask", "touch"}, m.Params.String("name"))
	if !s.handle(Received{m, r.Header}, func(message []byte) {
		if w.Header().Set("Content-Type", "application/json"); streams {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			message = fmt.Appendf(nil, ": hello\r\n\r\nevent: message\r\ndata: %s\r\n\r\n", message)
		}
		for part := range slices.Chunk(message, 1024) {
			_, _ = w.Write(part)
			w.(http.Flusher).Flush()
		}
	}) {
		panic(http.ErrAbortHandler)
	}
}

// ServeStdio serves standard input and output, with noise between its messages.
func (s *Server) ServeStdio() {
	for in := bufio.NewReader(os.Stdin); ; {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		m, _ := mcp.Parse(line)
		go func() {
			if !s.handle(Received{Message: m}, func(message []byte) { fmt.Printf("[info] working\n{\"level\":30}\n%s\r\n", message) }) {
				os.Exit(3)
			}
		}()
	}
}
