package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/policy"
)

var errWidens = &api.Error{Status: http.StatusConflict, Message: "the change widens the policy, and --no-widen was given"}

// planFlags adds what plan and apply share.
func planFlags(cmd *cobra.Command) (p *api.Proposal, noWiden *bool) {
	p = new(api.Proposal)
	cmd.Flags().Int64Var(&p.Events, "replay", 0, "replay this many of the latest `events` (default 20000)")
	return p, cmd.Flags().Bool("no-widen", false, "fail if anything might be allowed that is not now")
}

// plan compares the file with the policy in force.
func (a *app) plan(ctx context.Context, client api.Client, p *api.Proposal) (api.Planned, error) {
	var done func()
	p.Progress, done = a.progress("replaying")
	plan, err := api.Plan.Call(ctx, client, *p)
	done()
	a.warn(plan.Warnings)
	p.Over = plan.Current
	return plan, err
}

func (a *app) planCommand(apply bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "plan", GroupID: improving, Args: cobra.NoArgs,
		Short: "Show what applying the config would widen, narrow and touch",
		Long: "Plan compares the file with the policy in force, replays past actions under both, and names the live runs\n" +
			"and waiting approvals that it bears on. Whatever cannot be shown to narrow counts as widening.",
		Example: "  writ plan --no-widen   # in CI",
	}
	if apply {
		cmd.Use, cmd.GroupID, cmd.Short, cmd.Example = "apply", settingUp, "Make the config the policy in force", "  writ apply"
		cmd.Long = "Apply shows the plan, and takes effect at once on every node. It can narrow a running agent, and never widens one."
	}
	proposal, noWiden := planFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if proposal.Config, err = a.loadConfig(); err != nil {
			return err
		}
		client, err := a.client(cmd.Context())
		if err != nil {
			return err
		}
		plan, err := a.plan(cmd.Context(), client, proposal)
		if err == nil {
			err = show(a, plan, func() { printPlan(a.stdout, plan) })
		}
		if err == nil && *noWiden && plan.Widens() {
			return errWidens
		} else if err != nil || !apply || plan.Version == plan.Current {
			return err
		}
		applied, err := api.Apply.Call(cmd.Context(), client, proposal.Draft)
		if err == nil && !a.json {
			a.printf("applied policy %s\n", display.Version(applied.Version))
		}
		return err
	}
	return cmd
}

func printPlan(w io.Writer, p api.Planned) {
	line := func(format string, args ...any) { fmt.Fprintln(w, display.Line(fmt.Sprintf(format, args...))) }
	if p.Version == p.Current {
		line("no changes: policy %s is in force", display.Version(p.Current))
	}
	for _, direction := range []policy.Direction{policy.Widens, policy.Narrows, policy.Neither} {
		for _, c := range p.Changes {
			if c.Direction == direction {
				line("%-8s %s: %s", direction, c.Key, display.Clip(c.What, 300))
			}
		}
	}
	for _, c := range p.Ceilings {
		if c.From == c.To {
			line("ceiling  %s stays at %s until it is promoted", c.Agent, c.To)
		} else {
			line("lowers   %s from %s to %s: %s", c.Agent, c.From, c.To, c.Why)
		}
	}
	if p.Current == "" {
		return
	}
	line("replayed %s: %d would get another verdict", display.Count(p.Replayed, "past action"), p.Flipped)
	const shown = 20
	flip := func(f api.Flip) { line("  %s  %s %s: %s, was %s (%s)", f.ID, f.Agent, f.Tool, f.To, f.From, f.Rule) }
	for _, f := range p.Flips[:min(shown, len(p.Flips))] {
		flip(f)
	}
	if p.Flipped > shown {
		line("  and %d more; see --json", p.Flipped-shown)
	}
	unreplayed := []string{"limits, hooks, filters and contracts' reads, which depend on the moment"}
	if p.NotReplayed > 0 {
		unreplayed = append(unreplayed, display.Count(p.NotReplayed, "action")+" whose arguments were not kept")
	}
	if p.Older > 0 {
		unreplayed = append(unreplayed, display.Count(p.Older, "older event")+"; see --replay")
	}
	line("not replayed: %s", strings.Join(unreplayed, "; "))
	if len(p.Runs) > 0 {
		line("bears on %s, which it can only narrow: %s", display.Count(len(p.Runs), "live run"), display.Clip(strings.Join(p.Runs, " "), 200))
	}
	if len(p.Approvals) > 0 {
		line("%s would be refused, or need more:", display.Count(len(p.Approvals), "waiting approval"))
	}
	for _, f := range p.Approvals[:min(shown, len(p.Approvals))] {
		flip(f)
	}
}
