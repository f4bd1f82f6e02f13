package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
)

func (a *app) policyCommands() []*cobra.Command {
	var offline bool
	check := &cobra.Command{
		Use: "check", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "Find everything that is wrong with the config",
		Long:    "Check reads the config and its contracts, asks new servers for their tools, and reports every problem\nwith its file and line. It applies nothing.",
		Example: "  writ check\n  writ check --offline   # in CI",
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			checked, err := call(cmd, a, api.Check, api.Draft{Config: cfg, Offline: offline})
			if a.warn(checked.Warnings); err != nil {
				return err
			}
			return show(a, checked, func() {
				a.printf("%s is valid: %s, %s, %s\n", a.configFile(), display.Count(len(cfg.Agents), "agent"), display.Count(len(cfg.Servers), "server"), display.Count(len(cfg.Rules), "rule"))
			})
		},
	}
	check.Flags().BoolVar(&offline, "offline", false, "start and call no server")
	return []*cobra.Command{check, a.planCommand(true), a.schemaCommand()}
}

// loadConfig reads the file. If it has problems, the error holds all that can be found without a server.
func (a *app) loadConfig() (*config.Config, error) {
	cfg, err := config.Load(a.configFile())
	if problems, ok := errors.AsType[config.Problems](err); ok && cfg != nil {
		more, _ := policy.New(policy.Source{Config: cfg}).Check()
		return nil, append(problems, more...).Err()
	}
	return cfg, err
}

// errUnapplied says that the file and the policy in force differ.
var errUnapplied = errors.New("has changed since it was applied; see what that does with `writ plan`, then run `writ apply`")

// ready returns the client of a command that starts or judges runs. The first
// use applies the file. After that, a changed file needs `writ apply` or a yes
// at the terminal, since running on under the old one would surprise whoever tightened it.
func (a *app) ready(ctx context.Context) (api.Client, error) {
	if a.remote() == "" {
		if err := a.sync(ctx, a.interactive()); errors.Is(err, errUnapplied) {
			return api.Client{}, usagef("%v", err)
		} else if err != nil {
			return api.Client{}, err
		}
	}
	return a.client(ctx)
}

// readyAsApplied is ready for a command that is about the policy in force, whatever the file says now.
func (a *app) readyAsApplied(ctx context.Context) (api.Client, error) {
	if a.remote() == "" {
		err := a.sync(ctx, false)
		if err != nil && (a.node == nil || a.node.Gate.Policy() == nil) {
			return api.Client{}, err
		} else if err != nil {
			a.notef("warning: using the policy in force, not the file: %v", err)
		}
	}
	return a.client(ctx)
}

func (a *app) sync(ctx context.Context, ask bool) error {
	n, err := a.open(ctx)
	if err != nil {
		return err
	}
	admin, current := api.Client{Service: n.API, Actor: identity.Local()}, n.Gate.Policy()
	if current == nil || exists(a.configFile()) || a.configPath+os.Getenv("WRIT_CONFIG") != "" {
		cfg, err := a.loadConfig()
		if err != nil {
			return err
		}
		if current == nil || !cfg.SaysSame(current.Config) {
			return a.adopt(ctx, admin, cfg, current, ask)
		}
	}
	if len(current.Unreached()) > 0 {
		_, _ = api.Greet.Call(ctx, admin, api.None{}) // a dead server costs only its own tools
	}
	return nil
}

// adopt applies a file that is new, or that the person at the terminal agrees to.
func (a *app) adopt(ctx context.Context, admin api.Client, cfg *config.Config, current *policy.Policy, ask bool) error {
	proposal := &api.Proposal{Draft: api.Draft{Config: cfg, ToolsOnly: a.toolsOnly}}
	if current != nil && ask {
		plan, err := a.plan(ctx, admin, proposal)
		if err != nil {
			return err
		}
		printPlan(a.stderr, plan)
	}
	if current != nil && (!ask || !a.confirm(fmt.Sprintf("%s has changed. Apply it?", a.configFile()))) {
		return fmt.Errorf("%s %w", a.configFile(), errUnapplied)
	}
	applied, err := api.Apply.Call(ctx, admin, proposal.Draft)
	if bench, _ := admin.Service.Gate.Refresh(ctx); err != nil && bench.Policy != nil && cfg.SaysSame(bench.Policy.Config) {
		return nil // another process was first
	}
	a.warn(applied.Warnings)
	return err
}
