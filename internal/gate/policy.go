package gate

import (
	"context"
	"errors"
	"fmt"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// ErrNoPolicy says that the store is new.
var ErrNoPolicy = errors.New("no policy has been applied to this store; run `writ apply`")

// A storedPolicy keeps the source as text, since its exact bytes give the version.
type storedPolicy struct {
	Version string `json:"version"`
	Source  string `json:"source"`
}

var policies = store.Table[storedPolicy]{Kind: "policy", Index: func(p *storedPolicy) store.Index { return store.Index{ID: p.Version} }}

// A bench is the policy.Bench of one revision of the store's control.
type bench struct {
	policy.Bench
	revision int64
}

// Policy returns the current policy as this node last heard, or nil if none has been applied.
func (g *Gate) Policy() *policy.Policy { return g.current.Load().Policy }

// Refresh reads what holds for every run now. Its Policy is nil if none has been applied.
func (g *Gate) Refresh(ctx context.Context) (policy.Bench, error) {
	r := g.Store.Read(ctx)
	control, err := r.Control()
	if err != nil {
		return policy.Bench{}, err
	}
	b, err := g.benchOf(r, control)
	if err != nil {
		return policy.Bench{}, err
	}
	g.adopt(b)
	return b.Bench, nil
}

func (g *Gate) adopt(b *bench) {
	for old := g.current.Load(); old.revision < b.revision; old = g.current.Load() {
		if old.Policy != b.Policy {
			_ = b.Policy.Config.Resolve(g.Vault) // so that secrets are redacted before any is used; a missing one refuses its calls
		}
		g.current.CompareAndSwap(old, b)
	}
}

func (g *Gate) benchOf(r store.Reader, c store.Control) (*bench, error) {
	if b := g.current.Load(); b.revision == c.Revision {
		return b, nil
	}
	if c.Policy == "" {
		return &bench{}, nil
	}
	p, err := g.PolicyVersion(r, c.Policy)
	return &bench{policy.Bench{Policy: p, Ceilings: c.Ceilings, Distrust: c.Distrust != "", Digest: g.digest}, c.Revision}, err
}

// BenchIn returns what holds for every run, inside a write.
func (g *Gate) BenchIn(tx *store.Tx) (policy.Bench, error) {
	control, err := tx.Control()
	if err != nil {
		return policy.Bench{}, err
	} else if control.Policy == "" {
		return policy.Bench{}, ErrNoPolicy
	}
	b, err := g.benchOf(tx.Reader, control)
	return b.Bench, err
}

// PolicyVersion returns a policy that was once applied.
func (g *Gate) PolicyVersion(r store.Reader, version string) (*policy.Policy, error) {
	if p, ok := g.policies.Load(version); ok {
		return p.(*policy.Policy), nil
	}
	stored, err := policies.Get(r, version)
	if err != nil {
		return nil, err
	}
	p, err := policy.Parse([]byte(stored.Source))
	if err != nil {
		return nil, err
	} else if p.Version != version {
		return nil, fmt.Errorf("the stored policy %s was changed; restore the store from a backup", version)
	}
	shared, _ := g.policies.LoadOrStore(version, p)
	return shared.(*policy.Policy), nil
}

// Apply makes next the current policy, provided that the current one is still
// the version that the caller compared it with ("" for a new store).
func (g *Gate) Apply(ctx context.Context, by identity.Actor, next *policy.Policy, over string) error {
	if next.Version == over {
		return nil
	}
	g.policies.LoadOrStore(next.Version, next)
	err := g.Store.Write(ctx, func(tx *store.Tx) error {
		control, err := tx.Control()
		if err != nil || control.Policy == next.Version {
			return err
		} else if control.Policy != over {
			return fmt.Errorf("%w: the policy was changed meanwhile; try again", ErrConflict)
		}
		previous, err := g.benchOf(tx.Reader, control)
		if err != nil {
			return err
		}
		var before map[string]policy.Catalog
		if previous.Policy != nil {
			before = previous.Policy.Catalogs
		}
		policies.Put(tx, &storedPolicy{next.Version, string(rawjson.Marshal(next.Source))})
		tx.Revise(func(c *store.Control) { c.Policy = next.Version })
		applied := ActBy(by, ledger.PolicyApplied)
		applied.PolicyVersion = next.Version
		tx.Append(applied)
		for _, server := range config.Names(next.Catalogs) {
			if old, seen := before[server]; !seen || string(rawjson.Marshal(old)) != string(rawjson.Marshal(next.Catalogs[server])) {
				tx.Append(serverAccepted(applied, next, server))
			}
		}
		_, ceilings := previous.After(next)
		for _, c := range ceilings {
			applied.Reason = c.Why
			SetCeiling(tx, c.Agent, c.From, c.To, applied)
		}
		return nil
	})
	if err == nil {
		_, err = g.Refresh(ctx)
	}
	return err
}

func serverAccepted(e ledger.Event, p *policy.Policy, server string) ledger.Event {
	e.Type, e.Tool, e.ToolVersion = ledger.ServerAccepted, server, clip(p.Catalogs[server].Version)
	for _, t := range p.Tools() {
		if t.Server == server {
			e.Tools = append(e.Tools, t.Name+"@"+t.Version)
		}
	}
	return e
}

// ActBy returns the event of something that a person does.
func ActBy(by identity.Actor, t ledger.Type) ledger.Event {
	return ledger.Event{Type: t, Actor: by.Name, Identified: by.How(), Tenant: by.Tenant}
}
