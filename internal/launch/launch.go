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
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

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
	return workspace.NewView(c, slices.Concat(m.Private, judge.Policy().Config.SecretFiles()), judge.Grants()...)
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
	// Files are put in the home, by their path from there. In a sandbox the program cannot change them.
	Files map[string]string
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
	p := &Process{Setup: cell.Setup, Plan: cell.View.Plan(cell.Access)}
	defer func() {
		if err != nil {
			p.release()
		}
	}()
	home := filepath.Join(m.Homes, fmt.Sprintf("%s-%.8x", cell.Owner[0], sha256.Sum256(fmt.Appendf(nil, "%q", cell.Owner))))
	self, err := os.Executable()
	if err = errors.Join(err, os.MkdirAll(home, 0o700)); err != nil {
		return nil, err
	}
	if info, err := os.Stat(cell.View.Dir()); err != nil || !info.IsDir() || cell.View.Dir() == "/" {
		return nil, fmt.Errorf("the workspace %s must be a folder, and not the root; create it, or set workspace in the config", cell.View.Dir())
	}
	spec := sandbox.Spec{Walls: sandbox.Walls{None: !walls, Limits: cell.Limits}, Stdin: cell.Stdin, Stdout: cell.Stdout, Stderr: cell.Stderr}
	s, system := &p.Setup, sandbox.NewSystem(os.Getenv("PATH"), cell.View.Holds)
	var listeners []net.Listener
	var path []string
	if s.Isolated = walls; walls {
		s.URL, s.Home, s.Writ, s.Dir = fmt.Sprintf("http://127.0.0.1:%d", doorPort), sandbox.Home, binDir+"/writ", cmp.Or(s.Dir, policy.Workspace)
		spec.Ports, path, s.Argv = ports(cell), []string{binDir}, slices.Clone(s.Argv)
		for _, dir := range searchPath(cell, system) {
			path = append(path, inside(cell, dir))
		}
		for i, word := range s.Argv {
			if slices.Contains(cell.Own, word) {
				s.Argv[i] = inside(cell, word)
			}
		}
	} else {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		listeners, p.closers = append(listeners, l), append(p.closers, l)
		s.URL, s.Home, s.Writ, s.Dir = "http://"+l.Addr().String(), home, self, cmp.Or(s.Dir, cell.View.Dir())
		path = []string{m.linkSelf(self), strings.Join(searchPath(cell, system), ":")}
	}
	s.Env, s.Files = m.environment(cell, s, strings.Join(path, ":")), map[string]string{}
	if cell.Adapt != nil {
		if err := cell.Adapt(s); err != nil {
			return nil, err
		}
	}
	if walls {
		spec.Mounts, spec.Unseen = mounts(cell, p, system, workspace.Real(home), workspace.Real(self))
	} else if err := writeFiles(home, s.Files); err != nil {
		return nil, err
	}
	if p.Box, err = sandbox.Open(spec); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, sandbox.Advice())
	}
	p.serve(cell, append(listeners, p.Listeners...))
	return p, nil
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

func writeFiles(home string, files map[string]string) error {
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, text := range files {
		_ = root.Remove(name) // a sandbox may have left its mount point
		err = errors.Join(err, root.MkdirAll(filepath.Dir(name), 0o700), root.WriteFile(name, []byte(text), 0o600))
	}
	return err
}

// environment returns what every process gets, under what the cell itself sets.
func (m *Machine) environment(cell Cell, s *Setup, path string) map[string]string {
	env := map[string]string{"PATH": path, "HOME": s.Home, "USER": "agent", "LANG": "C.UTF-8", "PWD": s.Dir}
	if home, err := os.UserHomeDir(); err == nil && strings.Contains(path, "/.cargo/bin") {
		env["RUSTUP_HOME"] = filepath.Join(home, ".rustup")
	}
	if cell.Access == policy.ReadWrite {
		maps.Copy(env, m.gitIdentity(cell.View.Dir()))
	}
	if cell.Web != nil {
		maps.Copy(env, webVariables(cell, s))
	}
	maps.Copy(env, cell.Env)
	return env
}

// gitIdentity returns the variables that have commits made under the person's name.
func (m *Machine) gitIdentity(dir string) map[string]string {
	if env, ok := m.identities.Load(dir); ok {
		return env.(map[string]string)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "git", "-C", dir, "config", "--get-regexp", `^user\.(name|email)$`).Output() // without git, or a name, there is none
	env := map[string]string{}
	for line := range strings.Lines(string(out)) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), " "); slices.Contains([]string{"user.name", "user.email"}, key) {
			key = strings.ToUpper(strings.TrimPrefix(key, "user."))
			env["GIT_AUTHOR_"+key], env["GIT_COMMITTER_"+key] = value, value
		}
	}
	m.identities.Store(dir, env)
	return env
}
