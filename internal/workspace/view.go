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

	// roots have no link in their host paths. spelt are the same as the config has them.
	roots, spelt []policy.Root
	// protections are those that only this machine knows of. files has them and all the rules.
	protections, files func() policy.Place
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
	v.protections = sync.OnceValue(func() policy.Place {
		var secrets []string
		for _, name := range v.Private {
			secrets = append(secrets, v.Names(name)...)
		}
		return policy.Hiding(secrets, v.gitHooks())
	})
	v.files = sync.OnceValue(func() policy.Place { return policy.Files(c, v.Resolve, grants...).And(v.protections()) })
	return v
}

// Real returns a host path without links, as far as it exists.
func Real(name string) string {
	name, _ = filepath.Abs(name) // without a working folder, nothing opens either
	if real, err := filepath.EvalSymlinks(name); err == nil {
		return real
	} else if name == filepath.Dir(name) {
		return name
	}
	return filepath.Join(Real(filepath.Dir(name)), filepath.Base(name))
}

// Dir returns the workspace's path on the host.
func (v *View) Dir() string { return v.roots[len(v.roots)-1].Host }

// Place returns a resolved path as the rules see it.
func (v *View) Place(name string) policy.Place { return v.files().At(name) }

// Holds reports whether a host path is in the workspace or a mount.
func (v *View) Holds(host string) bool {
	return slices.ContainsFunc(v.roots, func(r policy.Root) bool { return sandbox.Within(host, r.Host) })
}

// Names lists every name under which a host path, or a part of it, can be reached.
func (v *View) Names(host string) (names []string) {
	for _, root := range v.roots {
		if sandbox.Within(host, root.Host) {
			names = append(names, path.Join(root.At, strings.TrimPrefix(host, root.Host)))
		} else if sandbox.Within(root.Host, host) {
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

// Protected returns a refusal if a resolved path is one of those that no file rule can open to an operation.
func (v *View) Protected(name string, op config.Operation) error {
	return v.protections().At(name).Refusal(op, name)
}

// Resolver returns an action's Resolve, over a view that is made when first
// needed. It refuses writ's own files, of which the policy knows nothing.
func Resolver(view func() *View) func(name string) (string, error) {
	view = sync.OnceValue(view)
	return func(name string) (string, error) {
		real, err := view().Resolve(name)
		if err != nil {
			return "", err
		}
		return real, view().Protected(real, config.Read)
	}
}

// Resolve returns the path that a name leads to, as rules name it. What does not exist yet is taken as written.
func (v *View) Resolve(name string) (string, error) {
	const mostLinks = 40
	at, todo := "/", strings.Split(policy.Absolute(name), "/")
	for links := 0; len(todo) > 0; {
		at, todo = v.alias(path.Join(at, todo[0])), todo[1:]
		host, err := v.Host(at)
		if err != nil {
			host = at
		}
		to, err := os.Readlink(host)
		if err != nil {
			continue
		} else if links++; links > mostLinks {
			return "", fmt.Errorf("it leads through more than %d links", mostLinks)
		}
		if at = path.Dir(at); path.IsAbs(to) {
			at = "/"
		}
		todo = append(strings.Split(to, "/"), todo...)
	}
	return at, nil
}

// alias gives a root its own name, if it is called by its host path.
func (v *View) alias(name string) string {
	for i, root := range slices.Backward(v.roots) {
		if name == root.Host || name == v.spelt[i].Host {
			// A host path can itself lie under /workspace, and then means what the sandbox has there.
			if within, _, err := v.locate(name); err != nil || within.At == within.Host {
				return root.At
			}
		}
	}
	return name
}
