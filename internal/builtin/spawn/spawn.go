// Package spawn is the tool that gives a task to a child run. The child has its own
// sandbox and receipt; the policy judges each of its actions as every ancestor too.
package spawn

import (
	"context"
	"fmt"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// A Tool starts children.
type Tool struct {
	// Delegate accepts a mandate and runs its agent to the end, or until ctx ends.
	Delegate func(ctx context.Context, app gate.Application) (Child, error)
}

// A Child is a run that has ended, and what it wrote.
type Child struct {
	Run string
	// Failure says why it did not succeed, or is "".
	Failure string
	// Status is its last status, as the store has it.
	Status         string
	Output, Errors string
}

// Prepare returns a call to the tool. It lasts as long as the child does.
func (t *Tool) Prepare(parent *gate.Run) *gate.Call {
	return &gate.Call{Do: func(ctx context.Context, d gate.Dispatch) action.Result {
		args, _ := rawjson.Parse(d.Args) // they have passed the schema
		child, err := t.Delegate(ctx, gate.Application{Launch: gate.Launch{Input: args.String("input")}, Application: policy.Application{
			Agent: args.String("agent"), Parent: parent.Mandate, Basis: mandate.Basis{Ground: mandate.Parent, Of: d.ID}}})
		result := action.Text(action.OK, child.Output)
		if err != nil {
			result = action.Text(action.Failed, "the child was not started: "+err.Error())
		} else if child.Failure != "" {
			result = action.Text(action.Failed, fmt.Sprintf("%s%s[the child %s %s: %s]", child.Output, child.Errors, child.Run, child.Status, child.Failure))
		}
		result.Child, result.Note = child.Run, "not started"
		if err == nil {
			result.Note = fmt.Sprintf("%s (depth %d)", child.Status, len(parent.Lineage()))
		}
		return result
	}}
}

// Review returns the call by which a workflow passes a step's output on. Its result
// is the output as the reviewers left it.
func Review(*gate.Run) *gate.Call {
	return &gate.Call{
		Preview: func(_ context.Context, d *policy.Decision) (gate.Preview, error) {
			return gate.Preview{Text: output(d.Args)}, nil
		},
		Do: func(_ context.Context, d gate.Dispatch) action.Result { return action.Text(action.OK, output(d.Args)) },
	}
}

func output(arguments []byte) string {
	args, _ := rawjson.Parse(arguments) // they have passed the schema
	return args.String("output")
}
