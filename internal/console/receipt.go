package console

import (
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
)

const (
	timelinePage = 100
	// glance is how many entries each of the four answers lists.
	glance = 5
)

// A tally counts things by name, and keeps the commonest.
type tally struct {
	Total   int
	Entries []tallied
	// Names counts the different names, and Others those that are left out.
	Names, Others int
}

type tallied struct {
	Name  string
	Times int
}

func tallyOf(names []string) tally {
	times := map[string]int{}
	for _, name := range names {
		times[name]++
	}
	t := tally{Total: len(names), Names: len(times), Others: max(len(times)-glance, 0)}
	for _, name := range config.Names(times) {
		t.Entries = append(t.Entries, tallied{name, times[name]})
	}
	slices.SortStableFunc(t.Entries, func(a, b tallied) int { return b.Times - a.Times })
	t.Entries = t.Entries[:len(times)-t.Others]
	return t
}

type runPage struct {
	*audit.Receipt
	Done, Credentials, Refused tally
	Approvers                  []string
	Timeline                   api.Page[*audit.Line]
	Tree                       *api.Kin
	Budget                     []gauge
	// Commands says that the visitor may stop, retry, undo and resolve it.
	Commands bool
}

func wasRefused(l *audit.Line) bool {
	return slices.Contains([]string{string(action.Refused), "rejected", "expired", "skipped"}, l.Outcome)
}

func wasStarted(l *audit.Line) bool {
	started := []action.Outcome{action.OK, action.Failed, action.Unknown, action.Unreported, audit.InFlight}
	return slices.Contains(started, action.Outcome(l.Outcome))
}

// story is an action's summary with its ids cut short, as they are everywhere else on a page.
func story(l *audit.Line) string {
	brief := *l
	brief.Approval, brief.Child = shortID(l.Approval), shortID(l.Child)
	return brief.Summary()
}

// answer sums the actions up.
func (p *runPage) answer() {
	var done, credentials, refused []string
	for _, l := range p.Lines {
		if wasRefused(l) {
			refused = append(refused, l.Tool)
		} else if wasStarted(l) {
			done = append(done, l.Tool)
			p.Approvers = append(p.Approvers, l.DecidedBy...)
		}
		if l.Credential != "" {
			credentials = append(credentials, l.Credential)
		}
	}
	slices.Sort(p.Approvers)
	p.Done, p.Credentials, p.Refused, p.Approvers = tallyOf(done), tallyOf(credentials), tallyOf(refused), slices.Compact(p.Approvers)
}

// Repeatable reports whether a node could run it again. Only a root can be.
func (p runPage) Repeatable() bool { return p.Tree.ID == p.Mandate.Run && p.Tree.Retriable }

// Files lists the first of the files that changed directly, with those against the rules ahead of the rest.
func (p runPage) Files() []ledger.Change {
	var flagged, others []ledger.Change
	for _, c := range p.Changes {
		if c.Flagged {
			flagged = append(flagged, c)
		} else {
			others = append(others, c)
		}
	}
	return slices.Concat(flagged, others)[:min(len(p.Changes), timelinePage)]
}

// A gauge is an allowance, worded.
type gauge struct {
	api.Allowance
	Name, Text string
}

// Nearly reports whether nine tenths are used.
func (g gauge) Nearly() bool { return g.Used.InexactFloat64() >= 0.9*g.Max.InexactFloat64() }

func gaugeOf(a api.Allowance) gauge {
	if a.Limit == "limits.usd" {
		return gauge{a, "Spend", dollars(a.Used.Decimal) + " of " + dollars(a.Max.Decimal)}
	}
	return gauge{a, sentence(strings.TrimPrefix(a.Limit, "limits.")), number(a.Used.IntPart()) + " of " + number(a.Max.IntPart())}
}

func showRun(v *visit) (err error) {
	var page runPage
	if page.Receipt, err = ask(v, api.Receipt, api.RunID{ID: v.id()}); err != nil {
		return err
	}
	id := api.RunID{ID: page.Mandate.Run}
	if page.Tree, err = ask(v, api.Tree, id); err != nil {
		return err
	}
	budget, err := ask(v, api.Budget, id)
	if err != nil {
		return err
	}
	for _, allowance := range budget.Items {
		page.Budget = append(page.Budget, gaugeOf(allowance))
	}
	page.answer()
	lines := slices.DeleteFunc(slices.Clone(page.Lines), func(l *audit.Line) bool {
		only := v.query("show")
		return only == "refused" && !wasRefused(l) || only == "changes" && (!wasStarted(l) || !l.Risk.Changes())
	})
	page.Timeline = slice(v, lines, timelinePage)
	page.Commands = v.outlook.Has(api.Admin) || v.outlook.Actor.Is(page.Mandate.Actor)
	return show(v, "run", page)
}
