// Package sqltext says what SQL text would do, by PostgreSQL's own grammar. It
// knows no schema: a view, trigger or operator can do more than the text shows.
//
// The parser is loaded at first use, which takes a few seconds.
package sqltext

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/wasilibs/go-pgquery/parser"
)

// MaxLength is the longest text that is parsed.
const MaxLength = 1 << 20

// A Query is what one or more statements would do.
type Query struct {
	// Kind is select, insert, update, delete, merge, create, alter, drop, truncate,
	// grant, copy, call, set, show, explain, transaction or other; or mixed, for several.
	Kind string
	// Writes is empty if it only reads, and otherwise says why it may not.
	Writes string
	// HasWhere says that every UPDATE and DELETE has a WHERE, or, if there is none, that every statement does.
	HasWhere bool
	// Tables and Functions are those that it names, as SCHEMA.NAME where it gives a schema.
	Tables, Functions []string
}

// A node is an object of the parse tree.
type node = map[string]any

// parsing is held around the parser, whose instances share one memory.
var parsing sync.Mutex

// Parse analyses a text. harmless names further functions that change nothing.
func Parse(text string, harmless ...string) (q Query, err error) {
	// The parser recurses, on a stack of fixed size.
	const mostNesting = 200
	if len(text) > MaxLength || strings.ContainsRune(text, 0) || nesting(text) > mostNesting {
		return q, errors.New("the SQL is over 1 MiB, nests too deeply, or holds a NUL")
	}
	var tree struct {
		Statements []struct {
			Statement map[string]node `json:"stmt"`
		} `json:"stmts"`
	}
	parsed, err := parse(text)
	if err == nil {
		err = json.Unmarshal([]byte(parsed), &tree)
	}
	if err == nil && len(tree.Statements) == 0 {
		err = errors.New("there is no statement")
	}
	if err != nil {
		return q, fmt.Errorf("not valid as PostgreSQL's SQL, the only dialect that sql() reads: %w", err)
	}
	w := walker{Query: Query{HasWhere: true}, harmless: harmless}
	allFiltered := true
	for _, s := range tree.Statements {
		for name, body := range s.Statement {
			if kind := kindOf(name); w.Kind == "" {
				w.Kind = kind
			} else if w.Kind != kind {
				w.Kind = "mixed"
			}
			allFiltered = allFiltered && body["whereClause"] != nil
			w.visit(name, body, nil)
		}
	}
	w.HasWhere = w.HasWhere && (w.changesRows || allFiltered)
	w.Tables, w.Functions = slices.Compact(slices.Sorted(slices.Values(w.Tables))), slices.Compact(slices.Sorted(slices.Values(w.Functions)))
	return w.Query, nil
}

func parse(text string) (tree string, err error) {
	parsing.Lock()
	defer parsing.Unlock()
	defer func() {
		if recover() != nil {
			err = errors.New("it is too complex")
		}
	}()
	return parser.ParseToJSON(text)
}

func nesting(text string) (deepest int) {
	depth := 0
	for _, c := range []byte(text) {
		switch c {
		case '(':
			depth++
		case ')':
			depth = max(0, depth-1)
		}
		deepest = max(deepest, depth)
	}
	return deepest
}

func kindOf(statement string) string {
	name := strings.ToLower(strings.TrimPrefix(statement, "Variable"))
	for _, kind := range strings.Fields("select insert update delete merge create alter drop truncate grant copy call set show explain transaction") {
		if strings.HasPrefix(name, kind) {
			return kind
		}
	}
	switch statement {
	case "IndexStmt", "ViewStmt", "DefineStmt", "CompositeTypeStmt", "RuleStmt":
		return "create"
	case "RenameStmt":
		return "alter"
	}
	return "other"
}

type walker struct {
	Query
	harmless    []string
	changesRows bool
}

func (w *walker) writes(format string, args ...any) {
	if w.Writes == "" {
		w.Writes = fmt.Sprintf(format, args...)
	}
}

// visit takes a value of the tree under its key. named are the WITH queries in scope, which are no tables.
func (w *walker) visit(key string, value any, named []string) {
	if list, ok := value.([]any); ok {
		for _, item := range list {
			w.visit("", item, named)
		}
	}
	n, ok := value.(node)
	if !ok {
		return
	}
	w.judge(key, n)
	// Only what is read can be a WITH query; the target of a change has another key.
	if table, ok := n["relname"].(string); ok {
		if schema, ok := n["schemaname"].(string); ok {
			w.Tables = append(w.Tables, schema+"."+table)
		} else if key != "RangeVar" || !slices.Contains(named, table) {
			w.Tables = append(w.Tables, table)
		}
	}
	named = w.with(n, named)
	for _, key := range slices.Sorted(maps.Keys(n)) {
		if key != "withClause" {
			w.visit(key, n[key], named)
		}
	}
}

// with visits a statement's WITH queries. Each sees those before it, and itself if they are recursive.
func (w *walker) with(statement node, named []string) []string {
	clause, _ := statement["withClause"].(node)
	for _, query := range each(clause["ctes"], "CommonTableExpr") {
		name, _ := query["ctename"].(string)
		seen := named
		if named = append(slices.Clip(named), name); clause["recursive"] == true {
			seen = named
		}
		w.visit("", query, seen)
	}
	return named
}

func (w *walker) judge(key string, n node) {
	switch key {
	case "SelectStmt", "ExplainStmt", "VariableShowStmt":
	case "intoClause":
		w.writes("SELECT INTO creates a table")
	case "LockingClause":
		w.writes("it locks rows")
	case "FuncCall":
		w.calls(dotted(n["funcname"]))
	case "A_Indirection": // (x).name is a field, or the call name(x)
		for _, name := range words(n["indirection"]) {
			w.calls(name)
		}
	case "ColumnRef": // so is t.name, but most of those are columns
		if names := words(n["fields"]); len(names) > 1 && hasEffect(names[len(names)-1]) {
			w.calls(names[len(names)-1])
		}
	case "UpdateStmt", "DeleteStmt":
		w.changesRows, w.HasWhere = true, w.HasWhere && n["whereClause"] != nil
		w.writes("it has a statement of the kind %s", kindOf(key))
	case "DropStmt":
		if kind, _ := n["removeType"].(string); strings.HasSuffix(kind, "TABLE") || strings.HasSuffix(kind, "VIEW") {
			for _, name := range each(n["objects"], "List") {
				w.Tables = append(w.Tables, dotted(name["items"]))
			}
		}
		fallthrough
	default:
		if strings.HasSuffix(key, "Stmt") {
			w.writes("it has a statement of the kind %s", kindOf(key))
			w.HasWhere = w.HasWhere && key != "TruncateStmt" && key != "DropStmt" && key != "MergeStmt"
		}
	}
}

func (w *walker) calls(function string) {
	w.Functions = append(w.Functions, function)
	if !slices.Contains(w.harmless, function) && !isHarmless(function) {
		w.writes("the function %s is not known to be harmless; if it is, name it in sql(text, [%[1]q])", function)
	}
}

// each returns the nodes of one type in a list.
func each(list any, kind string) (nodes []node) {
	items, _ := list.([]any)
	for _, item := range items {
		wrapper, _ := item.(node)
		if n, ok := wrapper[kind].(node); ok {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// words returns the names in a list.
func words(list any) (names []string) {
	for _, n := range each(list, "String") {
		name, _ := n["sval"].(string)
		names = append(names, name)
	}
	return names
}

func dotted(list any) string { return strings.Join(words(list), ".") }
