package audit

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A Deed is a call that was let through, or a file that changed directly, and who allowed it.
type Deed struct {
	Seq   int64     `json:"seq"`
	Time  time.Time `json:"time"`
	Run   string    `json:"run"`
	Agent string    `json:"agent"`
	// Person authorised the run, under the policy of that version.
	Person        identity.Actor `json:"person"`
	PolicyVersion string         `json:"policy_version"`
	What          string         `json:"what"`
	AllowedBy     string         `json:"allowed_by"`
	// Call is absent for a direct change.
	Call *Line `json:"call,omitzero"`
	// Fault says what is wrong with the run's events, if they do not verify.
	Fault string `json:"fault,omitzero"`
}

// A Search asks for the deeds of one tool, or for those that touched a path or anything below it.
type Search struct {
	Tool, Path string
	// Within narrows the events, by person, tenant and seq.
	Within store.Filter
	// Most bounds the events. One event may tell of several files.
	Most int
}

// Blame lists deeds, newest first. If there may be more, next is the seq that they lie before.
func Blame(r store.Reader, key ledger.PublicKey, s Search) (deeds []Deed, next int64, err error) {
	found, err := s.find(r)
	if err != nil {
		return nil, 0, err
	}
	if len(found) == s.Most {
		next = found[len(found)-1].Seq
	}
	wanted := map[string]bool{"": true} // a run's own events belong to no action
	for _, e := range found {
		wanted[e.Action] = true
	}
	receipts := map[string]*Receipt{}
	for _, e := range found {
		if receipts[e.Run] == nil {
			if receipts[e.Run], err = receiptOf(r, key, e.Run, func(action string) bool { return wanted[action] }); err != nil {
				return nil, 0, err
			}
		}
		deeds = append(deeds, s.deeds(e, receipts[e.Run])...)
	}
	return deeds, next, nil
}

func (s Search) filters() (filters []store.Filter) {
	f := s.Within
	f.Newest, f.WithEvidence = true, s.Path != ""
	tools := []string{s.Tool}
	if s.Path != "" {
		f.Type, tools = ledger.RunChanged, []string{policy.FileWrite, policy.FileEdit, policy.FileDelete, policy.FileUndo}
		filters = append(filters, f)
	}
	for _, tool := range tools {
		f.Type, f.Tool = ledger.ActionStarted, tool
		filters = append(filters, f)
	}
	return filters
}

func (s Search) find(r store.Reader) (found []ledger.Event, err error) {
	for _, f := range s.filters() {
		count := 0
		for e, err := range r.Events(f) {
			evidence, unreadable := e.Evidence()
			if err = cmp.Or(err, unreadable); err != nil {
				return nil, err
			}
			if s.Path != "" && !s.touches(evidence.Object) && !slices.ContainsFunc(evidence.Changes, s.touchedBy) {
				continue
			}
			found = append(found, e.Event)
			if count++; count == s.Most {
				break
			}
		}
	}
	slices.SortFunc(found, func(a, b ledger.Event) int { return cmp.Compare(b.Seq, a.Seq) })
	return found[:min(len(found), s.Most)], nil
}

func (s Search) touches(name string) bool {
	return name == s.Path || strings.HasPrefix(name, strings.TrimSuffix(s.Path, "/")+"/")
}

// touchedBy also takes a folder that is listed as one change, as .git/ is.
func (s Search) touchedBy(c ledger.Change) bool {
	return s.touches(c.Path) || strings.HasSuffix(c.Path, "/") && strings.HasPrefix(s.Path, c.Path)
}

func (s Search) deeds(e ledger.Event, r *Receipt) (deeds []Deed) {
	d := Deed{Seq: e.Seq, Time: e.Time, Run: e.Run, Agent: e.Agent, Person: r.Mandate.Actor, PolicyVersion: r.Mandate.PolicyVersion, Fault: r.Fault}
	if e.Type == ledger.ActionStarted {
		i := slices.IndexFunc(r.Lines, func(l *Line) bool { return l.Action == e.Action })
		if i < 0 { // the run's record breaks off before it, as its fault says
			d.What, d.AllowedBy = e.Tool, "not known"
			return []Deed{d}
		}
		d.Call = r.Lines[i]
		d.What, d.AllowedBy = d.Call.Subject()+": "+d.Call.Outcome, r.allowedBy(d.Call)
		if d.Call.Reported {
			d.What += ", reported by the agent"
		}
		return []Deed{d}
	}
	for _, c := range r.Changes {
		if !s.touchedBy(c) {
			continue
		}
		d.What, d.AllowedBy = c.How+" "+c.Path+" directly", "the agent's file rules"
		if c.Flagged {
			d.AllowedBy = "nobody: AGAINST THE FILE RULES"
		}
		deeds = append(deeds, d)
	}
	return deeds
}

func (r *Receipt) allowedBy(l *Line) string {
	switch {
	case len(l.DecidedBy) > 0:
		return strings.Join(l.DecidedBy, " and ") + ", in " + l.Approval
	case r.Mandate.Only != nil:
		return r.Mandate.Actor.Name + ", " + r.Basis()
	case l.Rule == policy.ByAutonomy:
		return "the agent's grants, at autonomy " + string(r.Mandate.Strength)
	default:
		return "the rule " + l.Rule
	}
}
