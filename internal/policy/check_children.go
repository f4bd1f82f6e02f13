package policy

import (
	"slices"
	"strings"

	"github.com/writ/writ/internal/config"
)

// inheritance warns of the grants that an agent could never use as a child, since no parent has them to pass on.
func (c *checker) inheritance(name string, child config.Agent) {
	var parents []string
	var passed config.Grants
	for _, parent := range config.Names(c.Config.Agents) {
		if g := c.Config.Agents[parent].Grants; config.AnyGlob(g.Spawn, name) && parent != name {
			parents = append(parents, parent)
			passed = config.Grants{Tools: slices.Concat(passed.Tools, g.Tools), Models: slices.Concat(passed.Models, g.Models),
				Spawn: slices.Concat(passed.Spawn, g.Spawn), Subscribe: slices.Concat(passed.Subscribe, g.Subscribe), Publish: slices.Concat(passed.Publish, g.Publish),
				Files: slices.Concat(passed.Files, g.Files), Exec: slices.Concat(passed.Exec, g.Exec), Hosts: slices.Concat(passed.Hosts, g.Hosts)}
		}
	}
	if len(parents) == 0 {
		return
	}
	theirs := grantPatterns(passed)
	for kind, patterns := range grantPatterns(child.Grants) {
		usable := shared(slices.Clone(patterns), theirs[kind])
		if lost := slices.DeleteFunc(patterns, func(pattern string) bool { return slices.Contains(usable, pattern) }); len(lost) > 0 {
			c.warnings.Add(config.Key("agents").At(name, kind), "as a child, %s cannot use %s, since %s cannot; a child never has more than its parent",
				name, strings.Join(slices.Compact(lost), ", "), strings.Join(parents, " and "))
		}
	}
}

// grantPatterns reduces grants to patterns, by their key. They are coarse for files and
// commands, so that grants with no pattern in common surely have nothing else in common.
func grantPatterns(g config.Grants) map[string][]string {
	patterns := map[string][]string{"tools": slices.Clone(g.Tools), "models": slices.Clone(g.Models), "spawn": slices.Clone(g.Spawn),
		"subscribe": slices.Clone(g.Subscribe), "publish": slices.Clone(g.Publish)}
	for _, rule := range g.Files {
		for _, operation := range rule.Operations {
			if rule.Mode != config.Deny && operation != config.Delete {
				patterns["files"] = append(patterns["files"], string(operation))
			}
		}
	}
	for _, entry := range g.Exec {
		if program, _, _ := strings.Cut(entry.Command, " "); entry.Mode != config.Deny {
			patterns["exec"] = append(patterns["exec"], program)
		}
	}
	for _, h := range g.Hosts {
		patterns["hosts"] = append(patterns["hosts"], h.Host)
	}
	return patterns
}
