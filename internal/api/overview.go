package api

import (
	"time"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/store"
)

// A Span is how far back an overview reaches.
type Span string

// The spans.
const (
	Day   Span = "day"
	Week  Span = "week"
	Month Span = "month"
)

// Values lists the spans.
func (Span) Values() []string { return []string{"day", "week", "month"} }

// steps returns how many steps the span has, and how many hours each.
func (s Span) steps() (count, hours int) {
	switch s {
	case Week:
		return 28, 6
	case Month:
		return 30, 24
	default:
		return 24, 1
	}
}

// OverviewQuery says what an overview covers.
type OverviewQuery struct {
	Span Span `json:"span,omitzero" doc:"A day by the hour (the default), a week by six hours, or 30 days by the UTC day."`
}

// Figures sum up a stretch of time.
type Figures struct {
	From     time.Time     `json:"from"`
	Calls    int64         `json:"calls" doc:"Actions that were authorised and started."`
	Refusals int64         `json:"refusals" doc:"Refusals in the ledger."`
	USD      action.Amount `json:"usd" doc:"What calls of priced models cost."`
	Decided  int64         `json:"decided" doc:"Requests that people approved, rejected or answered."`
	Wait     float64       `json:"wait_seconds" doc:"How long those requests waited, on average."`
}

func figures(from time.Time, t store.Tally) Figures {
	return Figures{From: from, Calls: t.Calls, Refusals: t.Refusals, USD: action.Amount{Decimal: decimal.New(t.NanoUSD, -9)},
		Decided: t.Decided, Wait: t.Waited.Seconds() / float64(max(t.Decided, 1))}
}

// Activity is what happened in a span.
type Activity struct {
	Total Figures   `json:"total"`
	Steps []Figures `json:"steps" doc:"Oldest first. The last is still under way."`
}

// Overview sums up the caller's tenant, or the whole store. Its cost does not grow with the ledger.
var Overview = define("GET /overview", Auditor, "Calls, refusals, spend and approval wait over time.", func(c *call, q OverviewQuery) (a Activity, err error) {
	if err := oneOf("span", q.Span); err != nil {
		return a, err
	}
	count, hours := q.Span.steps()
	step := time.Duration(hours) * time.Hour
	since := time.Now().UTC().Truncate(step).Add(-time.Duration(count-1) * step)
	hourly, err := c.Tallies(c.actor.Tenant, since, count*hours)
	var total store.Tally
	for i := range count {
		var sum store.Tally
		for _, t := range hourly[i*hours:][:hours] {
			sum = sum.Plus(t)
		}
		total = total.Plus(sum)
		a.Steps = append(a.Steps, figures(since.Add(time.Duration(i)*step), sum))
	}
	a.Total = figures(since, total)
	return a, err
})
