package launch

import (
	"os"
	"path"
	"slices"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/workspace"
)

// mounts lays out a sandbox: the system, the home, and the workspace as planned.
// It also returns the paths that must be unreadable there.
func mounts(cell Cell, p *Process, system *sandbox.System, home, self string) (all []sandbox.Mount, unseen []string) {
	var own []sandbox.Mount
	for i, file := range cell.Own {
		real := workspace.Real(file)
		name := cell.View.Inside(real)
		switch {
		case !cell.View.Holds(real) && relinkable(cell.View, file): // the agent could have it lead to any file of the host's
		case !cell.View.Holds(real) && i == 0:
			system.ShowProgram(file)
		case !cell.View.Holds(real):
			system.Show(file)
		case cell.View.Place(name).Unmatched(config.Read) && !relinkable(cell.View, file):
			own = append(own, sandbox.Mount{Kind: sandbox.ReadOnly, Source: real, Target: name})
		}
	}
	all = append([]sandbox.Mount{{Kind: sandbox.Writable, Source: home, Target: sandbox.Home}}, system.Mounts...)
	all = append(all, sandbox.Mount{Kind: sandbox.ReadOnly, Source: self, Target: binDir + "/writ"})
	all = slices.Concat(all, p.Plan.Mounts, own, cell.Extra)
	for _, name := range config.Names(p.Setup.Files) {
		all = append(all, sandbox.Mount{Kind: sandbox.Text, Source: p.Setup.Files[name], Target: path.Join(sandbox.Home, name)})
	}
	// shown reports whether a host path can be seen under its own name.
	shown := func(host string) bool {
		return slices.ContainsFunc(all, func(m sandbox.Mount) bool {
			return m.Source == m.Target && m.Kind != sandbox.Mask && m.Target != policy.Workspace && sandbox.Within(host, m.Target)
		})
	}
	// The workspace's host path means the workspace, as its rules show it.
	for _, dir := range slices.Compact([]string{cell.View.Dir(), cell.View.Config.Workspace}) {
		switch {
		case sandbox.Within(dir, policy.Workspace) || sandbox.Within(sandbox.Home, dir) || dir == "/tmp":
		case shown(dir) && dir == cell.View.Dir():
			all = append(all, sandbox.Mount{Kind: sandbox.Alias, Source: policy.Workspace, Target: dir})
		case !shown(dir) && !slices.ContainsFunc(all, func(m sandbox.Mount) bool { return m.Kind == sandbox.Link && sandbox.Within(dir, m.Target) }):
			all = append(all, sandbox.Mount{Kind: sandbox.Link, Source: policy.Workspace, Target: dir})
		}
	}
	for _, private := range cell.View.Private {
		if _, err := os.Lstat(private); err != nil || sandbox.Within(cell.View.Dir(), private) {
			continue
		}
		inside := func(other string) bool { return other != private && sandbox.Within(private, other) }
		if shown(private) && !cell.View.Holds(private) && !slices.ContainsFunc(cell.View.Private, inside) {
			all = append(all, sandbox.Mount{Kind: sandbox.Mask, Target: private, Guard: true})
		}
		if unseen = append(unseen, cell.View.Names(private)...); !sandbox.Within(private, policy.Workspace) && !sandbox.Within(sandbox.Home, private) {
			unseen = append(unseen, private)
		}
	}
	return all, unseen
}
