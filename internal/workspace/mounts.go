package workspace

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
)

// A Plan is the mounts that show a view as its rules allow.
type Plan struct {
	Mounts []sandbox.Mount

	view *View
	most policy.Access
	// above are the pins of the writable folders over the current one, which nothing has needed yet.
	above []sandbox.Mount
	// strays are the host's paths at which a new file would give git another config.
	strays []string
}

// Plan plans the mounts for a process with at most the given access.
func (v *View) Plan(most policy.Access) *Plan {
	p := &Plan{view: v, most: most, Mounts: []sandbox.Mount{{Kind: sandbox.Empty, Target: policy.Workspace}}}
	if most == policy.NoAccess {
		return p
	}
	if most == policy.ReadWrite {
		v.makeWritableFolders()
	}
	roots := slices.Clone(v.roots)
	slices.SortStableFunc(roots, func(a, b policy.Root) int { return cmp.Compare(len(a.At), len(b.At)) })
	for _, root := range roots {
		if info, err := os.Stat(root.Host); err == nil {
			p.entry(root.Host, root.At, info.Mode().Type(), v.Place(root.At), policy.NoAccess)
		}
	}
	if shared := v.sharedGitDir(); shared != "" {
		p.folder(shared, shared, v.Place(policy.Workspace+"/.git"), policy.NoAccess)
	}
	return p
}

// Aliases returns the mounts that put the workspace, as planned, where other mounts would show it too.
func (p *Plan) Aliases() (aliases []sandbox.Mount) {
	v := p.view
	for _, root := range v.roots {
		if p.most == policy.NoAccess || root.At == policy.Workspace || !sandbox.Within(v.Dir(), root.Host) {
			continue
		}
		if at := path.Join(root.At, v.Dir()[len(root.Host):]); v.Place(at).Below(config.Read).Most == action.Allow {
			aliases = append(aliases, sandbox.Mount{Kind: sandbox.Alias, Source: policy.Workspace, Target: at})
		}
	}
	return aliases
}

// makeWritableFolders makes the folders that rules such as report/** name, since a mount needs something to show.
func (v *View) makeWritableFolders() {
	for _, g := range v.Grants {
		for _, rule := range g.Files {
			for _, pattern := range rule.Paths {
				prefix, rest := policy.SplitPattern(pattern)
				name := policy.Named(v.spelt, prefix)
				if rest == "" || v.Place(name).Below(config.Read, config.Write, config.Delete).Usual != action.Allow {
					continue
				}
				// In a folder that is writable anyway, the agent can make it.
				if v.Place(path.Dir(name)).Below(config.Read, config.Write, config.Delete).Usual != action.Allow {
					if e, err := v.Reach(name+"/.", new([]string)); err == nil {
						e.Close()
					}
				}
			}
		}
	}
}

// access is what verdicts on reading and on changing come to.
func (p *Plan) access(read, change action.Verdict) policy.Access {
	switch {
	case read != action.Allow:
		return policy.NoAccess
	case change != action.Allow:
		return policy.ReadOnly
	}
	return p.most
}

// Guarded reports whether a sandbox shows less of a file than of its folder, by a mount on that very file.
func (v *View) Guarded(name string) bool {
	p, folder := &Plan{most: policy.ReadWrite}, v.Place(path.Dir(name))
	return p.fileAccess(v.Place(name)) < p.access(folder.Below(config.Read).Usual, folder.Below(config.Write, config.Delete).Usual)
}

func (p *Plan) fileAccess(place policy.Place) policy.Access {
	return p.access(place.Verdict(config.Read), min(place.Verdict(config.Write), place.Verdict(config.Delete)))
}

// entry plans one name in a folder that is shown with the given access. With NoAccess the name is absent so far.
func (p *Plan) entry(host, at string, kind fs.FileMode, place policy.Place, shown policy.Access) {
	if kind.IsDir() {
		p.folder(host, at, place, shown)
		return
	}
	want := p.fileAccess(place)
	switch {
	case kind&^fs.ModeSymlink != 0: // a socket or pipe would be a way out, even read-only
		want = policy.NoAccess
	case kind == fs.ModeSymlink && want > shown && shown != policy.NoAccess: // what it leads to has its own mount
		return
	case kind == fs.ModeSymlink && want > shown:
		if to, err := os.Readlink(host); err == nil {
			p.Mounts = append(p.Mounts, sandbox.Mount{Kind: sandbox.Link, Source: to, Target: at})
		}
		return
	}
	p.show(host, at, want, shown)
}

func (p *Plan) show(host, at string, want, shown policy.Access) {
	if want != shown {
		kind := [...]sandbox.Kind{sandbox.Mask, sandbox.ReadOnly, sandbox.Writable}[want]
		p.add(sandbox.Mount{Kind: kind, Source: host, Target: at, Guard: want < shown})
	}
}

// add first pins the writable folders above, since renaming one would take the path out from under its rule.
func (p *Plan) add(m sandbox.Mount) {
	p.Mounts, p.above = append(append(p.Mounts, p.above...), m), nil
}

func (p *Plan) folder(host, at string, place policy.Place, shown policy.Access) {
	read, change := place.Below(config.Read), place.Below(config.Write, config.Delete)
	if read.Most != action.Allow {
		p.show(host, at, policy.NoAccess, shown)
		return
	}
	if host == p.view.Dir() && at != policy.Workspace { // an alias goes here
		p.add(sandbox.Mount{Kind: sandbox.Empty, Target: at})
		return
	}
	want := p.access(read.Usual, change.Usual)
	if want == policy.ReadWrite && place.SinglesOut("commondir") && place.Enter("commondir").Verdict(config.Write) == action.Deny {
		p.secureRepository(host, at)
	}
	var entries []fs.DirEntry
	// The workspace is always looked through, for sockets. Mounts can be large, and are the operator's own choice.
	if p.access(read.Least, change.Least) != p.access(read.Most, change.Most) || sandbox.Within(at, policy.Workspace) {
		var err error
		if entries, err = os.ReadDir(host); err != nil { // what cannot be listed cannot be judged
			p.show(host, at, policy.NoAccess, shown)
			return
		}
	}
	switch {
	case want == policy.NoAccess && shown != want:
		p.add(sandbox.Mount{Kind: sandbox.Empty, Target: at})
	case want == policy.ReadWrite && shown == want:
		p.above = append(p.above, sandbox.Mount{Kind: sandbox.Pin, Target: at})
		defer func() { p.above = p.above[:max(0, len(p.above)-1)] }()
	default:
		p.show(host, at, want, shown)
	}
	for _, e := range entries {
		if e.Type().IsRegular() && !place.SinglesOut(e.Name()) { // as most are: it is shown as its folder is
			continue
		}
		p.entry(host+"/"+e.Name(), at+"/"+e.Name(), e.Type(), place.Enter(e.Name()), want)
	}
}

// secureRepository sees to what a writable repository lacks, since only what exists can be made read-only.
func (p *Plan) secureRepository(host, at string) {
	if lacks(host, "HEAD") {
		return
	}
	if lacks(host, "commondir") {
		p.strays = append(p.strays, host+"/commondir")
	}
	if lacks(host, "config.worktree") && readsWorktreeConfig(host) {
		p.strays = append(p.strays, host+"/config.worktree")
	}
	if lacks(host, "config") || !lacks(host, "hooks") {
		return
	}
	if host == p.view.sharedGitDir() {
		_ = os.Mkdir(host+"/hooks", 0o777)
	} else if e, err := p.view.Reach(at+"/hooks/.", new([]string)); err == nil {
		e.Close()
	}
}

func lacks(dir, name string) bool {
	_, err := os.Lstat(dir + "/" + name)
	return errors.Is(err, fs.ErrNotExist)
}

// Tidy is for when the sandbox has ended. It removes the files that have
// appeared in a repository and would have git take its config from elsewhere.
func (p *Plan) Tidy() {
	for _, name := range p.strays {
		if errors.Is(unix.Unlink(name), unix.EACCES) { // the agent has taken the folder's permissions away
			_ = os.Chmod(path.Dir(name), 0o700)
			_ = unix.Unlink(name)
		}
	}
}
