package config

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/writ/writ/internal/rawjson"
)

// Rebase makes a config that came as JSON mean what it would in the place of current's
// file, so that its relative paths are the node's and not its sender's.
func (c *Config) Rebase(current *Config) {
	if c == nil || c.positions != nil {
		return
	}
	if relative, err := filepath.Rel(c.Dir(), c.Workspace); err == nil && filepath.IsAbs(c.Workspace) {
		if moved := current.Abs(relative); filepath.IsLocal(relative) || moved == current.Workspace {
			c.Workspace = moved
		}
	}
	c.Path = current.Path
}

// ReachesBeyond finds where c would take more of the machine that serves it than current does: a
// program outside the sandbox, a file outside the workspace, or a secret sent to a new place.
// Whoever may do that can read the store's key, and so is more than the policy's admin.
func (c *Config) ReachesBeyond(current *Config) Problems {
	const fix = "apply it on the server's own machine, or start serve with --trust-admins"
	held := map[string]bool{}
	current.reaches(func(_ Key, what string) { held[what] = true })
	r := &Report{Config: c}
	c.reaches(func(key Key, what string) {
		if !held[what] {
			r.Add(key, "this change reaches the server's programs, files, secrets or sign-in; %s", fix)
		}
	})
	kept := c.SecretFiles()
	for _, file := range current.SecretFiles() {
		if !slices.Contains(kept, file) {
			r.Add(Key(file), "this secret file would no longer be hidden from agents; %s", fix)
		}
	}
	return r.Problems
}

// reaches calls visit for each part of the config that reaches outside the policy, with a text that is equal only for an equal part.
func (c *Config) reaches(visit func(key Key, what string)) {
	always := func(key Key, kind string, part any) { visit(key, kind+string(rawjson.Marshal(part))) }
	ifSecret := func(key Key, kind string, part any) {
		if strings.Contains(string(rawjson.Marshal(part)), "${") {
			always(key, kind, part)
		}
	}
	always("identity", "identity", c.Identity)
	always("url", "url", c.URL)
	always("workspace", "workspace", c.Workspace)
	always("checkpoints", "checkpoints", c.Checkpoints)
	for name, m := range c.Models {
		ifSecret(Key("models").At(name), "model", Model{API: m.API, URL: m.URL, Key: m.Key, Headers: m.Headers})
	}
	for name, s := range c.Servers {
		key, way := Key("servers").At(name), Server{Command: s.Command, Env: s.Env, Dir: s.Dir, Sandbox: s.Sandbox, URL: s.URL, Auth: s.Auth}
		if ifSecret(key, "server", way); len(s.Command) > 0 || s.Auth.UsesTokens() {
			always(key, "server", way)
		}
		for pattern, t := range s.Tools {
			if t.Audience+t.Scope != "" {
				always(key.At("tools", pattern), "target at "+string(s.URL), s.Target(t))
			}
		}
	}
	for i, h := range c.Hooks {
		key, way := Key("hooks").At(i), Hook{URL: h.URL, Headers: h.Headers, Command: h.Command, Env: h.Env, Dir: h.Dir}
		if ifSecret(key, "hook", way); len(h.Command) > 0 {
			always(key, "hook", way)
		}
	}
	for i, channel := range c.Notify {
		channel.On = nil
		always(Key("notify").At(i), "channel", channel)
	}
	for name, a := range c.Agents {
		key := Key("agents").At(name)
		for i, mount := range a.Mounts {
			always(key.At("mounts", i), "mount", mount)
		}
		for i, host := range a.Hosts {
			ifSecret(key.At("hosts", i), "host", host)
		}
		for variable, value := range a.Env {
			ifSecret(key.At("env", variable), "variable", value)
		}
		for _, word := range a.Command { // an agent's sandbox shows its program and its script, wherever they are
			if !filepath.IsLocal(word) && word != "" || strings.HasPrefix(word, "~/") {
				always(key.At("command"), "program", word)
			}
		}
	}
}
