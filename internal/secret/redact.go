package secret

import (
	"bytes"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/writ/writ/internal/rawjson"
)

// minLength keeps values such as "1" or "true" from being redacted out of every result.
const minLength = 6

// A redactor takes the values that it has learnt out of texts.
type redactor struct {
	mu sync.RWMutex // guards the rest
	// known says when each value may be forgotten, or has the zero time for never.
	known     map[string]time.Time
	spellings finder
	// kept is how many values were left when the expired ones were last forgotten.
	kept int
}

// Learn makes a value redacted until the given time at least, or for good if that is zero.
func (r *redactor) Learn(value string, until time.Time) {
	if len(value) < minLength {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.known == nil {
		r.known = map[string]time.Time{}
	}
	switch old, known := r.known[value]; {
	case !known:
		r.forgetExpired()
		r.known[value] = until
		r.spell(value)
	case !old.IsZero() && (until.IsZero() || until.After(old)):
		r.known[value] = until
	}
}

// forgetExpired works only when the values have doubled, so that learning one takes the same time on average.
func (r *redactor) forgetExpired() {
	if len(r.known) < 2*r.kept+64 {
		return
	}
	now, before := time.Now(), len(r.known)
	maps.DeleteFunc(r.known, func(_ string, until time.Time) bool { return !until.IsZero() && now.After(until) })
	if r.kept = len(r.known); r.kept == before {
		return
	}
	r.spellings = finder{}
	for value := range r.known {
		r.spell(value)
	}
}

func (r *redactor) spell(value string) {
	// A tool's text is often JSON itself, and so is escaped twice.
	forms := []string{value, escaped(value), escaped(escaped(value)), url.QueryEscape(value), base64.RawStdEncoding.EncodeToString([]byte(value))}
	for offset := range 3 {
		if form := inBase64(value, offset); len(form) >= indexable { // a shorter one would slow every search
			forms = append(forms, form)
		}
	}
	slices.Sort(forms)
	for _, form := range slices.Compact(forms) {
		r.spellings.add([]byte(form))
	}
}

func escaped(value string) string {
	quoted := rawjson.Quote(value)
	return string(quoted[1 : len(quoted)-1])
}

// inBase64 returns the letters that depend on value alone, where it starts so many bytes into a longer text.
func inBase64(value string, offset int) string {
	const bitsPerLetter = 6
	encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), value...))
	return encoded[(8*offset+bitsPerLetter-1)/bitsPerLetter : 8*(offset+len(value))/bitsPerLetter]
}

// find returns where a text has secrets, and whether any is known at all.
func (r *redactor) find(text []byte) (found []span, anyKnown bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.spellings.find(text), !r.spellings.empty()
}

// Redact replaces every known secret in text. Secrets that overlap are replaced as one.
func (r *redactor) Redact(text string) string {
	if len(text) < minLength {
		return text
	}
	found, _ := r.find([]byte(text))
	if len(found) == 0 {
		return text
	}
	slices.SortFunc(found, func(a, b span) int { return a.start - b.start })
	var clean strings.Builder
	done := 0
	for _, s := range found {
		if s.start >= done {
			clean.WriteString(text[done:s.start])
			clean.WriteString(Redacted)
		}
		done = max(done, s.end)
	}
	clean.WriteString(text[done:])
	return clean.String()
}

// RedactJSON replaces every known secret in a JSON value, however it is escaped,
// and returns raw itself if there is none. Anything but JSON is redacted as text.
func (r *redactor) RedactJSON(raw []byte) []byte {
	found, anyKnown := r.find(raw)
	if !anyKnown || len(found) == 0 && !hasOptionalEscapes(raw) {
		return raw
	}
	clean, err := rawjson.Rewrite(raw, func(_, text string) string { return r.Redact(text) })
	if err != nil {
		return []byte(r.Redact(string(raw)))
	}
	return clean
}

// hasOptionalEscapes reports whether JSON may spell a string in another way than writ would.
func hasOptionalEscapes(raw []byte) bool {
	return bytes.Contains(raw, []byte(`\u`)) || bytes.Contains(raw, []byte(`\/`))
}
