// Package rawjson reads the few fields that writ needs from a JSON message and
// splices in the few that must change. Every other byte stays as it was, so big
// integers, key order and unknown fields survive.
//
// writ and an upstream must read the same message. So duplicate keys are
// refused, keys match by exact case, and [Object.CheckCase] refuses near misses.
package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Limits on any message.
const (
	MaxSize  = 16 << 20
	MaxDepth = 128
)

// Errors that doors turn into their own statuses.
var (
	ErrTooLarge  = errors.New("the message is over 16 MiB; send less in one call")
	ErrTooDeep   = errors.New("the JSON nests deeper than 128 levels; flatten it")
	ErrNotObject = errors.New("expected one JSON object")
)

// An Object is a JSON object whose members have been located. The zero Object has none.
type Object struct {
	raw     []byte
	members []member
}

// A member spans raw[start:end], from just after the previous member or the
// opening brace. Its value is raw[value:end].
type member struct {
	name              string
	start, value, end int
	// inner, if not nil, are the members of the value, which was located in the same pass.
	inner []member
}

// A reader is a decoder over bytes that it does not copy.
type reader struct {
	jsontext.Decoder
	buf bytes.Buffer
}

var readers = sync.Pool{New: func() any { return new(reader) }}

func newReader(raw []byte, opts ...jsontext.Options) *reader {
	r := readers.Get().(*reader)
	r.buf = *bytes.NewBuffer(raw)
	r.Reset(&r.buf, opts...)
	return r
}

func (r *reader) release() {
	r.buf = bytes.Buffer{}
	r.Reset(&r.buf)
	readers.Put(r)
}

func (r *reader) token() (jsontext.Token, error) {
	t, err := r.ReadToken()
	switch {
	case errors.Is(err, io.EOF):
		return t, errors.New("invalid JSON: it is empty")
	case err != nil:
		return t, fmt.Errorf("invalid JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	case r.StackDepth() > MaxDepth:
		return t, ErrTooDeep
	}
	return t, nil
}

func (r *reader) skipValue() error {
	for depth := r.StackDepth(); ; {
		if _, err := r.token(); err != nil || r.StackDepth() == depth {
			return err
		}
	}
}

func (r *reader) end() error {
	if len(bytes.TrimLeft(r.UnreadBuffer(), " \t\r\n")) > 0 {
		return errors.New("invalid JSON: more follows the first value")
	}
	return nil
}

// Parse checks all of raw, which must be one object, and locates its members.
func Parse(raw []byte) (Object, error) { return parse(raw) }

// ParseReply is [Parse] for what an upstream sent. It lets broken text through,
// such as half of a surrogate pair, since no decision rests on it.
func ParseReply(raw []byte) (Object, error) { return parse(raw, jsontext.AllowInvalidUTF8(true)) }

func parse(raw []byte, opts ...jsontext.Options) (Object, error) {
	r := newReader(raw, opts...)
	defer r.release()
	if t, err := r.token(); err != nil {
		return Object{}, err
	} else if t.Kind() != '{' {
		return Object{}, ErrNotObject
	}
	members, err := r.members(raw, 0)
	if err != nil {
		return Object{}, err
	}
	return Object{raw, members}, r.end()
}

// members reads the rest of the object that was opened at raw[origin], and gives offsets from there.
// A message's params or result is located too, since it is large and is always looked into.
func (r *reader) members(raw []byte, origin int) ([]member, error) {
	members := make([]member, 0, 4)
	for {
		start := int(r.InputOffset())
		t, err := r.token()
		if err != nil || t.Kind() == '}' {
			return members, err
		}
		name, value := t.String(), len(raw)-len(bytes.TrimLeft(raw[r.InputOffset():], ": \t\r\n"))
		var inner []member
		if r.StackDepth() > 1 || r.PeekKind() != '{' {
			err = r.skipValue()
		} else if _, err = r.token(); err == nil {
			inner, err = r.members(raw, value)
		}
		if err != nil {
			return nil, err
		}
		members = append(members, member{name, start - origin, value - origin, int(r.InputOffset()) - origin, inner})
	}
}

// Bytes returns the object's text.
func (o Object) Bytes() []byte {
	if o.raw == nil {
		return []byte("{}")
	}
	return o.raw
}

// Names lists the members in order.
func (o Object) Names() []string {
	names := make([]string, len(o.members))
	for i, m := range o.members {
		names[i] = m.name
	}
	return names
}

func (o Object) index(name string) int {
	return slices.IndexFunc(o.members, func(m member) bool { return m.name == name })
}

// Get returns a member's value, or nil if there is none.
func (o Object) Get(name string) jsontext.Value {
	i := o.index(name)
	if i < 0 {
		return nil
	}
	m := o.members[i]
	return o.raw[m.value:m.end:m.end]
}

// String returns a member's text, or "" if it is absent or not a string.
func (o Object) String(name string) string {
	v := o.Get(name)
	if len(v) == 0 || v[0] != '"' {
		return ""
	}
	text, _ := jsontext.AppendUnquote(nil, v) // broken text is replaced, not dropped
	return string(text)
}

// True reports whether a member is the literal true.
func (o Object) True(name string) bool { return string(o.Get(name)) == "true" }

// Object returns a member as an object. An absent or null member is an empty one.
func (o Object) Object(name string) (Object, error) {
	v := o.Get(name)
	if v == nil || v[0] == 'n' {
		return Object{}, nil
	}
	if members := o.members[o.index(name)].inner; members != nil {
		return Object{v, members}, nil
	}
	inner, err := ParseReply(v)
	if err != nil {
		return Object{}, fmt.Errorf("%q: %w", name, err)
	}
	return inner, nil
}

// CheckCase refuses a member whose name differs from a known one only by case.
// Some parsers would read it as the known one, and writ would not.
func (o Object) CheckCase(known ...string) error {
	for _, m := range o.members {
		if err := CheckCase(m.name, known); err != nil {
			return err
		}
	}
	return nil
}

// CheckCase refuses a key that differs from a known one only by case.
func CheckCase(key string, known []string) error {
	for _, k := range known {
		if key != k && strings.EqualFold(key, k) && !slices.Contains(known, key) {
			return fmt.Errorf("key %q differs only by case from %q; spell it exactly", key, k)
		}
	}
	return nil
}

// With returns a copy in which name has the given value, in place or at the end.
func (o Object) With(name string, value []byte) Object {
	if i := o.index(name); i >= 0 {
		m := o.members[i]
		o = o.splice(m.value, m.end, value, i+1)
		o.members[i].end, o.members[i].inner = m.value+len(value), nil
		return o
	}
	o.raw = o.Bytes()
	at, text := bytes.IndexByte(o.raw, '{')+1, []byte(nil)
	if n := len(o.members); n > 0 {
		at, text = o.members[n-1].end, []byte(",")
	}
	text = append(append(text, Quote(name)...), ':')
	added := member{name: name, start: at, value: at + len(text), end: at + len(text) + len(value)}
	o = o.splice(at, at, append(text, value...), len(o.members))
	o.members = append(o.members, added)
	return o
}

// Without returns a copy that lacks the named member.
func (o Object) Without(name string) Object {
	i := o.index(name)
	if i < 0 {
		return o
	}
	from, to := o.members[i].start, o.members[i].end
	promoted := i == 0 && len(o.members) > 1
	if promoted { // the next member's comma goes too
		to += bytes.IndexByte(o.raw[to:], ',') + 1
	}
	o = o.splice(from, to, nil, i+1)
	o.members = slices.Delete(o.members, i, i+1)
	if promoted {
		o.members[0].start = from
	}
	return o
}

// splice replaces raw[from:to] in a copy, and moves the members from index next on.
func (o Object) splice(from, to int, text []byte, next int) Object {
	shift := len(text) - (to - from)
	members := slices.Clone(o.members)
	for i := next; i < len(members); i++ {
		m := &members[i]
		m.start, m.value, m.end = m.start+shift, m.value+shift, m.end+shift
	}
	return Object{slices.Concat(o.raw[:from], text, o.raw[to:]), members}
}

// Quote returns s as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func Quote(s string) []byte {
	b, _ := jsontext.AppendQuote(make([]byte, 0, len(s)+2), s) // the error only reports the replacement
	return b
}

var marshalOptions = json.JoinOptions(json.Deterministic(true), jsontext.AllowInvalidUTF8(true))

// Marshal encodes one of writ's own values, with maps in sorted order. Those
// always encode, so a failure is a bug, and it panics.
func Marshal[T any](v T) []byte {
	b, err := json.Marshal(&v, marshalOptions)
	if err != nil {
		panic(err)
	}
	return b
}

// ReadAll reads a message of at most [MaxSize]. length is its declared size, or -1.
func ReadAll(r io.Reader, length int64) ([]byte, error) {
	if length > MaxSize {
		return nil, ErrTooLarge
	}
	// The declared size is only believed up to a point, or idle senders could claim memory.
	if length > 0 && length <= 1<<20 {
		message := make([]byte, length)
		_, err := io.ReadFull(r, message)
		return message, err
	}
	buf := new(bytes.Buffer)
	if _, err := buf.ReadFrom(io.LimitReader(r, MaxSize+1)); err != nil {
		return nil, err
	}
	if buf.Len() > MaxSize {
		return nil, ErrTooLarge
	}
	return buf.Bytes(), nil
}
