package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

func (a *analysis) words(words []*syntax.Word, in dirs) []Word {
	values := make([]Word, len(words))
	for i, w := range words {
		values[i] = a.word(w, in)
	}
	return values
}

// word returns a word's value, and takes in the commands that expanding it would run.
func (a *analysis) word(w *syntax.Word, in dirs) Word {
	var text, bare strings.Builder // bare is the part that is not quoted
	known := true
	var take func(parts []syntax.WordPart, quoted bool)
	take = func(parts []syntax.WordPart, quoted bool) {
		for _, part := range parts {
			switch part := part.(type) {
			case *syntax.Lit:
				unescape(part.Value, quoted, &text, &bare)
			case *syntax.SglQuoted:
				known = known && !part.Dollar
				text.WriteString(part.Value)
			case *syntax.DblQuoted:
				known = known && !part.Dollar
				take(part.Parts, true)
			default:
				known = false
				text.WriteString(a.expansion(part, in))
			}
		}
	}
	take(w.Parts, false)
	s := bare.String()
	braces := strings.Contains(s, "{") && (strings.Contains(s, ",") || strings.Contains(s, ".."))
	tilde := strings.HasPrefix(s, "~") || strings.Contains(s, "=~") || strings.Contains(s, ":~")
	glob := strings.ContainsAny(s, "*?") || strings.Contains(s, "[") && strings.Contains(text.String(), "]")
	return Word{text.String(), !known || braces || tilde || glob}
}

func unescape(literal string, quoted bool, text, bare *strings.Builder) {
	for i := 0; i < len(literal); i++ {
		if literal[i] == '\\' && i+1 < len(literal) && (!quoted || strings.IndexByte("$`\"\\", literal[i+1]) >= 0) {
			i++
		} else if !quoted {
			bare.WriteByte(literal[i])
		}
		text.WriteByte(literal[i])
	}
}

// plainOperators are those of ${name…} that evaluate nothing but their own word.
var plainOperators = []syntax.ParExpOperator{syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AlternateUnset, syntax.AlternateUnsetOrNull,
	syntax.RemSmallPrefix, syntax.RemLargePrefix, syntax.RemSmallSuffix, syntax.RemLargeSuffix}

// expansion takes in a part whose value is known only when it runs, and returns a few characters to stand for it.
func (a *analysis) expansion(part syntax.WordPart, in dirs) string {
	switch part := part.(type) {
	case *syntax.CmdSubst:
		if a.list(part.Stmts, in); part.TempFile || part.ReplyVar {
			a.doubt("it substitutes a command in the same shell")
		}
		if part.Backquotes && hasEscapes(part) { // bash takes a level of backslashes off before it parses
			a.doubt("it has quotes or backslashes between backquotes; use $(…)")
		}
	case *syntax.ProcSubst:
		a.list(part.Stmts, in)
	case *syntax.ParamExp:
		plain := part.Param != nil && !part.Excl && part.Index == nil && part.Slice == nil && part.Repl == nil
		if e := part.Exp; e != nil {
			// Quotes inside mean one thing or another, by what is around them.
			plain = plain && slices.Contains(plainOperators, e.Op) && (e.Word == nil || e.Word.Lit() != "" && !strings.ContainsAny(e.Word.Lit(), "<>'\"\\"))
		}
		if plain {
			return "$" + part.Param.Value
		}
		a.opaque(part, in)
	default:
		a.opaque(part, in)
	}
	return "$(…)"
}

func hasEscapes(node syntax.Node) (found bool) {
	syntax.Walk(node, func(n syntax.Node) bool {
		switch n := n.(type) {
		case *syntax.Lit:
			found = found || strings.ContainsAny(n.Value, "\\$`")
		case *syntax.SglQuoted, *syntax.DblQuoted, *syntax.Comment:
			found = true
		}
		return !found
	})
	return found
}

// harmless are the variables that cannot make a program run another.
var harmless = []string{
	"LANG", "LC_ALL", "TZ", "TERM", "COLUMNS", "CI", "DEBUG", "NO_COLOR", "FORCE_COLOR", "NODE_ENV", "RAILS_ENV", "GOOS", "GOARCH", "CGO_ENABLED",
	"GOMAXPROCS", "RUST_BACKTRACE", "RUST_LOG", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE",
}

// assigns takes in the setting of a variable. Names in lower case are the script's own, unless they are exported.
func (a *analysis) assigns(name string, exported bool) {
	own := !exported && name == strings.ToLower(name) && !strings.HasSuffix(name, "_proxy") && syntax.ValidName(name)
	if !own && !slices.Contains(harmless, name) {
		a.doubt("it sets %s, which may change what a program runs", name)
	}
}

func (a *analysis) assignments(list []*syntax.Assign, exported bool, in dirs) {
	for _, assign := range list {
		if assign.Name == nil || assign.Index != nil || assign.Array != nil {
			a.opaque(assign, in)
			continue
		}
		if a.assigns(assign.Name.Value, exported); assign.Value != nil {
			a.word(assign.Value, in)
		}
	}
}
