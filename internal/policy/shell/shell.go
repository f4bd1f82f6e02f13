// Package shell says what a line of bash would run, read and write, without
// running it. What it cannot be sure of, it says so: a [Script] is either the
// whole truth or has a Doubt. [Pattern] matches the commands against entries.
package shell

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Limits past which a text is not analysed.
const (
	MaxLength  = 100_000
	maxNesting = 32
	maxDirs    = 16
)

// A Script is what some shell text would do.
type Script struct {
	Commands []Command
	// Reads and Writes are the targets of redirects, and Dirs the folders that commands
	// are moved to. A relative one starts at the folder in which the script starts.
	Reads, Writes, Dirs []string
	// Doubt, if not empty, says why there may be more to it.
	Doubt string
}

// A Command is one program and its arguments.
type Command struct {
	Words []Word
	// Wraps says that it only runs another command, which is listed too.
	Wraps bool
}

// A Word is one argument.
type Word struct {
	// Text is its value or, if it is Unknown, its source.
	Text string
	// Unknown says that it is expanded when the script runs, into any number of words.
	Unknown bool
}

func (c Command) String() string {
	words := make([]string, len(c.Words))
	for i, w := range c.Words {
		words[i] = w.Text
	}
	return strings.Join(words, " ")
}

// Analyse reads a script.
func Analyse(text string) Script {
	a := &analysis{budget: 4 * MaxLength}
	a.text(text, syntax.LangBash, dirs{""})
	return a.Script
}

type analysis struct {
	Script
	nesting int
	// budget is how much more text may be parsed, counting that of nested shells.
	budget int
}

// dirs are the folders that the shell may be in at some point.
type dirs []string

func (a *analysis) doubt(format string, args ...any) {
	if a.Doubt == "" {
		a.Doubt = fmt.Sprintf(format, args...)
	}
}

func (a *analysis) either(x, y dirs) dirs {
	all := slices.Concat(x, y)
	slices.Sort(all)
	if all = slices.Compact(all); len(all) > maxDirs {
		a.doubt("it changes folder too often")
		return all[:maxDirs]
	}
	return all
}

// join returns a path as seen from each of the folders. Paths grow at each
// change of folder, and are all judged, so they count against the budget.
func (a *analysis) join(in dirs, name string) (joined dirs) {
	if path.IsAbs(name) {
		return dirs{name}
	}
	for _, dir := range in {
		if dir != "" {
			dir += "/"
		}
		if a.budget -= len(dir) + len(name); a.budget < 0 {
			a.doubt("it names too many paths")
			return nil
		}
		joined = append(joined, dir+name)
	}
	return joined
}

func (a *analysis) text(text string, dialect syntax.LangVariant, in dirs) dirs {
	const maxOpenings = 2000 // the parser recurses at each
	a.nesting++
	defer func() { a.nesting-- }()
	openings := strings.Count(text, "(") + strings.Count(text, "{")
	if a.budget -= len(text); len(text) > MaxLength || a.budget < 0 || a.nesting > maxNesting || openings > maxOpenings {
		a.doubt("it is too long, or nests too deeply")
		return in
	}
	if strings.ContainsAny(text, "\x00\r") { // bash and the parser read these differently
		a.doubt("it has a NUL or a carriage return")
	}
	file, err := syntax.NewParser(syntax.Variant(dialect), syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	if err != nil {
		a.doubt("it does not parse: %v", err)
		return in
	}
	if strings.Contains(text, "\\\n") && (strings.Contains(text, "#") || strings.Contains(text, "<<") || strings.Contains(text, "$\\\n")) {
		a.doubt("it continues a line near a comment, a here-document or a $") // where the two can also differ
	}
	return a.either(a.list(file.Stmts, in))
}

// list, and the methods below it, return where the shell may be if the last command succeeded, and if it failed.
func (a *analysis) list(list []*syntax.Stmt, in dirs) (ok, failed dirs) {
	ok, failed = in, in
	for _, s := range list {
		ok, failed = a.statement(s, a.either(ok, failed))
	}
	return ok, failed
}

func (a *analysis) statement(s *syntax.Stmt, in dirs) (ok, failed dirs) {
	for _, r := range s.Redirs {
		a.redirect(r, in)
	}
	if ok, failed = a.compound(s.Cmd, in); s.Background {
		return in, in
	}
	if len(s.Redirs) > 0 { // one that fails keeps the command from running
		failed = a.either(failed, in)
	}
	if s.Negated {
		return failed, ok
	}
	return ok, failed
}

func (a *analysis) compound(c syntax.Command, in dirs) (ok, failed dirs) {
	switch c := c.(type) {
	case nil:
	case *syntax.CallExpr:
		return a.call(c, in)
	case *syntax.BinaryCmd:
		return a.binary(c, in)
	case *syntax.Block:
		return a.list(c.Stmts, in)
	case *syntax.Subshell:
		a.list(c.Stmts, in)
	case *syntax.IfClause:
		yes, no := a.list(c.Cond, in)
		ok, failed = a.list(c.Then, yes)
		if c.Else != nil {
			no = a.either(a.compound(c.Else, no))
		}
		return a.either(ok, no), a.either(failed, no)
	case *syntax.WhileClause:
		a.branch(slices.Concat(c.Cond, c.Do), in)
	case *syntax.ForClause:
		if each, plain := c.Loop.(*syntax.WordIter); plain && !c.Select {
			a.assigns(each.Name.Value, false)
			a.words(each.Items, in)
		} else {
			a.opaque(c.Loop, in)
		}
		a.branch(c.Do, in)
	case *syntax.CaseClause:
		a.word(c.Word, in)
		for _, item := range c.Items {
			a.words(item.Patterns, in)
			a.branch(item.Stmts, in)
		}
	case *syntax.TimeClause:
		if c.Stmt != nil {
			return a.statement(c.Stmt, in)
		}
	case *syntax.DeclClause:
		if c.Variant.Value != "export" {
			a.doubt("it uses %s", c.Variant.Value)
		}
		a.assignments(c.Args, true, in)
	default:
		a.opaque(c, in)
	}
	return in, in
}

func (a *analysis) binary(c *syntax.BinaryCmd, in dirs) (ok, failed dirs) {
	ok, failed = a.statement(c.X, in)
	switch c.Op {
	case syntax.AndStmt:
		thenOK, thenFailed := a.statement(c.Y, ok)
		return thenOK, a.either(failed, thenFailed)
	case syntax.OrStmt:
		thenOK, thenFailed := a.statement(c.Y, failed)
		return a.either(ok, thenOK), thenFailed
	default: // each side of a pipe is a subshell
		a.statement(c.Y, in)
		return in, in
	}
}

// branch takes statements that may run any number of times.
func (a *analysis) branch(list []*syntax.Stmt, in dirs) {
	if !slices.Equal(a.either(a.list(list, in)), a.either(in, nil)) {
		a.doubt("it changes folder in a loop or a case")
	}
}

// opaque takes a construct that can run what its text does not show, such as
// arithmetic or a function. The commands that it does show are still listed.
func (a *analysis) opaque(node syntax.Node, in dirs) {
	a.doubt("it uses a function, arithmetic, [[ ]] or a complex expansion")
	syntax.Walk(node, func(n syntax.Node) bool {
		s, isStatement := n.(*syntax.Stmt)
		if isStatement {
			a.statement(s, in)
		}
		return !isStatement
	})
}

func (a *analysis) redirect(r *syntax.Redirect, in dirs) {
	if r.N != nil && strings.Trim(r.N.Value, "0123456789") != "" {
		a.doubt("it redirects to a variable")
	}
	target := a.word(r.Word, in)
	switch descriptor := !target.Unknown && strings.Trim(target.Text, "0123456789-") == ""; {
	case r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc:
		if r.Hdoc != nil {
			a.word(r.Hdoc, in)
		}
	case r.Op == syntax.WordHdoc, descriptor && (r.Op == syntax.DplIn || r.Op == syntax.DplOut):
	case target.Unknown:
		a.doubt("it redirects to %s, which is known only when it runs", target.Text)
	case r.Op == syntax.DplOut && strings.ContainsAny(target.Text, "$`<>*?[~{\\'\""): // bash expands this target twice
		a.doubt("it redirects to %s, which is known only when it runs", target.Text)
	case r.Op == syntax.RdrIn || r.Op == syntax.DplIn:
		a.Reads = append(a.Reads, a.join(in, target.Text)...)
	default:
		if a.Writes = append(a.Writes, a.join(in, target.Text)...); r.Op == syntax.RdrInOut {
			a.Reads = append(a.Reads, a.join(in, target.Text)...)
		}
	}
}
