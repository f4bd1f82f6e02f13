package policy

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy/shell"
	"github.com/writ/writ/internal/sandbox"
)

// reach checks the files, mounts, commands and hosts that some grants give.
func (c *checker) reach(key config.Key, g config.Grants) {
	c.fileRules(key.At("files"), g)
	for i, m := range g.Mounts {
		switch at := rootOf(c.Config, m).At; {
		case !path.IsAbs(at):
			c.errors.Add(key.At("mounts", i), "at must be an absolute path")
		case slices.ContainsFunc([]string{Workspace, sandbox.Home, "/proc", "/dev", "/usr", "/run/writ", "/tmp"}, func(own string) bool { return sandbox.Within(own, at) }),
			sandbox.Within(at, "/proc"), sandbox.Within(at, "/dev"):
			c.errors.Add(key.At("mounts", i), "the sandbox needs %s for itself; give the mount another place with at", at)
		}
	}
	for i, e := range g.Exec {
		switch p, err := shell.ParsePattern(e.Command); {
		case err != nil:
			c.errors.Add(key.At("exec", i), "%v", err)
		case p.Everything() && e.Mode == config.Deny:
			c.errors.Add(key.At("exec", i), "a command that no entry names is refused already; remove this entry")
		case e.Mode == config.Allow && p.AllowsAnything():
			c.warnings.Add(key.At("exec", i), "%q lets the agent run any program; name the script, or write \"*\" if that is meant", e.Command)
		case e.Mode != config.Deny && !p.Possible():
			c.errors.Add(key.At("exec", i), "%q can never match, since wrappers and flags such as -C are seen through; name the command that is run", e.Command)
		}
	}
	for i, h := range g.Hosts {
		host, _, err := splitPort(h.Host)
		if _, notNetwork := netip.ParsePrefix(host); err == nil && notNetwork != nil && host != "*" {
			_, err = ParseTarget(strings.TrimPrefix(h.Host, "*."), 1)
		}
		switch a := h.Auth; {
		case err != nil:
			c.errors.Add(key.At("hosts", i), "expected a name, *.name, an address or a network, with an optional :port and no scheme or path")
		case a.Given() && strings.ContainsAny(host, "*/"):
			c.errors.Add(key.At("hosts", i, "auth"), "a credential is for one host; give that host its own entry")
		case a.Bearer != "" && a.Password != "", a.User != "" && a.Password == "":
			c.errors.Add(key.At("hosts", i, "auth"), "give either bearer, or user and password")
		}
	}
}

func (c *checker) serverSandbox(key config.Key, s *config.ServerSandbox) {
	if s == nil {
		return
	}
	c.reach(key, s.Grants())
	if slices.ContainsFunc(s.Files, func(r config.FileRule) bool { return r.Mode == config.Ask }) {
		c.errors.Add(key.At("files"), "a server cannot ask; write allow or deny")
	}
	if slices.ContainsFunc(s.Hosts, func(h config.Host) bool { return h.Auth.Given() }) {
		c.errors.Add(key.At("hosts"), "a server gets its credentials in env")
	}
}

func (c *checker) fileRules(key config.Key, g config.Grants) {
	roots := Roots(c.Config, g)
	var earlier listBuilder
	earlier.roots = roots
	for i, r := range g.Files {
		rule := &fileRule{operations: r.Operations, verdict: r.Mode.Verdict()}
		before := Place{[][]trail{slices.Clone(earlier.list)}}
		for n, pattern := range r.Paths {
			prefix, rest := SplitPattern(pattern)
			name := Named(roots, prefix)
			switch at := key.At(i, "paths", n); {
			case pattern == "" || slices.ContainsFunc(strings.Split(pattern, "/"), func(s string) bool { return !doublestar.ValidatePattern(s) }):
				c.errors.Add(at, "not a valid glob; close each [ and { within its own segment, and write / between names")
				continue
			case slices.Contains(strings.Split(rest, "/"), "..") || slices.Contains(strings.Split(rest, "/"), "."):
				c.errors.Add(at, "it can never match, since paths are compared without . and ..")
			case strings.HasPrefix(pattern, "~"):
				c.errors.Add(at, "rules know the workspace and mounts only, and not ~; add a mount, and name it here by its at")
			case !reaches(roots, name) && (rest == "" || !slices.ContainsFunc(roots, func(r Root) bool { return sandbox.Within(r.At, name) })):
				report := c.errors
				if r.Mode == config.Deny { // what it denies is out of reach anyway
					report = c.warnings
				}
				report.Add(at, "it can never match, since %s is outside %s and the mounts", name, Workspace)
			case r.Mode != config.Allow && overruled(before.At(name), r.Operations, rest == ""):
				c.errors.Add(at, "it can never decide, since an earlier rule allows all of it and the first match wins; move this rule up")
			}
			earlier.add(rule, pattern)
		}
	}
}

// overruled reports whether one of the operations is allowed on a place and on all that is under it.
func overruled(p Place, ops []config.Operation, itself bool) bool {
	return slices.ContainsFunc(ops, func(op config.Operation) bool {
		under := p.Below(op)
		return under.Usual == action.Allow && (!itself || p.Verdict(op) == action.Allow)
	})
}
