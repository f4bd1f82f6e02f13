package tool

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sse"
)

// writeLimit is how long a client may take to accept one event. It may hold up a server that others share.
const writeLimit = 5 * time.Second

// ServeHTTP serves /mcp and /mcp/SERVER.
func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &stream{w: w}
	if origin := r.Header.Get("Origin"); origin != "" && !d.trusts(origin) {
		out.fail(http.StatusForbidden, errors.New("a web page from elsewhere may not call this door"))
		return
	}
	run, err := d.gate.Authenticate(r.Context(), door.Token(r))
	if err != nil {
		if door.Status(err) == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Bearer realm="writ"`)
		}
		out.fail(door.Status(err), errors.New(d.gate.Vault.Redact(err.Error())))
		return
	}
	x := &exchange{Door: d, run: run, out: out, header: r.Header, session: r.Header.Get(mcp.SessionHeader),
		server: strings.Trim(strings.TrimPrefix(r.URL.Path, "/mcp"), "/")}
	_, known := d.gate.Policy().Config.Servers[x.server]
	switch {
	case x.server != "" && !known:
		out.fail(http.StatusNotFound, errors.New("the config has no server of this name; /mcp has every tool"))
	case r.Method == http.MethodPost:
		x.post(r, out)
	case r.Method == http.MethodGet && x.session != "":
		x.listenToAll(r.Context())
		out.finish(http.StatusOK, nil)
	case r.Method == http.MethodDelete && x.session != "":
		x.forget()
		w.WriteHeader(http.StatusNoContent)
	default:
		w.Header().Set("Allow", http.MethodPost)
		out.fail(http.StatusMethodNotAllowed, errors.New("this is MCP over Streamable HTTP; send a POST"))
	}
}

// trusts reports whether a browser's page is on this machine, or writ's own.
func (d *Door) trusts(origin string) bool {
	u, err := url.Parse(origin)
	if err != nil {
		return false
	}
	p := d.gate.Policy()
	return identity.Loopback(u) || p != nil && strings.TrimSuffix(p.Config.URL, "/") == origin
}

func (x *exchange) post(r *http.Request, out *stream) {
	body, err := rawjson.ReadAll(r.Body, r.ContentLength)
	if errors.Is(err, rawjson.ErrTooLarge) {
		out.fail(http.StatusRequestEntityTooLarge, err)
		return
	} else if err == nil {
		x.Message, err = mcp.Parse(body)
	}
	if err != nil {
		out.finish(http.StatusBadRequest, mcp.Response(x.ID, nil, err))
		return
	}
	if x.ID == nil || x.Method == "" {
		x.note()
		out.w.WriteHeader(http.StatusAccepted)
		return
	}
	ctx, done := x.cancellable(r.Context())
	defer done()
	response, failure := x.respond(ctx)
	if x.Method == "initialize" && failure == nil {
		out.w.Header().Set(mcp.SessionHeader, x.session)
	}
	out.finish(x.status(failure), response)
}

func (x *exchange) status(failure *mcp.Error) int {
	switch {
	case failure == nil:
		return http.StatusOK
	case failure.Code == mcp.UnsupportedVersion:
		return http.StatusBadRequest
	case !x.modern:
		return http.StatusOK
	case failure.Code == mcp.MethodNotFound:
		return http.StatusNotFound
	case failure.Code == mcp.InvalidParams, failure.Code == mcp.HeaderMismatch, failure.Code == mcp.MissingCapability:
		return http.StatusBadRequest
	default:
		return http.StatusOK
	}
}

// A stream is a reply that is plain JSON, unless something must be sent ahead of it.
type stream struct {
	mu             sync.Mutex // guards the rest
	w              http.ResponseWriter
	open, finished bool
}

func (s *stream) send(message []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		return
	}
	if !s.open {
		s.open = true
		s.w.Header().Set("Content-Type", sse.ContentType)
		s.w.Header().Set("Cache-Control", "no-store")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	event := []byte(":\n\n")
	if message != nil {
		event = sse.Frame("message", message)
	}
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeLimit))
	_, _ = s.w.Write(event) // a failed write ends the request's context
	_ = control.Flush()
	_ = control.SetWriteDeadline(time.Time{})
}

var jsonType = []string{"application/json"}

func (s *stream) finish(status int, response []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished = true; response == nil {
		return
	}
	if s.open {
		response = sse.Frame("message", response)
	} else {
		h := s.w.Header()
		h["Content-Type"], h["Content-Length"] = jsonType, []string{strconv.Itoa(len(response))}
		s.w.WriteHeader(status)
	}
	_, _ = s.w.Write(response)
}

func (s *stream) fail(status int, err error) {
	s.finish(status, mcp.Response(nil, nil, &mcp.Error{Code: mcp.InvalidRequest, Message: err.Error()}))
}
