package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/sse"
	"github.com/writ/writ/internal/telemetry"
)

// Transport carries requests to servers and to model providers. It follows no redirect.
var Transport = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
	TLSHandshakeTimeout: 10 * time.Second,
	ForceAttemptHTTP2:   true,
	DisableCompression:  true,
	MaxIdleConnsPerHost: 1024,
	// Many servers drop an idle connection after 5 s. A request that crossed with that would have an unknown outcome.
	IdleConnTimeout: 4 * time.Second,
}

// Send makes one request. If the other side may have got it and there is no
// reply, the error wraps [ErrLost]. No error holds the URL, which may be secret.
func Send(ctx context.Context, method string, address *url.URL, header http.Header, body []byte) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connected.Store(false) }, // it tries again only if nothing was written
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	req := http.Request{Method: method, URL: address, Header: telemetry.Propagate(ctx, header)}
	if len(body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
		req.ContentLength = int64(len(body))
	}
	if password, ok := address.User.Password(); ok && header.Get("Authorization") == "" {
		req.SetBasicAuth(address.User.Username(), password)
	}
	resp, err := Transport.RoundTrip(req.WithContext(ctx))
	if err != nil && connected.Load() {
		err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	return resp, err
}

// An endpoint is a server that speaks Streamable HTTP.
type endpoint struct {
	session *session
	url     *url.URL
	id      atomic.Value // string: a legacy server's id for the session
}

func dial(s *session) (transport, error) {
	sv := s.server
	address, err := sv.pool.vault.Resolve(sv.config.Dir(), sv.config.Servers[sv.name].URL)
	if err != nil {
		return nil, err
	}
	parsed, err := url.Parse(address.Reveal())
	if err != nil {
		return nil, errors.New("its url is not a URL")
	}
	return &endpoint{session: s, url: parsed}, nil
}

var (
	jsonType    = []string{"application/json"}
	acceptTypes = []string{"application/json, " + sse.ContentType}
)

func (e *endpoint) headers(credential http.Header) http.Header {
	h := http.Header{"Content-Type": jsonType, "Accept": acceptTypes}
	maps.Copy(h, credential)
	if version := e.session.speaks(); version != "" {
		h[mcp.VersionHeader] = []string{version}
	}
	if id, _ := e.id.Load().(string); id != "" {
		h[mcp.SessionHeader] = []string{id}
	}
	return h
}

func (e *endpoint) tell(ctx context.Context, credential http.Header, message []byte) error {
	resp, err := Send(ctx, http.MethodPost, e.url, e.headers(credential), message)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (e *endpoint) exchange(ctx context.Context, c *call) (mcp.Message, error) {
	h := e.headers(c.header)
	if c.modern {
		var tool rawjson.Object
		if c.Tool != nil {
			tool = c.Tool.Definition
		}
		h.Set(mcp.VersionHeader, mcp.Modern)
		for name, value := range mcp.Mirror(c.Method, c.Params, tool) {
			h[name] = []string{mcp.EncodeHeader(value)}
		}
	}
	resp, err := Send(ctx, http.MethodPost, e.url, h, c.message)
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, ErrLost) {
			e.session.end(err) // what comes back may be another server
		}
		return mcp.Message{}, err
	}
	if tell := e.session.server.pool.TurnedDown; tell != nil && resp.StatusCode == http.StatusUnauthorized {
		tell(secret.New(strings.TrimPrefix(h.Get("Authorization"), "Bearer ")))
	}
	if c.Method == "initialize" {
		e.id.Store(resp.Header.Get(mcp.SessionHeader))
	}
	if resp.StatusCode == http.StatusOK && sse.Is(resp.Header) {
		return e.follow(ctx, c, resp)
	}
	defer resp.Body.Close()
	body, err := rawjson.ReadAll(resp.Body, resp.ContentLength)
	var m mcp.Message
	if err == nil {
		m, err = mcp.ParseReply(body)
	}
	switch status := resp.StatusCode; {
	// The specification says 404 for a session that is gone, and many servers say 400.
	case h[mcp.SessionHeader] != nil && (status == http.StatusNotFound || status == http.StatusBadRequest && (m.Error == nil || m.Error.Code == mcp.Refused)):
		e.session.end(errStale)
		return m, errStale
	case err == nil && m.Method == "" && string(m.ID) == c.id:
		return m, nil
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return m, fmt.Errorf("it answered HTTP %d; check the server's auth in the config", status)
	case status == http.StatusTooManyRequests:
		return m, errors.New("it answered HTTP 429, too many requests; try again later")
	case status >= 300 && status < 500:
		return m, fmt.Errorf("it answered HTTP %d; check the server's url in the config", status)
	case status == http.StatusOK && err != nil:
		return m, fmt.Errorf("%w: %w", ErrLost, err)
	default:
		return m, fmt.Errorf("%w: it answered HTTP %d without one", ErrLost, status)
	}
}

// A resumption is where a stream goes on from, and after how long.
type resumption struct {
	id    string
	pause time.Duration
}

// follow reads a call's stream up to its response. A legacy server may end the
// stream early, and go on from its last event when asked: that sends no call again.
func (e *endpoint) follow(ctx context.Context, c *call, resp *http.Response) (mcp.Message, error) {
	for last := (resumption{pause: 100 * time.Millisecond}); ; {
		m, err := e.read(resp.Body, c, &last)
		if err == nil {
			Drain(resp.Body)
			return m, nil
		}
		_ = resp.Body.Close()
		if errors.Is(err, io.EOF) && last.id != "" && !c.modern {
			select {
			case <-time.After(last.pause):
			case <-ctx.Done():
			}
			resp, err = e.get(ctx, c.header, last.id) //nolint:bodyclose // by the next turn
		}
		if err != nil {
			return m, fmt.Errorf("%w: %w", ErrLost, err)
		}
	}
}

// Drain gives a stream that has said everything a moment to end by itself, so that its connection can be used again.
func Drain(body io.ReadCloser) {
	defer time.AfterFunc(10*time.Millisecond, func() { _ = body.Close() }).Stop()
	_, _ = io.CopyN(io.Discard, body, 4096)
	_ = body.Close()
}

func (e *endpoint) read(body io.Reader, c *call, last *resumption) (mcp.Message, error) {
	events := sse.NewReader(body)
	defer events.Release()
	for {
		event, err := events.Next()
		if err != nil {
			return mcp.Message{}, err
		}
		if len(event.ID) > 0 {
			last.id = string(event.ID)
		}
		last.pause = cmp.Or(event.Retry, last.pause)
		if len(event.Data) == 0 {
			continue
		}
		switch m, err := mcp.ParseReply(bytes.Clone(event.Data)); {
		case err != nil:
			return m, err
		case m.Method != "":
			e.session.hear(m, c)
		case c != nil && string(m.ID) == c.id:
			return m, nil
		}
	}
}

var errNoStream = errors.New("it offers no stream to resume")

func (e *endpoint) get(ctx context.Context, credential http.Header, after string) (*http.Response, error) {
	h := e.headers(credential)
	if after != "" {
		h.Set("Last-Event-Id", after)
	}
	resp, err := Send(ctx, http.MethodGet, e.url, h, nil)
	if err == nil && (resp.StatusCode != http.StatusOK || !sse.Is(resp.Header)) {
		_ = resp.Body.Close()
		return nil, errNoStream
	}
	return resp, err
}

func (e *endpoint) watch() {
	e.session.keepOpen(func() bool {
		resp, err := e.get(e.session.ctx, e.session.credential(), "")
		if err == nil {
			_, _ = e.read(resp.Body, nil, new(resumption))
			_ = resp.Body.Close()
		}
		return !errors.Is(err, errNoStream)
	})
}

func (e *endpoint) close() {
	if id, _ := e.id.Load().(string); id == "" || errors.Is(context.Cause(e.session.ctx), errStale) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if resp, err := Send(ctx, http.MethodDelete, e.url, e.headers(e.session.credential()), nil); err == nil {
		_ = resp.Body.Close()
	}
}
