package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

const (
	// trustList is how long a list is believed when the server announces no change.
	trustList = 5 * time.Second
	// patience is how long a listing waits for one server.
	patience = 5 * time.Second

	listLimit        = 30 * time.Second
	maxPages         = 10000
	maxSubscriptions = 1000
)

// A cache holds the last reading of one list.
type cache struct {
	reading chan struct{} // held while the list is read, so that callers share one reading
	changes atomic.Int64
	latest  atomic.Pointer[listing]
}

type listing struct {
	items []jsontext.Value
	// versions holds each tool's version by its name.
	versions map[string]string
	at       time.Time
	changes  int64
}

func newCaches() map[mcp.List]*cache {
	caches := map[mcp.List]*cache{}
	for _, list := range []mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources, mcp.Templates} {
		caches[list] = &cache{reading: make(chan struct{}, 1)}
	}
	return caches
}

// forget drops the lists that a notification is about, or all if it is "".
func (s *session) forget(notification string) {
	for list, c := range s.lists {
		if notification == "" || notification == list.Changed {
			c.changes.Add(1)
		}
	}
}

// list returns a list that is at most maxAge old.
func (s *session) list(ctx context.Context, header http.Header, list mcp.List, maxAge time.Duration) (*listing, error) {
	c, since := s.lists[list], time.Now().Add(-maxAge)
	fresh := func(l *listing) bool { return l != nil && l.at.After(since) && l.changes == c.changes.Load() }
	if l := c.latest.Load(); fresh(l) {
		return l, nil
	}
	select {
	case c.reading <- struct{}{}:
		defer func() { <-c.reading }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if l := c.latest.Load(); fresh(l) {
		return l, nil
	}
	l := &listing{at: time.Now(), changes: c.changes.Load(), versions: map[string]string{}}
	var err error
	if l.items, err = s.readPages(ctx, header, list); errors.Is(err, errStale) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("the server %s did not list its %s: %s", s.server.name, list.Member, err.Error()) // not wrapped: no call was sent
	}
	for _, item := range l.items {
		if tool, err := rawjson.ParseReply(item); list == mcp.Tools && err == nil && l.versions[tool.String("name")] == "" {
			l.versions[tool.String("name")] = policy.ToolVersion(s.server.pool.vault.RedactJSON(item))
		}
	}
	c.latest.Store(l)
	return l, nil
}

func (s *session) readPages(ctx context.Context, header http.Header, list mcp.List) (items []jsontext.Value, _ error) {
	if list != mcp.Tools && s.capabilities.Get(list.Capability) == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	var params rawjson.Object
	for seen, size := map[string]bool{}, 0; ; {
		result, err := s.ask(ctx, header, list.Method, params)
		if failure, ok := errors.AsType[*mcp.Error](err); ok && failure.Code == mcp.MethodNotFound {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		var page []jsontext.Value
		if raw := result.Get(list.Member); raw != nil {
			if err := json.Unmarshal(raw, &page, jsontext.AllowInvalidUTF8(true)); err != nil {
				return nil, err
			}
		}
		items, size = append(items, page...), size+len(result.Bytes())
		cursor := result.String("nextCursor")
		switch {
		case size > rawjson.MaxSize:
			return nil, errors.New("the list is over 16 MiB")
		case cursor == "":
			return items, nil
		case seen[cursor] || len(seen) == maxPages:
			return nil, errors.New("its pages never end")
		}
		seen[cursor], params = true, params.With("cursor", result.Get("nextCursor"))
	}
}

func (s *session) check(ctx context.Context, header http.Header, t *policy.Tool, maxAge time.Duration) error {
	tools, err := s.list(ctx, header, mcp.Tools, maxAge)
	if err == nil && tools.versions[t.Remote] != t.Version {
		err = ErrChanged
	}
	return err
}

// Check connects, and returns [ErrChanged] unless the server still defines a tool as it was accepted.
func (l Link) Check(ctx context.Context, t *policy.Tool) error {
	return l.use(ctx, func(s *session) error { return s.check(ctx, l.header, t, trustList) })
}

// Connect waits until the server is ready for calls.
func (l Link) Connect(ctx context.Context) error {
	return l.use(ctx, func(*session) error { return nil })
}

// Versions returns the version of each tool that the server has now, by name.
// It gives up soon, so that a server that hangs does not hold up a listing.
func (l Link) Versions(ctx context.Context) (versions map[string]string, _ error) {
	deadline := time.Now().Add(patience)
	if a := l.server.connect(l.header); !a.finished() {
		deadline = a.began.Add(patience)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := l.use(ctx, func(s *session) error {
		tools, err := s.list(ctx, l.header, mcp.Tools, 0)
		if err == nil {
			versions = tools.versions
		}
		return err
	})
	return versions, err
}

// List returns all pages of one of the server's lists.
func (l Link) List(ctx context.Context, list mcp.List) (items []jsontext.Value, _ error) {
	err := l.use(ctx, func(s *session) error {
		found, err := s.list(ctx, l.header, list, 0)
		if err == nil {
			items = found.items
		}
		return err
	})
	return items, err
}
