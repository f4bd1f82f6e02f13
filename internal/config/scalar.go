package config

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// A Duration is written as in Go ("90s", "1h30m"), or in days ("7d").
type Duration time.Duration

// Seconds returns n seconds.
func Seconds(n int) Duration { return Duration(time.Duration(n) * time.Second) }

// ParseDuration reads a duration that is not negative.
func ParseDuration(text string) (time.Duration, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("expected a duration with a unit, such as 30s, 5m, 8h or 7d")
	}
	return d, nil
}

// UnmarshalText reads a duration.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// MarshalText writes the duration.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// String drops the zero parts that Go prints: 8h, not 8h0m0s.
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Time returns d as a time.Duration.
func (d Duration) Time() time.Duration { return time.Duration(d) }

// A Window is how long a charge counts: "day", a sliding duration, or "" for ever.
type Window string

// Day is the UTC calendar day.
const Day Window = "day"

// UnmarshalText reads a window, and spells equal durations the same way.
func (w *Window) UnmarshalText(text []byte) error {
	if *w = Window(text); *w == Day {
		return nil
	}
	d, err := ParseDuration(string(text))
	if err != nil || d == 0 {
		return errors.New("expected day, or a duration such as 1m or 24h")
	}
	*w = Window(Duration(d).String())
	return nil
}

// End returns when a charge made at now stops counting, or zero for never.
func (w Window) End(now time.Time) time.Time {
	switch w {
	case "":
		return time.Time{}
	case Day:
		return now.UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)
	default:
		d, _ := ParseDuration(string(w)) // checked when it was read
		return now.Add(d)
	}
}

// Glob reports whether name matches pattern, in which * is any text.
func Glob(pattern, name string) bool {
	prefix, pattern, wild := strings.Cut(pattern, "*")
	if !wild {
		return name == prefix
	}
	name, ok := strings.CutPrefix(name, prefix)
	for ok {
		var part string
		if part, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(name, part)
		}
		_, name, ok = strings.Cut(name, part)
	}
	return false
}

// AnyGlob reports whether name matches one of the patterns.
func AnyGlob(patterns []string, name string) bool {
	for _, p := range patterns {
		if Glob(p, name) {
			return true
		}
	}
	return false
}
