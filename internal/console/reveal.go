package console

import (
	"strings"
	"unicode/utf8"

	"github.com/writ/writ/internal/display"
)

func hidden(r rune) bool {
	return (r < ' ' || r > '~') && r != '\n' && r != '\t' && display.Hidden(r)
}

// reveal writes every invisible or direction-changing character of a finished page as an
// escape, marked so that it differs from the same text typed out. Doing it here, and
// not value by value, leaves no template a way to forget. Text has been escaped by
// now, so every < and > is a template's own.
func reveal(html string) []byte {
	page := make([]byte, 0, len(html))
	inTag, textOnly := false, false
	for i := 0; i < len(html); {
		r, size := utf8.DecodeRuneInString(html[i:])
		if !hidden(r) {
			switch r {
			case '<':
				inTag, textOnly = true, holdsOnlyText(html[i+1:])
			case '>':
				inTag = false
			}
			page, i = utf8.AppendRune(page, r), i+size
			continue
		}
		run := html[i:]
		if end := strings.IndexFunc(run, func(r rune) bool { return !hidden(r) }); end >= 0 {
			run = run[:end]
		}
		escapes := display.Line(run)
		if !inTag && !textOnly {
			escapes = "<mark>" + escapes + "</mark>"
		}
		page, i = append(page, escapes...), i+len(run)
	}
	return page
}

func holdsOnlyText(tag string) bool {
	return strings.HasPrefix(tag, "title") || strings.HasPrefix(tag, "textarea") || strings.HasPrefix(tag, "option")
}
