// Package policy turns an action and a mandate into a decision and its reasons.
// It does no I/O, so the gate, `writ explain`, policy tests and replay all reach
// their verdicts through the same code.
//
// Compile a [Source] with [New], draw up a mandate with [Bench.Draw], and ask
// a [Judge] to decide. Whatever cannot be understood or evaluated is denied.
package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/rawjson"
)

// A Source is all that a policy version is made of.
type Source struct {
	Config *config.Config `json:"config"`
	// Catalogs holds each server's accepted tools. A server that has never been reached has none.
	Catalogs map[string]Catalog `json:"catalogs,omitempty"`
}

// A Catalog is what one server offers.
type Catalog struct {
	// Version is the name and version that the server gives itself.
	Version string `json:"version"`
	// Tools are the definitions, as the server sent them.
	Tools []jsontext.Value `json:"tools"`
}

// A Policy is one compiled version. It never changes.
type Policy struct {
	Source
	// Version is the hash of the source.
	Version string
	// LeftOut says why each of a server's tools that cannot be offered is not.
	LeftOut []string

	tools     map[string]*Tool
	sorted    []*Tool
	rules     []*rule
	limits    []*limit
	hooks     []*hook
	filters   []*filter
	contracts map[string]*Contract
}

type rule struct {
	matcher
	*config.Rule
}

type hook struct {
	matcher
	*config.Hook
}

// New compiles a source. Expressions and schemas are compiled when first
// needed, so that a large policy starts quickly; [Policy.Check] tries them all.
func New(src Source) *Policy {
	p := &Policy{Source: src, Version: hash(rawjson.Marshal(src)), contracts: map[string]*Contract{}}
	c := src.Config
	for i := range c.Rules {
		p.rules = append(p.rules, &rule{newMatcher(&c.Rules[i].Match), &c.Rules[i]})
	}
	// Sorted, so that the file's order cannot even change which rule is named.
	slices.SortFunc(p.rules, func(a, b *rule) int { return cmp.Compare(a.Name, b.Name) })
	for i := range c.Limits {
		p.limits = append(p.limits, newLimit(&c.Limits[i]))
	}
	for i := range c.Hooks {
		p.hooks = append(p.hooks, &hook{newMatcher(&c.Hooks[i].Match), &c.Hooks[i]})
	}
	for i := range c.Filters {
		p.filters = append(p.filters, newFilter(&c.Filters[i]))
	}
	for tool, contract := range c.Contracts {
		p.contracts[tool] = newContract(contract)
	}
	p.register()
	return p
}

// Parse compiles a source from its stored JSON. The stored bytes give the version.
func Parse(stored []byte) (*Policy, error) {
	var src Source
	if err := json.Unmarshal(stored, &src, json.RejectUnknownMembers(true)); err != nil || src.Config == nil {
		return nil, fmt.Errorf("the stored policy is damaged, or from a newer writ: %w", err)
	}
	p := New(src)
	p.Version = hash(stored)
	return p, nil
}

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}

// Roles lists the roles that a person has. Whoever opened the store is its admin.
func (p *Policy) Roles(actor identity.Actor) []string {
	var roles []string
	for role, members := range p.Config.Roles {
		if actor.Among(members) {
			roles = append(roles, role)
		}
	}
	if actor.Method == identity.OS {
		roles = append(roles, config.Admin)
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

// Agent returns an agent by name. A workflow is an agent that may only start its steps.
func (p *Policy) Agent(name string) (config.Agent, bool) {
	w, ok := p.Config.Workflows[name]
	if !ok {
		a, ok := p.Config.Agents[name]
		return a, ok
	}
	a := config.Agent{Roles: w.Roles, Scene: w.Scene, Autonomy: action.Trusted, Grants: config.Grants{Limits: w.Limits}}
	for _, step := range w.Steps {
		a.Spawn = append(a.Spawn, step.Agent)
	}
	return a, true
}

// Model returns the model that serves a name: the one of that name, or else the
// longest glob that matches.
func (p *Policy) Model(name string) (key string, model config.Model, ok bool) {
	if model, ok = p.Config.Models[name]; ok {
		return name, model, true
	}
	for pattern, m := range p.Config.Models {
		if config.Glob(pattern, name) && (!ok || moreSpecific(pattern, key) > 0) {
			key, model, ok = pattern, m, true
		}
	}
	return key, model, ok
}

// moreSpecific orders globs: exact names last, then longer ones.
func moreSpecific(a, b string) int {
	exact := func(pattern string) int { return 1 - min(1, strings.Count(pattern, "*")) }
	return cmp.Or(exact(a)-exact(b), len(a)-len(b), cmp.Compare(a, b))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}
