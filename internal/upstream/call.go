package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// maxRounds bounds how often one call may ask for input.
const maxRounds = 32

// A Request is one thing to ask of a server.
type Request struct {
	Method string
	// Params has no _meta, and Meta none of the protocol's own keys.
	Params, Meta rawjson.Object
	// Tool is the tool that is called. If the server's definition is no longer this one, nothing is sent.
	Tool *policy.Tool
	// Run is whose request it is.
	Run string
	// Peer, if not nil, gets what the server says while it works.
	Peer Peer
	// Capabilities are the kinds of input that Peer can give. Progress and LogLevel say what else it wants.
	Capabilities jsontext.Value
	Progress     bool
	LogLevel     string
}

// A Peer is the agent's side of a call. Its methods may be called concurrently.
type Peer interface {
	// Notify relays progress or a log message.
	Notify(method string, params rawjson.Object)
	// Ask takes requests for input, each {"method","params"} under a key, and returns the answers under the same keys.
	Ask(ctx context.Context, requests rawjson.Object) (rawjson.Object, error)
}

// A call is one request on the wire. Its id is ours, never the agent's.
type call struct {
	Request
	header http.Header
	modern bool

	ctx     context.Context
	id      string
	message []byte
	// answer is for a transport on which all calls share one stream.
	answer chan outcome
}

type outcome struct {
	mcp.Message
	err error
}

// Call sends a request and returns its result. An error of the server's own is an [*mcp.Error].
func (l Link) Call(ctx context.Context, r Request) (result rawjson.Object, err error) {
	err = l.use(ctx, func(s *session) error {
		if r.Tool != nil {
			if err := s.check(ctx, l.header, r.Tool, trustList); err != nil {
				return err
			}
		}
		if r.LogLevel != "" && !s.modern() && s.capabilities.Get("logging") != nil {
			s.logging.Do(func() { // the session is shared, so each peer filters for itself
				_, _ = s.ask(ctx, l.header, "logging/setLevel", rawjson.Object{}.With("level", rawjson.Quote("debug")))
			})
		}
		result, err = s.converse(ctx, l.header, r)
		return err
	})
	return result, err
}

// converse takes a request through as many rounds as the server needs.
func (s *session) converse(ctx context.Context, header http.Header, r Request) (rawjson.Object, error) {
	params := r.Params
	for range maxRounds {
		result, err := s.exchange(ctx, &call{Request: r, header: header, modern: s.modern()})
		switch kind := result.String("resultType"); {
		case err != nil || kind == "" || kind == "complete":
			return result, err
		case kind != "input_required":
			return result, fmt.Errorf("%w: it answered with a kind of result that writ did not ask for", ErrLost)
		}
		r.Params = params
		if state := result.Get("requestState"); state != nil {
			r.Params = r.Params.With("requestState", state)
		}
		if requests, _ := result.Object("inputRequests"); len(requests.Names()) > 0 {
			if r.Peer == nil {
				return result, errNoPeer
			}
			answers, err := r.Peer.Ask(ctx, requests)
			if err != nil {
				return result, err
			}
			r.Params = r.Params.With("inputResponses", answers.Bytes())
		}
	}
	return rawjson.Object{}, fmt.Errorf("the server still wanted input after %d rounds", maxRounds)
}

var errNoPeer = errors.New("the server asked for input, and there is no one client to ask")

// ask sends a request of writ's own.
func (s *session) ask(ctx context.Context, header http.Header, method string, params rawjson.Object) (rawjson.Object, error) {
	return s.exchange(ctx, &call{Request: Request{Method: method, Params: params, Capabilities: []byte(abilities)}, header: header, modern: s.modern()})
}

func (s *session) exchange(ctx context.Context, c *call) (rawjson.Object, error) {
	c.ctx, c.id, c.answer = ctx, strconv.FormatInt(s.lastID.Add(1), 10), make(chan outcome, 1)
	c.message = mcp.Request([]byte(c.id), c.Method, c.params())
	s.mu.Lock()
	s.calls[c.id] = c
	s.mu.Unlock()
	reply, err := s.transport.exchange(ctx, c)
	s.mu.Lock()
	delete(s.calls, c.id)
	s.mu.Unlock()
	switch {
	case errors.Is(err, ErrLost) && ctx.Err() != nil:
		go s.cancel(c)
		return rawjson.Object{}, fmt.Errorf("%w: %w", ErrLost, context.Cause(ctx))
	case err != nil:
		return rawjson.Object{}, err
	case reply.Error != nil:
		return rawjson.Object{}, reply.Error
	}
	result, err := rawjson.ParseReply(reply.Result)
	if err != nil {
		err = fmt.Errorf("%w: its result is malformed: %w", ErrLost, err)
	}
	return result, err
}

func (c *call) params() []byte {
	meta := c.Meta
	if c.Progress {
		meta = meta.With("progressToken", []byte(c.id))
	}
	if c.modern {
		capabilities := cmp.Or(string(c.Capabilities), "{}")
		meta = meta.With(mcp.MetaVersion, rawjson.Quote(mcp.Modern)).With(mcp.MetaClient, mcp.Self()).With(mcp.MetaCapabilities, []byte(capabilities))
		if c.LogLevel != "" {
			meta = meta.With(mcp.MetaLogLevel, rawjson.Quote(c.LogLevel))
		}
	}
	if len(meta.Names()) == 0 {
		return c.Params.Bytes()
	}
	return c.Params.With("_meta", meta.Bytes()).Bytes()
}

func (s *session) cancel(c *call) {
	if _, stdio := s.transport.(*process); s.speaks() == "" || c.Method == "initialize" || c.Method == "server/discover" || c.modern && !stdio {
		return // over modern HTTP, closing the stream has said it
	}
	ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
	defer cancel()
	_ = s.transport.tell(ctx, c.header, mcp.Request(nil, mcp.Cancelled, []byte(`{"requestId":`+c.id+`}`)))
}

// hear handles a request or notification from the server. about is the call on
// whose stream it came, or nil if it came on one that all calls share.
func (s *session) hear(m mcp.Message, about *call) {
	switch m.Method {
	case mcp.Tools.Changed, mcp.Prompts.Changed, mcp.Resources.Changed, mcp.ResourceUpdated:
		if s.forget(m.Method); s.server.pool.Heard != nil {
			s.server.pool.Heard(s.server.name, s.server.holder, m)
		}
		return
	case mcp.Progress:
		about = s.pending(string(m.Params.Get("progressToken")))
	default:
		if about == nil {
			about = s.soleCaller()
		}
	}
	if m.ID != nil {
		go s.answer(m, about)
	} else if about != nil && about.Peer != nil && (m.Method == mcp.Progress || m.Method == mcp.Log) {
		about.Peer.Notify(m.Method, m.Params)
	}
}

func (s *session) pending(id string) *call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[id]
}

// soleCaller returns a call in flight, if all of them are one run's. On a shared
// stream nothing says which call a message is about, and a guess could show it to another run.
func (s *session) soleCaller() (found *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		switch {
		case c.Run == "":
		case found != nil && found.Run != c.Run:
			return nil
		case found == nil || found.Peer == nil:
			found = c
		}
	}
	return found
}

// answer responds to a legacy server's request.
func (s *session) answer(m mcp.Message, about *call) {
	result, err, header := []byte("{}"), error(nil), s.credential()
	switch {
	case m.Method == "ping":
	case m.Method != mcp.Elicit && m.Method != mcp.Sample:
		err = &mcp.Error{Code: mcp.MethodNotFound, Message: "writ does not relay this request"}
	case about == nil || about.Peer == nil:
		err = errNoPeer
	default:
		request := rawjson.Object{}.With("method", rawjson.Quote(m.Method)).With("params", m.Params.Bytes())
		var answers rawjson.Object
		answers, err = about.Peer.Ask(about.ctx, rawjson.Object{}.With("input", request.Bytes()))
		if result, header = answers.Get("input"), about.header; err == nil && result == nil {
			err = errors.New("the client gave no answer")
		}
	}
	_ = s.transport.tell(s.ctx, header, mcp.Response(m.ID, result, err)) // if this fails, so does the call
}
