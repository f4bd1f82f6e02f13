package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// A Position is a place in a file. Line is 0 where it is not known.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

// A Problem is one thing wrong with a config.
type Problem struct {
	Position
	Message string `json:"message"`
}

func (p Problem) String() string {
	if p.Line == 0 {
		return p.File + ": " + p.Message
	}
	return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
}

// Problems is everything wrong with a config, so that it can all be fixed at once.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Err returns the problems in file order, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	return ps.Sorted()
}

// Sorted returns the problems in file order, each once.
func (ps Problems) Sorted() Problems {
	slices.SortFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(ps)
}

// A Key is the path to a value in the config, such as agents.helper.tools.0.
type Key string

// At returns the key of a value inside k. Each part is a name or an index.
func (k Key) At(parts ...any) Key {
	for _, part := range parts {
		if k != "" {
			k += "."
		}
		k += Key(fmt.Sprint(part))
	}
	return k
}

// A Report collects problems, each placed at its line.
type Report struct {
	Config   *Config
	Problems Problems
}

// Add notes a problem with the value at key, or with its nearest ancestor that is in a file.
func (r *Report) Add(key Key, format string, args ...any) {
	at := Position{File: r.Config.Path}
	for k := string(key); k != ""; k = k[:max(0, strings.LastIndexByte(k, '.'))] {
		if p, ok := r.Config.positions[k]; ok {
			at = p
			break
		}
	}
	r.Problems = append(r.Problems, Problem{at, fmt.Sprintf("%s: %s", key, fmt.Sprintf(format, args...))})
}

// Known notes each pattern that matches none of the valid names.
func (r *Report) Known(key Key, kind string, valid []string, patterns ...string) {
	for i, p := range patterns {
		if !slices.ContainsFunc(valid, func(name string) bool { return Glob(p, name) || Glob(name, p) }) {
			at := key
			if _, listed := r.Config.positions[string(key.At(i))]; listed {
				at = key.At(i)
			}
			r.Add(at, "%s", Unknown(kind, p, valid))
		}
	}
}

// Unknown says that name is no known one of its kind, and offers the nearest valid name.
func Unknown(kind, name string, valid []string) string {
	if len(valid) == 0 {
		return fmt.Sprintf("unknown %s %q; none is defined", kind, name)
	}
	short := strings.ToLower(name[:min(len(name), 200)])
	nearest := slices.MinFunc(valid, func(a, b string) int {
		return cmp.Or(levenshtein.ComputeDistance(short, a)-levenshtein.ComputeDistance(short, b), cmp.Compare(a, b))
	})
	return fmt.Sprintf("unknown %s %q; did you mean %q?", kind, name, nearest)
}
