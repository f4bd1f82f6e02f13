package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/rawjson"
)

// Why a mandate is not drawn up.
var (
	ErrUnknownAgent = errors.New("cannot start the run")
	ErrNotPermitted = errors.New("not permitted")
	ErrScene        = errors.New("the scene does not fit")
)

// An Application asks for a mandate.
type Application struct {
	Actor identity.Actor
	Agent string
	Scene map[string]string
	Basis mandate.Basis
	// Parent, if it is not the zero Mandate, is the run that delegates.
	Parent mandate.Mandate
	// Only lists the calls of a mandate for a proposal or an undo.
	Only []mandate.Permit
	// Hosted says that the agent's workspace is on its person's machine.
	Hosted bool
}

func mayStart(agent config.Agent, roles []string) bool {
	return slices.Contains(roles, config.Admin) || overlap(agent.Roles, roles)
}

// MayStart reports whether a person may start an agent or a workflow.
func (p *Policy) MayStart(actor identity.Actor, name string) bool {
	agent, ok := p.Agent(name)
	return ok && mayStart(agent, p.Roles(actor))
}

// Draw draws up the mandate that an application may have under the current policy.
func (b Bench) Draw(app Application, now time.Time) (mandate.Mandate, error) {
	p, child := b.Policy, app.Parent.Run() != ""
	agent, ok := p.Agent(app.Agent)
	if !ok {
		return mandate.Mandate{}, fmt.Errorf("%w: %s", ErrUnknownAgent, config.Unknown("agent", app.Agent, p.Config.AgentNames()))
	}
	if child {
		parent := app.Parent.Terms()
		app.Actor, app.Scene = parent.Actor, parent.Scene
	}
	terms := mandate.Terms{
		Run: action.NewID("r"), Actor: app.Actor, Roles: p.Roles(app.Actor), Agent: app.Agent, Scope: rawjson.Marshal(agent.Grants), Only: app.Only,
		Strength: agent.Autonomy, PolicyVersion: p.Version, Basis: app.Basis, Expires: now.Add(agent.Limits.Time.Time()), Hosted: app.Hosted,
	}
	if ceiling, ok := b.Ceilings[app.Agent]; ok {
		terms.Strength = terms.Strength.Min(ceiling)
	}
	if !child && app.Only == nil && !mayStart(agent, terms.Roles) {
		return mandate.Mandate{}, fmt.Errorf("%w: %s may not start %s, which is for the role %s", ErrNotPermitted,
			app.Actor.Name, app.Agent, strings.Join(append(slices.Clone(agent.Roles), config.Admin), " or "))
	}
	var err error
	if terms.Scene, err = p.scene(app, agent); err != nil {
		return mandate.Mandate{}, err
	}
	m := mandate.New(terms)
	if child {
		m = app.Parent.Delegate(terms)
	}
	return m, b.Judge(Standing{m, p}).checkScene()
}

// scene joins the pinned keys to those asked for. A child inherits, and may add, nothing.
func (p *Policy) scene(app Application, agent config.Agent) (map[string]string, error) {
	const maxKeys, maxLength = 32, 256
	scene := map[string]string{}
	maps.Copy(scene, p.Config.Scene)
	maps.Copy(scene, agent.Scene)
	if tenant := app.Actor.Tenant; tenant != "" {
		if pinned, ok := scene["tenant"]; ok && pinned != tenant {
			return nil, fmt.Errorf("%w: %s belongs to another tenant than %s", ErrNotPermitted, app.Agent, app.Actor.Name)
		}
		scene["tenant"] = tenant
	}
	for key, value := range app.Scene {
		if pinned, ok := scene[key]; ok && pinned != value {
			return nil, fmt.Errorf("%w: %s is pinned to %q for %s, and cannot be %q", ErrScene, key, pinned, app.Agent, value)
		}
		if key == "" || value == "" || len(key)+len(value) > maxLength || len(app.Scene) > maxKeys {
			return nil, fmt.Errorf("%w: it may have %d keys, each with a value, and up to %d bytes in a pair", ErrScene, maxKeys, maxLength)
		}
		scene[key] = value
	}
	if app.Parent.Run() != "" {
		for key, pinned := range agent.Scene {
			if app.Scene[key] != pinned {
				return nil, fmt.Errorf("%w: %s pins %s to %q, and a child has its parent's scene; pin it on the parent too", ErrScene, app.Agent, key, pinned)
			}
		}
	}
	return scene, nil
}

// checkScene refuses a run that lacks a scene key on which one of its deny rules,
// ask rules or limits depends. Leaving a key out must not be a way round them.
func (j *Judge) checkScene() error {
	s := j.seats[0]
	var errs []string
	check := func(kind string, m matcher, keys ...string) {
		fits, missing := m.fits(s)
		if !fits {
			return
		}
		for _, key := range append(keys, missing) {
			if _, has := s.terms.Scene[key]; !has && key != "" && s.reaches(j, m) {
				errs = append(errs, fmt.Sprintf("the %s %s depends on %s; pass --scene %s=VALUE, or pin it in the config", kind, m.match.Name, key, key))
			}
		}
	}
	for _, r := range s.policy.rules {
		if r.Effect != config.Allow {
			check("rule", r.matcher, r.when.sceneKeys()...)
		}
	}
	for _, l := range s.policy.limits {
		keys := slices.Concat(l.when.sceneKeys(), l.key.sceneKeys(), l.sum.sceneKeys())
		if l.Per == "tenant" {
			keys = append(keys, "tenant")
		}
		check("limit", l.matcher, keys...)
	}
	if len(errs) > 0 {
		return fmt.Errorf("%w: %s", ErrScene, strings.Join(slices.Compact(errs), "; "))
	}
	return nil
}

// reaches reports whether the matcher covers anything that the seat's agent is granted.
func (s *seat) reaches(j *Judge, m matcher) bool {
	if len(m.match.Tools)+len(m.match.Models) == 0 || len(m.match.Models) > 0 && len(s.agent.Models) > 0 {
		return true
	}
	return slices.ContainsFunc(s.policy.Tools(), func(t *Tool) bool {
		return m.covers(t.Door, t.Name) && s.grantTool(j, action.Action{Tool: t.Name}).Verdict != action.Deny
	})
}

// sceneKeys lists the scene keys that the expression reads.
func (e *expr) sceneKeys() []string {
	if e == nil || !strings.Contains(e.source, "scene") { // spares compiling the rest at every start
		return nil
	}
	p, err := e.compiled()
	if err != nil {
		return nil // it will refuse when it is evaluated
	}
	return slices.Clone(p.reads["scene"])
}
