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
	// above are the writable folders over the current one that are no mounts yet.
	above []sandbox.Mount
	// repositories are the writable .git folders that have no commondir file.
	repositories []string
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

// entry plans one name in a folder that is shown with the given access. With NoAccess the name is absent so far.
func (p *Plan) entry(host, at string, kind fs.FileMode, place policy.Place, shown policy.Access) {
	if kind.IsDir() {
		p.folder(host, at, place, shown)
		return
	}
	want := p.access(place.Verdict(config.Read), min(place.Verdict(config.Write), place.Verdict(config.Delete)))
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

// add first makes mounts of the writable folders above. A mount cannot be
// renamed, and renaming one of them would take the path out from under its rule.
func (p *Plan) add(m sandbox.Mount) {
	p.Mounts, p.above = append(append(p.Mounts, p.above...), m), nil
}

func (p *Plan) folder(host, at string, place policy.Place, shown policy.Access) {
	read, change := place.Below(config.Read), place.Below(config.Write, config.Delete)
	if read.Most != action.Allow {
		p.show(host, at, policy.NoAccess, shown)
		return
	}
	want := p.access(read.Usual, change.Usual)
	if path.Base(at) == ".git" && want == policy.ReadWrite {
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
		p.above = append(p.above, sandbox.Mount{Kind: sandbox.Writable, Source: host, Target: at})
		defer func() { p.above = p.above[:max(0, len(p.above)-1)] }()
	default:
		p.show(host, at, want, shown)
	}
	for _, e := range entries {
		p.entry(host+"/"+e.Name(), at+"/"+e.Name(), e.Type(), place.Enter(e.Name()), want)
	}
}

// secureRepository sees to what a writable repository lacks, since only what exists can be made read-only.
func (p *Plan) secureRepository(host, at string) {
	if _, err := os.Lstat(host + "/HEAD"); err != nil {
		return
	}
	if e, err := p.view.Reach(at+"/hooks/.", new([]string)); err == nil {
		e.Close()
	}
	if _, err := os.Lstat(host + "/commondir"); errors.Is(err, fs.ErrNotExist) {
		p.repositories = append(p.repositories, host)
	}
}

// Tidy is for when the sandbox has ended. It removes any commondir file that
// has appeared in a repository, which would have git take its config from elsewhere.
func (p *Plan) Tidy() {
	for _, dir := range p.repositories {
		_ = unix.Unlink(dir + "/commondir")
	}
}
