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
		if e.Mode != config.Deny && e.Allows(c) && (granting == nil || len(e.Pattern) > len(granting.Pattern) ||
			len(e.Pattern) == len(granting.Pattern) && (granting.Everything() || !e.Everything() && e.Risk.Max(granting.Risk) == e.Risk)) {
			granting = &j.entries[i]
		}
		switch surely, maybe := e.Catches(c); {
		case e.Everything():
		case surely && e.Mode != config.Allow:
			j.say(e.Mode.Verdict(), c.String(), "the entry %q says %s", e.Command, e.Mode)
		case maybe && e.Mode != config.Allow:
			j.say(action.Ask, c.String(), "it may turn out to match the entry %q, which says %s", e.Command, e.Mode)
		}
		// Moving a flag must not lower the risk that an entry has raised.
		if _, maybe := e.Catches(c); maybe && !e.Everything() && e.Risk.Max(action.Write) != action.Write {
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

// scratch lists what a sandbox has of its own, where a redirect touches nothing of the host's.
var scratch = []string{"/dev/null", "/dev/zero", "/dev/urandom", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/tmp"}

// paths judges redirects and working folders by the file rules.
func (j execJudge) paths(f fileJudge, dir string, script shell.Script) {
	judge := func(op config.Operation, names []string) {
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if !path.IsAbs(name) {
				name = dir + "/" + name
			}
			real, err := f.target(name, op)
			own := slices.ContainsFunc(scratch, func(s string) bool { return sandbox.Within(real, s) }) || sandbox.Within(path.Clean(name), "/dev") && slices.Contains(scratch, name)
			if err == nil && (!reaches(f.roots, real) && (own || j.everything() != nil) || op == listing && real == Workspace) {
				continue
			}
			_, ruling := f.judge(name, op)
			if ruling.Verdict < j.Verdict {
				j.Ruling = ruling
			}
			if f.redirects = append(f.redirects, redirect{op, real}); op == config.Write {
				j.risk = j.risk.Max(action.Write)
			}
		}
	}
	judge(listing, append(script.Dirs, "."))
	judge(config.Read, script.Reads)
	judge(config.Write, script.Writes)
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
