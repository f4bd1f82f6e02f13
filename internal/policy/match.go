package policy

import (
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A matcher is a compiled config.Match. Its parts are tried at three moments:
// the run when a seat is made, the tool when it is first called, and the risk
// and condition at each call.
type matcher struct {
	match *config.Match
	when  *expr
}

func newMatcher(m *config.Match) matcher { return matcher{m, newExpr(m.When)} }

// fits reports whether the matcher can apply to the seat's run. A scene key that
// the run lacks is returned in missing, unless another part already rules it out.
func (m matcher) fits(s *seat) (fits bool, missing string) {
	if len(m.match.Roles) > 0 && !overlap(m.match.Roles, s.roles) ||
		len(m.match.Agents) > 0 && !config.AnyGlob(m.match.Agents, s.terms.Agent) {
		return false, ""
	}
	for key, wanted := range m.match.Scene {
		if value, ok := s.terms.Scene[key]; !ok {
			missing = max(missing, key)
		} else if !config.AnyGlob(wanted, value) {
			return false, ""
		}
	}
	return true, missing
}

// covers reports whether the matcher names the tool or model, or names none.
func (m matcher) covers(door action.Door, tool string) bool {
	if door == action.Model {
		return config.AnyGlob(m.match.Models, tool) || len(m.match.Models)+len(m.match.Tools) == 0
	}
	return config.AnyGlob(m.match.Tools, tool) || len(m.match.Models)+len(m.match.Tools) == 0
}

func (m matcher) coversRisk(risk action.Risk) bool {
	return len(m.match.Risk) == 0 || slices.Contains(m.match.Risk, risk)
}

// A bound matcher is one that fits a seat. If the run lacks a scene key that it
// depends on, it cannot be evaluated. Such a run does not start, so this happens
// only when a later policy brings the matcher in.
type bound[T any] struct {
	matcher
	entry   T
	missing string
}

// applies tries what is left: the risk and the condition.
func (b *bound[T]) applies(v *variables, risk action.Risk) (bool, error) {
	if !b.coversRisk(risk) {
		return false, nil
	}
	holds, err := b.when.holds(v)
	if holds && b.missing != "" {
		return false, missingKeyError(b.missing)
	}
	return holds, err
}

type missingKeyError string

func (key missingKeyError) Error() string { return "the run's scene has no " + string(key) }

// bind keeps the entries that fit the seat and cover the tool.
func bind[T interface{ self() matcher }](entries []T, s *seat, door action.Door, tool string) []bound[T] {
	var kept []bound[T]
	for _, entry := range entries {
		if m := entry.self(); m.covers(door, tool) {
			if fits, missing := m.fits(s); fits {
				kept = append(kept, bound[T]{m, entry, missing})
			}
		}
	}
	return kept
}

func (m matcher) self() matcher { return m }
