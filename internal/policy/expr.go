package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/rawjson"
)

// costLimit ends a loop over arguments that would otherwise hold up the gate.
const costLimit = 5_000_000

var environment = sync.OnceValues(func() (*cel.Env, error) {
	object := cel.MapType(cel.StringType, cel.DynType)
	return cel.NewEnv(append(argumentChecks(),
		cel.Variable("args", object), cel.Variable("actor", object), cel.Variable("run", object),
		cel.Variable("scene", cel.MapType(cel.StringType, cel.StringType)), cel.Variable("tool", cel.StringType),
		cel.Variable("answer", cel.DynType), cel.Variable("result", cel.DynType),
		cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), ext.Strings(), ext.Sets(),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		cel.Function("sum", cel.MemberOverload("list_sum", []*cel.Type{cel.ListType(cel.DynType)}, cel.DynType, cel.UnaryBinding(sum))),
	)...)
})

// An expr is a CEL expression, compiled when it is first needed.
type expr struct {
	source   string
	compiled func() (*program, error)
}

type program struct {
	cel.Program
	output *cel.Type
	// reads lists, for each variable that is used, the fields that are read from it.
	reads map[string][]string
	// nested lists the other fields that are read, which may lie deeper in args.
	nested []string
	// why, if it calls sql(), gives what makes that text more than a read.
	why *expr
}

// newExpr returns nil for an empty source.
func newExpr(source string) *expr {
	if source == "" {
		return nil
	}
	return &expr{source, sync.OnceValues(func() (*program, error) { return compile(source) })}
}

func compile(source string) (*program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Parse(source)
	if issues.Err() == nil {
		untypeFractions(checked.NativeRep())
		checked, issues = env.Check(checked)
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("%s (at character %d)", strings.TrimSuffix(first.Message, " (in container '')"), first.Location.Column()+1)
	}
	p := &program{output: checked.OutputType(), reads: map[string][]string{}}
	options := []cel.ProgramOption{cel.CustomDecoratorV2(exactArithmetic)}
	ast.PostOrderVisit(checked.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.ComprehensionKind && len(options) == 1 {
			// Only loops can cost more than their input, and counting slows the rest.
			options = append(options, cel.CostLimit(costLimit))
		}
		if p.note(e); e.AsCall().FunctionName() == "sql" {
			call, _ := cel.ExprToString(e, checked.NativeRep().SourceInfo()) // without it, a refusal only says less
			p.why = newExpr(call + ".why")
		}
	}))
	p.Program, err = env.Program(checked, options...)
	return p, err
}

// note records what one node of the expression reads.
func (p *program) note(e ast.Expr) {
	var from, field ast.Expr
	switch call := e.AsCall(); {
	case e.Kind() == ast.IdentKind:
		p.reads[e.AsIdent()] = append(p.reads[e.AsIdent()], []string{}...)
		return
	case e.Kind() == ast.SelectKind:
		p.noteField(e.AsSelect().Operand(), e.AsSelect().FieldName())
		return
	case slices.Contains([]string{operators.Index, operators.OptIndex, operators.OptSelect}, call.FunctionName()):
		from, field = call.Args()[0], call.Args()[1]
	case call.FunctionName() == operators.In && call.Args()[1].AsIdent() == "args":
		field, from = call.Args()[0], call.Args()[1]
	default:
		return
	}
	if name, ok := field.AsLiteral().(types.String); ok {
		p.noteField(from, string(name))
	}
}

func (p *program) noteField(from ast.Expr, field string) {
	switch variable := from.AsIdent(); {
	case slices.Contains([]string{"args", "scene", "actor", "run"}, variable):
		p.reads[variable] = append(p.reads[variable], field)
	case factNames[from.AsCall().FunctionName()] != nil:
		check := from.AsCall().FunctionName() + "()"
		p.reads[check] = append(p.reads[check], field)
	case from.Kind() != ast.CallKind || strings.HasPrefix(from.AsCall().FunctionName(), "_"):
		p.nested = append(p.nested, field)
	}
}

// variables are what an expression sees.
type variables struct {
	*request
	seat           *seat
	answer, result any
}

func (v *variables) ResolveName(name string) (any, bool) {
	switch name {
	case "args":
		return v.celArgs(), true
	case "tool":
		return v.Tool, true
	case "scene":
		return v.seat.terms.Scene, true
	case "actor":
		a := v.seat.terms.Actor
		return map[string]any{"name": a.Name, "method": string(a.Method), "groups": a.Groups, "tenant": a.Tenant, "roles": v.seat.roles}, true
	case "run":
		t, labels := &v.seat.terms, make([]string, len(v.Labels))
		for i, label := range v.Labels {
			labels[i] = string(label)
		}
		return map[string]any{"id": t.Run, "agent": t.Agent, "parent": t.Parent, "depth": v.depth, "autonomy": string(v.seat.autonomy), "labels": labels}, true
	case "answer":
		return v.answer, v.answer != nil
	case "result":
		return v.result, v.result != nil
	}
	return nil, false
}

func (*variables) Parent() cel.Activation { return nil }

// fieldsOf lists the fields of the variables whose shape is fixed.
var fieldsOf = map[string][]string{
	"actor": {"name", "method", "groups", "tenant", "roles"},
	"run":   {"id", "agent", "parent", "depth", "autonomy", "labels"},
}

func (e *expr) eval(v *variables) (ref.Val, error) {
	p, err := e.compiled()
	if err != nil {
		return nil, err
	}
	if fields, used := p.reads["args"]; used {
		args, err := v.args()
		if err == nil {
			err = checkFields(args, fields, p.nested)
		}
		if err != nil {
			return nil, err
		}
	}
	out, _, err := p.Eval(v)
	return out, err
}

// checkFields refuses a key that an upstream might take for a field that the expression reads.
func checkFields(value any, fields, nested []string) error {
	if len(fields) == 0 && len(nested) == 0 {
		return nil
	}
	switch v := value.(type) {
	case map[string]any:
		for key, member := range v {
			if err := errors.Join(rawjson.CheckCase(key, fields), checkFields(member, nested, nested)); err != nil {
				return err
			}
		}
	case []any:
		for _, item := range v {
			if err := checkFields(item, nested, nested); err != nil {
				return err
			}
		}
	}
	return nil
}

// holds evaluates a condition. No condition always holds.
func (e *expr) holds(v *variables) (bool, error) {
	if e == nil {
		return true, nil
	}
	out, err := e.eval(v)
	if err == nil && out.Type() != types.BoolType {
		err = fmt.Errorf("it gave a %s, not true or false", out.Type().TypeName())
	}
	return out == types.True, err
}

// amount evaluates to a number that is not negative.
func (e *expr) amount(v *variables) (decimal.Decimal, error) {
	out, err := e.eval(v)
	if err != nil {
		return decimal.Zero, err
	}
	d, ok := asDecimal(out)
	if !ok || d.IsNegative() {
		return decimal.Zero, errors.New("it must be a number, zero or more")
	}
	return d, nil
}

// json evaluates to a JSON value.
func (e *expr) json(v *variables) (jsontext.Value, error) {
	out, err := e.eval(v)
	if err != nil {
		return nil, err
	}
	return toJSON(out)
}

func toJSON(value ref.Val) (jsontext.Value, error) {
	if d, ok := asDecimal(value); ok {
		return jsontext.Value(d.String()), nil
	}
	var errs []error
	inner := func(v ref.Val) jsontext.Value {
		text, err := toJSON(v)
		errs = append(errs, err)
		return text
	}
	switch v := value.(type) {
	case types.String:
		return rawjson.Quote(string(v)), nil
	case types.Bool:
		return rawjson.Marshal(bool(v)), nil
	case types.Null:
		return jsontext.Value("null"), nil
	case traits.Mapper:
		members := map[string]jsontext.Value{}
		for keys := v.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			members[fmt.Sprint(key.Value())] = inner(v.Get(key))
		}
		return rawjson.Marshal(members), errors.Join(errs...)
	case traits.Lister:
		var items []jsontext.Value
		for each := v.Iterator(); each.HasNext() == types.True; {
			items = append(items, inner(each.Next()))
		}
		return rawjson.Marshal(items), errors.Join(errs...)
	}
	return jsontext.Value("null"), fmt.Errorf("a %s cannot be written as JSON", value.Type().TypeName())
}

// toCEL copies a tree from rawjson.Decode, with its numbers made exact.
func toCEL(tree any) any {
	switch v := tree.(type) {
	case map[string]any:
		object := make(map[string]any, len(v))
		for key, member := range v {
			object[key] = toCEL(member)
		}
		return object
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = toCEL(item)
		}
		return list
	case rawjson.Number:
		return parseNumber(v)
	case string:
		return types.String(v)
	case nil:
		return types.NullValue
	}
	return tree
}
