package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Program returns the name by which entries know a program. Any path but the
// system's own stays as it is, so that a file in the workspace cannot stand in for a program.
func Program(word string) string {
	if dir, name := path.Split(word); dir == "/usr/bin/" || dir == "/bin/" {
		return name
	}
	return word
}

func (a *analysis) call(c *syntax.CallExpr, in dirs) (ok, failed dirs) {
	a.assignments(c.Assigns, len(c.Args) > 0, in)
	words := a.words(c.Args, in)
	if len(words) == 0 {
		return in, in
	}
	switch rest := words[1:]; words[0] {
	case Word{Text: "cd"}:
		// To cd, ".." undoes a name even if that was a link, and to a redirect it does not.
		if len(rest) != 1 || rest[0].Unknown || rest[0].Text == "" || rest[0].Text[0] == '-' {
			a.doubt("it changes to a folder that is known only when it runs")
			return in, in
		}
		ok = a.join(in, rest[0].Text)
		for i := range ok {
			ok[i] = path.Clean(ok[i])
		}
		a.Dirs = append(a.Dirs, ok...)
		a.Commands = append(a.Commands, Command{words, true})
		return ok, in
	case Word{Text: "eval"}:
		a.Commands = append(a.Commands, Command{words, true})
		if slices.ContainsFunc(rest, unknown) || len(rest) > 0 && strings.HasPrefix(rest[0].Text, "-") {
			a.doubt("it evaluates text that is known only when it runs")
			return in, in
		}
		after := a.text(Command{Words: rest}.String(), syntax.LangBash, in)
		return after, after
	}
	a.command(words, in)
	return in, in
}

func unknown(w Word) bool { return w.Unknown }

// changesShell lists the built-ins that can run text, or change what a later name means.
var changesShell = []string{
	".", "source", "eval", "cd", "pushd", "popd", "trap", "alias", "hash", "enable", "builtin", "shopt", "bind", "complete", "compgen", "fc", "jobs",
	"history", "let", "declare", "typeset", "local", "readonly", "export", "unset", "getopts", "mapfile", "readarray", "coproc", "time",
}

// runsOthers lists programs that run a command in a way that is not followed.
var runsOthers = []string{
	"sudo", "doas", "su", "runuser", "chroot", "unshare", "nsenter", "setsid", "setpriv", "flock", "watch", "script", "strace", "ltrace",
	"parallel", "busybox", "ionice", "chrt", "taskset", "prlimit", "zsh", "ksh", "fish", "csh", "tcsh", "ash",
}

// command takes one program with its arguments, and whatever that runs in turn.
func (a *analysis) command(words []Word, in dirs) {
	if a.nesting++; a.nesting > maxNesting {
		a.doubt("it nests too deeply")
		words = words[:1]
	}
	defer func() { a.nesting-- }()
	at := len(a.Commands)
	a.Commands = append(a.Commands, Command{Words: words})
	name, rest := Program(words[0].Text), words[1:]
	first := Word{}
	if len(rest) > 0 {
		first = rest[0]
	}
	var wraps bool
	switch w, isWrapper := wrappers[name]; {
	case words[0].Unknown:
		a.doubt("the program %s is known only when it runs", name)
	case isWrapper:
		wraps = a.unwrap(name, w, rest, in)
	case name == "sh" || name == "bash" || name == "dash":
		wraps = a.shell(name, rest, in)
	case name == "find":
		a.find(rest, in)
	case name == "git" || name == "go" || name == "make":
		a.Commands[at].Words = append(words[:1:1], a.globalFlags(name, rest, in)...)
	case name == "set":
		if wraps = len(rest) > 0 && len(afterStrictness(rest)) == 0; !wraps {
			a.doubt("it changes the shell's options")
		}
	case name == "read":
		for _, w := range rest {
			if w != (Word{Text: "-r"}) {
				a.assigns(w.Text, false)
			}
		}
	case name == "printf" || name == "wait": // with a flag they assign, and a subscript in the name is evaluated
		if first.Unknown || strings.HasPrefix(first.Text, "-") {
			a.doubt("%s may set a variable", name)
		}
	case name == "test" || name == "[":
		if slices.ContainsFunc(rest, func(w Word) bool { return w.Unknown || w.Text == "-v" }) {
			a.doubt("%s may evaluate a variable's name", name)
		}
	case slices.Contains(changesShell, name), slices.Contains(runsOthers, path.Base(name)):
		a.doubt("it uses %s", name)
	}
	a.Commands[at].Wraps = wraps
}

// afterStrictness takes options such as -euxo pipefail off the front of a shell's arguments.
// Without its -o, pipefail is the name of a script.
func afterStrictness(args []Word) []Word {
	for len(args) > 0 && !args[0].Unknown && isFlag(args[0].Text) {
		switch others := strings.Trim(args[0].Text[1:], "eux"); {
		case others == "":
			args = args[1:]
		case others == "o" && len(args) > 1 && args[1] == Word{Text: "pipefail"}:
			args = args[2:]
		default:
			return args
		}
	}
	return args
}

// A wrapper is a program that runs the command which follows its own options.
type wrapper struct {
	// flags take no value and valued take one. operands come between them and the command.
	flags, valued string
	operands      int
}

var wrappers = map[string]wrapper{
	"env":     {valued: "-u --unset -C --chdir"},
	"timeout": {flags: "--foreground --preserve-status -v --verbose", valued: "-k --kill-after -s --signal", operands: 1},
	"nice":    {valued: "-n --adjustment"},
	"stdbuf":  {valued: "-i -o -e --input --output --error"},
	"xargs":   {flags: "-0 --null -r --no-run-if-empty -t --verbose -x", valued: "-n --max-args -P --max-procs -L -d --delimiter -I -s"},
	"command": {},
	"exec":    {},
	"nohup":   {},
}

// options takes a wrapper's options off the front of its arguments.
func (w wrapper) options(args []Word) (values map[string]string, rest []Word, ok bool) {
	values = map[string]string{}
	for len(args) > 0 && strings.HasPrefix(args[0].Text, "-") {
		word := args[0]
		name, value, joined := strings.Cut(word.Text, "=")
		if len(word.Text) > 2 && word.Text[1] != '-' {
			name, value, joined = word.Text[:2], word.Text[2:], true
		}
		_, repeated := values[name]
		valued := slices.Contains(strings.Fields(w.valued), name)
		switch args = args[1:]; {
		case word.Unknown, repeated:
			return nil, nil, false
		case word.Text == "--":
			return values, args, true
		case slices.Contains(strings.Fields(w.flags), word.Text):
		case valued && joined:
			values[name] = value
		case valued && len(args) > 0 && !args[0].Unknown:
			values[name], args = args[0].Text, args[1:]
		default:
			return nil, nil, false
		}
	}
	return values, args, true
}

// unwrap takes in the command that a wrapper runs, and reports whether there is one.
func (a *analysis) unwrap(name string, w wrapper, args []Word, in dirs) bool {
	if name == "command" && len(args) > 0 && (args[0] == Word{Text: "-v"} || args[0] == Word{Text: "-V"}) {
		return false
	}
	values, rest, ok := w.options(args)
	if !ok || slices.ContainsFunc(rest[:min(w.operands, len(rest))], unknown) {
		a.doubt("%s has an option that is not understood", name)
		return false
	}
	rest = slices.Clone(rest[min(w.operands, len(rest)):])
	if name == "env" {
		rest, in = a.env(values, rest, in)
	}
	if len(rest) == 0 {
		return name == "exec"
	}
	if name == "xargs" {
		if placeholder, given := values["-I"]; given {
			fill(rest, placeholder)
		}
		rest = append(rest, Word{"…", true})
	}
	a.command(rest, in)
	return true
}

// env takes in what env changes, and returns the command that it runs and where.
func (a *analysis) env(options map[string]string, args []Word, in dirs) ([]Word, dirs) {
	if len(options) > 1 {
		a.doubt("env has several options")
	}
	for option, value := range options {
		if option == "-C" || option == "--chdir" {
			in = a.join(in, value)
			a.Dirs = append(a.Dirs, in...)
		} else {
			a.assigns(value, false) // without PATH, bash looks for programs in the working folder
		}
	}
	for ; len(args) > 0 && !args[0].Unknown && strings.Contains(args[0].Text, "="); args = args[1:] {
		variable, _, _ := strings.Cut(args[0].Text, "=")
		a.assigns(variable, true)
	}
	return args, in
}

// fill marks the words in which a placeholder will be replaced.
func fill(words []Word, placeholder string) {
	for i, w := range words {
		words[i].Unknown = w.Unknown || strings.Contains(w.Text, placeholder)
	}
}

// shell takes in the text of sh -c, and reports whether that is all that the shell runs.
func (a *analysis) shell(name string, args []Word, in dirs) bool {
	switch args = afterStrictness(args); {
	case len(args) > 0 && isScript(args[0]):
		return false // an entry can name it as it can any other program
	case len(args) < 2 || !slices.Contains([]string{"-c", "-ec", "-euc", "-xc", "-lc"}, args[0].Text) || !isOperand(args[1]):
		a.doubt("%s runs text that is known only when it runs", name)
		return false
	case args[0].Text == "-lc":
		a.doubt("a login shell runs its profile first")
	}
	if a.text(args[1].Text, syntax.LangBash, in); name != "bash" { // sh may be either
		a.text(args[1].Text, syntax.LangPOSIX, in)
	}
	return true
}

// isOperand reports whether a shell will surely not take a word for an option.
func isOperand(w Word) bool { return !w.Unknown && strings.IndexAny(w.Text, "-+") != 0 }

// isScript reports whether a shell's argument names a file, and not one of its own streams.
func isScript(w Word) bool {
	return isOperand(w) && w.Text != "" && !strings.Contains(w.Text, "dev/") && !strings.Contains(w.Text, "proc/")
}

// find takes in the commands that find runs, and the files that it writes.
func (a *analysis) find(args []Word, in dirs) {
	if slices.ContainsFunc(args, unknown) {
		a.doubt("find has an argument that is known only when it runs; quote its patterns")
	}
	// Every such word counts, even where find would take it for another's value.
	for i, w := range args {
		switch rest := args[i+1:]; {
		case len(rest) == 0:
		case slices.Contains([]string{"-fprint", "-fprint0", "-fprintf", "-fls"}, w.Text):
			a.Writes = append(a.Writes, a.join(in, rest[0].Text)...)
		case slices.Contains([]string{"-exec", "-ok", "-execdir", "-okdir"}, w.Text):
			end := 1
			for end < len(rest) && rest[end].Text != ";" && (rest[end].Text != "+" || rest[end-1].Text != "{}") {
				end++
			}
			if a.budget -= 100 * end; a.budget < 0 || strings.HasSuffix(w.Text, "dir") {
				if a.doubt("find runs commands in folders that are known only when it runs"); a.budget < 0 {
					return
				}
			}
			words := slices.Clone(rest[:end])
			fill(words, "{}")
			a.command(words, in)
		}
	}
}

// globalFlags takes off the flags before a subcommand that do not change what it is.
func (a *analysis) globalFlags(name string, args []Word, in dirs) []Word {
	for len(args) > 0 && !args[0].Unknown {
		switch flag := args[0].Text; {
		case flag == "-C" && len(args) > 1 && !args[1].Unknown:
			in, args = a.join(in, args[1].Text), args[2:]
			a.Dirs = append(a.Dirs, in...)
		case name != "git":
			return args
		case flag == "--no-pager" || flag == "-P" || flag == "--no-optional-locks":
			args = args[1:]
		case flag == "-c" && len(args) > 1 && namesAuthor(args[1]):
			args = args[2:]
		case strings.HasPrefix(flag, "-") && flag != "--version" && flag != "--help":
			a.doubt("git's option %s may change what it runs", flag)
			return args
		default:
			return args
		}
	}
	return args
}

// namesAuthor reports whether a setting of git's is only a name or an address.
func namesAuthor(w Word) bool {
	key, _, _ := strings.Cut(w.Text, "=")
	return !w.Unknown && (key == "user.name" || key == "user.email")
}
