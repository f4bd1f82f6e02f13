package gate

import (
	"context"
	"errors"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/policy"
)

// A Call is an action together with the way to carry it out. Its functions take
// the arguments from the decision or the dispatch, never from a copy of their
// own, because a filter or an approver may have changed them.
type Call struct {
	action.Action

	// Ready, if not nil, runs just before the commit. It gets what Do needs, such as
	// a connection and a credential, and says whose credential that is. An error refuses the call.
	Ready func(ctx context.Context, d *policy.Decision) (credential string, err error)
	// Preview, if not nil, shows an approver what the call would do.
	Preview func(ctx context.Context, d *policy.Decision) (Preview, error)
	// Do carries the call out, once its start is on disk. It must return soon after
	// ctx ends, and with the outcome Unknown if it cannot tell what happened.
	Do func(ctx context.Context, d Dispatch) action.Result

	// Meter sizes a model call, for limits on tokens and usd.
	Meter *Meter
	// Gains are labels that the run gets by the call, beside those that the policy gives.
	Gains []action.Label
	// Reported says that the agent carries the call out itself. Do is not called:
	// [Gate.Pass] returns the id and, as Body, the arguments to use; [Gate.Report] ends it.
	Reported bool

	// undoes is the action that the call compensates.
	undoes string
}

// A Preview is the expected effect of a call.
type Preview struct {
	Text string
	// Basis is the state that the preview rests on. If it has changed by the time
	// that the call is to run, the approval no longer holds.
	Basis string
	// WayBack says how the call could be undone.
	WayBack string
}

// A Dispatch is an authorised call.
type Dispatch struct {
	// ID is the action's id.
	ID string
	// Args are the arguments to send.
	Args     []byte
	Decision *policy.Decision
	// MaxOutput, if not zero, is the most output tokens that the limits leave room for.
	MaxOutput int64
}

// A Meter gives upper bounds on what a model call can consume.
type Meter struct {
	// Input is the most input tokens that the call can be charged.
	Input int64
	// Output is the most output tokens that it asks for, and MinOutput the fewest that it can be clamped to.
	Output, MinOutput int64
	// Priced says whether the prices, in USD per token, are known.
	Priced                  bool
	InputPrice, OutputPrice decimal.Decimal
}

// CallTool passes a call to a tool of the registry through the gate.
func (g *Gate) CallTool(ctx context.Context, run *Run, tool string, args []byte) (action.Result, error) {
	return g.Pass(ctx, run, g.Tools.Prepare(run, tool, args))
}

// CallAndWait is [Gate.CallTool] for writ's own calls, which wait for people for as
// long as it takes.
func (g *Gate) CallAndWait(ctx context.Context, run *Run, tool string, args []byte) (action.Result, error) {
	return g.passAndWait(ctx, run, g.Tools.Prepare(run, tool, args), func(*action.Refusal) {})
}

// passAndWait tells waiting once, if the first hold is not enough.
func (g *Gate) passAndWait(ctx context.Context, run *Run, call *Call, waiting func(*action.Refusal)) (action.Result, error) {
	for told := false; ; told = true {
		result, err := g.Pass(ctx, run, call)
		refusal, _ := errors.AsType[*action.Refusal](err)
		if refusal == nil || refusal.Cause != action.Pending || ctx.Err() != nil {
			return result, err
		} else if !told {
			waiting(refusal)
		}
		select {
		case <-g.Store.Changed():
		case <-ctx.Done():
		}
	}
}
