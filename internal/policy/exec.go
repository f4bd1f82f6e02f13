package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy/shell"
	"github.com/writ/writ/internal/sandbox"
)

// CodeRun is the tool that runs JavaScript.
const CodeRun = "code_run"

var execTool = &builtin{
	name: Exec, door: action.Exec, risk: action.Write, judge: judgeExec,
	description: "Run a bash command line in a fresh sandbox that shows the workspace. Gives its output and exit status. " +
		"Nothing lasts between calls but files in the workspace.",
	schema: object(`"command"`, fmt.Sprintf(`"command":{"type":"string","minLength":1,"maxLength":%d}`, shell.MaxLength),
		`"dir":{"type":"string","minLength":1,"maxLength":4096,"description":"The working folder. The default is /workspace."}`),
	granted: func(g config.Grants) bool { return len(execRisks(g)) > 0 },
	risks:   execRisks,
}

var codeTool = &builtin{
	name: CodeRun, door: action.Code, risk: action.Read,
	description: "Run JavaScript that has no files, network or modules. Gives what it prints with console.log, and the value of its last expression. " +
		"tools.NAME(arguments) calls one of your other tools and returns its answer, parsed if it is JSON; a refusal or an error throws.",
	schema: object(`"code"`, `"code":{"type":"string","minLength":1,"maxLength":1000000}`),
}

func execRisks(g config.Grants) (risks []action.Risk) {
	for _, e := range g.Exec {
		if e.Mode != config.Deny {
			risks = append(risks, e.Risk)
		}
	}
	return risks
}

// An entry is a config.ExecEntry with its words parsed.
type entry struct {
	config.ExecEntry
	shell.Pattern
}

// outranks reports whether an entry speaks for a command before another that also
// allows it: the longer does, any does before *, and then the one with the higher risk.
func (e entry) outranks(other *entry) bool {
	switch {
	case len(e.Pattern) != len(other.Pattern):
		return len(e.Pattern) > len(other.Pattern)
	case e.Everything() || other.Everything():
		return other.Everything()
	}
	return e.Risk.Max(other.Risk) == e.Risk
}

// An execJudge gathers the strictest ruling, and the highest risk, of all that a command line does.
type execJudge struct {
	*grant
	agent   string
	entries []entry
}

func judgeExec(s *seat, r *request, g *grant) {
	g.object, g.risk = r.text("command"), action.Read
	j := execJudge{grant: g, agent: s.terms.Agent}
	for _, e := range s.agent.Exec {
		pattern, err := shell.ParsePattern(e.Command)
		if err != nil {
			g.Ruling = unevaluated(ByExec, err)
			return
		}
		j.entries = append(j.entries, entry{e, pattern})
	}
	script := shell.Analyse(g.object)
	for _, c := range script.Commands {
		j.command(c)
	}
	if script.Doubt != "" {
		j.doubtful(script.Doubt)
	}
	j.paths(s.files(r), cmp.Or(r.text("dir"), "."), script)
}

func (j execJudge) say(verdict action.Verdict, detail, format string, args ...any) {
	if verdict < j.Verdict {
		j.Ruling = Ruling{verdict, ByExec, fmt.Sprintf(format, args...), detail}
	}
}

// command judges one command. An entry that denies or asks wins wherever it
// stands, and of the others the longest gives the risk.
func (j execJudge) command(c shell.Command) {
	var granting *entry
	for i, e := range j.entries {
		if e.Mode != config.Deny && e.Allows(c) && (granting == nil || e.outranks(granting)) {
			granting = &j.entries[i]
		}
		if e.Everything() {
			continue
		}
		surely, maybe := e.Catches(c)
		switch {
		case surely && e.Mode != config.Allow:
			j.say(e.Mode.Verdict(), c.String(), "the entry %q says %s", e.Command, e.Mode)
		case maybe && e.Mode != config.Allow:
			j.say(action.Ask, c.String(), "it may turn out to match the entry %q, which says %s", e.Command, e.Mode)
		}
		// Moving a flag must not lower the risk that an entry has raised.
		if maybe && e.Risk.Max(action.Write) != action.Write {
			j.risk = j.risk.Max(e.Risk)
		}
	}
	switch {
	case c.Wraps:
	case granting == nil:
		j.say(action.Deny, c.String(), "not among %s's commands", j.agent)
	default:
		j.risk = j.risk.Max(granting.Risk)
		j.say(granting.Mode.Verdict(), c.String(), "the entry %q says %s", granting.Command, granting.Mode)
	}
}

// everything returns the entry *, or nil. It speaks for what no other entry names.
func (j execJudge) everything() *entry {
	if i := slices.IndexFunc(j.entries, func(e entry) bool { return e.Everything() && e.Mode != config.Deny }); i >= 0 {
		return &j.entries[i]
	}
	return nil
}

func (j execJudge) doubtful(why string) {
	if j.everything() == nil {
		j.say(action.Deny, why, "it cannot be analysed, so it is not among %s's commands", j.agent)
		return
	}
	for _, e := range j.entries {
		if j.risk = j.risk.Max(e.Risk); e.Mode != config.Allow {
			j.say(action.Ask, why, "it cannot be analysed, and some commands are denied or need approval")
		}
	}
}

// devices are a sandbox's own. They go by their names, since on the host some are links to the node's streams.
var devices = []string{"/dev/null", "/dev/zero", "/dev/urandom", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2"}

// paths judges redirects and working folders by the file rules.
func (j execJudge) paths(f fileJudge, dir string, script shell.Script) {
	each := func(op config.Operation, names []string) {
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if !path.IsAbs(name) {
				name = dir + "/" + name
			}
			j.path(f, name, op)
		}
	}
	each(listing, append(script.Dirs, "."))
	each(config.Read, script.Reads)
	each(config.Write, script.Writes)
}

func (j execJudge) path(f fileJudge, name string, op config.Operation) {
	if slices.Contains(devices, name) {
		return
	}
	actual, err := f.target(name, op)
	switch {
	case err != nil:
	case op == listing && actual == Workspace:
		return
	case !reaches(f.roots, actual) && (sandbox.Within(actual, "/tmp") || j.everything() != nil):
		return // the sandbox has nothing of the host's there to change
	}
	if _, ruling := f.judge(name, op); ruling.Verdict < j.Verdict {
		j.Ruling = ruling
	}
	f.redirects = append(f.redirects, redirect{op, actual})
	if op == config.Write {
		j.risk = j.risk.Max(action.Write)
	}
}

type redirect struct {
	op   config.Operation
	path string
}

// Redirects lists the files that a command's redirects read, or write, as they were judged.
func (d *Decision) Redirects(op config.Operation) (paths []string) {
	for _, r := range d.request.redirects {
		if r.op == op {
			paths = append(paths, r.path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
