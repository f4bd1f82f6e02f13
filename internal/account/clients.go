package account

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// clientBasis is that of the runs of MCP clients that sign in.
var clientBasis = mandate.Basis{Ground: mandate.Command, Of: "mcp sign-in"}

// OfClient reports whether a mandate is that of an MCP client that signed in.
func OfClient(m mandate.Mandate) bool { return m.Terms().Basis == clientBasis }

// A seat says which run one person's client has as one agent, so that every node gives it the same.
type seat struct {
	ID  string `json:"id"`
	Run string `json:"run"`
	// Row is the same for all of that person's clients as that agent.
	Row string `json:"row"`
}

var seats = store.Table[seat]{Kind: "seat", Index: func(s *seat) store.Index { return store.Index{ID: s.ID, Key: s.Row} }}

func seatOf(r store.Reader, actor identity.Actor, agent string) (seat, error) {
	id := actor.Via + " " + agent
	s, err := seats.Get(r, id)
	if errors.Is(err, store.ErrNotFound) {
		return seat{ID: id, Row: fmt.Sprintf("%q %q %q", personKey(actor), actor.Tenant, agent)}, nil
	} else if err != nil {
		return seat{}, err
	}
	return *s, nil
}

// ClientRun returns the run of a person's MCP client. It accepts a mandate the first time,
// and when the last has run out; never after a stop, since a client gets new tokens by itself.
func (a *Accounts) ClientRun(ctx context.Context, actor identity.Actor, agent string) (*gate.Run, error) {
	for {
		s, err := seatOf(a.gate.Store.Read(ctx), actor, agent)
		var run *gate.Run
		if err == nil && s.Run != "" {
			run, err = a.seated(ctx, actor, s.Run)
		}
		if err == nil && run == nil {
			run, err = a.reseat(ctx, actor, agent, s.Run)
		}
		if !errors.Is(err, errOvertaken) {
			return run, err
		}
	}
}

// seated returns a client's run, or nil if it is over and another may follow.
func (a *Accounts) seated(ctx context.Context, actor identity.Actor, id string) (*gate.Run, error) {
	run, err := a.gate.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	switch lost := outgrown(a.gate.Policy(), run.Terms().Actor, actor); {
	case lost != "":
		err = a.gate.Finish(ctx, id, store.Revoked, lost)
	case !time.Now().Before(run.Expires()):
		err = a.gate.Finish(ctx, id, store.Expired, "its mandate expired")
	case run.Context().Err() == nil:
		return run, nil
	}
	if err != nil {
		return nil, err
	}
	return nil, checkNotStopped(a.gate.Store.Read(ctx), id)
}

func checkNotStopped(r store.Reader, id string) error {
	row, err := r.Run(id)
	if err == nil && row.Status == store.Stopped {
		err = fmt.Errorf("%w: the run of your client has ended (%s); `writ retry %s` gives it a new mandate", gate.ErrForbidden, row.Reason, id)
	}
	return err
}

// checkRow keeps a client that was stopped from coming back under another name, which it can register by itself.
func checkRow(r store.Reader, newcomer seat) error {
	others, err := seats.List(r, store.Query{Key: newcomer.Row})
	for _, s := range others {
		if err := checkNotStopped(r, s.Run); err != nil {
			return err
		}
	}
	return err
}

// reseat accepts a mandate in place of the run that the seat is known to have.
func (a *Accounts) reseat(ctx context.Context, actor identity.Actor, agent, last string) (*gate.Run, error) {
	return a.gate.Accept(ctx, gate.Application{Application: policy.Application{Actor: actor, Agent: agent, Basis: clientBasis},
		Admit: func(tx *store.Tx, m mandate.Mandate) error {
			s, err := seatOf(tx.Reader, actor, agent)
			if err != nil {
				return err
			} else if s.Run != last {
				return errOvertaken
			}
			if last == "" {
				if err := checkRow(tx.Reader, s); err != nil {
					return err
				}
			}
			s.Run = m.Run()
			seats.Put(tx, &s)
			return nil
		}})
}

// RetryClient gives the client of an ended run a new mandate, at its person's word.
func (a *Accounts) RetryClient(ctx context.Context, by identity.Actor, ended store.Run) (*gate.Run, error) {
	switch actor := ended.Mandate.Terms().Actor; {
	case !by.Is(actor):
		return nil, fmt.Errorf("%w: only %s can give their client a new mandate", gate.ErrForbidden, actor.Name)
	case ended.Status == store.Running:
		return nil, fmt.Errorf("%w: %s is still running", gate.ErrConflict, ended.ID())
	default:
		run, err := a.reseat(ctx, actor, ended.Mandate.Agent(), ended.ID())
		if errors.Is(err, errOvertaken) {
			err = fmt.Errorf("%w: the client has had another mandate since %s", gate.ErrConflict, ended.ID())
		}
		return run, err
	}
}
