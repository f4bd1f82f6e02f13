package gate

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// TokenPrefix starts every run's token.
const TokenPrefix = "writ_run_"

// A Run is this node's handle on a run. Holding one authorises nothing.
type Run struct {
	mandate.Mandate
	gate    *Gate
	lineage []policy.Standing
	token   string
	ctx     context.Context
	cancel  context.CancelCauseFunc

	judge    atomic.Pointer[seated]
	labels   atomic.Pointer[[]action.Label]
	refusals *rate.Limiter
}

// seated is a run's judge under one bench.
type seated struct {
	*policy.Judge
	bench *bench
}

// Token returns the credential that opens the doors to the run, and nothing else.
func (r *Run) Token() secret.Secret { return secret.New(r.token) }

// Context ends when the run does, on whichever node. Its cause wraps [ErrEnded].
func (r *Run) Context() context.Context { return r.ctx }

// Judge returns the run's judge under the current policy, for listings.
func (r *Run) Judge() *policy.Judge { return r.seated().Judge }

// Lineage returns the run and its ancestors, each with the policy that its mandate names.
func (r *Run) Lineage() []policy.Standing { return slices.Clone(r.lineage) }

func (r *Run) seated() *seated {
	b, s := r.gate.current.Load(), r.judge.Load()
	if s == nil || s.bench != b {
		s = &seated{b.Judge(r.lineage...), b}
		r.judge.Store(s)
	}
	return s
}

func (r *Run) end(status store.Status, reason string) { r.cancel(ended(status, reason)) }

func ended(status store.Status, reason string) error {
	return fmt.Errorf("%w (%s); only a person can start another", ErrEnded, cmp.Or(reason, string(status)))
}

// Event returns an event of a run, with the fields that all of them have.
func Event(m mandate.Mandate, t ledger.Type) ledger.Event {
	return ledger.Event{Type: t, Run: m.Run(), Task: m.Scene("task"), Actor: m.Person(), Tenant: m.Scene("tenant"), Agent: m.Agent()}
}

// EventBy returns the event of something that a person does to a run.
func EventBy(by identity.Actor, m mandate.Mandate, t ledger.Type) ledger.Event {
	e := Event(m, t)
	e.Actor, e.Identified = by.Name, by.How()
	return e
}

// An Application asks the gate for a run.
type Application struct {
	policy.Application
	// Launch is kept as evidence, so that the run can be retried.
	Launch Launch
	// Bound ties the run to this node: it is lost if the node dies.
	Bound bool
	// Labels are what the run starts with, beside its parent's.
	Labels []action.Label
	// Admit, if not nil, runs in the accepting transaction and may refuse the mandate.
	Admit func(*store.Tx, mandate.Mandate) error
}

// A Launch is what a run's program was started with.
type Launch struct {
	Input   string   `json:"input,omitzero"`
	Command []string `json:"command,omitzero"`
}

// DigestLaunch returns what run.started says of a launch, by which a retry knows that it has it whole. An empty launch has none.
func (g *Gate) DigestLaunch(l Launch) string {
	if l.Input == "" && len(l.Command) == 0 {
		return ""
	}
	return g.digest(rawjson.Marshal(l))
}

// Accept freezes a mandate and starts its run.
func (g *Gate) Accept(ctx context.Context, app Application) (*Run, error) {
	var m mandate.Mandate
	err := g.Store.Write(ctx, func(tx *store.Tx) error {
		b, err := g.BenchIn(tx)
		if err != nil {
			return err
		}
		if m, err = b.Draw(app.Application, tx.Now); err != nil {
			return err
		}
		// Whoever held a workflow's token could take its steps in any order, and leave out their reviews.
		if _, isWorkflow := b.Policy.Config.Workflows[m.Agent()]; isWorkflow && !app.Bound {
			return fmt.Errorf("%w: %s is a workflow, which only writ can drive; use `writ run %[2]s`", policy.ErrUnknownAgent, m.Agent())
		}
		row, err := admit(tx, app, m)
		if err != nil {
			return err
		}
		if app.Bound {
			tx.Join()
			row.Node = g.Store.Node()
		}
		tx.AddRun(row)
		e := EventBy(m.Terms().Actor, m, ledger.RunStarted)
		e.PolicyVersion, e.Mandate, e.Terms, e.Labels = m.PolicyVersion(), m.Hash(), rawjson.Marshal(m), row.Labels
		e.Input = g.DigestLaunch(app.Launch)
		tx.Append(e)
		if e.Input != "" {
			g.Keep(tx, ledger.Evidence{Arguments: rawjson.Marshal(app.Launch)}, b.Policy.Config.Evidence.Retention.Time())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return g.Run(ctx, m.Run())
}

// admit checks that nothing blocks a new run.
func admit(tx *store.Tx, app Application, m mandate.Mandate) (store.Run, error) {
	row := store.Run{Mandate: m, Labels: app.Labels}
	control, err := tx.Control()
	switch {
	case err != nil:
		return row, err
	case app.Basis.Ground == mandate.Undo: // putting things right is what follows a stop
	case control.StoppedAll:
		return row, fmt.Errorf("%w: all agents are stopped until a person runs `writ resume --all`", ErrConflict)
	case slices.Contains(control.StoppedAgents, m.Agent()):
		return row, fmt.Errorf("%w: %s is stopped until a person runs `writ resume --agent %[2]s`", ErrConflict, m.Agent())
	}
	if m.Parent() != "" {
		parent, err := tx.Run(m.Parent())
		if err != nil {
			return row, err
		} else if parent.Status != store.Running {
			return row, ended(parent.Status, parent.Reason)
		}
		row.Labels = union(parent.Labels, row.Labels)
	}
	if app.Admit != nil {
		err = app.Admit(tx, m)
	}
	return row, err
}

func union[T comparable](a, b []T) []T {
	a = slices.Clip(a) // it may be cached, so it is never changed in place
	for _, item := range b {
		if !slices.Contains(a, item) {
			a = append(a, item)
		}
	}
	return a
}

// Run returns the handle of a run. If the run is over, its context has ended.
func (g *Gate) Run(ctx context.Context, id string) (*Run, error) {
	if run, ok := g.runs.Load(id); ok {
		return run.(*Run), nil
	}
	r := g.Store.Read(ctx)
	row, err := r.Run(id)
	if err != nil {
		return nil, err
	}
	// Refusals are slowed, so that a flood of them cannot starve other runs.
	run := &Run{Mandate: row.Mandate, gate: g, token: g.tokenOf(id), refusals: rate.NewLimiter(100, 1000)}
	run.ctx, run.cancel = context.WithCancelCause(context.Background())
	run.labels.Store(new(row.Labels))
	if run.lineage, err = g.Lineage(r, row.Mandate); err != nil {
		return nil, err
	}
	if _, err = g.Refresh(ctx); err != nil {
		return nil, err
	}
	if row.Status == store.Running {
		shared, _ := g.runs.LoadOrStore(id, run)
		run = shared.(*Run)
		// It may have ended, and this node heard of it, before it was in the map.
		if row, err = g.Store.Read(context.WithoutCancel(ctx)).Run(id); err != nil {
			return nil, err
		}
	}
	if row.Status != store.Running {
		g.runs.Delete(id)
		run.end(row.Status, row.Reason)
	}
	return run, nil
}

// Lineage returns a mandate and its ancestors, each with the policy that it names.
func (g *Gate) Lineage(r store.Reader, m mandate.Mandate) ([]policy.Standing, error) {
	var lineage []policy.Standing
	for {
		p, err := g.PolicyVersion(r, m.PolicyVersion())
		if err != nil {
			return nil, err
		}
		if lineage = append(lineage, policy.Standing{Mandate: m, Policy: p}); m.Parent() == "" {
			return lineage, nil
		}
		parent, err := r.Run(m.Parent())
		if err != nil {
			return nil, err
		}
		m = parent.Mandate
	}
}

// Within reports whether a run that this node has a handle on is root, or one of its descendants.
func (g *Gate) Within(id, root string) bool {
	run, ok := g.runs.Load(id)
	return ok && slices.ContainsFunc(run.(*Run).lineage, func(s policy.Standing) bool { return s.Mandate.Run() == root })
}

// A token is the run's id and a keyed digest of it, so the store holds none and a bad one costs no query.
func (g *Gate) tokenOf(run string) string { return TokenPrefix + run + "_" + g.token([]byte(run)) }

// RunOf returns the id in a token, and whether this store made the token. The run may be over.
func (g *Gate) RunOf(token string) (id string, genuine bool) {
	id, _, _ = strings.Cut(strings.TrimPrefix(token, TokenPrefix), "_")
	var want string
	if run, ok := g.runs.Load(id); ok {
		want = run.(*Run).token
	} else {
		want = g.tokenOf(id)
	}
	return id, subtle.ConstantTimeCompare([]byte(token), []byte(want)) == 1
}

// Authenticate returns the live run that a token belongs to. The error wraps
// [ErrBadToken] or [ErrEnded], unless the store failed.
func (g *Gate) Authenticate(ctx context.Context, token string) (*Run, error) {
	id, genuine := g.RunOf(token)
	if !genuine {
		return nil, ErrBadToken
	}
	run, err := g.Run(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrBadToken
	} else if err != nil {
		return nil, err
	}
	if !time.Now().Before(run.Expires()) {
		run.end(store.Expired, "its mandate expired")
	}
	if cause := context.Cause(run.ctx); cause != nil {
		p := &passage{Gate: g, run: run, id: action.NewID("a"), d: &policy.Decision{}}
		_ = p.refuse(ctx, endedRefusal(cause)) // an auditor should see that it tried; repeats are folded
		return nil, cause
	}
	return run, nil
}

// Record appends an event that is no action, such as how a run was sandboxed.
func (g *Gate) Record(ctx context.Context, e ledger.Event, evidence ledger.Evidence) error {
	return g.Store.Write(ctx, func(tx *store.Tx) error {
		tx.Append(e)
		g.Keep(tx, evidence, g.Policy().Config.Evidence.Retention.Time())
		return nil
	})
}

// Keep stores evidence, with known secrets redacted, beside the event that was appended last.
func (g *Gate) Keep(tx *store.Tx, e ledger.Evidence, retention time.Duration) {
	if doc := g.evidence(e); doc != nil {
		tx.Keep(doc, retention)
	}
}

// evidence encodes evidence for the store. It returns nil if there is none.
func (g *Gate) evidence(e ledger.Evidence) []byte {
	if doc := rawjson.Marshal(e); string(doc) != "{}" {
		return g.Vault.RedactJSON(doc)
	}
	return nil
}
