package gate

import (
	"sync"
	"time"

	"github.com/writ/writ/internal/store"
)

// absence is a gap between renewals long enough that others' leases may have lapsed in it.
const absence = store.Lease / 2

// A presence is how long this node has been renewing its lease without a break.
// When the machine sleeps or the database is away, every lease lapses together,
// and the first node back must not take the others for dead.
type presence struct {
	mu            sync.Mutex // guards the rest
	renewed, back time.Time
}

// note says that the lease was renewed.
func (p *presence) note(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now = now.Round(0) // the monotonic clock stands still during sleep
	if p.away(now) {
		p.back = now
	}
	p.renewed = now
}

func (p *presence) away(now time.Time) bool {
	return !p.renewed.IsZero() && now.Sub(p.renewed) > absence
}

// steady reports whether any other node that lives has had time to renew its lease.
func (p *presence) steady(now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.away(now) && now.Sub(p.back) >= absence
}
