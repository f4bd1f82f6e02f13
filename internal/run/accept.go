package run

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/writ/writ/internal/builtin/spawn"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// How much of a child's standard output, and of its standard error, is handed back.
const (
	maxOutput = 1 << 20
	maxErrors = 8 << 10
)

// Accept checks that an agent can be launched here, and accepts its mandate, bound to this node.
func (r *Runner) Accept(ctx context.Context, app gate.Application) (*gate.Run, error) {
	c := r.Gate.Policy().Config
	if _, isWorkflow := c.Workflows[app.Agent]; isWorkflow && len(app.Launch.Command) > 0 {
		return nil, fmt.Errorf("%w: a workflow runs its steps' own commands; leave out what follows --", policy.ErrUnknownAgent)
	} else if _, isAgent := c.Agents[app.Agent]; isAgent {
		if err := (launch.Agent{Config: c, Name: app.Agent, Input: app.Launch.Input, Command: app.Launch.Command}).Check(); err != nil {
			return nil, fmt.Errorf("%w: %w", policy.ErrUnknownAgent, err)
		}
	}
	if problems := r.Machine.Vet(c); len(problems) > 0 { // files may have moved since the policy was applied
		return nil, problems
	}
	app.Bound = true
	return r.Gate.Accept(ctx, app)
}

// Delegate runs a child to its end, or until ctx ends.
func (r *Runner) Delegate(ctx context.Context, app gate.Application) (spawn.Child, error) {
	run, err := r.Accept(ctx, app)
	if err != nil {
		return spawn.Child{}, err
	}
	out := newCapture()
	_, runErr := r.Run(ctx, run, app.Launch, out.streams())
	row, err := r.Gate.Store.Read(context.WithoutCancel(ctx)).Run(run.Run())
	child := spawn.Child{Run: run.Run(), Status: string(row.Status), Failure: row.Reason, Output: out.stdout.String(), Errors: out.errors(row.Status)}
	if row.Status == store.Succeeded && out.stdout.Len() > maxOutput {
		child.Failure = "but its output is over 1 MiB, so the middle is left out; have it write a file"
	}
	return child, errors.Join(runErr, err)
}

// Detach starts a run that goes on without its caller, for as long as ctx lasts. Its output is kept for its receipt.
func (r *Runner) Detach(ctx context.Context, app gate.Application) (string, error) {
	run, err := r.Accept(ctx, app)
	if err != nil {
		return "", err
	}
	r.detached.Go(func() {
		out := newCapture()
		streams := out.streams()
		streams.ended = func(status store.Status) error {
			return r.keepOutput(ctx, run, ledger.Event{}, out.stdout.String()+out.errors(status))
		}
		if _, err := r.Run(ctx, run, app.Launch, streams); err != nil {
			slog.Warn("a run failed", "run", run.Run(), "error", err)
		}
	})
	return run.Run(), nil
}

// Wait returns when the detached runs have ended.
func (r *Runner) Wait() { r.detached.Wait() }

// A capture is what an agent writes with nobody at its streams.
type capture struct{ stdout, stderr *launch.Transcript }

func newCapture() capture {
	return capture{launch.NewTranscript(maxOutput), launch.NewTranscript(maxErrors)}
}

func (c capture) streams() Streams { return Streams{Stdout: c.stdout, Stderr: c.stderr} }

// errors returns the standard error of an agent that did not succeed.
func (c capture) errors(status store.Status) string {
	if status == store.Succeeded || c.stderr.Len() == 0 {
		return ""
	}
	return strings.TrimSuffix(c.stderr.String(), "\n") + "\n"
}

// keepOutput stores what an agent wrote as an artifact of a run. about gives the step and the child, if any.
func (r *Runner) keepOutput(ctx context.Context, run *gate.Run, about ledger.Event, text string) error {
	e := gate.Event(run.Mandate, ledger.RunOutput)
	e.Tool, e.Child, e.Outcome, e.Reported, e.Output = about.Tool, about.Child, about.Outcome, true, r.Gate.Digest([]byte(text))
	return r.Gate.Record(context.WithoutCancel(ctx), e, ledger.Evidence{Artifact: text})
}
