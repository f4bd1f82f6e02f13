package policy

import (
	"net/url"
	"path"
	"reflect"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/writ/writ/internal/policy/shell"
	"github.com/writ/writ/internal/policy/sqltext"
	"github.com/writ/writ/internal/sandbox"
)

// facts are what an argument check says of a text.
type facts = map[string]any

// argumentChecks are the functions with which a condition looks into an
// argument. Text that one cannot read is an error, and so refuses the call.
func argumentChecks() []cel.EnvOption {
	result, text := cel.MapType(cel.StringType, cel.DynType), cel.StringType
	wrap := func(f facts, err error) ref.Val {
		if err != nil {
			return types.WrapErr(err)
		}
		return types.DefaultTypeAdapter.NativeToValue(f)
	}
	unary := func(name string, read func(string) (facts, error)) cel.FunctionOpt {
		call := func(v ref.Val) ref.Val { return wrap(read(string(v.(types.String)))) }
		return cel.Overload(name+"_text", []*cel.Type{text}, result, cel.UnaryBinding(call))
	}
	test := func(name string, holds func(a, b string) (bool, error)) cel.EnvOption {
		return cel.Function(name, cel.MemberOverload(name+"_text", []*cel.Type{text, text}, cel.BoolType, cel.BinaryBinding(func(a, b ref.Val) ref.Val {
			ok, err := holds(string(a.(types.String)), string(b.(types.String)))
			if err != nil {
				return types.WrapErr(err)
			}
			return types.Bool(ok)
		})))
	}
	return []cel.EnvOption{
		cel.Function("sql", unary("sql", func(text string) (facts, error) { return sqlFacts(text) }),
			cel.Overload("sql_with", []*cel.Type{text, cel.ListType(text)}, result, cel.BinaryBinding(func(query, names ref.Val) ref.Val {
				harmless, err := names.ConvertToNative(reflect.TypeFor[[]string]())
				if err != nil {
					return types.WrapErr(err)
				}
				return wrap(sqlFacts(string(query.(types.String)), harmless.([]string)...))
			}))),
		cel.Function("path", unary("path", pathFacts)),
		cel.Function("url", unary("url", urlFacts)),
		cel.Function("shell", unary("shell", shellFacts)),
		test("within", func(name, dir string) (bool, error) { return within(cleanPath(name), cleanPath(dir)), nil }),
		test("glob", func(name, pattern string) (bool, error) { return doublestar.Match(pattern, cleanPath(name)) }),
	}
}

// factNames lists what each check gives, so that a misspelt one fails `writ check`.
var factNames = map[string][]string{
	"sql":   {"read_only", "has_where", "kind", "tables", "functions", "why"},
	"path":  {"clean", "dir", "name", "ext", "absolute", "escapes"},
	"url":   {"scheme", "host", "port", "path", "query"},
	"shell": {"programs", "commands", "reads", "writes"},
}

func sqlFacts(text string, harmless ...string) (facts, error) {
	q, err := sqltext.Parse(text, harmless...)
	return facts{"read_only": q.Writes == "", "why": q.Writes, "has_where": q.HasWhere, "kind": q.Kind, "tables": q.Tables, "functions": q.Functions}, err
}

// cleanPath takes a backslash for a separator too, as the server that gets the path may.
func cleanPath(text string) string { return path.Clean(strings.ReplaceAll(text, `\`, "/")) }

func within(name, dir string) bool {
	if path.IsAbs(name) != path.IsAbs(dir) {
		return false
	}
	if dir == "." {
		return !sandbox.Within(name, "..")
	}
	return sandbox.Within(name, dir)
}

func pathFacts(text string) (facts, error) {
	clean := cleanPath(text)
	return facts{"clean": clean, "dir": path.Dir(clean), "name": path.Base(clean), "ext": path.Ext(clean),
		"absolute": path.IsAbs(clean), "escapes": sandbox.Within(clean, "..")}, nil
}

func urlFacts(text string) (facts, error) {
	u, target, err := ParseURL(text)
	if err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(u.RawQuery)
	return facts{"scheme": u.Scheme, "host": target.Host, "port": int(target.Port), "path": cleanPath("/" + u.Path), "query": map[string][]string(query)}, err
}

type doubtError string

func (why doubtError) Error() string { return "the command cannot be analysed: " + string(why) }

func shellFacts(text string) (facts, error) {
	script := shell.Analyse(text)
	if script.Doubt != "" {
		return nil, doubtError(script.Doubt)
	}
	var programs []string
	var commands [][]string
	for _, c := range script.Commands {
		if c.Wraps {
			continue
		}
		words := []string{shell.Program(c.Words[0].Text)}
		for _, w := range c.Words[1:] {
			words = append(words, w.Text)
		}
		programs, commands = append(programs, words[0]), append(commands, words)
	}
	return facts{"programs": programs, "commands": commands, "reads": script.Reads, "writes": script.Writes}, nil
}

// detail says what made the condition's SQL more than a read, for the refusal.
func (e *expr) detail(v *variables) string {
	if e == nil {
		return ""
	}
	if p, err := e.compiled(); err == nil && p.why != nil {
		if out, err := p.why.eval(v); err == nil {
			why, _ := out.Value().(string)
			return why
		}
	}
	return ""
}
