package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
)

func (a *app) toolCommands() []*cobra.Command {
	tools := &cobra.Command{
		Use: "tools", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "List the servers' tools, and the changes that wait to be accepted",
		Example: "  writ tools",
		RunE: func(cmd *cobra.Command, _ []string) error {
			registry, err := a.registry(cmd)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(registry.Tools, api.Tool.Pending) {
				defer a.notef("New and changed tools are withheld. `writ tools accept` shows the difference.")
			}
			return printTable(a, registry.Tools, "No server has any tools.", "TOOL STATUS RISK VERSION OWNER ROLES CREDENTIAL", func(t api.Tool) []string {
				return []string{t.Name, t.Status, string(t.Risk), display.Version(t.Version), t.Owner, strings.Join(t.Roles, ","), t.Credential}
			})
		},
	}
	tools.AddCommand(&cobra.Command{
		Use:     "accept [TOOL|SERVER…]",
		Short:   "Show how tools have changed, and accept that for later runs",
		Example: "  writ tools accept\n  writ tools accept shop_refund",
		RunE:    a.acceptTools,
	})
	return []*cobra.Command{tools}
}

// registry lists the tools, and says on standard error what is amiss with them.
func (a *app) registry(cmd *cobra.Command) (api.Registry, error) {
	a.toolsOnly = true
	client, err := a.readyAsApplied(cmd.Context())
	if err != nil {
		return api.Registry{}, err
	}
	registry, err := api.Tools.Call(cmd.Context(), client, api.ToolsQuery{})
	for _, s := range registry.Servers {
		if s.Error != "" {
			a.notef("warning: the server %s cannot be reached: %s", s.Name, strings.TrimPrefix(s.Error, "the server "+s.Name+" is not available: "))
		} else if s.Live != s.Accepted {
			a.notef("note: the server %s was %q and is now %q; `writ test --upstream %[1]s` checks it again", s.Name, s.Accepted, s.Live)
		}
	}
	for _, t := range registry.Tools {
		if t.Problem != "" {
			a.notef("warning: %s is left out: %s", t.Name, t.Problem)
		}
	}
	for _, why := range registry.LeftOut {
		a.notef("warning: left out: %s", why)
	}
	return registry, err
}

func (a *app) acceptTools(cmd *cobra.Command, names []string) error {
	registry, err := a.registry(cmd)
	if err != nil {
		return err
	}
	changes := slices.DeleteFunc(registry.Tools, func(t api.Tool) bool {
		return !t.Pending() || len(names) > 0 && !slices.Contains(names, t.Name) && !slices.Contains(names, t.Server)
	})
	if !a.json {
		for _, t := range changes {
			a.printf("%s: %s, risk %s\n%s\n", t.Name, t.Status, t.Risk, t.Diff)
		}
	}
	if len(changes) > 0 && a.interactive() && !a.confirm("Accept?") {
		return exitStatus(1)
	}
	accepted, err := call(cmd, a, api.AcceptTools, api.Acceptance{Names: names, Seen: registry.Seen})
	if a.warn(accepted.Warnings); err != nil {
		return err
	} else if a.json {
		return printJSON(a, changes...)
	}
	a.printf("accepted %s; runs that start from now on are under policy %s\n", display.Count(len(changes), "change"), display.Version(accepted.Version))
	return nil
}
