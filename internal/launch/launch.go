// Package launch starts processes under an agent's grants: the agent itself, its
// commands, and sandboxed servers. It knows nothing of the gate or the store, so
// the doors that it serves to a process may be a remote node's.
package launch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/workspace"
)

const (
	// doorPort is where a sandbox finds the doors.
	doorPort = 9748
	binDir   = "/run/writ/bin"
)

// A Machine is what launches share.
type Machine struct {
	// Homes is the folder that holds the homes.
	Homes string
	// Tenants is the folder that holds tenants' workspaces. It must be private. A machine of one person's has none.
	Tenants string
	// Private lists writ's own files, which no process may read.
	Private []string
	// Unwalled is --sandbox none: agents get no walls, and commands only where they can be built.
	Unwalled bool
	// Adapters fit well-known clients to the doors, in order.
	Adapters []Adapter

	identities sync.Map // workspace → git's variables
}

// View returns the files that some grants reach.
func (m *Machine) View(c *config.Config, grants ...config.Grants) *workspace.View {
	return workspace.NewView(c, m.Private, grants...)
}

// ViewOf returns the files that a run reaches. c is its mandate's config; the secret files of the current one are hidden too.
func (m *Machine) ViewOf(c *config.Config, judge *policy.Judge) *workspace.View {
	return m.tenantView(c, judge.Tenant(), slices.Concat(m.Private, judge.Policy().Config.SecretFiles()), judge.Grants())
}

// AgentView returns the files that an agent's sandbox is built from.
func (m *Machine) AgentView(a Agent) *workspace.View {
	return m.tenantView(a.Config, a.Tenant, m.Private, a.Grants)
}

// A Cell is a process and all that confines it.
type Cell struct {
	Setup
	View   *workspace.View
	Access policy.Access
	// Owner names the home, which lasts between launches with the same Owner.
	Owner []string
	// Own lists the program's own files on the host, which it sees unless a rule denies them.
	Own []string
	// TrustedPath keeps the folders that the agent may write off the PATH.
	TrustedPath bool
	// Extra mounts come last.
	Extra  []sandbox.Mount
	Limits sandbox.Limits
	// Web, if not nil, serves the requests that are meant for a proxy, and Doors the rest.
	Web, Doors http.Handler
	Token      string
	// Adapt, if not nil, has the last word on the setup.
	Adapt func(*Setup) error

	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A Setup is what a program starts with.
type Setup struct {
	Argv []string
	Env  map[string]string
	// Dir is the working folder. The default is the workspace.
	Dir string

	// URL, Home and Writ are where the program finds the doors, its home and this binary.
	URL, Home, Writ string
	// Isolated says that it has walls.
	Isolated bool
}

// A Process is a cell whose walls stand, and whose program has yet to start.
type Process struct {
	*sandbox.Box
	Setup Setup
	// Plan is the mounts of the workspace. Without walls it is only what they would have been.
	Plan *workspace.Plan

	closers []io.Closer
}

// Open builds a cell, with or without walls. The caller must run or close it.
func (m *Machine) Open(cell Cell, walls bool) (_ *Process, err error) {
	if info, err := os.Stat(cell.View.Dir()); err != nil || !info.IsDir() || cell.View.Dir() == "/" {
		return nil, fmt.Errorf("the workspace %s must be a folder, and not the root; create it, or set workspace in the config", cell.View.Dir())
	}
	home := filepath.Join(m.Homes, fmt.Sprintf("%s-%.8x", cell.Owner[0], sha256.Sum256(fmt.Appendf(nil, "%q", cell.Owner))))
	self, err := os.Executable()
	if err = errors.Join(err, os.MkdirAll(home, 0o700)); err != nil {
		return nil, err
	}
	p := &Process{Setup: cell.Setup, Plan: cell.View.Plan(cell.Access)}
	defer func() {
		if err != nil {
			p.release()
		}
	}()
	spec := sandbox.Spec{Walls: sandbox.Walls{None: !walls, Limits: cell.Limits}, Stdin: cell.Stdin, Stdout: cell.Stdout, Stderr: cell.Stderr}
	system := sandbox.NewSystem(os.Getenv("PATH"), cell.View.Holds)
	path := searchPath(cell, system)
	var listeners []net.Listener
	if walls {
		if err := checkOwners(p.Plan); err != nil {
			return nil, err
		}
		spec.Ports = ports(cell)
		spec.Mounts, spec.Unseen = mounts(cell, p.Plan, system, workspace.Real(home), workspace.Real(self))
		path = p.Setup.moveInside(cell, path)
	} else {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		listeners, p.closers = append(listeners, l), append(p.closers, l)
		p.Setup.URL, p.Setup.Home, p.Setup.Writ = "http://"+l.Addr().String(), home, self
		p.Setup.Dir = cmp.Or(p.Setup.Dir, cell.View.Dir())
		path = slices.Insert(path, 0, m.linkSelf(self))
	}
	p.Setup.Env = m.environment(cell, &p.Setup, strings.Join(path, ":"))
	if cell.Adapt != nil {
		if err := cell.Adapt(&p.Setup); err != nil {
			return nil, err
		}
	}
	if p.Box, err = sandbox.Open(spec); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, sandbox.Advice())
	}
	p.serve(cell, append(listeners, p.Listeners...))
	return p, nil
}

// moveInside gives a setup the names that things have in a sandbox, and returns its search path there.
func (s *Setup) moveInside(cell Cell, hostPath []string) (path []string) {
	s.Isolated, s.URL = true, fmt.Sprintf("http://127.0.0.1:%d", doorPort)
	s.Home, s.Writ, s.Dir = sandbox.Home, binDir+"/writ", cmp.Or(s.Dir, policy.Workspace)
	s.Argv = slices.Clone(s.Argv)
	for i, word := range s.Argv {
		if slices.Contains(cell.Own, word) {
			s.Argv[i] = inside(cell, word)
		}
	}
	path = []string{binDir}
	for _, dir := range hostPath {
		path = append(path, inside(cell, dir))
	}
	return path
}

// inside renames a host path that is in the workspace or a mount.
func inside(cell Cell, host string) string {
	if cell.View.Holds(workspace.Real(filepath.Dir(host))) || cell.View.Holds(workspace.Real(host)) {
		return cell.View.Inside(host)
	}
	return host
}

// searchPath returns the folders of our own PATH that the process can see.
func searchPath(cell Cell, system *sandbox.System) []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		if !filepath.IsAbs(dir) || cell.TrustedPath && mayChange(cell.View, dir) {
			return true
		}
		return !slices.Contains(system.Path, filepath.Clean(dir)) && !cell.View.Holds(workspace.Real(dir))
	})
}

// Confine opens a cell with walls, or without them if there are none to be had and --sandbox none allows it.
func (m *Machine) Confine(cell Cell) (*Process, error) {
	p, err := m.Open(cell, true)
	if m.Unwalled && errors.Is(err, sandbox.ErrUnavailable) {
		return m.Open(cell, false)
	}
	return p, err
}

// Run runs the program to its end, and closes the process.
func (p *Process) Run(ctx context.Context) sandbox.Exit {
	defer p.Close()
	program := sandbox.Program{Argv: p.Setup.Argv, Dir: p.Setup.Dir}
	for _, name := range config.Names(p.Setup.Env) {
		program.Env = append(program.Env, name+"="+p.Setup.Env[name])
	}
	return p.Box.Run(ctx, program)
}

// Close ends the process, and whatever it still has open at the doors.
func (p *Process) Close() {
	p.Box.Close()
	p.release()
	p.Plan.Tidy()
}

func (p *Process) release() {
	for _, c := range p.closers {
		_ = c.Close()
	}
	p.closers = nil
}

// linkSelf returns a folder in which this binary is called writ.
func (m *Machine) linkSelf(self string) string {
	dir := filepath.Join(m.Homes, fmt.Sprintf("bin.%.8x", sha256.Sum256([]byte(self))))
	_ = os.Mkdir(dir, 0o700) // both may be there already
	_ = os.Symlink(self, filepath.Join(dir, "writ"))
	return dir
}
