package policy

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A Direction says which way a change goes.
type Direction string

// The directions. Whatever cannot be shown to narrow counts as widening.
const (
	Widens  Direction = "widens"
	Narrows Direction = "narrows"
	Neither Direction = "neither"
)

// A Change is one difference between two policies.
type Change struct {
	Direction Direction `json:"direction"`
	Key       string    `json:"key"`
	What      string    `json:"what"`
	// Agents are patterns for those that it bears on. None means all.
	Agents []string `json:"agents,omitzero"`
}

type comparer struct {
	was, is *Policy
	changes []Change
	// agents is whom the changes now being found bear on.
	agents []string
}

// Compare lists how next differs from p.
func (p *Policy) Compare(next *Policy) []Change {
	c := &comparer{was: p, is: next}
	was, is := p.Config, next.Config
	pairUp(was.Roles, is.Roles, c.role)
	pairUp(was.Agents, is.Agents, c.agent)
	pairUp(byName(was.Rules, func(r config.Rule) string { return r.Name }), byName(is.Rules, func(r config.Rule) string { return r.Name }), c.rule)
	pairUp(byName(was.Limits, func(l config.Limit) string { return l.Name }), byName(is.Limits, func(l config.Limit) string { return l.Name }), c.limit)
	c.agents = nil
	guards(c, "hooks", byName(was.Hooks, func(h config.Hook) string { return h.Name }), byName(is.Hooks, func(h config.Hook) string { return h.Name }))
	guards(c, "filters", byName(was.Filters, func(f config.Filter) string { return f.Name }), byName(is.Filters, func(f config.Filter) string { return f.Name }))
	guards(c, "contracts", was.Contracts, is.Contracts)
	means(c, "models", was.Models, is.Models)
	means(c, "workflows", was.Workflows, is.Workflows)
	means(c, "servers", withoutTools(was.Servers), withoutTools(is.Servers))
	pairUp(p.tools, next.tools, c.tool)
	c.fields("", reflect.ValueOf(*was), reflect.ValueOf(*is), func(name string) Direction {
		switch name {
		case "url", "notify", "evidence", "checkpoints":
			return Neither
		case "roles", "agents", "rules", "limits", "hooks", "filters", "contracts", "models", "workflows", "servers", "tools":
			return ""
		}
		return Widens
	})
	return c.changes
}

func (c *comparer) add(d Direction, key config.Key, format string, args ...any) {
	c.changes = append(c.changes, Change{d, string(key), fmt.Sprintf(format, args...), c.agents})
}

func widensIf(widens bool) Direction {
	if widens {
		return Widens
	}
	return Narrows
}

func byName[T any](list []T, name func(T) string) map[string]T {
	named := map[string]T{}
	for _, item := range list {
		named[name(item)] = item
	}
	return named
}

// pairUp calls compare for each name in either map, with nil for the side that lacks it.
func pairUp[T any](was, is map[string]T, compare func(name string, was, is *T)) {
	side := func(m map[string]T, name string) *T {
		if v, ok := m[name]; ok {
			return &v
		}
		return nil
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(config.Names(was), config.Names(is)...)))) {
		compare(name, side(was, name), side(is, name))
	}
}

// presence notes something that was added or removed, and reports whether it is on both sides.
func presence[T any](c *comparer, key config.Key, was, is *T, grants bool) bool {
	if was == nil {
		c.add(widensIf(grants), key, "added")
	} else if is == nil {
		c.add(widensIf(!grants), key, "removed")
	}
	return was != nil && is != nil
}

// guards compares things that only ever refuse, and means things that give agents somewhere to go.
func guards[T any](c *comparer, key config.Key, was, is map[string]T) {
	entries(c, key, was, is, false)
}
func means[T any](c *comparer, key config.Key, was, is map[string]T) { entries(c, key, was, is, true) }

func entries[T any](c *comparer, key config.Key, was, is map[string]T, grants bool) {
	pairUp(was, is, func(name string, was, is *T) {
		if presence(c, key.At(name), was, is, grants) {
			c.fields(key.At(name), reflect.ValueOf(*was), reflect.ValueOf(*is), func(string) Direction { return Widens })
		}
	})
}

func withoutTools(servers map[string]config.Server) map[string]config.Server {
	bare := map[string]config.Server{}
	for name, s := range servers {
		s.Tools = nil
		bare[name] = s
	}
	return bare
}

// fields notes each field of a struct that differs, unless its direction is "".
func (c *comparer) fields(key config.Key, was, is reflect.Value, direction func(name string) Direction) {
	for _, f := range config.Fields(was.Type()) {
		a, b := encode(was.FieldByIndex(f.Index).Interface()), encode(is.FieldByIndex(f.Index).Interface())
		if d := direction(f.Name); a != b && d != "" {
			c.add(d, key.At(f.Name), "%s, was %s", b, a)
		}
	}
}

func (c *comparer) patterns(key config.Key, was, is []string) {
	for _, p := range is {
		if !config.AnyGlob(was, p) {
			c.add(Widens, key, "gains %s", p)
		}
	}
	for _, p := range was {
		if !config.AnyGlob(is, p) {
			c.add(Narrows, key, "loses %s", p)
		}
	}
}

func (c *comparer) role(name string, was, is *[]string) {
	before := len(c.changes)
	c.patterns(config.Key("roles").At(name), *orZero(was), *orZero(is))
	// Leaving a role also leaves the restrictions that are on it.
	restricts := slices.ContainsFunc(c.was.rules, func(r *rule) bool { return r.Effect != config.Allow && slices.Contains(r.Roles, name) }) ||
		slices.ContainsFunc(c.was.limits, func(l *limit) bool { return slices.Contains(l.Roles, name) }) ||
		slices.ContainsFunc(c.was.hooks, func(h *hook) bool { return slices.Contains(h.Roles, name) })
	for i := before; restricts && i < len(c.changes); i++ {
		c.changes[i].Direction = Widens
	}
}

func orZero[T any](v *T) *T {
	if v == nil {
		return new(T)
	}
	return v
}

func (c *comparer) agent(name string, was, is *config.Agent) {
	key := config.Key("agents").At(name)
	if c.agents = []string{name}; !presence(c, key, was, is, true) {
		return
	}
	a, b := reflect.ValueOf(*was), reflect.ValueOf(*is)
	c.fields(key, a, b, func(field string) Direction {
		switch field {
		case "autonomy":
			return widensIf(is.Autonomy.Rank() > was.Autonomy.Rank())
		case "promotion":
			return widensIf(was.Promotion != nil)
		case "files":
			return firstMatch(was.Files, is.Files, func(r config.FileRule) config.Effect { return r.Mode })
		case "exec":
			return firstMatch(was.Exec, is.Exec, func(e config.ExecEntry) config.Effect { return e.Mode })
		case "hosts":
			return firstMatch(was.Hosts, is.Hosts, func(config.Host) config.Effect { return config.Allow })
		case "command", "env", "scene", "mounts":
			return Widens
		case "limits":
			return widensIf(!tighter(reflect.ValueOf(was.Limits), reflect.ValueOf(is.Limits)))
		}
		return ""
	})
	for _, f := range config.Fields(a.Type()) {
		if before, ok := a.FieldByIndex(f.Index).Interface().([]string); ok && f.Name != "command" {
			c.patterns(key.At(f.Name), before, b.FieldByIndex(f.Index).Interface().([]string))
		}
	}
}

// firstMatch compares ordered entries. They narrow if the only changes are entries that allow taken out, and entries that deny put in.
func firstMatch[T any](was, is []T, mode func(T) config.Effect) Direction {
	for len(was) > 0 || len(is) > 0 {
		switch {
		case len(was) > 0 && len(is) > 0 && encode(was[0]) == encode(is[0]):
			was, is = was[1:], is[1:]
		case len(is) > 0 && mode(is[0]) == config.Deny:
			is = is[1:]
		case len(was) > 0 && mode(was[0]) == config.Allow:
			was = was[1:]
		default:
			return Widens
		}
	}
	return Narrows
}

// tighter reports whether no limit is higher than before. One that is absent is none at all.
func tighter(was, is reflect.Value) bool {
	switch amount, isAmount := was.Interface().(action.Amount); {
	case isAmount:
		return !is.Interface().(action.Amount).GreaterThan(amount.Decimal)
	case was.Kind() == reflect.Pointer:
		return was.IsNil() || !is.IsNil() && tighter(was.Elem(), is.Elem())
	case was.Kind() == reflect.Struct:
		return !slices.ContainsFunc(config.Fields(was.Type()), func(f config.Field) bool { return !tighter(was.FieldByIndex(f.Index), is.FieldByIndex(f.Index)) })
	case was.CanInt() && !was.IsZero() && !is.IsZero():
		return is.Int() <= was.Int()
	default: // zero stands for a default, which may be lower than what replaces it
		return reflect.DeepEqual(was.Interface(), is.Interface())
	}
}

func (c *comparer) rule(name string, was, is *config.Rule) {
	key := config.Key("rules").At(name)
	if c.agents = slices.Concat(orZero(was).Agents, orZero(is).Agents); was != nil && is != nil && (len(was.Agents) == 0 || len(is.Agents) == 0) {
		c.agents = nil
	}
	if !presence(c, key, was, is, cmp.Or(was, is).Effect == config.Allow) {
		return
	}
	c.fields(key, reflect.ValueOf(*was), reflect.ValueOf(*is), func(field string) Direction {
		switch field {
		case "reason":
			return Neither
		case "effect":
			return widensIf(is.Effect.Verdict() > was.Effect.Verdict())
		}
		return Widens
	})
}

func (c *comparer) limit(name string, was, is *config.Limit) {
	key := config.Key("limits").At(name)
	if c.agents = nil; presence(c, key, was, is, false) {
		c.fields(key, reflect.ValueOf(*was), reflect.ValueOf(*is), func(field string) Direction {
			return widensIf(field != "max" || is.Max.GreaterThan(was.Max.Decimal))
		})
	}
}

func (c *comparer) tool(name string, was, is **Tool) {
	key := config.Key("tools").At(name)
	granted := slices.ContainsFunc(config.Names(c.is.Config.Agents), func(agent string) bool { return config.AnyGlob(c.is.Config.Agents[agent].Tools, name) })
	if was == nil && !granted || !presence(c, key, was, is, true) {
		return
	}
	a, b := *was, *is
	if a.Version != b.Version {
		c.add(Widens, key, "its definition changed")
	}
	c.fields(key, reflect.ValueOf(a.ToolSettings), reflect.ValueOf(b.ToolSettings), func(field string) Direction {
		switch field {
		case "owner", "timeout":
			return Neither
		case "risk": // a higher risk may also free the tool of a restriction, or end its labelling
			return widensIf(a.Risk.Max(b.Risk) != b.Risk || c.is.frees(a.Risk, b.Risk) || a.Risk == action.Sensitive)
		case "roles":
			return widensIf(len(a.Roles) > 0 && (len(b.Roles) == 0 || slices.ContainsFunc(b.Roles, func(role string) bool { return !slices.Contains(a.Roles, role) })))
		}
		return Widens
	})
}

// frees reports whether a change of risk brings a tool under an allow rule, or out from under another rule, a limit or a hook.
func (p *Policy) frees(from, to action.Risk) bool {
	leaves := func(m matcher) bool { return m.coversRisk(from) && !m.coversRisk(to) }
	freedBy := func(r *rule) bool {
		if r.Effect == config.Allow {
			return !r.coversRisk(from) && r.coversRisk(to)
		}
		return leaves(r.matcher)
	}
	return slices.ContainsFunc(p.rules, freedBy) ||
		slices.ContainsFunc(p.limits, func(l *limit) bool { return leaves(l.matcher) }) ||
		slices.ContainsFunc(p.hooks, func(h *hook) bool { return leaves(h.matcher) })
}
