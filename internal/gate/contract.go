package gate

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// reader returns how the call's contract reads: through the gate, like any call.
func (p *passage) reader(ctx context.Context) policy.Reader {
	return func(contract, tool string, args []byte) (jsontext.Value, error) {
		call := p.Tools.Prepare(p.run, tool, args)
		call.Contract = contract
		result, err := p.Pass(ctx, p.run, call)
		if err != nil {
			return nil, err
		} else if result.Outcome != action.OK {
			return nil, errors.New("it failed") // the agent has no grant to its words
		}
		return action.Answer(result.Body), nil
	}
}

func contractPreview(answer jsontext.Value) Preview {
	text := answer.Clone()
	_ = text.Indent(jsontext.WithIndent("  ")) // on failure it stays as it was
	return Preview{Text: string(text), Basis: policy.ToolVersion(answer)}
}

// breached stops a run whose action broke a postcondition, and opens an incident.
func (g *Gate) breached(tx *store.Tx, started ledger.Event, breach *action.Refusal) error {
	if _, err := g.End(tx, started.Run, store.Stopped, "stopped by "+breach.Rule); err != nil {
		return err
	}
	_, err := g.OpenIncident(tx, Incident{Kind: Postcondition, Run: started.Run, Action: started.Action, Summary: started.Tool + ": " + breach.Reason})
	return err
}
