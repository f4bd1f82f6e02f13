package api

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// Retry runs an ended run's agent again, in a sandbox of this node, and returns at once.
var Retry = define("POST /runs/{id}/retry", Member, "Run an ended run's agent again on this node, under a new mandate.", retry)

func retry(c *call, in RunID) (RunID, error) {
	if row, err := c.run(in.ID, Admin); err == nil && account.OfClient(row.Mandate) {
		run, err := c.Accounts.RetryClient(c, c.actor, row)
		if err != nil {
			return RunID{}, err
		}
		return RunID{run.Run()}, nil
	}
	app, err := c.again(in.ID)
	if err != nil {
		return RunID{}, err
	}
	id, err := c.Detach(c, app)
	return RunID{id}, err
}

// Again returns the application that repeats a run, for a caller who will run it and stay for its output.
func (s *Service) Again(ctx context.Context, actor identity.Actor, id string) (gate.Application, error) {
	c, err := s.begin(ctx, actor)
	if err != nil {
		return gate.Application{}, err
	}
	return c.again(id)
}

func (c *call) again(id string) (app gate.Application, err error) {
	row, err := c.run(id, Admin)
	if err != nil {
		return app, err
	} else if hosted(row) {
		return app, fmt.Errorf("%w: the agent of %s ran on its person's machine; use `writ retry --server URL %[2]s` there", gate.ErrConflict, row.ID())
	}
	return c.repeat(row)
}

func (c *call) repeat(row store.Run) (app gate.Application, err error) {
	receipt, err := audit.ReceiptOf(c.Reader, c.Gate.Store.PublicKey(), row.ID())
	if err != nil {
		return app, err
	}
	switch terms := receipt.Mandate; {
	case !receipt.Verified:
		return app, fmt.Errorf("%w: the record of %s does not verify: %s", gate.ErrConflict, terms.Run, receipt.Fault)
	case row.Status == store.Running:
		return app, fmt.Errorf("%w: %s is still running; `writ stop %[2]s` ends it", gate.ErrConflict, terms.Run)
	case terms.Parent != "":
		return app, fmt.Errorf("%w: %s ran within its parent's mandate; retry %s", gate.ErrConflict, terms.Run, terms.Parent)
	case !Retriable(row) && !hosted(row):
		return app, fmt.Errorf("%w: writ did not run the program of %s here, so it cannot run it again; start %s as it was started before",
			gate.ErrConflict, terms.Run, terms.Agent)
	default:
		app.Application = policy.Application{Actor: c.actor, Agent: terms.Agent, Scene: terms.Scene, Basis: mandate.Basis{Ground: mandate.Retry, Of: terms.Run}}
	}
	app.Admit = account.Admit
	app.Launch, err = c.launchOf(row)
	return app, err
}

// Retriable reports whether a run has ended, and was one whose program a node ran for a person.
func Retriable(row store.Run) bool {
	basis := row.Mandate.Terms().Basis
	return row.Status != store.Running && row.Node != "" && (basis.Ground == mandate.Retry || basis == mandate.Basis{Ground: mandate.Command, Of: "run"})
}

// launchOf returns what a run was started with, if that is still kept whole.
func (c *call) launchOf(row store.Run) (l gate.Launch, err error) {
	started, err := c.Event(row.Seq)
	if err != nil || started.Input == "" {
		return l, err
	}
	evidence, err := c.Evidence(row.Seq)
	if err == nil && (json.Unmarshal(evidence.Arguments, &l) != nil || c.Gate.DigestLaunch(l) != started.Input) {
		err = fmt.Errorf("%w: the input or command of %s is no longer kept as it was given; use `writ run %s`", gate.ErrConflict, row.ID(), row.Mandate.Agent())
	}
	return l, err
}
