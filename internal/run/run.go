// Package run takes an accepted run's agent from its launch to its end, and
// keeps the ledger's account of both.
package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/workspace"
)

const (
	// grace is how long an agent has to end after a signal.
	grace = 5 * time.Second
	// mostChanges bounds the list of changed files. The count is always whole.
	mostChanges = 10_000
)

// A Runner runs agents on this node.
type Runner struct {
	Gate    *gate.Gate
	Machine *launch.Machine
	// Doors serves the doors, and Web the proxy.
	Doors, Web http.Handler
	// Recorded returns what a file tool last did to a path in a run.
	Recorded func(run *gate.Run, path string) workspace.Recorded

	detached sync.WaitGroup
}

// Streams connect an agent to whoever started it. Any of them may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Signals are passed on. The agent is killed at the second, or if it outlasts the first by five seconds.
	Signals <-chan os.Signal

	// ended is called when an agent has exited, before its run is finished.
	ended func(store.Status) error
}

// Run runs the agent of a run from [Runner.Accept], and finishes the run.
// When ctx or the run ends, the agent is killed. An error means that it never
// started, or that its end could not be recorded.
func (r *Runner) Run(ctx context.Context, run *gate.Run, l gate.Launch, streams Streams) (sandbox.Exit, error) {
	if w, ok := workflowOf(run); ok {
		return r.runWorkflow(ctx, run, w, l.Input, streams)
	}
	record := context.WithoutCancel(ctx)
	agent := r.agent(run, l, streams)
	p, err := r.Machine.OpenAgent(agent)
	if err == nil {
		defer p.Close()
		err = r.Gate.Record(record, sandboxed(run, p), ledger.Evidence{})
	}
	if err != nil {
		return sandbox.Exit{}, errors.Join(err, r.Gate.Finish(record, run.Run(), store.Failed, "its agent could not be started"))
	}
	before := p.Plan.Snapshot()

	judge := run.Judge()
	exit, end := supervise(ctx, p, leash{run.Context(), run.Expires(), func() bool {
		was := judge
		judge = run.Judge()
		return judge != was && !sameMounts(r.Machine.AgentView(agent), r.Machine.ViewOf(agent.Config, judge), agent.Access, judge.Direct())
	}}, streams.Signals)
	if streams.ended != nil {
		err = streams.ended(end.status)
	}
	return exit, errors.Join(err, r.recordChanges(record, run, before), r.Gate.Finish(record, run.Run(), end.status, end.reason))
}

// A leash is how the keeper of an agent learns that it must end.
type leash struct {
	// mandate ends when the run does.
	mandate context.Context
	expires time.Time
	// narrowed says whether the policy has taken away files that the agent has mounted.
	narrowed func() bool
}

// supervise runs a process until it exits or must be killed, and says how its run ends.
func supervise(ctx context.Context, p *launch.Process, l leash, signals <-chan os.Signal) (sandbox.Exit, ending) {
	ctx, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	watched := make(chan ending, 1)
	go func() {
		watched <- watch(ctx, p, l, signals)
		kill(nil)
	}()
	exit := p.Run(ctx)
	kill(errExited)
	end := <-watched
	if end.status == "" {
		if end.status = store.Succeeded; exit != (sandbox.Exit{}) {
			end = ending{store.Failed, exit.String()}
		}
	}
	return exit, end
}

func (r *Runner) agent(run *gate.Run, l gate.Launch, streams Streams) launch.Agent {
	judge := run.Judge()
	return launch.Agent{Config: run.Lineage()[0].Policy.Config, Name: run.Agent(), Grants: judge.Grants(), Access: judge.Direct(),
		Person: run.Person(), Tenant: run.Scene("tenant"), Run: run.Run(), Token: run.Token(), Input: l.Input, Command: l.Command,
		Doors: r.Doors, Web: r.Web, Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr}
}

func sandboxed(run *gate.Run, p *launch.Process) ledger.Event {
	e := gate.Event(run.Mandate, ledger.RunSandboxed)
	switch e.Note, e.Reason = "not isolated", p.Enforced(); {
	case p.Setup.Isolated && len(run.Judge().Grants()[0].Hosts) > 0:
		e.Note = "sandbox verified, granted hosts only"
	case p.Setup.Isolated:
		e.Note = "sandbox verified, no network"
	}
	return e
}

var errExited = errors.New("the agent has exited")

// An ending is why writ ended an agent. The zero ending leaves it to the exit status.
type ending struct {
	status store.Status
	reason string
}

// ErrShutdown is the cause of a context that ends because its node is shutting down.
var ErrShutdown = errors.New("its node was shut down")

// abandoned is the ending of a run whose context has ended.
func abandoned(ctx context.Context) ending {
	if errors.Is(context.Cause(ctx), ErrShutdown) {
		return ending{store.Lost, ErrShutdown.Error()}
	}
	return ending{store.Stopped, "whoever started it has left"}
}

// watch passes signals on, and returns when the agent has ended or must be.
func watch(ctx context.Context, p *launch.Process, l leash, signals <-chan os.Signal) (end ending) {
	expiry, look := time.NewTimer(time.Until(l.expires)), time.NewTicker(200*time.Millisecond)
	defer expiry.Stop()
	defer look.Stop()
	var patience <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			if end.status == "" && !errors.Is(context.Cause(ctx), errExited) {
				return abandoned(ctx)
			}
			return end
		case <-l.mandate.Done():
			if !time.Now().Before(l.expires) {
				return ending{store.Expired, "its mandate expired"}
			}
			return ending{store.Stopped, "its mandate ended"} // the store has the reason already
		case <-expiry.C:
			return ending{store.Expired, "its mandate expired"}
		case <-patience:
			return end
		case s := <-signals:
			if patience != nil {
				return end
			}
			p.Signal(s.(syscall.Signal))
			end, patience = ending{store.Stopped, "by the signal " + s.String()}, time.After(grace)
		case <-look.C:
			if p.Setup.Isolated && l.narrowed() {
				return ending{store.Stopped, "the policy now gives it fewer files than its sandbox shows; `writ retry` starts it again"}
			}
		}
	}
}

// sameMounts reports whether a sandbox that was built from one view still shows only what another allows.
func sameMounts(then, now *workspace.View, had, has policy.Access) bool {
	return slices.Equal(then.Plan(had).Mounts, now.Plan(min(had, has)).Mounts)
}

func (r *Runner) recordChanges(ctx context.Context, run *gate.Run, before *workspace.Snapshot) error {
	changes := before.Changes(func(path string) workspace.Recorded { return r.Recorded(run, path) })
	if len(changes) == 0 {
		return nil
	}
	return r.Gate.Record(ctx, changed(run.Mandate, changes, len(changes)), ledger.Evidence{Changes: worstFirst(changes)})
}

func split(changes []ledger.Change) (flagged, others []ledger.Change) {
	for _, c := range changes {
		if c.Flagged {
			flagged = append(flagged, c)
		} else {
			others = append(others, c)
		}
	}
	return flagged, others
}

// worstFirst returns as many changes as are kept, starting with those against the file rules.
func worstFirst(changes []ledger.Change) []ledger.Change {
	flagged, others := split(changes)
	return slices.Concat(flagged, others)[:min(len(changes), mostChanges)]
}

func changed(m mandate.Mandate, changes []ledger.Change, count int) ledger.Event {
	e := gate.Event(m, ledger.RunChanged)
	e.Note = fmt.Sprintf("%d changed directly", count)
	if flagged, _ := split(changes); len(flagged) > 0 {
		e.Note += fmt.Sprintf(", %d of them against the file rules", len(flagged))
	}
	return e
}
