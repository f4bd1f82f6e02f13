package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// The names under which an agent's own lists decide.
const (
	ByFiles = "files"
	ByExec  = "exec"
	ByHosts = "hosts"
)

const maxPath = 4096

const pathProperty = `"path":{"type":"string","minLength":1,"maxLength":4096,"description":"Relative to /workspace, or absolute."}`

// object returns the schema of arguments that are the given properties and no others.
func object(required string, properties ...string) string {
	return fmt.Sprintf(`{"type":"object","properties":{%s},"required":[%s],"additionalProperties":false}`, strings.Join(properties, ","), required)
}

var fileTools = []*builtin{{
	name: FileRead, door: action.File, risk: action.Read, granted: mayFiles(config.Read), judge: judgeFile(config.Read),
	description: "Read a text file, or an image. A long file comes in parts.",
	schema: object(`"path"`, pathProperty, `"offset":{"type":"integer","minimum":1,"maximum":1000000000,"description":"The first line, from 1."}`,
		`"limit":{"type":"integer","minimum":1,"maximum":1000000000,"description":"The most lines."}`),
}, {
	name: FileList, door: action.File, risk: action.Read, granted: mayFiles(config.Read), judge: judgeFile(listing),
	description: "List a folder, by default the workspace. Folders end in /.",
	schema:      object("", pathProperty, `"pattern":{"type":"string","maxLength":1000,"description":"A glob from that folder, such as **/*.go. The default is *."}`),
}, {
	name: FileSearch, door: action.File, risk: action.Read, granted: mayFiles(config.Read), judge: judgeFile(listing),
	description: "Find the lines that match, in a file or in all text files under a folder, by default the workspace.",
	schema: object(`"pattern"`, pathProperty, `"pattern":{"type":"string","minLength":1,"maxLength":1000,"description":"A regular expression (RE2)."}`,
		`"glob":{"type":"string","maxLength":1000,"description":"Only files that match, such as **/*.go."}`),
}, {
	name: FileWrite, door: action.File, risk: action.Write, granted: mayFiles(config.Write), judge: judgeFile(config.Write),
	description: "Create or replace a file, and any folders that it needs.",
	schema:      object(`"path","content"`, pathProperty, `"content":{"type":"string"}`),
}, {
	name: FileEdit, door: action.File, risk: action.Write, granted: mayFiles(config.Read, config.Write), judge: judgeFile(config.Read, config.Write),
	description: "Replace exact text in a file. It must occur once, unless all is set.",
	schema:      object(`"path","old","new"`, pathProperty, `"old":{"type":"string","minLength":1}`, `"new":{"type":"string"}`, `"all":{"type":"boolean"}`),
}, {
	name: FileDelete, door: action.File, risk: action.Destructive, granted: mayFiles(config.Delete), judge: judgeFile(config.Delete),
	description: "Delete a file, a link or an empty folder.",
	schema:      object(`"path"`, pathProperty),
}, {
	// Only the mandate of an undo has it, since that lists its calls in place of grants.
	name: FileUndo, door: action.File, risk: action.Write, hidden: true, granted: func(config.Grants) bool { return false },
	description: "Put a file back as it was before a file tool changed it, unless it has changed since.",
	schema:      `{"type":"object"}`,
}}

// mayFiles grants a tool to an agent that has some way to do each of the operations.
func mayFiles(ops ...config.Operation) func(config.Grants) bool {
	return func(g config.Grants) bool {
		return !slices.ContainsFunc(ops, func(op config.Operation) bool {
			return !slices.ContainsFunc(g.Mounts, func(m config.Mount) bool { return m.Writable || op == config.Read }) &&
				!slices.ContainsFunc(g.Files, func(r config.FileRule) bool {
					return r.Mode != config.Deny && (&fileRule{operations: r.Operations}).covers(op)
				})
		})
	}
}

// listing is looking through a folder, which shows only what may be read.
const listing config.Operation = "list"

// Listing returns the verdict on looking through the path. What is stricter than that is left out.
func (p Place) Listing() action.Verdict {
	return max(p.Verdict(config.Read), p.Below(config.Read).Most)
}

func judgeFile(ops ...config.Operation) func(*seat, *request, *grant) {
	return func(s *seat, r *request, g *grant) {
		f := s.files(r)
		for _, op := range ops {
			var ruling Ruling
			if g.object, ruling = f.judge(cmp.Or(r.text("path"), "."), op); ruling.Verdict < g.Verdict {
				g.Ruling = ruling
			}
		}
	}
}

// A fileJudge judges the paths of one action, for one seat.
type fileJudge struct {
	*request
	agent string
	roots []Root
	top   Place
}

func (s *seat) files(r *request) fileJudge {
	c := s.policy.Config
	f := fileJudge{request: r, agent: s.terms.Agent, roots: Roots(c, s.agent.Grants)}
	f.top = Files(c, f.resolve, s.agent.Grants)
	return f
}

// resolve remembers its answers, so that every seat judges the same file.
func (f fileJudge) resolve(name string) (string, error) {
	if f.Resolve == nil {
		return Named(f.roots, name), nil
	}
	if actual, ok := f.resolved[name]; ok {
		return actual, nil
	}
	actual, err := f.Resolve(name)
	if err == nil {
		if f.resolved == nil {
			f.resolved = map[string]string{}
		}
		f.resolved[name] = actual
	}
	return actual, err
}

// target returns the path that an operation would touch. Deleting a link touches the link.
func (f fileJudge) target(name string, op config.Operation) (string, error) {
	if strings.ContainsAny(name, "\\\x00") {
		return "", errors.New(`a path has / between its names, and no \ or NUL`)
	}
	if len(name) > maxPath {
		return "", fmt.Errorf("a path has at most %d bytes", maxPath)
	}
	name = Absolute(name)
	if i := strings.LastIndexByte(name, '/'); op == config.Delete && strings.Trim(name[i+1:], ".") != "" {
		dir, err := f.resolve(name[:i+1])
		return strings.TrimSuffix(dir, "/") + name[i:], err
	}
	return f.resolve(name)
}

// judge returns the path that would be touched, and the ruling on it. A rule that
// holds back the name as it was given counts too, wherever that name leads.
func (f fileJudge) judge(name string, op config.Operation) (actual string, ruling Ruling) {
	actual, err := f.target(name, op)
	if refusal, ok := errors.AsType[*action.Refusal](err); ok {
		return name, Ruling{Rule: refusal.Rule, Reason: refusal.Reason, Detail: refusal.Detail}
	} else if err != nil {
		return name, Ruling{Rule: ByFiles, Reason: "the path cannot be followed", Detail: err.Error()}
	} else if !reaches(f.roots, actual) {
		return name, Ruling{Rule: ByFiles, Reason: "the path is outside the workspace", Detail: name}
	}
	place, asked := f.top.At(actual), op
	if op == listing {
		asked = config.Read
	}
	ruling = Ruling{Rule: ByFiles, Reason: fmt.Sprintf("no file rule lets %s %s it", f.agent, op), Detail: actual}
	if rule := place.decide(asked); rule != nil {
		ruling.Verdict, ruling.Reason = rule.verdict, rule.why
	}
	if op == listing {
		ruling.Verdict = place.Listing()
	}
	if given := Named(f.roots, name); given != actual {
		if rule := f.top.At(given).decide(asked); rule != nil && rule.verdict < ruling.Verdict {
			ruling.Verdict, ruling.Reason, ruling.Detail = rule.verdict, rule.why, given
		}
	}
	return actual, ruling
}
