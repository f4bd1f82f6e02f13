package console

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/display"
)

// Past these bounds a value is still shown whole, but not laid out, which would multiply its size.
const (
	maxMembers   = 500
	maxIndented  = 128 << 10
	maxDiffLines = 10_000
)

// A member is one argument of a call.
type member struct {
	Name string
	Raw  jsontext.Value
	// Was is the value that the agent asked for, if a person has changed it.
	Was *member
	// Added and Removed say that a person did so.
	Added, Removed bool
}

// IsText reports whether the value is a string.
func (m member) IsText() bool { return m.Raw.Kind() == '"' }

// Text returns a string's own text, and any other value as indented JSON.
func (m member) Text() string {
	if !m.IsText() {
		return indent(m.Raw)
	}
	text, _ := jsontext.AppendUnquote(nil, m.Raw) // it has been parsed
	// The templates would turn a NUL into another character.
	return strings.ReplaceAll(string(text), "\x00", "\u2400")
}

// members lists an object's members in their order, or nothing for any other value.
func members(object jsontext.Value) []member {
	list := firstMembers(object, maxMembers+1)
	if len(list) > maxMembers {
		return []member{{Name: "all of them", Raw: object}}
	}
	return list
}

func firstMembers(object jsontext.Value, most int) (list []member) {
	if object.Kind() != '{' {
		return nil
	}
	in := jsontext.NewDecoder(bytes.NewReader(object))
	for _, err := in.ReadToken(); err == nil && in.PeekKind() == '"' && len(list) < most; {
		var m member
		name, _ := in.ReadToken()
		m.Name = name.String()
		if m.Raw, err = in.ReadValue(); err == nil {
			m.Raw = m.Raw.Clone()
			list = append(list, m)
		}
	}
	return list
}

// arguments lists a call's arguments, marking how they differ from the original if there is one.
func arguments(now, original jsontext.Value) []member {
	list := members(now)
	if original == nil {
		return list
	}
	place := map[string]int{}
	for i := range list {
		place[list[i].Name], list[i].Added = i, true
	}
	for _, was := range members(original) {
		i, kept := place[was.Name]
		if !kept {
			was.Removed = true
			list = append(list, was)
		} else if list[i].Added = false; indent(was.Raw) != indent(list[i].Raw) {
			list[i].Was = &was
		}
	}
	return list
}

// gist sums a call's arguments up for a list.
func gist(object jsontext.Value) []member { return firstMembers(object, 4) }

// Brief returns the start of the value, on one line.
func (m member) Brief() string {
	return display.Clip(strings.Join(strings.Fields(display.Clip(m.Text(), 200)), " "), 60)
}

// indent formats JSON for reading. Numbers keep their digits, and text that was sent as escapes becomes legible.
func indent(value jsontext.Value) string {
	text, layout := value.Clone(), jsontext.WithIndent("  ")
	if len(text) > maxIndented {
		layout = jsontext.Multiline(false)
	}
	_ = text.Format(layout) // on failure it stays as it was
	return string(text)
}

// editable is [indent] with hidden characters as JSON's own escapes, so that they survive a form.
func editable(value jsontext.Value) string {
	var b strings.Builder
	for _, r := range indent(value) {
		if !hidden(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

func unixLines(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// A diffLine is one line of a preview. Kind is "" unless the preview is a unified diff.
type diffLine struct{ Kind, Text string }

func diffLines(text string) (lines []diffLine) {
	if strings.Count(text, "\n") > maxDiffLines {
		return []diffLine{{Text: text}}
	}
	inHunk := false
	for line := range strings.Lines(text) {
		l := diffLine{Text: strings.TrimSuffix(line, "\n")}
		switch {
		case strings.HasPrefix(line, "@@ -"):
			l.Kind, inHunk = "hunk", true
		case !inHunk && (strings.HasPrefix(line, "--- ") || strings.HasPrefix(line, "+++ ")):
			l.Kind = "file"
		case inHunk && line[0] == '+':
			l.Kind = "added"
		case inHunk && line[0] == '-':
			l.Kind = "removed"
		}
		lines = append(lines, l)
	}
	return lines
}
