// Package detect finds credentials and personal data in text, by their shape.
// It is a net for accidents: text that has been encoded or split up gets through.
package detect

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A Detector finds one kind of data.
type Detector struct {
	// Kind is what the ledger and the mask call it.
	Kind string
	// shapes are tried in turn. Each is compiled when it is first needed.
	shapes []shape
}

type shape struct {
	// hint is a cheap test that spares most texts the pattern.
	hint    func(text string) bool
	pattern func() *regexp.Regexp
	// confirm returns how much of a match counts, or 0. When nil, all of it does.
	confirm func(match string) int
	// whole says that a match inside a longer word does not count.
	whole bool
}

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// Pattern returns a detector for the operator's own pattern, in RE2 syntax.
func Pattern(kind, pattern string) (*Detector, error) {
	compiled, err := regexp.Compile(pattern)
	return &Detector{kind, []shape{{hint: func(string) bool { return true }, pattern: func() *regexp.Regexp { return compiled }}}}, err
}

type hit struct {
	start, end int
	kind       string
}

func (d *Detector) find(text string, hits []hit) []hit {
	for _, s := range d.shapes {
		if !s.hint(text) {
			continue
		}
		for _, at := range s.pattern().FindAllStringIndex(text, -1) {
			start, end := at[0], at[1]
			if start < end && escaped(text, start+1) { // in JSON within the text, the n of \n starts no word
				start++
			}
			if s.confirm != nil {
				end = start + s.confirm(text[start:end])
			}
			if start < end && (!s.whole || standsAlone(text, start, end)) {
				hits = append(hits, hit{start, end, d.Kind})
			}
		}
	}
	return hits
}

// escaped reports whether what comes just before i is \n, \r or \t, spelled out.
func escaped(text string, i int) bool {
	return i >= 2 && text[i-2] == '\\' && strings.IndexByte("nrt", text[i-1]) >= 0
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isWord(c byte) bool  { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

// standsAlone keeps parts of hashes, UUIDs and decimals from counting.
func standsAlone(text string, start, end int) bool {
	joined := func(at, beyond int) bool {
		if at < 0 || at >= len(text) {
			return false
		}
		more := beyond >= 0 && beyond < len(text)
		return isWord(text[at]) || more && (text[at] == '-' && isWord(text[beyond]) || text[at] == '.' && isDigit(text[beyond]))
	}
	return (escaped(text, start) || !joined(start-1, start-2)) && !joined(end, end+1)
}

const maskStart = "[masked:"

var masks = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\[masked:[A-Za-z0-9_-]{1,64}\]`) })

// Mask replaces what the detectors find by [masked:KIND], and tells found of each.
// Masking the result again changes nothing, so text can pass a filter twice.
func Mask(text string, detectors []*Detector, found func(kind string)) string {
	// A mask can bring out a hit beside it, which had not stood alone. A chain of those is followed only so far.
	for range 4 {
		before := text
		if text = maskBetweenMasks(text, detectors, found); text == before {
			break
		}
	}
	return text
}

func maskBetweenMasks(text string, detectors []*Detector, found func(string)) string {
	if !strings.Contains(text, maskStart) {
		return mask(text, detectors, found)
	}
	var out strings.Builder
	done := 0
	for _, at := range masks().FindAllStringIndex(text, -1) {
		kind := text[at[0]+len(maskStart) : at[1]-1]
		if slices.ContainsFunc(builtin, named(kind)) || slices.ContainsFunc(detectors, named(kind)) { // any other could hide a value
			out.WriteString(mask(text[done:at[0]], detectors, found) + text[at[0]:at[1]])
			done = at[1]
		}
	}
	return out.String() + mask(text[done:], detectors, found)
}

func named(kind string) func(*Detector) bool { return func(d *Detector) bool { return d.Kind == kind } }

func mask(text string, detectors []*Detector, found func(string)) string {
	var hits []hit
	for _, d := range detectors {
		hits = d.find(text, hits)
	}
	if hits == nil {
		return text
	}
	slices.SortStableFunc(hits, func(a, b hit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	var out strings.Builder
	done := 0
	for _, h := range hits {
		if h.start >= done {
			out.WriteString(text[done:h.start] + maskStart + h.kind + "]")
		}
		if h.end > done {
			found(h.kind)
			done = h.end
		}
	}
	return out.String() + text[done:]
}
