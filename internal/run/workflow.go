package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/store"
)

func workflowOf(run *gate.Run) (config.Workflow, bool) {
	w, ok := run.Lineage()[0].Policy.Config.Workflows[run.Agent()]
	return w, ok
}

// A procession is one run of a workflow. writ itself is its agent: each step is a
// call to spawn and each review a held call, so both pass the gate like any other.
type procession struct {
	*Runner
	run      *gate.Run
	steps    []config.Step
	progress io.Writer
}

// A setback is a step's failure that another try may mend. Any other error ends the workflow.
type setback struct{ why, feedback string }

func (s *setback) Error() string { return s.why }

var errStopped = errors.New("only a person can start it again")

func (r *Runner) runWorkflow(ctx context.Context, run *gate.Run, w config.Workflow, input string, streams Streams) (sandbox.Exit, error) {
	record := context.WithoutCancel(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-streams.Signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	e := gate.Event(run.Mandate, ledger.RunSandboxed)
	e.Note = "each step is a run of its own"
	var output string
	err := r.Gate.Record(record, e, ledger.Evidence{})
	if err == nil {
		output, err = (&procession{r, run, w.Steps, cmp.Or(streams.Stderr, io.Discard)}).walk(ctx, input)
	}
	switch {
	case err == nil:
		_, err = io.WriteString(cmp.Or(streams.Stdout, io.Discard), output)
		return sandbox.Exit{}, errors.Join(err, r.Gate.Finish(record, run.Run(), store.Succeeded, ""))
	case ctx.Err() != nil:
		end := abandoned(ctx)
		return sandbox.Exit{Status: 1}, r.Gate.Finish(record, run.Run(), end.status, end.reason)
	case errors.Is(err, errStopped):
		return sandbox.Exit{Status: 1}, r.Gate.Finish(record, run.Run(), store.Stopped, err.Error())
	default:
		return sandbox.Exit{Status: 1}, r.Gate.Finish(record, run.Run(), store.Failed, err.Error())
	}
}

// walk takes the steps in order, and returns the last one's output. It ends, since each way back uses up a try.
func (p *procession) walk(ctx context.Context, input string) (string, error) {
	inputs, failures := make([]string, len(p.steps)+1), make([]int, len(p.steps))
	inputs[0] = input
	for i, feedback := 0, ""; i < len(p.steps); {
		step := p.steps[i]
		output, err := p.take(ctx, step, inputs[i]+feedback)
		failure, mendable := errors.AsType[*setback](err)
		if err == nil {
			i++
			inputs[i], feedback = output, ""
			continue
		}
		failures[i]++
		if !mendable || failures[i] >= step.Tries {
			return "", fmt.Errorf("the step %s %w", step.Name, err)
		}
		if step.OnFailure != "" {
			i = slices.IndexFunc(p.steps, func(s config.Step) bool { return s.Name == step.OnFailure })
		}
		feedback = fmt.Sprintf("\n\n[An earlier try failed at the step %s:]\n%s", step.Name, display.Clip(failure.feedback, 8000))
	}
	return inputs[len(p.steps)], nil
}

// take runs one step, and keeps its output whether it succeeds or not.
func (p *procession) take(ctx context.Context, step config.Step, input string) (string, error) {
	result, err := p.call(ctx, policy.Spawn, map[string]string{"agent": step.Agent, "input": input})
	if err != nil {
		return "", err
	}
	output := action.TextOf(result.Body)
	if result.Child == "" {
		p.note(step, output)
		return "", errors.New("was not started")
	}
	p.note(step, result.Child+" "+result.Note)
	child, err := p.Gate.Store.Read(ctx).Run(result.Child)
	if err == nil {
		err = p.keepOutput(ctx, p.run, ledger.Event{Tool: step.Name, Child: child.ID(), Outcome: string(child.Status)}, output)
	}
	switch {
	case err != nil:
		return "", err
	case child.Status != store.Succeeded && child.Status != store.Failed:
		return "", fmt.Errorf("is %s, and %w", child.Status, errStopped)
	case result.Outcome != action.OK:
		return "", &setback{"failed", output}
	case step.Review == "":
		return output, nil
	}
	return p.review(ctx, step, output)
}

// review holds an output for people, and returns it as they left it.
func (p *procession) review(ctx context.Context, step config.Step, output string) (string, error) {
	result, err := p.call(ctx, policy.Review, map[string]string{"step": step.Name, "output": output})
	if err != nil {
		return "", err
	}
	reviewed := action.TextOf(result.Body)
	if reviewed != output {
		err = p.keepOutput(ctx, p.run, ledger.Event{Tool: step.Name, Outcome: "edited in review"}, reviewed)
	}
	return reviewed, err
}

// call passes the gate, and waits for people for as long as it takes. Its errors quote nobody, since they end up in the ledger.
func (p *procession) call(ctx context.Context, tool string, args map[string]string) (action.Result, error) {
	result, err := p.Gate.CallAndWait(ctx, p.run, tool, rawjson.Marshal(args))
	refusal, refused := errors.AsType[*action.Refusal](err)
	switch {
	case !refused:
		return result, err
	case tool == policy.Review && (refusal.Cause == action.Rejected || refusal.Cause == action.Responded):
		return result, &setback{"did not pass its review", refusal.Reason + ": " + refusal.Detail}
	default:
		return result, fmt.Errorf("was refused by %s: %s", refusal.Rule, refusal.Reason)
	}
}

func (p *procession) note(step config.Step, text string) {
	fmt.Fprintln(p.progress, display.Line("writ: step "+step.Name+": "+text))
}
