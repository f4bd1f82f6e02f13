package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/config"
)

const (
	// startLimit leaves time for a package runner to fetch the server.
	startLimit = time.Minute
	// restartPause keeps a server that fails at once from being started for every call.
	restartPause = 250 * time.Millisecond
)

var (
	errClosed = errors.New("writ is shutting this server down")
	// errStale says that a request was not taken because its session is over, so it can be sent in a new one.
	errStale = errors.New("the session with the server is over")
)

// A server supervises one upstream. It has at most one session at a time.
type server struct {
	pool   *Pool
	config *config.Config
	name   string
	holder string
	ctx    context.Context
	cancel context.CancelFunc
	// inUse is read-locked by every call, so that retiring can wait for them.
	inUse sync.RWMutex
	// lastUse is set only for a connection that belongs to one holder.
	lastUse atomic.Pointer[use]

	// watched holds the URIs that any session has subscribed to, for the sessions that follow.
	watched sync.Map

	mu     sync.Mutex // guards latest
	latest *attempt
}

// A use is a holder's latest credential, and when it was given.
type use struct {
	header http.Header
	at     time.Time
}

// An attempt is one try at a session. Its other fields are set when done is closed.
type attempt struct {
	done         chan struct{}
	session      *session
	err          error
	began, ended time.Time
}

func (a *attempt) finished() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

func newServer(p *Pool, c *config.Config, name, holder string) *server {
	s := &server{pool: p, config: c, name: name, holder: holder}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// connect returns the attempt that is under way or has a live session, starting one if need be.
func (s *server) connect(header http.Header) *attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.latest
	if old != nil && (!old.finished() || old.err == nil && old.session.ctx.Err() == nil || old.err != nil && time.Since(old.ended) < restartPause) {
		return old
	}
	a := &attempt{done: make(chan struct{}), began: time.Now()}
	s.latest = a
	go func() {
		defer close(a.done)
		if old != nil && old.err == nil {
			old.session.close()
		}
		a.session, a.err = s.open(header)
		a.ended = time.Now()
		if a.err == nil {
			go a.session.resubscribe()
		}
	}()
	return a
}

func (s *server) retire() {
	s.inUse.Lock()
	defer s.inUse.Unlock()
	s.stop()
}

func (s *server) stop() {
	s.cancel()
	s.mu.Lock()
	a := s.latest
	s.mu.Unlock()
	if a != nil {
		if <-a.done; a.err == nil {
			a.session.close()
		}
	}
}

// A Link is a server, and the credential to use with it.
type Link struct {
	server *server
	header http.Header
}

// Holder returns whose connection it is, or "" if all share it.
func (l Link) Holder() string { return l.server.holder }

// use runs do in a live session, and once more in a new one if that proves stale.
func (l Link) use(ctx context.Context, do func(*session) error) error {
	if !l.server.inUse.TryRLock() {
		return errClosed
	}
	defer l.server.inUse.RUnlock()
	for tries := 0; ; tries++ {
		a := l.server.connect(l.header)
		if !a.finished() {
			select {
			case <-a.done:
			case <-ctx.Done():
				return fmt.Errorf("the server %s is still starting: %w", l.server.name, context.Cause(ctx))
			}
		}
		if a.err != nil {
			return fmt.Errorf("the server %s is not available: %s", l.server.name, a.err.Error()) // not wrapped: no call was sent
		}
		if err := do(a.session); !errors.Is(err, errStale) || tries > 0 {
			return err
		}
	}
}
