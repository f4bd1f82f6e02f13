package account

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// idleAfter is how long after its last check a sign-in with no runs is still watched.
// It covers the time between a request's authentication and the start of its run.
const idleAfter = 5 * time.Minute

// A grounds says why a mandate must end, or "" if it need not.
type grounds func(mandate.Mandate) string

// lapsed gives the grounds on which runs end with their sign-in. An MCP client's
// run needs none: it can do nothing without showing a good token each time.
func lapsed(reason string) grounds {
	return func(m mandate.Mandate) string {
		if OfClient(m) {
			return ""
		}
		return reason
	}
}

// runsOf lists the live runs that a person started through one sign-in or key. Their children end with them.
func runsOf(r store.Reader, actor identity.Actor) ([]store.Run, error) {
	runs, err := r.Runs(store.RunFilter{Person: actor.Key(), Status: store.Running})
	return slices.DeleteFunc(runs, func(run store.Run) bool {
		return run.Mandate.Parent() != "" || run.Mandate.Terms().Actor.Via != actor.Via
	}), err
}

func (a *Accounts) endRuns(tx *store.Tx, actor identity.Actor, why grounds) error {
	runs, err := runsOf(tx.Reader, actor)
	if err != nil {
		return err
	}
	return a.end(tx, runs, why)
}

func (a *Accounts) end(tx *store.Tx, runs []store.Run, why grounds) error {
	for _, run := range runs {
		if reason := why(run.Mandate); reason != "" {
			if _, err := a.gate.End(tx, run.ID(), store.Revoked, reason); err != nil {
				return err
			}
		}
	}
	return nil
}

// endOutgrown ends the runs whose person is no longer all that their mandate says.
func (a *Accounts) endOutgrown(tx *store.Tx, before, now identity.Actor) error {
	bench, err := a.gate.BenchIn(tx)
	if err != nil {
		return err
	}
	return a.endRuns(tx, before, func(m mandate.Mandate) string { return outgrown(bench.Policy, m.Terms().Actor, now) })
}

// outgrown says what a person had when a mandate was accepted, and has no longer.
func outgrown(p *policy.Policy, then, now identity.Actor) string {
	roles := p.Roles(now)
	lost := slices.DeleteFunc(p.Roles(then), func(role string) bool { return slices.Contains(roles, role) })
	switch {
	case len(lost) > 0:
		return "its person has lost the role " + strings.Join(lost, " and ")
	case then.Tenant != now.Tenant || then.Key() != now.Key():
		return "its person's name or tenant has changed"
	}
	return ""
}

// Stands says why nothing more may be done on a person's authority as it once was, or nil. It is for
// a proposal, whose run is no longer watched. needsToken says that they must still be signed in.
func (a *Accounts) Stands(ctx context.Context, actor identity.Actor, needsToken bool) error {
	var lost string
	switch actor.Method {
	case identity.Service:
		_, err := liveKey(a.gate.Store.Read(ctx), actor.Via)
		if !errors.Is(err, identity.ErrRejected) {
			return err
		}
		lost = "its service key was revoked, or has expired"
	case identity.OIDC:
		switch s, err := a.signInOf(ctx, actor); {
		case err == nil:
			lost = outgrown(a.gate.Policy(), actor, s.Actor)
		case !errors.Is(err, errSignedOut):
			return err
		case needsToken:
			lost = "it acts as " + actor.Name + ", who must sign in first"
		}
	default:
	}
	if lost != "" {
		return fmt.Errorf("%w: %s", gate.ErrConflict, lost)
	}
	return nil
}

// Revalidate does what is due: it asks the provider about the sign-ins that runs rest on,
// erases those that are over, and holds live runs against a new policy. It is a gate.Chore.
func (a *Accounts) Revalidate(ctx context.Context, last bool) error {
	if last {
		return nil
	}
	due, err := signIns.List(a.gate.Store.Read(ctx), store.Query{DueBy: time.Now(), Limit: 256})
	var work errgroup.Group
	work.SetLimit(16)
	for _, s := range due {
		work.Go(func() error { return a.tend(ctx, s) })
	}
	return errors.Join(err, a.followPolicy(ctx), work.Wait())
}

func (a *Accounts) tend(ctx context.Context, s *signIn) error {
	now := time.Now()
	if now.Before(s.Lease) || ctx.Err() != nil {
		return nil
	} else if !now.Before(s.Ends) {
		return a.replace(ctx, s, func(tx *store.Tx) error { return a.close(tx, s, "its person's sign-in has expired") })
	}
	runs, err := runsOf(a.gate.Store.Read(ctx), s.Actor)
	if err != nil {
		return err
	} else if len(runs) > 0 {
		_, err = a.current(ctx, s.Actor.Via)
		return err
	}
	// Nothing rests on it, so the provider is left alone until it is next used.
	next := *s
	next.Due = now.Add(min(a.interval(), s.Ends.Sub(now)))
	if now.Sub(s.Good) > idleAfter {
		next.Due = s.Ends
	}
	return a.replace(ctx, s, func(tx *store.Tx) error { signIns.Put(tx, &next); return nil })
}

// followPolicy ends the runs of people and services whom a new policy would not let start them.
func (a *Accounts) followPolicy(ctx context.Context) error {
	p := a.gate.Policy()
	if p == nil || p == a.followed {
		return nil
	}
	runs, err := a.gate.Store.Read(ctx).Runs(store.RunFilter{Status: store.Running})
	runs = slices.DeleteFunc(runs, func(run store.Run) bool { return disowned(p, run.Mandate) == "" })
	if err == nil && len(runs) > 0 {
		err = a.gate.Store.Write(ctx, func(tx *store.Tx) error {
			bench, err := a.gate.BenchIn(tx)
			if err != nil {
				return err
			}
			return a.end(tx, runs, func(m mandate.Mandate) string { return disowned(bench.Policy, m) })
		})
	}
	if err == nil {
		a.followed = p
	}
	return err
}

func disowned(p *policy.Policy, m mandate.Mandate) string {
	switch t, id := m.Terms(), p.Config.Identity; {
	case t.Actor.Via == "" || t.Parent != "" || t.Only != nil:
		return ""
	case t.Actor.Method == identity.OIDC && (id == nil || id.Issuer != t.Actor.Issuer):
		return "the policy no longer trusts its person's identity provider"
	case !p.MayStart(t.Actor, t.Agent):
		return "its person may no longer start " + t.Agent
	}
	return ""
}
