package console

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/writ/writ/internal/ledger"
)

const (
	// refreshHeader marks a request that the script makes to keep a page current.
	refreshHeader = "Writ-Refresh"
	// streamPause is the least time between two messages, so that a busy store does not keep browsers busy.
	streamPause = 500 * time.Millisecond
	// streamLifetime is how long a stream lasts. The browser then opens another, which checks its session again.
	streamLifetime = 45 * time.Second
)

// changes tells open pages that they may be out of date. It says nothing of what
// happened: a page finds that out by loading itself again, with its person's permissions.
type changes struct {
	mu      sync.Mutex
	readers map[chan struct{}]string // with each one's tenant
}

func (c *changes) hear(e ledger.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for reader, tenant := range c.readers {
		if tenant == "" || e.Tenant == tenant || e.Tenant == "" && e.Run == "" {
			select {
			case reader <- struct{}{}:
			default:
			}
		}
	}
}

func (c *changes) follow(tenant string) (changed <-chan struct{}, leave func()) {
	reader := make(chan struct{}, 1)
	reader <- struct{}{} // for whatever happened since the page was made
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readers == nil {
		c.readers = map[chan struct{}]string{}
	}
	c.readers[reader] = tenant
	return reader, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.readers, reader)
	}
}

func streamChanges(v *visit) error {
	changed, leave := v.changes.follow(v.outlook.Actor.Tenant)
	defer leave()
	v.w.Header().Set("Content-Type", "text/event-stream")
	v.w.Header().Set("X-Accel-Buffering", "no")
	for end := time.After(streamLifetime); ; time.Sleep(streamPause) {
		select {
		case <-changed:
			fmt.Fprint(v.w, "retry: 1000\ndata: changed\n\n")
			_ = http.NewResponseController(v.w).Flush() // a browser that has left ends the context
		case <-end:
			return nil
		case <-v.r.Context().Done():
			return nil
		}
	}
}
