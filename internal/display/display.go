// Package display makes text from agents, servers and users safe to show.
package display

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Hidden reports whether a reader would not see r, or it would change how other text is shown.
func Hidden(r rune) bool {
	return r != ' ' && r != '\u3000' && (!unicode.IsPrint(r) || r == '\u2800' ||
		unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}

// Line shows text on one line, with every hidden character written as an escape.
func Line(text string) string { return escape(text, "") }

// Block is [Line], but keeps line breaks and tabs.
func Block(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, Hidden) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		switch {
		case !Hidden(r) || strings.ContainsRune(keep, r):
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case r > 0xFFFF:
			fmt.Fprintf(&b, `\U%08x`, r)
		default:
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return b.String()
}

// Clip shortens text to n characters.
func Clip(text string, n int) string {
	for i := range text {
		if n--; n < 0 {
			return text[:i] + "…"
		}
	}
	return text
}

// Count returns "1 event" or "2 events".
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Version shortens a hash to what people compare.
func Version(hash string) string { return hash[:min(len(hash), 6)] }
