package console

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

// A chart is one figure over time, drawn in a box of 10 units a bar by 100.
type chart struct {
	Title, Tone, Total, Peak string
	Bars                     []bar
}

type bar struct {
	From         time.Time
	Text         string
	X, Y, Height float64
}

// Width is that of the box.
func (c chart) Width() int { return 10 * len(c.Bars) }

// Ticks are the times on the axis.
func (c chart) Ticks() []time.Time {
	return []time.Time{c.Bars[0].From, c.Bars[len(c.Bars)/2].From}
}

func chartOf(a api.Activity, title, tone string, value func(api.Figures) float64, word func(float64) string) chart {
	c := chart{Title: title, Tone: tone, Total: word(value(a.Total))}
	var peak float64
	for _, step := range a.Steps {
		peak = max(peak, value(step))
	}
	for i, step := range a.Steps {
		var height float64
		if value(step) > 0 {
			c.Peak, height = word(peak), max(math.Round(100*value(step)/peak), 2) // a little must not look like nothing
		}
		c.Bars = append(c.Bars, bar{step.From, word(value(step)), float64(10 * i), 100 - height, height})
	}
	return c
}

func charts(a api.Activity) []chart {
	whole := func(n float64) string { return number(int64(n)) }
	money := func(usd float64) string { return dollars(decimal.NewFromFloat(usd)) }
	wait := func(seconds float64) string {
		if seconds == 0 {
			return "–"
		}
		return duration(time.Duration(seconds * float64(time.Second)))
	}
	return []chart{
		chartOf(a, "Calls", "info", func(f api.Figures) float64 { return float64(f.Calls) }, whole),
		chartOf(a, "Refusals", "bad", func(f api.Figures) float64 { return float64(f.Refusals) }, whole),
		chartOf(a, "Model spend", "good", func(f api.Figures) float64 { return f.USD.InexactFloat64() }, money),
		chartOf(a, "Average wait for approval", "warn", func(f api.Figures) float64 { return f.Wait }, wait),
	}
}

func showOverview(v *visit) error {
	if !v.outlook.Has(api.Auditor) {
		http.Redirect(v.w, v.r, "/approvals", http.StatusSeeOther)
		return nil
	}
	var page struct {
		Span      api.Span
		Charts    []chart
		Incidents api.Page[*gate.Incident]
		Doubts    api.Page[*gate.Doubt]
		Running   api.Page[api.Run]
	}
	page.Span = cmp.Or(api.Span(v.query("span")), api.Day)
	activity, err := ask(v, api.Overview, api.OverviewQuery{Span: page.Span})
	if err != nil {
		return err
	}
	page.Charts = charts(activity)
	few := api.Paging{Limit: 5}
	if page.Incidents, err = ask(v, api.Incidents, api.IncidentsQuery{Paging: few}); err != nil {
		return err
	}
	if page.Doubts, err = ask(v, api.Doubts, few); err != nil {
		return err
	}
	if page.Running, err = ask(v, api.Runs, api.RunsQuery{Status: store.Running, Paging: few}); err != nil {
		return err
	}
	return show(v, "overview", page)
}
