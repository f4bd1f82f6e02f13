package gate

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// dispatch carries out an authorised call and records its end. The result always has its Action set.
func (p *passage) dispatch(caller context.Context, s *start) (action.Result, error) {
	d := Dispatch{ID: p.id, Args: p.argsToSend(), Decision: p.d, MaxOutput: s.maxOutput}
	if p.call.Reported {
		return action.Result{Action: p.id, Outcome: action.OK, Body: d.Args, Notice: p.approval.notice()}, nil
	}
	ctx := caller
	if p.approval != nil && p.d.Registered != nil && p.d.Risk.Changes() {
		// An approved change is seen through even if its caller leaves, since the
		// next call collects the result. Only the run's end cuts it short.
		var cancel func()
		ctx, cancel = p.run.bind(context.WithoutCancel(caller))
		defer cancel()
	}
	result := p.try(ctx, d)
	if contract := p.d.Terms(); contract != nil {
		// Safe only because every try carries the same idempotency key.
		for n := 0; n < contract.Execution.Retry && result.Outcome == action.Unknown && ctx.Err() == nil; n++ {
			if next := p.try(ctx, d); next.Outcome == action.OK { // a later failure says nothing of the first try
				result = next
				result.Note = fmt.Sprintf("on try %d", n+2)
			}
		}
	}
	end := p.review(ctx, &result)
	end.delivered = caller.Err() == nil
	land := func(tx *store.Tx) error { return p.land(tx, s.event, end) }
	if !p.d.Risk.Changes() && p.approval == nil && end.breach == nil {
		p.Store.Later(land)
	} else if err := p.Store.Write(context.WithoutCancel(ctx), land); err != nil {
		end.delivered = false
		p.Store.Later(land)
		return action.Result{Action: p.id}, &action.Refusal{Cause: action.Withheld, Rule: "store", Reason: "its end could not be recorded yet; do not repeat it"}
	}
	return p.answer(result, end)
}

// answer returns what the agent gets of a call that ran.
func (p *passage) answer(result action.Result, end ending) (action.Result, error) {
	if why := cmp.Or(end.breach, end.withheld); why != nil {
		return action.Result{Action: p.id}, why
	}
	result.Action, result.Notice = p.id, p.approval.notice()
	if result.Outcome == action.Unknown {
		result.Notice += unknownNotice(p.id)
	}
	return result, nil
}

func (p *passage) argsToSend() []byte {
	args := p.d.Args
	for _, key := range p.d.IdempotencyKeys {
		object, _ := rawjson.Parse(args) // the policy has parsed them
		args = object.With(key, rawjson.Quote(p.id)).Bytes()
	}
	return args
}

// try makes one attempt. The tool's clock starts here, however long the call was held.
func (p *passage) try(ctx context.Context, d Dispatch) (result action.Result) {
	if t := p.d.Registered; t != nil && t.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, t.Timeout.Time())
		defer cancel()
	}
	defer func() {
		if failure := recover(); failure != nil {
			slog.Error("a door panicked", "action", p.id, "panic", p.Vault.Redact(fmt.Sprint(failure)), "stack", string(debug.Stack()))
			result = action.Text(action.Unknown, "writ failed while carrying this call out")
		}
		// Only a change can have an unknown effect, and a change that was cut short always does.
		switch unsure := result.Outcome != action.OK && result.Outcome != action.Failed; {
		case unsure && p.d.Risk.Changes():
			result.Outcome = action.Unknown
		case unsure && result.Outcome != action.Cancelled:
			result.Outcome = action.Failed
		}
	}()
	return p.call.Do(ctx, d)
}

// review checks and redacts a result, in place, and returns what to record of it.
func (p *passage) review(ctx context.Context, result *action.Result) ending {
	result.Body = p.Vault.RedactJSON(result.Body)
	end := ending{outcome: result.Outcome, note: result.Note, child: result.Child, usage: result.Usage, retention: p.retention()}
	if result.Streamed != nil {
		end.output = p.digest(result.Streamed)
	} else if result.Body != nil {
		end.output = p.digest(result.Body)
	}
	var evidence ledger.Evidence
	if p.d.Terms() != nil && result.Outcome == action.OK {
		evidence.Receipt = action.Answer(result.Body)
		// The check must not hang on whether the caller stays to hear of it.
		undo, breach := p.d.Postconditions(evidence.Receipt, p.reader(context.WithoutCancel(ctx)))
		if result.Undo = cmp.Or(undo, result.Undo); breach != nil {
			breach.Cause, breach.Reason = action.Withheld, breach.Reason+", so the run is stopped"
			end.breach, evidence.Detail = breach, breach.Detail
		}
	}
	if result.Undo != nil {
		evidence.Undo = p.Store.Key().Seal(p.id, rawjson.Marshal(result.Undo))
	}
	if evidence.Receipt != nil || evidence.Undo != nil {
		end.evidence = p.evidence(evidence)
	}
	if end.masked, end.withheld = p.filterResult(result); end.breach == nil && end.withheld == nil && result.Body != nil {
		end.withheld = p.hooksAfter(ctx, result)
	}
	if p.approval != nil && p.d.Registered != nil && result.Body != nil && end.breach == nil && end.withheld == nil {
		end.result = p.Store.Key().Seal(p.approval.ID, result.Body)
	}
	return end
}
