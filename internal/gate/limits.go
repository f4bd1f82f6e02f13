package gate

import (
	"errors"
	"fmt"
	"time"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// errReserved says that a call would fit but for other calls' reservations.
var errReserved = errors.New("waiting for other calls to settle")

// A reservation is a set of charges that all fit. They are taken together or not at all.
type reservation struct {
	lines     []line
	maxOutput int64
}

type line struct {
	policy.Charge
	counter store.Counter
	left    decimal.Decimal // of the max, not counting what is held
}

// plan checks every limit of a decision, and changes nothing.
func plan(tx *store.Tx, d *policy.Decision, meter *Meter) (r reservation, err error) {
	if len(d.Charges) == 0 {
		return r, nil
	}
	var output int64
	if meter != nil {
		output = meter.Output
	}
	r.lines = make([]line, len(d.Charges))
	for i, c := range d.Charges {
		l := &r.lines[i]
		if l.counter, err = tx.Counter(c.Counter); err != nil {
			return r, err
		}
		l.Charge, l.left = c, c.Max.Sub(l.counter.Used(tx.Now))
		if c.Sum == config.SumRecords && d.Records != nil {
			l.Amount = *d.Records
		}
		if c.Metered() {
			if output, err = l.clamp(meter, output, tx.Now); err != nil {
				return r, err
			}
			r.maxOutput = output
		} else if l.Amount.IsPositive() && l.overflows() {
			return r, l.refusal(l.Amount, tx.Now)
		}
	}
	for i := range r.lines {
		if l := &r.lines[i]; l.Metered() {
			if l.Amount = meter.cost(l.Sum, output); l.Amount.IsPositive() && l.overflows() {
				return r, errReserved
			}
		}
	}
	return r, nil
}

func (l *line) overflows() bool {
	if l.counter.Held.IsZero() {
		return l.Amount.GreaterThan(l.left)
	}
	return l.Amount.Add(l.counter.Held).GreaterThan(l.left)
}

func (m *Meter) prices(unit string) (input, output decimal.Decimal) {
	if unit == config.SumUSD {
		return m.InputPrice, m.OutputPrice
	}
	return decimal.NewFromInt(1), decimal.NewFromInt(1)
}

func (m *Meter) cost(unit string, outputTokens int64) decimal.Decimal {
	input, output := m.prices(unit)
	return input.Mul(decimal.NewFromInt(m.Input)).Add(output.Mul(decimal.NewFromInt(outputTokens)))
}

// clamp lowers a model call's output to what the limit has left.
func (l *line) clamp(m *Meter, output int64, now time.Time) (int64, error) {
	if m == nil || l.Sum == config.SumUSD && !m.Priced {
		return 0, action.Refuse(l.Name, "the model has no price, so its cost cannot be held to a usd limit; give it a price in the config, even if that is 0")
	}
	if least := m.cost(l.Sum, m.MinOutput); least.IsPositive() && least.GreaterThan(l.left) {
		return 0, l.refusal(least, now)
	}
	if _, price := m.prices(l.Sum); price.IsPositive() && m.cost(l.Sum, output).GreaterThan(l.left) {
		room, _ := l.left.Sub(m.cost(l.Sum, 0)).QuoRem(price, 0)
		output = room.IntPart()
	}
	return output, nil
}

// refusal says which limit is in the way, and when it resets.
func (l *line) refusal(amount decimal.Decimal, now time.Time) *action.Refusal {
	r := &action.Refusal{Cause: action.Spent, Rule: l.Name}
	unit, when := "calls", "it does not reset"
	if l.Sum != "" {
		unit = l.Sum
	}
	if amount.GreaterThan(l.Max.Decimal) {
		when = "this call alone is over it"
	} else if l.Concurrent {
		r.Cause, unit, when = action.Throttled, unit+" at once", "it has room again when one finishes"
	} else if r.Resets = l.counter.Frees(amount.Sub(l.left), now); !r.Resets.IsZero() {
		when = "it resets at " + r.Resets.Add(time.Second-1).UTC().Format(time.RFC3339)
		if l.Window != config.Day && !l.Metered() {
			r.Cause = action.Throttled
		}
	}
	r.Reason = fmt.Sprintf("the limit of %s %s per %s would be passed; %s", l.Max, unit, l.Per, when)
	r.Detail = fmt.Sprintf("%s used, and this call needs %s", l.Max.Sub(l.left).Add(l.counter.Held), amount)
	return r
}

// take charges what is known, and holds what is settled when the call ends.
func (r reservation) take(tx *store.Tx) []store.Hold {
	var holds []store.Hold
	for _, l := range r.lines {
		if l.Metered() || l.Concurrent {
			hold := store.Hold{Counter: l.Counter, Amount: l.Amount}
			if l.Metered() {
				hold.Meter, hold.Window = l.Sum, l.Window
			}
			holds = append(holds, hold)
			l.counter.Held = l.counter.Held.Add(l.Amount)
		} else {
			l.counter = l.counter.Add(l.Amount, tx.Now, l.Window.End(tx.Now))
		}
		tx.SaveCounter(l.Counter, l.counter)
	}
	return holds
}

// settle releases holds, and charges what was used. Where that is not known, the whole reservation stays charged.
func settle(tx *store.Tx, holds []store.Hold, usage *action.Usage) error {
	for _, h := range holds {
		counter, err := tx.Counter(h.Counter)
		if err != nil {
			return err
		}
		counter.Held = counter.Held.Sub(h.Amount)
		used := h.Amount
		if usage != nil && (h.Meter == config.SumTokens || usage.Input+usage.Output == 0) {
			used = decimal.NewFromInt(usage.Input + usage.Output)
		} else if usage != nil && usage.USD != nil {
			used = usage.USD.Decimal
		}
		if h.Meter != "" {
			counter = counter.Add(used, tx.Now, h.Window.End(tx.Now))
		}
		tx.SaveCounter(h.Counter, counter)
	}
	return nil
}
