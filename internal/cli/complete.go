package cli

import (
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/store"
)

// complete lets the shell offer agents, runs and requests, wherever a command's usage or flags name one.
func (a *app) complete(cmd *cobra.Command) {
	_, usage, _ := strings.Cut(cmd.Use, " ")
	switch first := strings.TrimLeft(usage, "["); {
	case strings.HasPrefix(first, "AGENT"):
		cmd.ValidArgsFunction = firstArgument(a.agentNames)
	case strings.HasPrefix(first, "RUN"):
		cmd.ValidArgsFunction = firstArgument(a.runIDs)
	case strings.HasPrefix(first, "ID") && cmd.GroupID == deciding:
		cmd.ValidArgsFunction = a.approvalIDs
	}
	for flag, offer := range map[string]cobra.CompletionFunc{"agent": a.agentNames, "run": a.runIDs, "parent": a.runIDs} {
		_ = cmd.RegisterFlagCompletionFunc(flag, offer) // most commands lack the flag
	}
}

func firstArgument(offer cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return offer(cmd, args, typed)
	}
}

// In what follows, whatever fails only leaves the shell with nothing to offer.

func (a *app) agentNames(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	if cfg, err := config.Load(a.configFile()); err == nil {
		names = cfg.AgentNames()
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) runIDs(cmd *cobra.Command, _ []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	if a.hasStore() {
		page, _ := call(cmd, a, api.Runs, api.RunsQuery{})
		for _, r := range page.Items {
			ids = append(ids, cobra.CompletionWithDesc(r.ID, r.Agent+", "+string(r.Status)))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func (a *app) approvalIDs(cmd *cobra.Command, _ []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	if a.hasStore() {
		page, _ := call(cmd, a, api.Approvals, api.ApprovalsQuery{})
		for _, r := range page.Items {
			ids = append(ids, cobra.CompletionWithDesc(r.ID, r.Agent+", "+r.Tool))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// hasStore keeps a press of Tab from making a store.
func (a *app) hasStore() bool {
	options, err := a.storeOptions()
	return a.remote() != "" || err == nil && options.Database != "" || err == nil && exists(filepath.Join(options.Dir, store.SQLiteFile))
}
