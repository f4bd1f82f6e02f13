package upstream

import (
	"context"
	"fmt"
	"net/http"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
)

// Subscribe has [Pool.Heard] told when a resource changes, in this session and those that follow it.
func (l Link) Subscribe(ctx context.Context, uri string) error {
	return l.use(ctx, func(s *session) error { return s.subscribe(ctx, l.header, uri) })
}

func (s *session) subscribe(ctx context.Context, header http.Header, uri string) error {
	s.subscribing.Lock()
	defer s.subscribing.Unlock()
	switch {
	case s.subscribed[uri]:
		return nil
	case len(s.subscribed) >= maxSubscriptions:
		return fmt.Errorf("writ watches at most %d resources of one server", maxSubscriptions)
	case !s.can("resources", "subscribe"):
		return &mcp.Error{Code: mcp.InvalidParams, Message: "the server does not announce changes to its resources"}
	case s.modern():
		go s.listen(`{"resourceSubscriptions":[` + string(rawjson.Quote(uri)) + `]}`)
	default:
		if _, err := s.ask(ctx, header, "resources/subscribe", rawjson.Object{}.With("uri", rawjson.Quote(uri))); err != nil {
			return err
		}
	}
	s.subscribed[uri] = true
	s.server.watched.Store(uri, true)
	return nil
}

// resubscribe takes over the subscriptions of earlier sessions, since agents are not told that those ended.
func (s *session) resubscribe() {
	ctx, cancel := context.WithTimeout(s.ctx, startLimit)
	defer cancel()
	for uri := range s.server.watched.Range {
		_ = s.subscribe(ctx, s.credential(), uri.(string)) // the resource may be gone
	}
}
