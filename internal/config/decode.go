package config

import (
	"bytes"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v4"

	"github.com/writ/writ/internal/rawjson"
)

// maxValues counts after aliases are followed, which can multiply a small file.
const maxValues = 1 << 20

// An Enum is a type with a fixed set of names.
type Enum interface{ Values() []string }

// A Field is one key of a struct in a file.
type Field struct {
	Name, Doc string
	// Required keys must be given. A Short key is the one that a plain string sets.
	Required, Short bool
	reflect.StructField
}

// Fields lists the keys of a struct type.
func Fields(t reflect.Type) []Field {
	var fields []Field
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" && f.Tag.Get("key") != "-" {
			fields = append(fields, Field{name, f.Tag.Get("doc"), f.Tag.Get("required") != "", f.Tag.Get("short") != "", f})
		}
	}
	return fields
}

// A decoder fills a value from YAML by the value's own type, so that `off` stays
// a word and 2e-6 stays exact. It goes on after a problem, to report them all.
type decoder struct {
	file      string
	positions map[string]Position
	problems  Problems
	values    int
}

// DecodeFile reads one YAML document into the struct that out points to, with
// the same strictness and messages as writ.yaml.
func DecodeFile[T any](path string, out *T) error {
	d := decoder{file: path, positions: map[string]Position{}}
	if root := d.read(); root != nil {
		d.decode(root, reflect.ValueOf(out).Elem(), "")
	}
	return d.problems.Err()
}

// read parses the file. It returns nil if there is nothing to decode.
func (d *decoder) read() *yaml.Node {
	root, line, err := parseFile(d.file)
	if err != nil {
		d.problems = append(d.problems, Problem{Position{d.file, line}, err.Error()})
	}
	return root
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func (d *decoder) fail(n *yaml.Node, key Key, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if key != "" {
		message = string(key) + ": " + message
	}
	d.problems = append(d.problems, Problem{Position{d.file, n.Line}, message})
}

// follow resolves an alias. It returns nil once the file has expanded too far.
func (d *decoder) follow(n *yaml.Node, depth int) *yaml.Node {
	if depth > rawjson.MaxDepth {
		d.values = max(d.values, maxValues)
	}
	if d.values++; d.values > maxValues {
		if d.values == maxValues+1 {
			d.fail(n, "", "the file nests or expands too far; use fewer aliases")
		}
		return nil
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (d *decoder) decode(n *yaml.Node, v reflect.Value, key Key) {
	if _, placed := d.positions[string(key)]; !placed {
		d.positions[string(key)] = Position{d.file, n.Line}
	}
	if n = d.follow(n, 0); n == nil {
		return
	}
	if v.Kind() == reflect.Pointer && !isNull(n) {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	target := v.Addr().Interface()
	_, isText := target.(encoding.TextUnmarshaler)
	switch raw, isJSON := target.(*jsontext.Value); {
	case isJSON:
		*raw = d.json(nil, n, key, 0)
	case isNull(n) && (v.Kind() == reflect.Map || v.Kind() == reflect.Slice):
	case isText:
		d.scalar(n, v, key)
	case v.Kind() == reflect.Struct:
		d.object(n, v, key)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, pair := range d.pairs(n, key, 0) {
			name, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			d.scalar(pair.name, name, key)
			d.member(pair, item, key)
			v.SetMapIndex(name, item)
		}
	case v.Kind() == reflect.Slice:
		items := n.Content
		if n.Kind != yaml.SequenceNode { // one item needs no brackets
			items = []*yaml.Node{n}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			d.decode(item, v.Index(i), key.At(i))
		}
	default:
		d.scalar(n, v, key)
	}
}

// member decodes a mapping's value, placing it on the line of its key.
func (d *decoder) member(p pair, v reflect.Value, parent Key) {
	key := parent.At(p.name.Value)
	d.positions[string(key)] = Position{d.file, p.name.Line}
	d.decode(p.value, v, key)
}

func (d *decoder) object(n *yaml.Node, v reflect.Value, key Key) {
	fields := Fields(v.Type())
	if i := slices.IndexFunc(fields, func(f Field) bool { return f.Short }); i >= 0 && n.Kind == yaml.ScalarNode {
		d.scalar(n, v.FieldByIndex(fields[i].Index), key)
		return
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	given := map[string]bool{}
	for _, pair := range d.pairs(n, key, 0) {
		i := slices.Index(names, pair.name.Value)
		if i < 0 {
			d.fail(pair.name, key, "%s", Unknown("key", pair.name.Value, names))
			continue
		}
		given[names[i]] = true
		d.member(pair, v.FieldByIndex(fields[i].Index), key)
	}
	for _, f := range fields {
		if f.Required && !given[f.Name] && (n.Kind == yaml.MappingNode || isNull(n)) {
			d.fail(n, key, "%s is missing", f.Name)
		}
	}
}

type pair struct{ name, value *yaml.Node }

// pairs lists a mapping's members, with those that it merges in by <<.
func (d *decoder) pairs(n *yaml.Node, key Key, depth int) []pair {
	if n = d.follow(n, depth); n == nil || isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		d.fail(n, key, "expected keys and values")
		return nil
	}
	var own, merged []pair
	lines := map[string]int{}
	for member := range slices.Chunk(n.Content, 2) {
		name, value := member[0], member[1]
		switch first, repeated := lines[name.Value]; {
		case name.Kind != yaml.ScalarNode:
			d.fail(name, key, "a key must be plain text; quote it")
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, source := range value.Content {
				merged = append(merged, d.pairs(source, key, depth+1)...)
			}
		case name.ShortTag() == "!!merge":
			merged = append(merged, d.pairs(value, key, depth+1)...)
		case repeated:
			d.fail(name, key, "%q is given twice, first on line %d; keep one", name.Value, first)
		default:
			lines[name.Value] = name.Line
			own = append(own, pair{name, value})
		}
	}
	for _, p := range merged {
		if _, overridden := lines[p.name.Value]; !overridden {
			lines[p.name.Value] = p.name.Line
			own = append(own, p)
		}
	}
	return own
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, key Key) {
	if n.Kind != yaml.ScalarNode || isNull(n) {
		d.fail(n, key, "expected a single value")
		return
	}
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		d.fail(n, key, "YAML reads a leading ! as a tag and drops it; put the value in quotes")
		return
	}
	if enum, ok := v.Interface().(Enum); ok && !slices.Contains(enum.Values(), n.Value) {
		d.fail(n, key, "%s", Unknown("value", n.Value, enum.Values()))
		return
	}
	if text, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := text.UnmarshalText([]byte(n.Value)); err != nil {
			d.fail(n, key, "%v", err)
		}
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		word := strings.ToLower(n.Value)
		v.SetBool(slices.Contains([]string{"true", "yes", "on"}, word))
		if !v.Bool() && !slices.Contains([]string{"false", "no", "off"}, word) {
			d.fail(n, key, "expected true or false")
		}
	case reflect.Int, reflect.Int64:
		i, err := strconv.ParseUint(strings.ReplaceAll(n.Value, "_", ""), 10, 63)
		if err != nil {
			d.fail(n, key, "expected a whole number, zero or more")
		}
		v.SetInt(int64(i))
	default:
		v.SetString(n.Value)
	}
}

// json appends a node as JSON, keeping key order and every digit.
func (d *decoder) json(dst []byte, n *yaml.Node, key Key, depth int) []byte {
	if n = d.follow(n, depth); n == nil || isNull(n) {
		return append(dst, "null"...)
	}
	switch tag := n.ShortTag(); {
	case n.Kind == yaml.MappingNode:
		dst = append(dst, '{')
		for _, p := range d.pairs(n, key, depth) {
			dst = append(append(dst, rawjson.Quote(p.name.Value)...), ':')
			dst = append(d.json(dst, p.value, key, depth+1), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), '}')
	case n.Kind == yaml.SequenceNode:
		dst = append(dst, '[')
		for _, item := range n.Content {
			dst = append(d.json(dst, item, key, depth+1), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), ']')
	case tag == "!!bool":
		return append(dst, strings.ToLower(n.Value)...)
	case tag == "!!int" || tag == "!!float":
		if jsontext.Value(n.Value).IsValid() {
			return append(dst, n.Value...)
		}
		d.fail(n, key, "%s is not a JSON number; write it in plain digits, or quote it", n.Value)
		return append(dst, "null"...)
	default:
		return append(dst, rawjson.Quote(n.Value)...)
	}
}
