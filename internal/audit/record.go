package audit

import (
	"fmt"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/store"
)

// The outcomes of a run.marked event.
const (
	Accepted    = "accepted"
	NotAccepted = "not accepted"
)

// RecordRuns is how many of an agent's latest runs its record is drawn from.
const RecordRuns = 500

// A Record is what an agent has shown at one level.
type Record struct {
	// Runs succeeded, and Failed ended in any other way.
	Runs        int64 `json:"runs"`
	Failed      int64 `json:"failed"`
	Accepted    int64 `json:"accepted"`
	NotAccepted int64 `json:"not_accepted"`
	// Approvals are requests approved as they were asked.
	Approvals  int64 `json:"approvals"`
	Edits      int64 `json:"edits"`
	Rejections int64 `json:"rejections"`
	Refusals   int64 `json:"refusals"`
	Incidents  int64 `json:"incidents"`
	Recoveries int64 `json:"recoveries"`
}

// RecordOf counts an agent's runs at a level that began after the event since,
// and what people made of them. With tasks, only runs of those count, but every incident does.
func RecordOf(r store.Reader, agent string, level action.Autonomy, tasks []string, since int64) (record Record, err error) {
	runs, err := r.Runs(store.RunFilter{Agent: agent, Limit: RecordRuns})
	if err != nil {
		return record, err
	}
	counted := map[string]bool{}
	for _, run := range runs {
		if terms := run.Mandate.Terms(); run.Seq > since && terms.Basis.Of != mandate.Trial && terms.Strength == level && (len(tasks) == 0 || config.AnyGlob(tasks, terms.Scene["task"])) {
			counted[run.ID()] = record.addRun(run, terms.Basis.Ground)
		}
	}
	if len(runs) == RecordRuns {
		since = max(since, runs[len(runs)-1].Seq)
	}
	marks, decisions := map[string]string{}, map[string]string{}
	for _, t := range []ledger.Type{ledger.RunMarked, ledger.ApprovalDecided, ledger.IncidentOpened} {
		for e, err := range r.Events(store.Filter{Agent: agent, Type: t, After: since}) {
			switch {
			case err != nil:
				return record, err
			case t == ledger.IncidentOpened:
				record.Incidents++
			case !counted[e.Run]:
			case t == ledger.RunMarked:
				marks[e.Run] = e.Outcome
			case e.Verdict == string(config.Reject), e.Verdict == string(config.Edit), e.Outcome == "approved" && decisions[e.Approval] == "":
				decisions[e.Approval] = e.Verdict
			}
		}
	}
	tallies := map[string]*int64{Accepted: &record.Accepted, NotAccepted: &record.NotAccepted,
		string(config.Approve): &record.Approvals, string(config.Edit): &record.Edits, string(config.Reject): &record.Rejections}
	for _, outcomes := range []map[string]string{marks, decisions} {
		for _, outcome := range outcomes {
			if tally := tallies[outcome]; tally != nil {
				*tally++
			}
		}
	}
	return record, nil
}

// addRun reports whether the run is the agent's own work.
func (r *Record) addRun(run store.Run, ground mandate.Ground) bool {
	switch succeeded := run.Status == store.Succeeded; {
	case ground == mandate.Undo && succeeded:
		r.Recoveries++
		return false
	case ground == mandate.Undo || ground == mandate.Proposal:
		return false
	case succeeded:
		r.Runs++
	case run.Status != store.Running:
		r.Failed++
	}
	r.Refusals += run.Refusals
	return true
}

// Lacking says where the record falls short of a threshold.
func (r Record) Lacking(t *config.Threshold) (lacking []string) {
	least := func(what string, have, want int64) {
		if have < want {
			lacking = append(lacking, fmt.Sprintf("%s: %d of %d", what, have, want))
		}
	}
	most := func(what string, have int64, want *int64) {
		if want != nil && have > *want {
			lacking = append(lacking, fmt.Sprintf("%s: %d, and at most %d are allowed", what, have, *want))
		}
	}
	least("runs", r.Runs, t.Runs)
	least("accepted", r.Accepted, t.Accepted)
	least("approvals", r.Approvals, t.Approvals)
	least("recoveries", r.Recoveries, t.Recoveries)
	most("not accepted", r.NotAccepted, t.MaxNotAccepted)
	most("edits", r.Edits, t.MaxEdits)
	most("rejections", r.Rejections, t.MaxRejections)
	most("refusals", r.Refusals, t.MaxRefusals)
	most("incidents", r.Incidents, &t.MaxIncidents)
	return lacking
}
