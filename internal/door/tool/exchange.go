package tool

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
)

// An outlet carries messages to the agent while its request is open.
type outlet interface {
	// send relays a notification or a request. nil only shows that the stream lives.
	send(message []byte)
}

// An exchange is one message from an agent, on either transport.
type exchange struct {
	*Door
	mcp.Message
	run *gate.Run
	out outlet
	// server is the one that is mounted, or "" for all.
	server string
	// session is a legacy client's id. Answering initialize sets it.
	session string
	// header is nil on stdio.
	header http.Header

	// admit sets these.
	modern       bool
	meta         rawjson.Object
	capabilities rawjson.Object
}

// A callKey is how a client names a request when it cancels it. Nothing else rests on it.
type callKey struct{ run, session, id string }

type inFlight struct{ cancel context.CancelFunc }

// note handles a notification or a response.
func (x *exchange) note() {
	switch x.Method {
	case "":
		key := runKey{x.run.Run(), strings.Trim(string(x.ID), `"`)}
		if answer := x.questions.get(key); x.questions.remove(key, answer) {
			answer <- x.Message
		}
	case mcp.Cancelled:
		if call := x.inFlight.get(callKey{x.run.Run(), x.session, string(x.Params.Get("requestId"))}); call != nil {
			call.cancel()
		}
	}
}

// cancellable returns a context that the client can end by the request's id.
func (x *exchange) cancellable(ctx context.Context) (context.Context, func()) {
	if x.session == "" && x.header != nil { // it cancels by closing the stream
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	key, call := callKey{x.run.Run(), x.session, string(x.ID)}, &inFlight{cancel}
	x.inFlight.add(key, call)
	return ctx, func() {
		x.inFlight.remove(key, call)
		cancel()
	}
}

// respond answers a request. The error is the one in the response.
func (x *exchange) respond(ctx context.Context) (response []byte, failure *mcp.Error) {
	err := x.admit()
	var result []byte
	if err == nil {
		result, err = x.route(ctx)
	}
	if err == nil {
		return mcp.Response(x.ID, result, nil), nil
	}
	if _, refused := errors.AsType[*action.Refusal](err); refused {
		err = &mcp.Error{Code: mcp.Refused, Message: err.Error()}
	}
	failure = mcp.AsError(err)
	return x.gate.Vault.RedactJSON(mcp.Response(x.ID, nil, failure)), failure
}

func invalid(format string, args ...any) error {
	return &mcp.Error{Code: mcp.InvalidParams, Message: fmt.Sprintf(format, args...)}
}

// admit finds the request's era, and checks what that era requires.
func (x *exchange) admit() (err error) {
	if x.meta, err = x.Params.Object("_meta"); err != nil {
		return invalid("%v", err)
	}
	declared, version := x.header.Get(mcp.VersionHeader), x.meta.String(mcp.MetaVersion)
	x.modern = version > mcp.Legacy || declared == mcp.Modern
	switch asked := cmp.Or(version, declared); {
	case x.modern && (version == "" || x.meta.Get(mcp.MetaCapabilities).Kind() != '{'):
		return invalid("_meta needs %s and %s", mcp.MetaVersion, mcp.MetaCapabilities)
	case x.modern && x.header != nil && declared != version:
		return mismatch(mcp.VersionHeader)
	case asked != "" && !slices.Contains(mcp.Versions, asked) && (x.modern || x.Method != "initialize"):
		data := rawjson.Object{}.With("supported", rawjson.Marshal(mcp.Versions)).With("requested", rawjson.Quote(asked))
		return &mcp.Error{Code: mcp.UnsupportedVersion, Message: "writ speaks MCP " + strings.Join(mcp.Versions, ", "), Data: data.Bytes()}
	case !x.modern:
		x.capabilities = sessionCapabilities(x.session)
		return nil
	}
	x.capabilities, _ = x.meta.Object(mcp.MetaCapabilities)
	return x.checkMirror(rawjson.Object{})
}

// checkMirror refuses a modern request whose headers say something else than its body.
func (x *exchange) checkMirror(tool rawjson.Object) error {
	if x.modern && x.header != nil {
		for name, value := range mcp.Mirror(x.Method, x.Params, tool) {
			if !mcp.HeaderSays(x.header, name, value) {
				return mismatch(name)
			}
		}
	}
	return nil
}

func mismatch(header string) error {
	return &mcp.Error{Code: mcp.HeaderMismatch, Message: "the header " + header + " is missing, or differs from the body"}
}

var empty = []byte("{}")

func (x *exchange) route(ctx context.Context) ([]byte, error) {
	switch method := x.Method; {
	case method == mcp.CallTool:
		return x.callTool(ctx)
	case method == mcp.Tools.Method:
		return x.listing(mcp.Tools, x.listTools(ctx)), nil
	case method == mcp.Prompts.Method:
		return x.listReads(ctx, action.Prompt, mcp.Prompts)
	case method == mcp.Resources.Method:
		return x.listReads(ctx, action.Resource, mcp.Resources)
	case method == mcp.Templates.Method:
		return x.listReads(ctx, action.Resource, mcp.Templates)
	case method == mcp.GetPrompt:
		return x.getPrompt(ctx)
	case method == mcp.ReadResource:
		return x.readResource(ctx)
	case method == "completion/complete":
		return x.complete(ctx)
	case x.modern && method == "server/discover":
		return x.discover(), nil
	case x.modern && method == mcp.Listen:
		return x.listen(ctx)
	case x.modern:
	case method == "initialize":
		return x.initialize(), nil
	case method == "ping":
		return empty, nil
	case method == "logging/setLevel":
		return empty, x.setLevel()
	case method == "resources/subscribe", method == "resources/unsubscribe":
		return empty, x.setSubscription(ctx, method == "resources/subscribe")
	}
	return nil, &mcp.Error{Code: mcp.MethodNotFound, Message: "writ does not serve this method"}
}

// offered says what the run can use. It asks no server, so that a dead one cannot keep a client from starting.
func (x *exchange) offered() []byte {
	offers := rawjson.Object{}.With("tools", []byte(`{"listChanged":true}`)).With("logging", empty)
	if len(x.serversFor(action.Prompt, "")) > 0 {
		offers = offers.With("prompts", []byte(`{"listChanged":true}`)).With("completions", empty)
	}
	if len(x.serversFor(action.Resource, "")) > 0 {
		offers = offers.With("resources", []byte(`{"listChanged":true,"subscribe":true}`)).With("completions", empty)
	}
	return offers.Bytes()
}

func (x *exchange) discover() []byte {
	result := rawjson.Object{}.With("supportedVersions", rawjson.Marshal(mcp.Versions)).With("capabilities", x.offered())
	return x.cacheable(result.With("_meta", rawjson.Object{}.With(mcp.MetaServer, mcp.Self()).Bytes()))
}

func (x *exchange) initialize() []byte {
	version := x.Params.String("protocolVersion")
	if version == mcp.Modern || !slices.Contains(mcp.Versions, version) {
		version = mcp.Legacy
	}
	capabilities, _ := x.Params.Object("capabilities")
	x.session = newSession(capabilities)
	return rawjson.Object{}.With("protocolVersion", rawjson.Quote(version)).With("capabilities", x.offered()).With("serverInfo", mcp.Self()).Bytes()
}

// newSession mints an id that spells out what input the client can give, so that no node need remember it.
func newSession(capabilities rawjson.Object) string {
	id := rand.Text()
	if modes, _ := capabilities.Object("elicitation"); modes.Get("url") != nil {
		id += ".url"
	}
	if canElicit(capabilities, "form") {
		id += ".form"
	}
	if capabilities.Get("sampling") != nil {
		id += ".sampling"
	}
	return id
}

func sessionCapabilities(session string) (capabilities rawjson.Object) {
	var modes rawjson.Object
	for word := range strings.SplitSeq(session, ".") {
		switch word {
		case "url", "form":
			modes = modes.With(word, empty)
			capabilities = capabilities.With("elicitation", modes.Bytes())
		case "sampling":
			capabilities = capabilities.With(word, empty)
		}
	}
	return capabilities
}

// canElicit reports whether a client takes a mode of elicitation. One that names none takes forms.
func canElicit(capabilities rawjson.Object, mode string) bool {
	modes, _ := capabilities.Object("elicitation")
	return modes.Get(mode) != nil || mode == "form" && capabilities.Get("elicitation") != nil && modes.Get("url") == nil
}

// final marks a result as the modern era requires.
func (x *exchange) final(result rawjson.Object) []byte {
	if x.modern {
		result = result.With("resultType", []byte(`"complete"`))
	}
	return result.Bytes()
}

// cacheable is final for a result that could be cached. None may be, since each is one mandate's view, and reads go on the record.
func (x *exchange) cacheable(result rawjson.Object) []byte {
	if x.modern {
		result = result.With("ttlMs", []byte("0")).With("cacheScope", []byte(`"private"`))
	}
	return x.final(result)
}
