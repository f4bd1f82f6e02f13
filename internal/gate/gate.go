// Package gate is the one place where an action is authorised and recorded.
//
// A door builds a [Call] and hands it to [Gate.Pass], which judges it, holds it
// for people if any layer asks, and commits. The commit is the moment of
// authorisation: one transaction checks that the run lives and the policy is
// current, reserves the limits, uses up the approval and appends action.started.
// Only then is the call carried out.
//
// pass.go is the chain, and commit.go the two transactions at its ends.
package gate

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// Errors that callers tell apart.
var (
	ErrBadToken  = errors.New("not a token of this store's runs; use the one from `writ grant` or WRIT_TOKEN")
	ErrEnded     = errors.New("the run has ended")
	ErrForbidden = errors.New("not permitted")
	// ErrConflict says that a request does not fit the state that things are in.
	ErrConflict = errors.New("not done")
)

// A Toolbox knows how to carry out tools by name. The gate needs it for the
// calls that no door is making: a contract's reads, approval_wait, proposals and undo.
type Toolbox interface {
	// Prepare returns the call without doing any of it. For a tool that it does
	// not know, the call has no Do.
	Prepare(run *Run, tool string, args []byte) *Call
}

// A Chore is done every second while the gate is started, and a last time as it closes. None waits for another.
type Chore func(ctx context.Context, last bool) error

// A Gate is one node's gate.
type Gate struct {
	Store *store.Store
	Vault *secret.Vault
	// Tools must be set before the first call.
	Tools Toolbox
	// Observe, if not nil, is called as a call comes in, and what it returns with how the call was answered.
	Observe func(context.Context) (context.Context, func(ledger.Event))
	// Chores must be set before the gate is started.
	Chores []Chore

	hookHome      string
	digest, token func([]byte) string
	current       atomic.Pointer[bench]
	policies      sync.Map // version → *policy.Policy
	runs          sync.Map // id → *Run, for runs that live

	mu      sync.Mutex // guards waiters and heard
	waiters map[string]*waiter
	heard   []func(ledger.Event)

	// notices wakes the sender, and announced says that this node has queued something for it.
	notices   chan struct{}
	announced atomic.Bool
	presence  presence
	busy      atomic.Int64
	draining  chan struct{}
	stop      context.CancelFunc
	working   sync.WaitGroup
}

// New returns the gate of a store. It serves people's commands as it is, and
// agents after [Gate.Start].
func New(ctx context.Context, s *store.Store, vault *secret.Vault, stateDir string) (*Gate, error) {
	g := &Gate{Store: s, Vault: vault, hookHome: filepath.Join(stateDir, "hooks"), digest: s.Key().Digester("digests"),
		token: s.Key().Digester("run tokens"), waiters: map[string]*waiter{}, notices: make(chan struct{}, 1), draining: make(chan struct{})}
	g.current.Store(&bench{})
	_, err := g.Refresh(ctx)
	return g, err
}

// Digest returns the keyed digest that the ledger uses for inputs and outputs.
func (g *Gate) Digest(data []byte) string { return g.digest(data) }

// Busy returns how many calls are inside the gate.
func (g *Gate) Busy() int64 { return g.busy.Load() }

// Settle waits, for so long at most, until no call is inside the gate.
func (g *Gate) Settle(patience time.Duration) {
	for deadline := time.Now().Add(patience); g.Busy() > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}

// Drain ends every hold, now and from now on, so that callers go on waiting at another node. Call it once.
func (g *Gate) Drain() { close(g.draining) }

// Listen has hear called, by a started gate, with every node's events but those
// of plain calls. It must not block.
func (g *Gate) Listen(hear func(ledger.Event)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.heard = append(g.heard, hear)
}

// hear acts on an event from any node. Nothing is authorised on its word: it only
// wakes waiters and cuts work short, and the commit checks the store itself.
func (g *Gate) hear(ctx context.Context, e ledger.Event) {
	switch e.Type {
	case ledger.RunFinished:
		if run, ok := g.runs.LoadAndDelete(e.Run); ok {
			run.(*Run).end(store.Status(e.Outcome), e.Reason)
		}
	case ledger.PolicyApplied, ledger.AutonomyChanged, ledger.IncidentOpened, ledger.IncidentClosed:
		_, _ = g.Refresh(ctx) // the next commit tries again
	default:
	}
	if e.Type == ledger.ActionHeld || e.Type == ledger.IncidentOpened {
		select {
		case g.notices <- struct{}{}:
		default:
		}
	}
	g.wake(e.Approval)
	g.mu.Lock()
	heard := g.heard
	g.mu.Unlock()
	for _, hear := range heard {
		hear(e)
	}
}
