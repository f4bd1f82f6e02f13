// Package workspace is where file rules meet the file system. A [View] resolves
// an agent's paths, opens what was judged without following a link, and turns the
// same rules into a sandbox's mounts.
package workspace

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
)

// ErrOutside says that a path is in neither the workspace nor a mount.
var ErrOutside = errors.New("it is outside the workspace")

// A View is the files that some grants reach together. It is for one call or
// one launch, since it keeps what it has learnt of the file system.
type View struct {
	Config *config.Config
	// Grants are those of an agent and its ancestors.
	Grants []config.Grants
	// Private lists the host's paths that are never readable, without links.
	Private []string
	// Shared, if not nil, says that the workspace is a folder among those paths, which only this
	// view reaches. It is what the same grants reach in the config's own workspace.
	Shared *View

	// roots have no link in their host paths. spelt are the same as the config has them.
	roots, spelt []policy.Root
	// files has all the rules, and protections those among them that only this machine knows of.
	places func() (files, protections policy.Place)
}

// NewView returns the view of the grants. private are writ's own files.
func NewView(c *config.Config, private []string, grants ...config.Grants) *View {
	v := &View{Config: c, Grants: grants, spelt: policy.Roots(c, grants...)}
	for _, root := range v.spelt {
		v.roots = append(v.roots, policy.Root{Host: Real(root.Host), At: root.At})
	}
	for _, name := range slices.Concat(private, c.SecretFiles()) {
		v.Private = append(v.Private, Real(name))
	}
	v.places = sync.OnceValues(func() (files, protections policy.Place) {
		p := policy.Protections{Secrets: v.secrets(), Hooks: v.gitHooks(), Worktrees: v.otherWorktrees()}
		rules := policy.Files(c, func(name string) (string, error) {
			actual, links, err := v.follow(name)
			p.Links = append(p.Links, links...)
			return actual, err
		}, grants...)
		return rules.And(p.Place()), p.Place()
	})
	return v
}

// NewLentView is [NewView] with dir, which is among writ's own files, in place of the config's workspace.
func NewLentView(c *config.Config, dir string, private []string, grants ...config.Grants) *View {
	moved := *c
	moved.Workspace = dir
	v := NewView(&moved, private, grants...)
	v.Shared = NewView(c, private, grants...)
	return v
}

// secrets lists the names that writ's own files have for an agent.
func (v *View) secrets() (names []string) {
	for _, host := range v.Private {
		names = append(names, v.Names(host)...)
	}
	return names
}

// Real returns a host path without links, as far as it exists.
func Real(name string) string {
	name, _ = filepath.Abs(name) // without a working folder, nothing opens either
	if actual, err := filepath.EvalSymlinks(name); err == nil {
		return actual
	} else if name == filepath.Dir(name) {
		return name
	}
	return filepath.Join(Real(filepath.Dir(name)), filepath.Base(name))
}

// Dir returns the workspace's path on the host.
func (v *View) Dir() string { return v.roots[len(v.roots)-1].Host }

// Place returns a resolved path as the rules see it.
func (v *View) Place(name string) policy.Place {
	files, _ := v.places()
	return files.At(name)
}

// Holds reports whether a host path is in the workspace or a mount.
func (v *View) Holds(host string) bool {
	return slices.ContainsFunc(v.roots, func(r policy.Root) bool { return sandbox.Within(host, r.Host) })
}

// Names lists every name under which a host path, or a part of it, can be reached.
func (v *View) Names(host string) (names []string) {
	for _, root := range v.roots {
		if sandbox.Within(host, v.Dir()) && root.At != policy.Workspace && sandbox.Within(v.Dir(), root.Host) {
			continue // in a mount around the workspace, the workspace is still known by its own name
		}
		if sandbox.Within(host, root.Host) {
			names = append(names, path.Join(root.At, strings.TrimPrefix(host, root.Host)))
		} else if lent := v.Shared != nil && root.At == policy.Workspace; !lent && sandbox.Within(root.Host, host) {
			names = append(names, root.At)
		}
	}
	return names
}

// Inside returns the name that a sandbox has for a host path, if it shows it.
func (v *View) Inside(host string) string {
	return policy.OfHost(v.roots, filepath.Join(Real(filepath.Dir(host)), filepath.Base(host)))
}

// MayWrite reports whether the rules let an agent write a host path, with or without asking.
func (v *View) MayWrite(host string) bool {
	return v.Holds(host) && slices.ContainsFunc(v.Names(host), func(name string) bool { return v.Place(name).Verdict(config.Write) != action.Deny })
}

// locate returns the innermost root of a resolved path, and the path from there.
func (v *View) locate(name string) (root policy.Root, rest string, err error) {
	for _, r := range v.roots {
		if sandbox.Within(name, r.At) && len(r.At) > len(root.At) {
			root = r
		}
	}
	if root.At == "" {
		return root, "", ErrOutside
	}
	return root, strings.TrimPrefix(name[len(root.At):], "/"), nil
}

// Host returns the host's name for a resolved path.
func (v *View) Host(name string) (string, error) {
	root, rest, err := v.locate(name)
	return path.Join(root.Host, rest), err
}

// Unwritable returns a refusal if a resolved path is one of those that no file rule lets an agent change.
func (v *View) Unwritable(name string) error {
	files, protections := v.places()
	if v.Shared != nil { // the policy knows the config only by its name in the shared workspace
		protections = files
	}
	return protections.At(name).Refusal(config.Write, name)
}

// Resolver returns an action's Resolve, over a view that is made when first
// needed. It refuses writ's own files, of which the policy knows nothing.
func Resolver(view func() *View) func(name string) (string, error) {
	view = sync.OnceValue(view)
	secrets := sync.OnceValue(func() policy.Place { return policy.Protections{Secrets: view().secrets()}.Place() })
	return func(name string) (string, error) {
		actual, err := view().Resolve(name)
		if err != nil {
			return "", err
		}
		return actual, secrets().At(actual).Refusal(config.Read, actual)
	}
}

// Resolve returns the path that a name leads to, as rules name it. What does not exist yet is taken as written.
func (v *View) Resolve(name string) (string, error) {
	actual, _, err := v.follow(name)
	return actual, err
}

// follow is Resolve, and also lists the links on the way.
func (v *View) follow(name string) (at string, links []string, err error) {
	const mostLinks = 40
	at = "/"
	for todo := strings.Split(policy.Absolute(name), "/"); len(todo) > 0; {
		at, todo = v.alias(path.Join(at, todo[0])), todo[1:]
		host, err := v.Host(at)
		if err != nil {
			host = at
		}
		to, err := os.Readlink(host)
		if err != nil {
			continue
		}
		if links = append(links, at); len(links) > mostLinks {
			return "", nil, fmt.Errorf("it leads through more than %d links", mostLinks)
		}
		if at = path.Dir(at); path.IsAbs(to) {
			at = "/"
		}
		todo = append(strings.Split(to, "/"), todo...)
	}
	return at, links, nil
}

// IsAlias reports whether a path is where a mount around the workspace has the workspace.
func (v *View) IsAlias(name string) bool {
	host, err := v.Host(name)
	return err == nil && host == v.Dir() && name != policy.Workspace
}

// alias gives a root its own name, if it is called by its host path or reached through a mount around it.
func (v *View) alias(name string) string {
	if v.IsAlias(name) {
		return policy.Workspace
	}
	// A host path can itself lie under /workspace, and then means what the sandbox has there.
	if within, _, err := v.locate(name); err == nil && within.At != within.Host {
		return name
	}
	for i, root := range slices.Backward(v.roots) {
		if name == root.Host || name == v.spelt[i].Host {
			return root.At
		}
	}
	return name
}
