package audit

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
)

// Ledger says how the run's events verified.
func (r *Receipt) Ledger() string {
	switch {
	case !r.Verified:
		return "LEDGER NOT VERIFIED: " + r.Fault
	case r.Unsigned > 0:
		return fmt.Sprintf("ledger verified (%s, the last %d not yet signed)", display.Count(r.Events, "event"), r.Unsigned)
	default:
		return fmt.Sprintf("ledger verified (%s)", display.Count(r.Events, "event"))
	}
}

// Basis says why the mandate was accepted, or "" if a person simply asked.
func (r *Receipt) Basis() string {
	switch basis := r.Mandate.Basis; basis.Ground {
	case mandate.Parent:
		return "as a child of " + r.Mandate.Parent
	case mandate.Retry:
		return "as a retry of " + basis.Of
	case mandate.Proposal:
		return "to carry out the proposal " + basis.Of
	case mandate.Undo:
		return "to undo " + basis.Of
	default:
		return ""
	}
}

// Print writes the receipt for a terminal. Lines that follow each other and say the same are counted.
func (r *Receipt) Print(w io.Writer) {
	m := r.Mandate
	who := m.Agent
	if len(m.Roles) > 0 {
		who += ", role " + strings.Join(m.Roles, " and ")
	}
	status := string(r.Status)
	if r.Reason != "" {
		status += " (" + r.Reason + ")"
	}
	head := []string{
		fmt.Sprintf("run %s  %s, autonomy %s", m.Run, who, m.Strength),
		strings.TrimSpace(fmt.Sprintf("authorised by %s (%s) under policy %s %s", m.Actor.Name, m.Actor.How(), display.Version(m.PolicyVersion), r.Basis())),
		fmt.Sprintf("status %s · %s · %s", status, r.Sandbox, r.Ledger()),
	}
	if r.Limits != "" {
		head = append(head, "limits "+r.Limits)
	}
	if len(r.Labels) > 0 {
		head = append(head, "labelled "+strings.Trim(fmt.Sprint(r.Labels), "[]"))
	}
	for _, line := range head {
		fmt.Fprintln(w, display.Line(line))
	}
	r.printLines(w)
	for _, outcome := range config.Names(r.More) {
		fmt.Fprintf(w, "  and %d more %s; see `writ investigate --run %s`\n", r.More[outcome], display.Line(outcome), m.Run)
	}
	r.printChanges(w)
	r.printArtifacts(w)
}

func (r *Receipt) printArtifacts(w io.Writer) {
	if len(r.Artifacts) > 0 {
		fmt.Fprintf(w, "\n  output, which is the agents' own account and not evidence (whole with --json):\n")
	}
	for _, a := range r.Artifacts {
		label := cmp.Or(strings.TrimSpace(a.Step+" "+a.Outcome), r.Mandate.Agent)
		fmt.Fprintf(w, "    %s: %s\n", display.Line(label), display.Line(display.Clip(strings.TrimSpace(a.Text), 80)))
	}
}

func (r *Receipt) printChanges(w io.Writer) {
	const most = 20
	if r.Changed == "" {
		return
	}
	fmt.Fprintf(w, "\n  files: %s\n", display.Line(r.Changed))
	for _, c := range r.Changes[:min(len(r.Changes), most)] {
		if c.Flagged {
			c.Path += "  AGAINST THE FILE RULES"
		}
		fmt.Fprintf(w, "    %-7s  %s\n", display.Line(c.How), display.Line(strings.TrimPrefix(c.Path, policy.Workspace+"/")))
	}
	if len(r.Changes) > most {
		fmt.Fprintf(w, "    and more; see `writ audit %s --json`\n", r.Mandate.Run)
	}
}

func (r *Receipt) printLines(w io.Writer) {
	var rows [][4]string
	var counts []int
	for _, l := range r.Lines {
		row := [4]string{string(l.Door), display.Line(display.Clip(l.Subject(), 48)), display.Line(l.Summary()), display.Line(l.Credential)}
		if n := len(rows); n > 0 && rows[n-1] == row {
			counts[n-1]++
		} else {
			rows, counts = append(rows, row), append(counts, 1)
		}
	}
	var widths [3]int
	for i := range rows {
		if counts[i] > 1 {
			rows[i][2] += fmt.Sprintf(" (%d times)", counts[i])
		}
		for column := range widths {
			if column < 2 || rows[i][3] != "" { // a long refusal must not push the credentials off the screen
				widths[column] = max(widths[column], len([]rune(rows[i][column])))
			}
		}
	}
	for i, row := range rows {
		if i == 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %-*s  %-*s  %-*s  %s", widths[0], row[0], widths[1], row[1], widths[2], row[2], row[3]), " "))
	}
}

// Subject names what was acted on: the tool, with or in place of its object.
func (l *Line) Subject() string {
	switch {
	case l.Object == "":
		return l.Tool
	case l.Door == action.File:
		return strings.TrimPrefix(l.Tool, "file_") + " " + l.Object
	case slices.Contains([]action.Door{action.Exec, action.Spawn, action.Web, action.Prompt}, l.Door):
		return l.Object
	default:
		return l.Tool + " " + l.Object
	}
}

// AwaitsAgent reports whether the call was approved and has not run. A proposal runs in a run of its own.
func (l *Line) AwaitsAgent() bool {
	return l.Outcome == "approved" && l.Verdict != action.Proposal.String()
}

// Summary says in a few words how the action ended, and who had a hand in it.
func (l *Line) Summary() string {
	people := strings.Join(l.DecidedBy, " and ")
	var parts []string
	switch l.Outcome {
	case string(action.Refused):
		if l.Rule == policy.ByGrants {
			return "refused: " + l.Reason
		}
		return fmt.Sprintf("refused by %s: %s", l.Rule, l.Reason)
	case Held:
		if l.Verdict == action.Proposal.String() {
			return "left as proposal " + l.Approval
		}
		return fmt.Sprintf("waiting for approval %s (%s)", l.Approval, l.Rule)
	case "approved":
		if l.AwaitsAgent() {
			return fmt.Sprintf("approved by %s, and not run (%s)", people, l.Approval)
		}
		return fmt.Sprintf("approved by %s (%s)", people, l.Approval)
	case "rejected":
		return "rejected by " + people
	case "responded":
		return "answered by " + people
	case "expired", "skipped":
		return fmt.Sprintf("not run: %s", l.Reason)
	}
	if l.Child != "" {
		parts = append(parts, l.Child+" "+l.Note)
	} else if l.Usage == nil || l.Outcome != string(action.OK) {
		parts = append(parts, l.Outcome)
	}
	add := func(given bool, text string) {
		if given {
			parts = append(parts, text)
		}
	}
	add(l.Usage != nil, Spend(cmp.Or(l.Usage, new(action.Usage))))
	add(l.Note != "" && l.Child == "", l.Note)
	add(l.Reported, "reported by the agent")
	add(l.Edited, "edited")
	add(people != "", "approved by "+people)
	add(l.ResolvedBy != "", "as found by "+l.ResolvedBy)
	add(l.Contract != "", "for the contract "+l.Contract)
	add(len(l.Masked) > 0, "masked "+strings.Join(l.Masked, ", "))
	add(l.Reason != "", l.Reason)
	return strings.Join(parts, ", ")
}

// Spend describes what model calls consumed.
func Spend(u *action.Usage) string {
	text := fmt.Sprintf("%d in / %d out", u.Input, u.Output)
	if u.USD != nil {
		text += ", $" + u.USD.RoundUp(4).StringFixed(4)
	}
	if u.Estimated {
		text += " (estimated)"
	}
	return text
}
