package policy

import (
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// The names of the file tools, and of the tool that runs commands.
const (
	FileRead   = "file_read"
	FileList   = "file_list"
	FileSearch = "file_search"
	FileWrite  = "file_write"
	FileEdit   = "file_edit"
	FileDelete = "file_delete"
	FileUndo   = "file_restore"
	Exec       = "exec"
)

// An Access is the most that a process may do to files without passing the gate.
// The file rules narrow it further.
type Access uint8

// The kinds of access.
const (
	NoAccess Access = iota
	ReadOnly
	ReadWrite
)

// Grants returns the agent's grants as each seat sees them.
func (j *Judge) Grants() []config.Grants {
	var grants []config.Grants
	for _, a := range j.Agents() {
		grants = append(grants, a.Grants)
	}
	return grants
}

// Direct returns the access of the agent's own process: only what the file
// tools would do without asking, whatever their arguments.
func (j *Judge) Direct() Access { return j.access(nil) }

// Access returns that of a command which has passed the gate. The table, and
// the rules that cover commands too, have had their say on it.
func (j *Judge) Access(d *Decision) Access { return j.access(d) }

func (j *Judge) access(command *Decision) Access {
	free := func(tool string, risk action.Risk) bool {
		return !slices.ContainsFunc(j.seats, func(s *seat) bool { return s.holdsBack(j, tool, risk, command != nil) })
	}
	switch {
	case len(j.seats) == 0 || !free(FileRead, action.Read):
		return NoAccess
	case command != nil && !command.Risk.Changes():
		return ReadOnly
	case !free(FileWrite, action.Write) || !free(FileEdit, action.Write) || !free(FileDelete, action.Destructive):
		return ReadOnly
	}
	return ReadWrite
}

// holdsBack reports whether anything but the file rules might keep a file tool from running at once.
//
// Whoever may write a file may also empty it. So the risk of deleting holds
// nothing back by itself, and only what names that tool does.
func (s *seat) holdsBack(j *Judge, tool string, risk action.Risk, commandPassed bool) bool {
	deleting := tool == FileDelete
	if s.unseated != "" || s.policy.contracts[tool] != nil {
		return true
	}
	if !commandPassed && !deleting && (s.table(risk).Verdict != action.Allow || j.bench.Distrust && risk.Changes()) {
		return true
	}
	heard := func(m matcher) bool { return commandPassed && m.covers(action.Exec, Exec) }
	// With no arguments, a condition on them cannot be evaluated, and so counts.
	v := &variables{request: &request{Action: action.Action{Tool: tool}, depth: j.depth}, seat: s}
	p := s.plan(action.File, tool)
	for _, r := range p.rules {
		if r.entry.Effect == config.Allow || heard(r.matcher) || deleting && len(r.match.Tools) == 0 {
			continue
		}
		if applies, err := r.applies(v, risk); applies || err != nil {
			return true
		}
	}
	return slices.ContainsFunc(p.hooks, func(h bound[*hook]) bool {
		return len(h.match.Tools) > 0 && h.coversRisk(risk) && !heard(h.matcher)
	})
}
