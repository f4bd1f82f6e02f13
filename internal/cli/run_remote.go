package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/writ/writ/internal/adapter"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/run"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
	"github.com/writ/writ/internal/workspace"
)

// host runs an agent in a sandbox of this machine, under a mandate of the remote node's and with that node's doors.
func (a *app) host(ctx context.Context, client api.Client, request api.Hosting, walls string) error {
	place, err := a.workplace()
	if err != nil {
		return err
	}
	machine, err := a.machine(walls)
	if err != nil {
		return err
	}
	node, err := url.Parse(client.Remote.URL)
	if err != nil {
		return err
	}
	signals := catchSignals()
	defer signal.Stop(signals)
	var root atomic.Value
	stopNotes := a.noteRemoteHolds(ctx, client, func(run string) bool {
		tree, err := api.Tree.Call(ctx, client, api.RunID{ID: run})
		return err == nil && root.Load() == tree.ID
	})
	defer stopNotes()
	brief, err := api.Host.Call(ctx, client, request)
	root.Store(brief.Run)
	switch {
	case err != nil:
		return err
	case brief.Place == api.OnNode:
		return a.await(ctx, client, brief.Run, signals)
	case brief.Place == api.InClient:
		return show(a, api.RunID{ID: brief.Run}, func() { a.printf("your MCP client goes on as %s\n", brief.Run) })
	case isTerminal(a.stdout): // the agent may be drawing on it
		stopNotes()
	}
	env := map[string]secret.Template{}
	for name, value := range brief.Env { // as it stands: the node must not have this machine's variables and files read
		env[name] = secret.Template(strings.ReplaceAll(value, "${", "$${"))
	}
	place.Agents = map[string]config.Agent{brief.Agent: {Command: brief.Command, Env: env}}
	relay := launch.Relay{Node: node}
	agent := launch.Agent{Config: place, Name: brief.Agent, Grants: withoutMounts(brief.Grants), Access: brief.Access, Person: brief.Person + " at " + node.Host,
		Tenant: brief.Tenant, Run: brief.Run, Token: secret.New(brief.Token), Input: brief.Input,
		Doors: relay.Doors(), Web: relay.Web(), Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr}
	host := run.Host{Machine: machine, Report: func(ctx context.Context, r run.Report) (run.Orders, error) {
		orders, err := api.ReportRun.Call(ctx, client, api.HostReport{RunID: api.RunID{ID: brief.Run}, Report: r})
		if api.Status(err) == http.StatusUnauthorized {
			err = fmt.Errorf("%w: %w", gate.ErrEnded, err)
		}
		return orders, err
	}}
	if err := distrust(place, brief, request.Command); err != nil {
		_, _ = host.Report(ctx, run.Report{Status: store.Failed, Reason: "its agent could not be started"}) // or its lease ends it
		return err
	}
	exit, err := host.Run(ctx, agent, brief.Expires, run.Streams{Signals: signals})
	if err != nil {
		return err
	}
	return a.conclude(ctx, brief.Run, exit)
}

// distrust refuses a brief that would show the agent more of this machine than its workspace. A sandbox
// shows a command's program and script wherever they are, so only the person may name ones in their home.
func distrust(place *config.Config, brief api.Brief, given []string) error {
	if len(brief.Grants) == 0 || len(brief.Command) == 0 || filepath.Base(brief.Agent) != brief.Agent {
		return errors.New("the node's answer is malformed")
	}
	home, _ := os.UserHomeDir() // without one, no file is in it
	_, files := launch.Locate(place, brief.Command)
	for _, file := range files {
		file = workspace.Real(file)
		if home != "" && !slices.Equal(brief.Command, given) && sandbox.Within(file, workspace.Real(home)) && !sandbox.Within(file, workspace.Real(place.Workspace)) {
			return fmt.Errorf("the node's command for %s would show it %s, which is in your home; if you mean that, give the command after --", brief.Agent, file)
		}
	}
	return nil
}

// withoutMounts makes sure that no node shows an agent more of this machine than the workspace.
func withoutMounts(grants []config.Grants) []config.Grants {
	for i := range grants {
		grants[i].Mounts = nil
	}
	return grants
}

// workplace returns what says where the agent works: the config here if there is one, whose
// secret files stay hidden, or else the current folder.
func (a *app) workplace() (*config.Config, error) {
	if exists(a.configFile()) || a.configPath+os.Getenv("WRIT_CONFIG") != "" {
		return a.loadConfig()
	}
	c := &config.Config{Path: config.RealPath(a.configFile())}
	c.Workspace = c.Dir()
	if home, err := os.UserHomeDir(); err == nil && sandbox.Within(workspace.Real(home), c.Workspace) {
		return nil, usagef("the current folder would be the agent's workspace, and it holds your home; run this in a project's folder")
	}
	return c, nil
}

// machine returns this machine as one that runs agents and has no store.
func (a *app) machine(walls string) (*launch.Machine, error) {
	root, err := stateRoot()
	if err != nil {
		return nil, err
	}
	options, err := a.storeOptions()
	private := []string{root, options.Dir}
	if options.KeyFile != "" {
		private = append(private, options.KeyFile)
	}
	return &launch.Machine{Homes: filepath.Join(root, "homes"), Private: private, Adapters: adapter.All, Unwalled: walls == "none"}, err
}

// await follows a workflow or an agent that runs on the node, and prints its output. A signal stops it.
func (a *app) await(ctx context.Context, client api.Client, id string, signals <-chan os.Signal) error {
	a.notef("%s runs on the node, and works on the node's files", id)
	for status := store.Running; status == store.Running; {
		select {
		case <-signals:
			if _, err := api.Stop.Call(ctx, client, gate.Target{Run: id}); err != nil {
				return err
			}
		case <-time.After(250 * time.Millisecond):
		}
		tree, err := api.Tree.Call(ctx, client, api.RunID{ID: id})
		if err != nil {
			return fmt.Errorf("%s goes on without this command: %w", id, err)
		}
		status = tree.Status
	}
	receipt, err := api.Receipt.Call(ctx, client, api.RunID{ID: id})
	if err != nil {
		return err
	} else if receipt.Status != store.Succeeded { // the receipt shows what it wrote
		return a.conclude(ctx, id, sandbox.Exit{Status: 1})
	}
	if n := len(receipt.Artifacts); n > 0 {
		fmt.Fprint(a.stdout, receipt.Artifacts[n-1].Text)
	}
	return a.conclude(ctx, id, sandbox.Exit{})
}
