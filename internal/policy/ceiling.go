package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
)

// InForce returns an agent's autonomy: the lower of the file's and its ceiling.
func (b Bench) InForce(agent string) (action.Autonomy, bool) {
	if b.Policy == nil {
		return "", false
	}
	a, ok := b.Policy.Config.Agents[agent]
	return a.Autonomy.Min(cmp.Or(b.Ceilings[agent], action.Trusted)), ok
}

// A CeilingChange is what applying a policy does to one agent's ceiling.
type CeilingChange struct {
	Agent string          `json:"agent"`
	From  action.Autonomy `json:"from"`
	To    action.Autonomy `json:"to"`
	Why   string          `json:"why"`
}

// After returns the bench once next is applied. An agent with promotion
// thresholds gets a ceiling at the level that it has. It loses a level when it
// becomes another agent than the one that earned it.
func (b Bench) After(next *Policy) (Bench, []CeilingChange) {
	var changes []CeilingChange
	for _, name := range config.Names(next.Config.Agents) {
		agent := next.Config.Agents[name]
		level, existed := b.InForce(name)
		_, capped := b.Ceilings[name]
		// Taking the thresholds out in the same edit is no way round them.
		if agent.Promotion == nil && (!existed || b.Policy.Config.Agents[name].Promotion == nil) {
			continue
		}
		if !existed {
			level = agent.Autonomy.Min(cmp.Or(b.Ceilings[name], action.Trusted))
		} else if changed := b.Policy.differences(next, name); changed != "" && level != action.Shadowed {
			changes = append(changes, CeilingChange{name, level, level.Step(-1), "its " + changed + " changed"})
			continue
		}
		if !capped {
			changes = append(changes, CeilingChange{name, level, level.Min(agent.Autonomy), "promotion thresholds were first applied"})
		}
	}
	after := b
	after.Policy, after.Ceilings = next, map[string]action.Autonomy{}
	maps.Copy(after.Ceilings, b.Ceilings)
	for _, c := range changes {
		after.Ceilings[c.Agent] = c.To
	}
	return after, changes
}

// differences names what makes an agent another one under next, or "".
func (p *Policy) differences(next *Policy, name string) string {
	was, is := p.makeup(name, p), next.makeup(name, p)
	var changed []string
	for _, part := range config.Names(was) {
		if was[part] != is[part] {
			changed = append(changed, part)
		}
	}
	return strings.Join(changed, " and ")
}

// makeup describes the parts of an agent on which its record rests. Tools count
// only of servers that seen has reached, so that one coming up late changes nothing.
func (p *Policy) makeup(name string, seen *Policy) map[string]string {
	agent := p.Config.Agents[name]
	scene, models, versions := map[string]string{}, map[string][3]string{}, map[string]string{}
	maps.Copy(scene, p.Config.Scene)
	maps.Copy(scene, agent.Scene)
	for key, m := range p.Config.Models {
		if slices.ContainsFunc(agent.Models, func(grant string) bool { return config.Glob(grant, key) || config.Glob(key, grant) }) {
			models[key] = [3]string{string(m.API), string(m.URL), m.Model}
		}
	}
	for _, t := range p.Tools() {
		if _, reached := seen.Catalogs[t.Server]; (reached || t.Local) && config.AnyGlob(agent.Tools, t.Name) {
			versions[t.Name] = t.Version
		}
	}
	grants := agent.Grants
	grants.Models, grants.Limits = nil, config.RunLimits{}
	return map[string]string{
		"command": encode(agent.Command), "model": encode(agent.Models) + encode(models), "tools": encode(grants) + encode(versions), "scene": encode(scene),
	}
}

func encode[T any](v T) string { return string(rawjson.Marshal(v)) }
