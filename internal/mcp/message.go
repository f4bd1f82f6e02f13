// Package mcp is the wire format of the Model Context Protocol, shared by the
// tool door and by the client of upstream servers. Payloads stay raw.
//
// The protocol has two eras. In the legacy one a client starts with initialize,
// and a server may send it requests. In the modern one every request stands
// alone, and a server that needs input answers "input_required".
package mcp

import (
	"bytes"
	"errors"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/rawjson"
)

// The newest version of each era.
const (
	Modern = "2026-07-28"
	Legacy = "2025-11-25"
)

// Versions lists what the tool door speaks, newest first.
var Versions = []string{Modern, Legacy, "2025-06-18"}

// Keys of _meta that the protocol reserves.
const (
	MetaPrefix       = "io.modelcontextprotocol/"
	MetaVersion      = MetaPrefix + "protocolVersion"
	MetaClient       = MetaPrefix + "clientInfo"
	MetaServer       = MetaPrefix + "serverInfo"
	MetaCapabilities = MetaPrefix + "clientCapabilities"
	MetaLogLevel     = MetaPrefix + "logLevel"
	MetaSubscription = MetaPrefix + "subscriptionId"
)

// The methods that more than one package names.
const (
	CallTool     = "tools/call"
	GetPrompt    = "prompts/get"
	ReadResource = "resources/read"
	Elicit       = "elicitation/create"
	Sample       = "sampling/createMessage"
	ListRoots    = "roots/list"
	Listen       = "subscriptions/listen"

	Cancelled       = "notifications/cancelled"
	Progress        = "notifications/progress"
	Log             = "notifications/message"
	ResourceUpdated = "notifications/resources/updated"
)

// A List is one of the things that a server can be asked to list.
type List struct {
	// Method asks for it, Member holds its items, and Changed announces a change.
	Method, Member, Changed string
	// Capability is what a server declares if it has the list.
	Capability string
}

// The lists.
var (
	Tools     = List{"tools/list", "tools", "notifications/tools/list_changed", "tools"}
	Prompts   = List{"prompts/list", "prompts", "notifications/prompts/list_changed", "prompts"}
	Resources = List{"resources/list", "resources", "notifications/resources/list_changed", "resources"}
	Templates = List{"resources/templates/list", "resourceTemplates", Resources.Changed, "resources"}
)

// Error codes.
const (
	ParseError         = -32700
	InvalidRequest     = -32600
	MethodNotFound     = -32601
	InvalidParams      = -32602
	InternalError      = -32603
	Refused            = -32000
	ResourceNotFound   = -32002 // legacy; the modern era says InvalidParams
	HeaderMismatch     = -32020
	MissingCapability  = -32021
	UnsupportedVersion = -32022
	URLRequired        = -32042
)

// An Error is a JSON-RPC error.
type Error struct {
	Code    int            `json:"code"`
	Message string         `json:"message"`
	Data    jsontext.Value `json:"data,omitzero"`
}

func (e *Error) Error() string { return e.Message }

// A Message is a request, a notification (no ID) or a response (no Method).
type Message struct {
	ID     jsontext.Value
	Method string
	Params rawjson.Object
	Result jsontext.Value
	Error  *Error
}

// Parse reads what an agent sent, strictly. With an error, the ID is set if it was found.
func Parse(raw []byte) (Message, error) {
	o, err := rawjson.Parse(raw)
	if errors.Is(err, rawjson.ErrNotObject) && bytes.HasPrefix(bytes.TrimSpace(raw), []byte("[")) {
		return Message{}, &Error{Code: InvalidRequest, Message: "batches are not supported; send one message at a time"}
	} else if err != nil {
		return Message{}, &Error{Code: ParseError, Message: err.Error()}
	}
	m, err := read(o)
	if m.ID != nil && m.ID.Kind() != '"' && m.ID.Kind() != '0' {
		m.ID, err = nil, errors.New("id must be a string or a number")
	} else if o.String("jsonrpc") != "2.0" {
		err = errors.New(`jsonrpc must be "2.0"`)
	}
	err = errors.Join(err, o.CheckCase("jsonrpc", "id", "method", "params", "result", "error"),
		m.Params.CheckCase("name", "arguments", "uri", "ref", "_meta", "inputResponses", "requestState"))
	if err != nil {
		return m, &Error{Code: InvalidRequest, Message: err.Error()}
	}
	return m, nil
}

// ParseReply reads what a server sent.
func ParseReply(raw []byte) (Message, error) {
	o, err := rawjson.ParseReply(raw)
	if err != nil {
		return Message{}, err
	}
	return read(o)
}

func read(o rawjson.Object) (m Message, err error) {
	m = Message{ID: o.Get("id"), Method: o.String("method"), Result: o.Get("result")}
	if m.Params, err = o.Object("params"); err != nil {
		return m, err
	}
	if failure := o.Get("error"); failure != nil {
		err = json.Unmarshal(failure, &m.Error, jsontext.AllowInvalidUTF8(true))
	}
	if err == nil && m.Method == "" && m.Result == nil && m.Error == nil {
		err = errors.New("the message has no method, result or error")
	}
	return m, err
}

// Request encodes a request, or a notification if id is nil.
func Request(id []byte, method string, params []byte) []byte {
	if id != nil {
		id = append([]byte(`"id":`), append(slices.Clip(id), ',')...)
	}
	return slices.Concat([]byte(`{"jsonrpc":"2.0",`), id, []byte(`"method":`), rawjson.Quote(method), []byte(`,"params":`), params, []byte("}"))
}

// Response encodes a result, or else the error.
func Response(id, result []byte, err error) []byte {
	member := `,"result":`
	if err != nil {
		member, result = `,"error":`, rawjson.Marshal(AsError(err))
	}
	if id == nil {
		id = []byte("null")
	}
	return slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(member), result, []byte("}"))
}

// AsError returns err as a JSON-RPC error.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: InternalError, Message: err.Error()}
}

// Self is how writ names itself to clients and servers.
var Self = sync.OnceValue(func() []byte {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	return rawjson.Marshal(map[string]string{"name": "writ", "version": version})
})
