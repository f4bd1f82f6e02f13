package gate

import (
	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// filterResult masks a result in place, or says why it is withheld. The policy has filtered the input.
func (p *passage) filterResult(result *action.Result) (masked []string, withheld *action.Refusal) {
	if result.Body == nil || p.d.Door == action.Model {
		return nil, nil
	}
	s := p.run.Judge().Screen(p.d.Action, config.Results, result.Body)
	if result.Body = s.Text; s.Refusal != nil {
		withheld = s.Refusal.Refusal()
		withheld.Cause = action.Withheld
	}
	return s.Masked, withheld
}
