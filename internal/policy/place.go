package policy

import (
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A Place is a path as some lists of file rules see it. In each list the first
// match decides, and the strictest list wins. The file tools, the judge of
// commands and the sandbox's mounts all ask a Place, so they cannot disagree.
// The zero Place denies.
type Place struct{ lists [][]trail }

// A trail is a pattern that has matched the path so far.
type trail struct {
	rule *fileRule
	// rest is the segments that are still to match.
	rest []string
}

type fileRule struct {
	operations []config.Operation
	verdict    action.Verdict
	// why is told to the agent.
	why string
}

func (r *fileRule) covers(op config.Operation) bool {
	return slices.Contains(r.operations, op) || op == config.Delete && slices.Contains(r.operations, config.Write)
}

// exactly returns the trail of an absolute pattern.
func (r *fileRule) exactly(pattern string) trail {
	if r.verdict != action.Allow { // some file systems ignore case
		pattern = strings.ToLower(pattern)
	}
	segments := strings.FieldsFunc(pattern, func(c rune) bool { return c == '/' })
	return trail{r, slices.CompactFunc(segments, func(a, b string) bool { return a == "**" && b == "**" })}
}

// Enter returns the place of a name in this folder.
func (p Place) Enter(name string) Place {
	lower := strings.ToLower(name)
	next := Place{make([][]trail, len(p.lists))}
	for i, list := range p.lists {
		kept := make([]trail, 0, len(list))
		keep := func(t trail) {
			for j := len(kept) - 1; j >= 0 && kept[j].rule == t.rule; j-- {
				if slices.Equal(kept[j].rest, t.rest) {
					return
				}
			}
			kept = append(kept, t)
		}
		for _, t := range list {
			rest := t.afterAny()
			if len(rest) < len(t.rest) {
				keep(t)
			}
			if t.matchesNext(name, lower) {
				keep(trail{t.rule, rest[1:]})
			}
		}
		next.lists[i] = kept
	}
	return next
}

// SinglesOut reports whether a pattern speaks of a name in this folder in particular.
// If none does, the verdicts on it are the usual ones of [Place.Below]. It costs much less than Enter.
func (p Place) SinglesOut(name string) bool {
	lower := strings.ToLower(name)
	for _, list := range p.lists {
		for _, t := range list {
			if t.matchesNext(name, lower) {
				return true
			}
		}
	}
	return false
}

// matchesNext reports whether a name matches the trail's next segment other than **.
func (t trail) matchesNext(name, lower string) bool {
	if t.rule.verdict != action.Allow {
		name = lower
	}
	rest := t.afterAny()
	return len(rest) > 0 && matchSegment(rest[0], name)
}

// afterAny returns the segments that are left once a leading ** has matched all that it will.
func (t trail) afterAny() []string {
	if len(t.rest) > 0 && t.rest[0] == "**" {
		return t.rest[1:]
	}
	return t.rest
}

const wildcards = `*?[{\`

func matchSegment(pattern, name string) bool {
	if c := pattern[0]; c != name[0] && strings.IndexByte(wildcards, c) < 0 {
		return false
	}
	return doublestar.MatchUnvalidated(pattern, name)
}

// At returns the place of a clean path under this folder.
func (p Place) At(path string) Place {
	for name := range strings.SplitSeq(path, "/") {
		if name != "" && name != "." {
			p = p.Enter(name)
		}
	}
	return p
}

// Verdict decides an operation on the path itself.
func (p Place) Verdict(op config.Operation) action.Verdict {
	if rule := p.decide(op); rule != nil {
		return rule.verdict
	}
	return action.Deny
}

// And returns the same path under the rules of both.
func (p Place) And(o Place) Place {
	if len(p.lists) == 0 || len(o.lists) == 0 {
		return Place{}
	}
	return Place{slices.Concat(p.lists, o.lists)}
}

// Refusal returns the refusal of an operation that a rule denies, or nil.
func (p Place) Refusal(op config.Operation, path string) error {
	if rule := p.decide(op); rule != nil && rule.verdict == action.Deny {
		return &action.Refusal{Rule: ByFiles, Reason: rule.why, Detail: path}
	}
	return nil
}

// decide returns the strictest of the lists' first matches, or nil if one list has none.
func (p Place) decide(op config.Operation) (strictest *fileRule) {
	for _, list := range p.lists {
		i := slices.IndexFunc(list, func(t trail) bool {
			return len(t.afterAny()) == 0 && t.rule.covers(op)
		})
		if i < 0 {
			return nil
		} else if strictest == nil || list[i].rule.verdict < strictest.verdict {
			strictest = list[i].rule
		}
	}
	return strictest
}

// A Range bounds the verdicts on all that is in a folder, at any depth.
type Range struct {
	// Usual is the verdict on a name that no pattern singles out.
	Least, Usual, Most action.Verdict
}

// Below bounds the verdicts of the operations on what is in this folder.
func (p Place) Below(ops ...config.Operation) Range {
	if len(p.lists) == 0 {
		return Range{}
	}
	all := Range{action.Allow, action.Allow, action.Allow}
	for _, op := range ops {
		for _, list := range p.lists {
			usual, most := action.Deny, action.Deny
			for _, t := range list {
				if len(t.rest) == 0 || !t.rule.covers(op) {
					continue
				}
				all.Least, most = min(all.Least, t.rule.verdict), max(most, t.rule.verdict)
				if t.rest[0] == "**" && (len(t.rest) == 1 || len(t.rest) == 2 && t.rest[1] == "*") {
					usual = t.rule.verdict
					break
				}
			}
			all = Range{min(all.Least, usual), min(all.Usual, usual), min(all.Most, most)}
		}
	}
	return all
}

// Unmatched reports whether an operation is refused only because no rule speaks of it.
func (p Place) Unmatched(op config.Operation) bool {
	spoken := func(list []trail) bool {
		rule := Place{[][]trail{list}}.decide(op)
		return rule != nil && rule.verdict != action.Allow
	}
	return p.decide(op) == nil && !slices.ContainsFunc(p.lists, spoken)
}
