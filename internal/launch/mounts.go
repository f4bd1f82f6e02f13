package launch

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/workspace"
)

// A layout is a sandbox's mounts, in order.
type layout []sandbox.Mount

// mounts lays out a sandbox: the system, the home, and the workspace as planned.
// It also returns the paths that must be unreadable there.
func mounts(cell Cell, plan *workspace.Plan, system *sandbox.System, home, self string) (all layout, unseen []string) {
	own := ownFiles(cell, system)
	all = slices.Concat(
		[]sandbox.Mount{{Kind: sandbox.Writable, Source: home, Target: sandbox.Home}},
		system.Mounts,
		[]sandbox.Mount{{Kind: sandbox.ReadOnly, Source: self, Target: binDir + "/writ"}},
		plan.Mounts, own, cell.Extra, plan.Aliases())
	all.addHostPaths(cell.View)
	unseen = all.hidePrivate(cell.View)
	return all, unseen
}

// ownFiles shows the program's own files: as part of the system, or by the mounts that it returns.
func ownFiles(cell Cell, system *sandbox.System) (own []sandbox.Mount) {
	for i, file := range cell.Own {
		actual := workspace.Real(file)
		name, outside := cell.View.Inside(actual), !cell.View.Holds(actual)
		switch {
		case relinkable(cell.View, file): // the agent could have it lead to any file of the host's
		case outside && i == 0:
			system.ShowProgram(file)
		case outside:
			system.Show(file)
		case cell.View.Place(name).Unmatched(config.Read):
			own = append(own, sandbox.Mount{Kind: sandbox.ReadOnly, Source: actual, Target: name})
		}
	}
	return own
}

// shows reports whether a host path can be seen under its own name.
func (l layout) shows(host string) bool {
	return slices.ContainsFunc(l, func(m sandbox.Mount) bool {
		return m.Source == m.Target && m.Kind != sandbox.Mask && m.Target != policy.Workspace && sandbox.Within(host, m.Target)
	})
}

// redirects reports whether a link or an alias has a path lead elsewhere.
func (l layout) redirects(name string) bool {
	return slices.ContainsFunc(l, func(m sandbox.Mount) bool {
		return (m.Kind == sandbox.Link || m.Kind == sandbox.Alias) && sandbox.Within(name, m.Target)
	})
}

// addHostPaths has the workspace's host path mean the workspace, as its rules show it.
func (l *layout) addHostPaths(v *workspace.View) {
	for _, dir := range slices.Compact([]string{v.Dir(), v.Config.Workspace}) {
		taken := v.Shared != nil || sandbox.Within(dir, policy.Workspace) || sandbox.Within(sandbox.Home, dir) || dir == "/tmp"
		switch {
		case taken || l.redirects(dir):
		case !l.shows(dir):
			*l = append(*l, sandbox.Mount{Kind: sandbox.Link, Source: policy.Workspace, Target: dir})
		case dir == v.Dir():
			*l = append(*l, sandbox.Mount{Kind: sandbox.Alias, Source: policy.Workspace, Target: dir})
		}
	}
}

// hidePrivate masks writ's own files where the system shows them, and returns all the names that they might have inside.
func (l *layout) hidePrivate(v *workspace.View) (unseen []string) {
	for _, private := range v.Private {
		if _, err := os.Lstat(private); err != nil || sandbox.Within(v.Dir(), private) && v.Shared == nil {
			continue
		}
		covers := func(other string) bool { return other != private && sandbox.Within(private, other) }
		if l.shows(private) && !v.Holds(private) && !slices.ContainsFunc(v.Private, covers) {
			*l = append(*l, sandbox.Mount{Kind: sandbox.Mask, Target: private, Guard: true})
		}
		unseen = append(unseen, v.Names(private)...)
		if !sandbox.Within(private, policy.Workspace) && !sandbox.Within(sandbox.Home, private) {
			unseen = append(unseen, private)
		}
	}
	return unseen
}

// checkOwners refuses a plan that lets root's sandbox write in another user's
// folder. It has none of root's powers, so every write would fail for no visible reason.
func checkOwners(plan *workspace.Plan) error {
	for _, m := range plan.Mounts {
		if m.Kind != sandbox.Writable || os.Getuid() != 0 {
			continue
		}
		info, err := os.Stat(m.Source)
		if err != nil || !info.IsDir() {
			continue
		}
		stat, mode := info.Sys().(*syscall.Stat_t), info.Mode()
		if shared := mode&0o002 != 0 || mode&0o020 != 0 && int(stat.Gid) == os.Getgid(); stat.Uid != 0 && !shared {
			return fmt.Errorf("%s belongs to the user %d, and a sandbox has none of root's powers; run writ as that user", m.Source, stat.Uid)
		}
	}
	return nil
}
