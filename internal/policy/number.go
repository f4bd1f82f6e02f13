package policy

import (
	"math"
	"reflect"
	"strconv"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/rawjson"
)

// Expressions have one kind of number, and it is exact, since a double would let
// 20.000000000000000001 pass for 20 and make 0.1 + 0.2 differ from 0.3. A whole
// number that fits is a CEL int; any other is a fraction.

// A fraction is an exact number that is not an int64. To CEL it is a double.
type fraction struct{ decimal.Decimal }

// quotientDigits is where a division that does not end is rounded.
const quotientDigits = 40

func number(d decimal.Decimal) ref.Val {
	if d.IsInteger() {
		if whole := d.BigInt(); whole.IsInt64() {
			return types.Int(whole.Int64())
		}
	}
	return fraction{d}
}

func parseNumber(n rawjson.Number) ref.Val {
	if i, err := strconv.ParseInt(string(n), 10, 64); err == nil {
		return types.Int(i)
	}
	return number(decimal.RequireFromString(string(n))) // rawjson.Decode has bounded it
}

func asDecimal(v ref.Val) (decimal.Decimal, bool) {
	switch n := v.(type) {
	case types.Int:
		return decimal.NewFromInt(int64(n)), true
	case types.Uint:
		return decimal.NewFromUint64(uint64(n)), true
	case fraction:
		return n.Decimal, true
	case types.Double:
		if f := float64(n); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return decimal.NewFromFloat(f), true
		}
	}
	return decimal.Zero, false
}

func (f fraction) ConvertToNative(t reflect.Type) (any, error) {
	return types.Double(f.InexactFloat64()).ConvertToNative(t)
}

func (f fraction) ConvertToType(t ref.Type) ref.Val {
	switch t {
	case types.DoubleType:
		return f
	case types.IntType:
		return number(f.Truncate(0))
	case types.StringType:
		return types.String(f.String())
	case types.TypeType:
		return types.DoubleType
	}
	return types.NewErr("a number cannot become a %s", t.TypeName())
}

func (f fraction) Equal(other ref.Val) ref.Val {
	d, ok := asDecimal(other)
	return types.Bool(ok && f.Decimal.Equal(d))
}

func (fraction) Type() ref.Type { return types.DoubleType }
func (f fraction) Value() any   { return f.Decimal }

// An operator is applied exactly to two numbers, and as CEL does to anything else.
type operator struct {
	exact func(a, b decimal.Decimal) ref.Val
	other func(a, b ref.Val) ref.Val
}

func (op operator) apply(a, b ref.Val) ref.Val {
	if x, ok := asDecimal(a); ok {
		if y, ok := asDecimal(b); ok {
			return op.exact(x, y)
		}
	}
	return op.other(a, b)
}

// byTrait applies a method of the left operand's, if it has the trait.
func byTrait[T any](method func(T, ref.Val) ref.Val) func(a, b ref.Val) ref.Val {
	return func(a, b ref.Val) ref.Val {
		if operand, ok := a.(T); ok {
			return method(operand, b)
		}
		return types.NoSuchOverloadErr()
	}
}

func comparison(holds func(order int) bool) func(a, b ref.Val) ref.Val {
	compare := operator{func(a, b decimal.Decimal) ref.Val { return types.Int(a.Cmp(b)) }, byTrait(traits.Comparer.Compare)}
	return func(a, b ref.Val) ref.Val {
		var order ref.Val
		if x, ok := a.(types.Int); ok && b.Type() == types.IntType {
			order = x.Compare(b) // the common case, without big numbers
		} else {
			order = compare.apply(a, b)
		}
		if n, ok := order.(types.Int); ok {
			return types.Bool(holds(int(n)))
		}
		return order
	}
}

func dividing(divide func(a, b decimal.Decimal) decimal.Decimal) func(a, b decimal.Decimal) ref.Val {
	return func(a, b decimal.Decimal) ref.Val {
		if b.IsZero() {
			return types.NewErr("division by zero")
		}
		return number(divide(a, b))
	}
}

var add = operator{func(a, b decimal.Decimal) ref.Val { return number(a.Add(b)) }, byTrait(traits.Adder.Add)}

var exactOperators = map[string]func(a, b ref.Val) ref.Val{
	operators.Less:          comparison(func(order int) bool { return order < 0 }),
	operators.LessEquals:    comparison(func(order int) bool { return order <= 0 }),
	operators.Greater:       comparison(func(order int) bool { return order > 0 }),
	operators.GreaterEquals: comparison(func(order int) bool { return order >= 0 }),
	operators.Add:           add.apply,
	operators.Subtract:      operator{func(a, b decimal.Decimal) ref.Val { return number(a.Sub(b)) }, byTrait(traits.Subtractor.Subtract)}.apply,
	operators.Multiply:      operator{func(a, b decimal.Decimal) ref.Val { return number(a.Mul(b)) }, byTrait(traits.Multiplier.Multiply)}.apply,
	operators.Modulo:        operator{dividing(decimal.Decimal.Mod), byTrait(traits.Modder.Modulo)}.apply,
	operators.Divide: operator{dividing(func(a, b decimal.Decimal) decimal.Decimal { return a.DivRound(b, quotientDigits) }),
		byTrait(traits.Divider.Divide)}.apply,
}

// toExact is double(x): a number stays as it is, and text is read exactly.
func toExact(v ref.Val) ref.Val {
	if text, ok := v.(types.String); ok {
		d, err := rawjson.Decimal(string(text))
		if err != nil {
			return types.WrapErr(err)
		}
		return number(d)
	}
	if d, ok := asDecimal(v); ok {
		return number(d)
	}
	return types.NoSuchOverloadErr()
}

// untypeFractions wraps each literal such as 2.5 in dyn(), or the type checker
// would keep it apart from whole numbers.
func untypeFractions(parsed *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(parsed)
	ast.PostOrderVisit(parsed.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if literal, ok := e.AsLiteral().(types.Double); ok {
			id++
			e.SetKindCase(factory.NewCall(e.ID(), "dyn", factory.NewLiteral(id, literal)))
		}
	}))
}

// exactArithmetic swaps CEL's literals and operators for exact ones as a program is planned.
func exactArithmetic(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	switch step := step.(type) {
	case interpreter.InterpretableConst:
		if step.Value().Type() == types.DoubleType || step.Value().Type() == types.UintType {
			return interpreter.NewConstValue(step.ID(), toExact(step.Value())), nil
		}
	case interpreter.InterpretableCall:
		var exact func(...ref.Val) ref.Val
		switch op := exactOperators[step.Function()]; {
		case op != nil:
			exact = func(v ...ref.Val) ref.Val { return op(v[0], v[1]) }
		case step.Function() == operators.Negate:
			exact = func(v ...ref.Val) ref.Val { return exactOperators[operators.Subtract](types.IntZero, v[0]) }
		case step.Function() == "double":
			exact = func(v ...ref.Val) ref.Val { return toExact(v[0]) }
		default:
			return step, nil
		}
		return interpreter.NewCall(step.ID(), step.Function(), step.OverloadID(), step.Args(), exact), nil
	}
	return step, nil
}

// sum is list.sum().
func sum(list ref.Val) ref.Val {
	total := ref.Val(types.IntZero)
	for items := list.(traits.Lister).Iterator(); items.HasNext() == types.True && !types.IsError(total); {
		total = add.apply(total, items.Next())
	}
	return total
}
