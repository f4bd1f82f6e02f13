package rawjson

import (
	"bytes"
	"encoding/binary"
	stdjson "encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/shopspring/decimal"
)

// A Number is a JSON number, kept as its digits.
type Number = stdjson.Number

// maxDigits bounds a number's length and exponent, since exact arithmetic on 1e999999999 never ends.
const maxDigits = 400

// Decimal reads a number exactly.
func Decimal(text string) (decimal.Decimal, error) {
	errRange := errors.New("expected a number of at most 400 digits, with an exponent of at most 400")
	if len(text) > maxDigits {
		return decimal.Zero, errRange
	}
	d, err := decimal.NewFromString(text)
	if err != nil || d.Exponent() > maxDigits || d.Exponent() < -maxDigits {
		return decimal.Zero, errRange
	}
	return d, nil
}

// Decode reads any JSON value, as strictly as [Parse], into a tree of
// map[string]any, []any, string, [Number], bool and nil.
func Decode(raw []byte) (any, error) {
	r := newReader(raw)
	defer r.release()
	tree, err := r.tree()
	if err != nil {
		return nil, err
	}
	return tree, r.end()
}

func (r *reader) tree() (any, error) {
	t, err := r.token()
	if err != nil {
		return nil, err
	}
	switch t.Kind() {
	case '{':
		object := map[string]any{}
		for {
			if t, err = r.token(); err != nil || t.Kind() == '}' {
				return object, err
			}
			name := t.String()
			if object[name], err = r.tree(); err != nil {
				return nil, err
			}
		}
	case '[':
		list := []any{}
		for r.PeekKind() != ']' {
			item, err := r.tree()
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		_, err = r.token()
		return list, err
	case '"':
		return t.String(), nil
	case '0':
		digits := t.String()
		if len(digits) > maxDigits || strings.ContainsAny(digits, "eE") {
			_, err = Decimal(digits)
		}
		return Number(digits), err
	case 'n':
		return nil, nil
	default:
		return t.Bool(), nil
	}
}

// AppendCanonical appends bytes that are equal for two trees from [Decode] just
// when they mean the same: key order, spacing and escapes do not count, and
// numbers compare exactly. They are for hashing, and are not JSON.
func AppendCanonical(dst []byte, tree any) []byte {
	sized := func(kind byte, n int) []byte { return binary.AppendUvarint(append(dst, kind), uint64(n)) }
	switch v := tree.(type) {
	case map[string]any:
		dst = sized('{', len(v))
		for _, name := range slices.Sorted(maps.Keys(v)) {
			dst = AppendCanonical(AppendCanonical(dst, name), v[name])
		}
		return dst
	case []any:
		dst = sized('[', len(v))
		for _, item := range v {
			dst = AppendCanonical(dst, item)
		}
		return dst
	case string:
		return append(sized('"', len(v)), v...)
	case Number:
		digits := decimal.RequireFromString(string(v)).String()
		return append(sized('0', len(digits)), digits...)
	case bool:
		if v {
			return append(dst, 't')
		}
		return append(dst, 'f')
	default:
		return append(dst, 'n')
	}
}

// Rewrite passes the text of every key, string and number in raw through
// change, with the key that it stands under ("" for a key itself). What change
// leaves alone keeps its bytes; a changed number becomes a string.
func Rewrite(raw []byte, change func(key, text string) string) ([]byte, error) {
	r := newReader(raw, jsontext.AllowInvalidUTF8(true))
	defer r.release()
	var (
		out    []byte
		copied int
		keys   [MaxDepth + 2]string // by depth; a list's items stand under the list's key
	)
	for {
		before := int(r.InputOffset())
		t, err := r.token()
		if err != nil {
			return nil, err
		}
		depth := r.StackDepth()
		switch t.Kind() {
		case '[':
			keys[depth] = keys[depth-1]
		case '"', '0':
			text, under := t.String(), keys[depth]
			if kind, n := r.StackIndex(depth); kind == '{' && n%2 == 1 {
				keys[depth], under = text, ""
			}
			if changed := change(under, text); changed != text {
				start := len(raw) - len(bytes.TrimLeft(raw[before:], ":, \t\r\n"))
				out = append(append(out, raw[copied:start]...), Quote(changed)...)
				copied = int(r.InputOffset())
			}
		default:
		}
		if depth == 0 {
			if out == nil {
				return raw, r.end()
			}
			return append(out, raw[copied:]...), r.end()
		}
	}
}
