package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
)

// abilities is what writ declares outside a call. It never varies, because some
// servers list other tools for other clients. It has no roots: a server would
// take them in place of the folders that the operator gave it.
const abilities = `{"elicitation":{"form":{},"url":{}},"sampling":{}}`

// probeLimit is how long a stdio server has to answer server/discover before it is also sent initialize.
const probeLimit = 2 * time.Second

// A transport carries messages to one server.
type transport interface {
	// exchange sends a request and returns the response. If the server may have
	// got it and there is none, the error wraps ErrLost.
	exchange(ctx context.Context, c *call) (mcp.Message, error)
	// tell sends a notification or a response.
	tell(ctx context.Context, header http.Header, message []byte) error
	// watch hears what a legacy server says outside any call, until the session ends.
	watch()
	close()
}

// A session is one life of a connection: one process, or one HTTP session.
type session struct {
	server    *server
	transport transport
	// ctx ends with the session, and its cause says why.
	ctx   context.Context
	end   context.CancelCauseFunc
	close func()
	// header is the credential that opened it.
	header http.Header

	// The handshake sets these.
	version      atomic.Value // string
	title        string
	capabilities rawjson.Object

	lastID  atomic.Int64
	logging sync.Once
	lists   map[mcp.List]*cache

	mu    sync.Mutex // guards calls
	calls map[string]*call

	subscribing sync.Mutex // guards subscribed, and is held while the server is asked
	subscribed  map[string]bool
}

// credential returns what to send outside any call. A holder's first token may have expired long ago.
func (s *session) credential() http.Header {
	if last := s.server.lastUse.Load(); last != nil {
		return last.header
	}
	return s.header
}

func (s *session) speaks() string {
	version, _ := s.version.Load().(string)
	return version
}

func (s *session) modern() bool { return s.speaks() == mcp.Modern }

// open connects, and finds out which era the server speaks.
func (sv *server) open(header http.Header) (*session, error) {
	ctx, cancel := context.WithTimeoutCause(sv.ctx, startLimit, fmt.Errorf("it did not start within %s", startLimit))
	defer cancel()
	s, err := sv.handshake(ctx, header, true)
	if errors.Is(err, errExited) { // some legacy servers exit on a request that they do not know
		s, err = sv.handshake(ctx, header, false)
	}
	return s, err
}

func (sv *server) handshake(ctx context.Context, header http.Header, probe bool) (s *session, err error) {
	if ctx.Err() != nil {
		return nil, errClosed
	}
	s = &session{server: sv, header: header, calls: map[string]*call{}, subscribed: map[string]bool{}, lists: newCaches()}
	s.ctx, s.end = context.WithCancelCause(sv.ctx)
	if sv.config.Servers[sv.name].URL != "" {
		s.transport, err = dial(s)
	} else {
		s.transport, err = start(s)
	}
	if err != nil {
		s.end(err)
		return nil, err
	}
	s.close = sync.OnceFunc(func() {
		s.end(errClosed)
		s.transport.close()
	})
	if err := s.greet(ctx, probe); err != nil {
		if s.close(); errors.Is(context.Cause(s.ctx), errExited) {
			err = fmt.Errorf("%w%s", context.Cause(s.ctx), s.transport.(*process).lastWords())
		}
		return nil, err
	}
	if s.modern() {
		if slices.ContainsFunc([]mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources}, func(l mcp.List) bool { return s.can(l.Capability, "listChanged") }) {
			go s.listen(`{"toolsListChanged":true,"promptsListChanged":true,"resourcesListChanged":true}`)
		}
	} else {
		go s.transport.watch()
	}
	return s, nil
}

func (s *session) can(capability, feature string) bool {
	features, _ := s.capabilities.Object(capability)
	return features.True(feature)
}

// A greeting is a server's answer to server/discover or initialize.
type greeting struct {
	version string
	result  rawjson.Object
	err     error
}

func (s *session) greet(ctx context.Context, probe bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, asked := make(chan greeting, 2), 0
	ask := func(way func(context.Context) greeting) {
		asked++
		go func() { answers <- way(ctx) }()
	}
	fallBack := sync.OnceFunc(func() { ask(s.initialize) })
	if probe {
		ask(s.discover)
	} else {
		fallBack()
	}
	var silence <-chan time.Time
	if _, stdio := s.transport.(*process); stdio {
		silence = time.After(probeLimit)
	}
	for {
		select {
		case <-silence:
			fallBack()
		case g := <-answers:
			if asked--; g.err == nil {
				return s.agree(ctx, g)
			}
			if fallBack(); asked == 0 {
				return errors.New(strings.TrimPrefix(g.err.Error(), ErrLost.Error()+": "))
			}
		}
	}
}

func (s *session) discover(ctx context.Context) greeting {
	result, err := s.exchange(ctx, &call{Request: Request{Method: "server/discover"}, header: s.header, modern: true})
	var versions []string
	if err == nil && (json.Unmarshal(result.Get("supportedVersions"), &versions) != nil || !slices.Contains(versions, mcp.Modern)) {
		err = errors.New("it speaks no version of MCP that writ does")
	}
	return greeting{mcp.Modern, result, err}
}

func (s *session) initialize(ctx context.Context) greeting {
	params := rawjson.Object{}.With("protocolVersion", rawjson.Quote(mcp.Legacy)).With("capabilities", []byte(abilities)).With("clientInfo", mcp.Self())
	result, err := s.exchange(ctx, &call{Request: Request{Method: "initialize", Params: params}, header: s.header})
	return greeting{min(cmp.Or(result.String("protocolVersion"), mcp.Legacy), mcp.Legacy), result, err}
}

func (s *session) agree(ctx context.Context, g greeting) error {
	s.version.Store(g.version)
	s.capabilities, _ = g.result.Object("capabilities")
	info, _ := g.result.Object("serverInfo")
	if meta, _ := g.result.Object("_meta"); meta.Get(mcp.MetaServer) != nil {
		info, _ = meta.Object(mcp.MetaServer)
	}
	s.title = strings.TrimSpace(info.String("name") + " " + info.String("version"))
	if s.modern() {
		return nil
	}
	return s.transport.tell(ctx, s.header, mcp.Request(nil, "notifications/initialized", []byte("{}")))
}

// listen keeps a modern server's stream of notifications open, for as long as it will serve one.
func (s *session) listen(filter string) {
	params := rawjson.Object{}.With("notifications", []byte(filter))
	s.keepOpen(func() bool {
		_, err := s.exchange(s.ctx, &call{Request: Request{Method: mcp.Listen, Params: params}, header: s.credential(), modern: true})
		_, refused := errors.AsType[*mcp.Error](err)
		return !refused
	})
}

// keepOpen reopens a stream for as long as read says that this is worth it.
func (s *session) keepOpen(read func() bool) {
	for pause := time.Second; read(); pause = min(2*pause, time.Minute) {
		s.forget("") // a change may be announced while nobody listens
		select {
		case <-time.After(pause):
		case <-s.ctx.Done():
			return
		}
	}
}
