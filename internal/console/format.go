package console

import (
	"fmt"
	"html/template"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/display"
)

// functions are those that templates may call. None returns markup, so nothing escapes escaping.
func functions() template.FuncMap {
	return template.FuncMap{
		"static":    func(name string) string { return "/static/" + name + "?v=" + staticVersion() },
		"segment":   url.PathEscape,
		"join":      strings.Join,
		"clip":      func(n int, text string) string { return display.Clip(text, n) },
		"count":     func(n int, noun string) string { return display.Count(n, noun) },
		"version":   display.Version,
		"spend":     func(u action.Usage) string { return audit.Spend(&u) },
		"stamp":     func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"took":      func(from, to time.Time) string { return duration(to.Sub(from)) },
		"relative":  relative,
		"number":    number,
		"dollars":   dollars,
		"short":     shortID,
		"sentence":  sentence,
		"codeSpans": codeSpans,
		"tone":      func(word any) string { return tone(fmt.Sprint(word)) },
		"indent":    indent,
		"arguments": arguments,
		"members":   members,
		"gist":      gist,
		"story":     story,
		"diffLines": diffLines,
	}
}

// tone gives the colour of a state, outcome, verdict or risk.
func tone(word string) string {
	switch word {
	case "ok", "succeeded", "executed", "approved", "approve", "allow", "accepted", "undone", "already undone", "narrows":
		return "good"
	case "waiting", "held", "ask", "proposal", "unknown", "unreported", "destructive", "sensitive", "changed", "new", "widens", "needs a person", "open":
		return "warn"
	case "failed", "refused", "rejected", "reject", "deny", "stopped", "revoked", "lost", "critical", "removed", "left out":
		return "bad"
	case "running", "in flight", "responded", "respond", "edit", "write", "to undo":
		return "info"
	default:
		return "plain"
	}
}

// duration gives the two largest units.
func duration(d time.Duration) string {
	s := int64(d.Round(time.Second).Seconds())
	pair := func(large int64, unit string, small int64, next string) string {
		return strings.TrimSuffix(fmt.Sprintf("%d %s %d %s", large, unit, small, next), " 0 "+next)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case s < 60:
		return fmt.Sprintf("%d s", s)
	case s < 3600:
		return pair(s/60, "min", s%60, "s")
	case s < 48*3600:
		return pair(s/3600, "h", s%3600/60, "min")
	default:
		return pair(s/86400, "d", s%86400/3600, "h")
	}
}

// relative is what a page says until its script takes over.
func relative(t time.Time) string {
	if left := time.Until(t); left > 0 {
		return "in " + duration(left)
	}
	return duration(time.Since(t)) + " ago"
}

// number groups digits by threes.
func number(n int64) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

// dollars rounds up, so that something never shows as nothing.
func dollars(d decimal.Decimal) string {
	if d.IsPositive() && d.LessThan(decimal.New(1, -1)) {
		return "$" + d.RoundUp(4).StringFixed(4)
	}
	cents := d.RoundUp(2).Shift(2).IntPart()
	return fmt.Sprintf("$%s.%02d", number(cents/100), cents%100)
}

// shortID is enough of an id for any command.
func shortID(id string) string { return id[:min(len(id), strings.Index(id, "-")+9)] }

// sentence starts one of writ's own messages with a capital, unless it starts with a name.
func sentence(text string) string {
	first, _, _ := strings.Cut(text, " ")
	if text == "" || strings.ContainsAny(first, "-_@.") {
		return text
	}
	r, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(r)) + text[size:]
}

// A span is a part of a message. Code stood between backticks.
type span struct {
	Text string
	Code bool
}

func codeSpans(text string) (spans []span) {
	if strings.Count(text, "`")%2 != 0 {
		return []span{{Text: text}}
	}
	for i, part := range strings.Split(text, "`") {
		spans = append(spans, span{part, i%2 == 1})
	}
	return spans
}
