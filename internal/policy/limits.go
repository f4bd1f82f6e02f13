package policy

import (
	"errors"
	"fmt"
	"slices"

	"cel.dev/cel-go/common/types"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A Charge is what an action would add to one limit's counter.
type Charge struct {
	*config.Limit
	// Counter names the counter. It stays the same when a policy changes the limit's max.
	Counter string
	// Amount is zero for tokens and usd, which only the model door can reckon.
	Amount decimal.Decimal
}

// Metered reports whether the amount is known only after a model call.
func (c Charge) Metered() bool { return c.Sum == config.SumTokens || c.Sum == config.SumUSD }

type limit struct {
	matcher
	*config.Limit
	// key and sum are nil where the file uses a word of writ's own.
	key, sum *expr
	counter  string
}

var one = decimal.NewFromInt(1)

func newLimit(l *config.Limit) *limit {
	compiled := &limit{matcher: newMatcher(&l.Match), Limit: l}
	compiled.counter = hash(fmt.Appendf(nil, "%q %q %q %q %t", l.Name, l.Per, l.Window, l.Sum, l.Concurrent))
	if !slices.Contains([]string{"run", "agent", "person", "tenant"}, l.Per) {
		compiled.key = newExpr(l.Per)
	}
	if !slices.Contains([]string{config.SumTokens, config.SumUSD, config.SumRecords}, l.Sum) {
		compiled.sum = newExpr(l.Sum)
	}
	return compiled
}

// RunLimits returns an agent's own limits in the form of shared ones.
func RunLimits(own config.RunLimits) []*config.Limit {
	var limits []*config.Limit
	add := func(name string, l config.Limit) {
		l.Name, l.Per = "limits."+name, "run"
		limits = append(limits, &l)
	}
	whole := func(n *int64) action.Amount { return action.Amount{Decimal: decimal.NewFromInt(*n)} }
	if own.Calls != nil {
		add("calls", config.Limit{Max: whole(own.Calls)})
	}
	if own.Concurrency != nil {
		add("concurrency", config.Limit{Max: whole(own.Concurrency), Concurrent: true})
	}
	if own.Tokens != nil {
		add("tokens", config.Limit{Max: whole(own.Tokens), Sum: config.SumTokens})
	}
	if own.USD != nil {
		add("usd", config.Limit{Max: *own.USD, Sum: config.SumUSD})
	}
	return limits
}

// childLimits bound the runs below one. Every ancestor's seat charges a spawn, so they hold for a whole tree.
func childLimits(own config.RunLimits) []*config.Limit {
	limit := func(name string, most int64, concurrent bool) *config.Limit {
		return &config.Limit{Match: config.Match{Name: "limits." + name, Tools: []string{Spawn}}, Per: "run",
			Max: action.Amount{Decimal: decimal.NewFromInt(most)}, Concurrent: concurrent}
	}
	return []*config.Limit{limit("children", own.Children, false), limit("parallel", own.Parallel, true)}
}

// RunCounter names the counter that a limit with per: run keeps for one run.
func RunCounter(l *config.Limit, run string) string { return newLimit(l).counter + "/" + run }

func (s *seat) runLimits() []*limit {
	var limits []*limit
	for _, l := range append(RunLimits(s.agent.Limits), childLimits(s.agent.Limits)...) {
		limits = append(limits, newLimit(l))
	}
	return limits
}

// charge adds what the action would cost under each limit. Seats that share a
// counter charge it once, against the lowest max.
func (s *seat) charge(h *hearing, p *plan, risk action.Risk) {
	for i := range p.limits {
		l := p.limits[i].entry
		c := Charge{Limit: l.Limit}
		if s.exempt(h.Decision, c) {
			continue
		}
		applies, err := p.limits[i].applies(&h.vars, risk)
		if applies {
			err = s.reckon(h, l, &c)
		}
		if err != nil {
			h.say("limits", unevaluated(l.Name, err))
		}
		if !applies || err != nil {
			continue
		}
		if j := slices.IndexFunc(h.Charges, func(o Charge) bool { return o.Counter == c.Counter }); j < 0 {
			h.Charges = append(h.Charges, c)
		} else if c.Max.LessThan(h.Charges[j].Max.Decimal) {
			h.Charges[j] = c
		}
	}
}

// exempt reports whether a limit passes over a call, whatever its conditions say.
func (s *seat) exempt(d *Decision, c Charge) bool {
	general := len(c.Tools) == 0
	switch {
	case d.Contract != "":
		// A contract's read is part of the call that it checks. If that call's own charge
		// could crowd it out, a sound action would fail its postcondition.
		return general || c.Concurrent || c.Sum != ""
	case c.Metered():
		return d.Door != action.Model
	case c.Concurrent && (d.Door == action.Spawn || d.Door == action.Code):
		return general // a parent or a script must not take the place that its own calls need
	default:
		return general && c.Sum == config.SumRecords && !s.countsRecords(d)
	}
}

func (s *seat) countsRecords(d *Decision) bool {
	contract := s.policy.contracts[d.Tool]
	return named(d.Door) && contract != nil && contract.records != nil
}

func (s *seat) reckon(h *hearing, l *limit, c *Charge) error {
	sharer, err := s.sharer(l, &h.vars)
	c.Counter = l.counter + "/" + sharer
	switch {
	case err != nil:
	case l.sum != nil:
		c.Amount, err = l.sum.amount(&h.vars)
	case l.Sum == "":
		c.Amount = one
	case l.Sum == config.SumRecords && !s.countsRecords(h.Decision):
		err = errors.New("no contract counts this tool's records")
	}
	return err
}

// sharer says whose counter it is. Text from outside is hashed, which bounds it and keeps it out of the store.
func (s *seat) sharer(l *limit, v *variables) (string, error) {
	switch l.Per {
	case "run":
		return s.terms.Run, nil
	case "agent":
		return s.terms.Agent, nil
	case "person":
		return hash([]byte(s.terms.Actor.Tenant + "/" + s.terms.Actor.Key())), nil
	case "tenant":
		if tenant, ok := s.terms.Scene["tenant"]; ok {
			return hash([]byte(tenant)), nil
		}
		return "", missingKeyError("tenant")
	}
	out, err := l.key.eval(v)
	if err != nil {
		return "", err
	}
	// 7 and "7" share a counter, since an upstream may well take them for one account.
	key, ok := out.ConvertToType(types.StringType).(types.String)
	if !ok || out == types.NullValue {
		return "", errors.New("its key must be text or a number")
	}
	return hash([]byte(key)), nil
}
