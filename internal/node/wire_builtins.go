package node

import (
	"context"
	"net/http"
	"path/filepath"

	"github.com/writ/writ/internal/adapter"
	"github.com/writ/writ/internal/builtin/code"
	"github.com/writ/writ/internal/builtin/exec"
	"github.com/writ/writ/internal/builtin/file"
	"github.com/writ/writ/internal/builtin/spawn"
	"github.com/writ/writ/internal/builtin/topic"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/door/web"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/run"
	"github.com/writ/writ/internal/workspace"
)

// builtinParts are the sandbox and writ's own tools.
type builtinParts struct {
	// Machine starts processes, and Runner takes a run's agent from its start to its end.
	Machine *launch.Machine
	Runner  *run.Runner
	// Web is the proxy. Its requests are those for which launch.ForWeb holds.
	Web *web.Door
}

// wireBuiltins registers writ's own tools, and sets API.Vet and API.Resolver.
func (n *Node) wireBuiltins() {
	n.Machine = &launch.Machine{Homes: filepath.Join(n.Options.Dir, "homes"), Tenants: filepath.Join(n.Options.Dir, "tenants"),
		Private: n.private(), Adapters: adapter.All}
	n.Web = &web.Door{Gate: n.Gate}
	files := &file.Tools{Machine: n.Machine, Vault: n.Vault}
	files.Register(n.Tools.Register)
	n.Tools.Register(policy.Exec, (&exec.Tool{Machine: n.Machine, Web: n.Web}).Prepare)
	n.Tools.Register(policy.CodeRun, (&code.Tool{Gate: n.Gate}).Prepare)
	n.Tools.Register(policy.WebFetch, n.Web.Fetch)
	n.Runner = &run.Runner{Gate: n.Gate, Machine: n.Machine, Doors: n.Doors, Web: n.Web, Recorded: files.Changed}
	n.wireDelegation()
	n.Servers.Confine = launch.Servers{Machine: n.Machine, Vault: n.Vault, Web: web.ForServer}.Start
	n.API.Vet = n.Machine.Vet
	n.API.Resolver = func(c *config.Config, grants ...config.Grants) func(string) (string, error) {
		return workspace.Resolver(func() *workspace.View { return n.Machine.View(c, grants...) })
	}
}

// wireDelegation registers the tools by which runs work together, and sets API.Detach.
func (n *Node) wireDelegation() {
	n.Tools.Register(policy.Spawn, (&spawn.Tool{Delegate: n.Runner.Delegate}).Prepare)
	n.Tools.Register(policy.Review, spawn.Review)
	n.Tools.Register(policy.ContextPublish, topic.Tools{Gate: n.Gate}.Publish)
	n.Tools.Register(policy.ContextRead, topic.Tools{Gate: n.Gate}.Read)

	n.API.Detach = func(_ context.Context, app gate.Application) (string, error) { return n.Runner.Detach(n.life, app) }
	n.closers = append(n.closers, func() {
		n.shutDown()
		n.Runner.Wait()
	})
}

// private lists the files that no agent may read: this store's, and those of the stores beside it.
func (n *Node) private() []string {
	paths := []string{n.Options.Dir}
	if n.Options.KeyFile != "" {
		paths = append(paths, n.Options.KeyFile)
	}
	if root, err := StateRoot(); err == nil {
		paths = append(paths, root)
	}
	return paths
}

// withWeb serves the proxy beside a handler. A ServeMux cannot route its requests.
func (n *Node) withWeb(rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if launch.ForWeb(r) {
			n.Web.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}
