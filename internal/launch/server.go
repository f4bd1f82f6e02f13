package launch

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/secret"
)

// Servers starts the stdio servers that have a sandbox.
type Servers struct {
	Machine *Machine
	Vault   *secret.Vault
	// Web returns a proxy for the hosts of some grants.
	Web func(config.Grants) http.Handler
}

// Start starts a server, which is killed when ctx ends. wait returns, once it has ended, how it did.
func (s Servers) Start(ctx context.Context, c *config.Config, name string, stdin io.Reader, stdout, stderr io.Writer) (wait func() string, err error) {
	server := c.Servers[name]
	grants, spec := server.Sandbox.Grants(), program.Spec{Command: server.Command, Dir: server.Dir}
	cell := Cell{View: s.Machine.View(c, grants), Access: policy.ReadWrite, Owner: []string{name + ".server", c.Path},
		Limits: AgentLimits([]config.Grants{grants}), Stdin: stdin, Stdout: stdout, Stderr: stderr}
	cell.Limits.Output = int64(server.Sandbox.Limits.Output) // its output is its answers, for as long as the node lives
	resolve := func(t secret.Template) string {
		value, resolveErr := s.Vault.Resolve(c.Dir(), t)
		err = errors.Join(err, resolveErr)
		return value.Reveal()
	}
	for i, word := range server.Command {
		cell.Argv = append(cell.Argv, spec.Locate(c, i, resolve(word)))
	}
	cell.Argv, cell.Own = Locate(c, cell.Argv)
	cell.Env = map[string]string{}
	for variable, value := range server.Env {
		cell.Env[variable] = resolve(value)
	}
	if cell.Dir = "/tmp"; server.Dir != "" {
		cell.Dir = cell.View.Inside(c.Abs(server.Dir))
	}
	if len(grants.Hosts) > 0 {
		cell.Web = s.Web(grants)
	}
	if err != nil {
		return nil, err
	}
	p, err := s.Machine.Open(cell, true)
	if err != nil {
		return nil, err
	}
	ended := make(chan string, 1)
	go func() { ended <- p.Run(ctx).String() }()
	return func() string { return <-ended }, nil
}

// holdsSecrets reports whether a server is given a reference, which whoever changes its program could read.
func holdsSecrets(s config.Server) bool {
	return slices.ContainsFunc(slices.AppendSeq(slices.Clone(s.Command), maps.Values(s.Env)), func(t secret.Template) bool {
		references, _ := t.References() // a malformed template does not load
		return len(references) > 0
	})
}
