package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/display"
)

func (a *app) improveCommands() []*cobra.Command {
	return []*cobra.Command{a.testCommand(), a.planCommand(false), a.learnCommand(), a.autonomyCommand(), a.evidenceCommand(), a.storeCommand()}
}

func (a *app) autonomyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "autonomy [AGENT]", GroupID: improving, Args: cobra.MaximumNArgs(1),
		Short:   "Show each agent's level and evidence; promote and demote",
		Example: "  writ autonomy\n  writ autonomy promote payer",
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.readyAsApplied(cmd.Context())
			if err != nil {
				return err
			}
			page, err := api.Autonomy.Call(cmd.Context(), client, api.AgentsQuery{Agent: strings.Join(args, "")})
			if err != nil {
				return err
			}
			return a.printStandings(page.Items...)
		},
	}
	move := func(op api.Op[api.Step, api.Standing], verb, short, flag, usage string) *cobra.Command {
		var step api.Step
		sub := &cobra.Command{Use: verb + " AGENT", Args: cobra.ExactArgs(1), Short: short, RunE: func(cmd *cobra.Command, args []string) error {
			step.Agent = args[0]
			s, err := call(cmd, a, op, step)
			if err != nil {
				return err
			}
			return a.printStandings(s)
		}}
		sub.Example = fmt.Sprintf("  writ autonomy %s payer\n  writ autonomy %[1]s payer --%s 'agreed with finance'", verb, flag)
		sub.Flags().StringVar(&step.Reason, flag, "", usage)
		return sub
	}
	var mark api.Mark
	markCmd := &cobra.Command{
		Use: "mark RUN accepted|not-accepted", Args: cobra.ExactArgs(2), Short: "Say whether a finished run's work was good",
		Example: "  writ autonomy mark r-7c1e not-accepted -m 'wrong totals'",
		RunE: func(cmd *cobra.Command, args []string) error {
			if mark.ID, mark.Accepted = args[0], args[1] == "accepted"; !mark.Accepted && args[1] != "not-accepted" {
				return usagef("a run is marked accepted or not-accepted")
			}
			if _, err := call(cmd, a, api.MarkRun, mark); err != nil {
				return err
			}
			return show(a, mark, func() { a.printf("%s is marked %s\n", mark.ID, args[1]) })
		},
	}
	markCmd.Flags().StringVarP(&mark.Message, "message", "m", "", "why")
	cmd.AddCommand(markCmd,
		move(api.Promote, "promote", "Raise an agent's ceiling by one level, if it has earned that", "override", "promote although the threshold is not met, for this `reason`"),
		move(api.Demote, "demote", "Lower an agent's autonomy by one level, for live runs too", "reason", "why"))
	return cmd
}

func (a *app) printStandings(standings ...api.Standing) error {
	if a.json {
		return printJSON(a, standings...)
	}
	for _, s := range standings {
		a.printf("%s: %s (file %s, ceiling %s)\n", s.Agent, s.Level, s.File, cmp.Or(s.Ceiling, "none"))
		if s.Why != "" {
			a.printf("  since %s: %s\n", clock(s.Since), display.Line(s.Why))
		}
		e := s.Evidence
		a.printf("  runs %d, failed %d, accepted %d, not accepted %d\n  approvals %d, edits %d, rejections %d, refusals %d, incidents %d, recoveries %d\n",
			e.Runs, e.Failed, e.Accepted, e.NotAccepted, e.Approvals, e.Edits, e.Rejections, e.Refusals, e.Incidents, e.Recoveries)
		if len(s.Lacking) > 0 {
			a.printf("  not yet %s: %s\n", s.Next, strings.Join(s.Lacking, "; "))
		} else if s.Next != "" {
			a.printf("  has earned %s: `writ autonomy promote %s`\n", s.Next, s.Agent)
		}
	}
	return nil
}

func (a *app) learnCommand() *cobra.Command {
	var query api.LearnQuery
	var since string
	cmd := &cobra.Command{
		Use: "learn AGENT", GroupID: improving, Args: cobra.ExactArgs(1),
		Short: "Draft the least grants that cover an agent's recorded work",
		Long: "Learn prints grants to paste under the agent, and those that it has and never used. It drafts exact names,\n" +
			"and leaves what only refused calls asked for in comments. It changes nothing.",
		Example: "  writ learn helper --since 7d",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			query.Agent = args[0]
			if query.Since, err = parseTime("--since", since); err != nil {
				return err
			}
			learned, err := call(cmd, a, api.Learn, query)
			if err != nil {
				return err
			}
			return show(a, learned, func() { a.printf("%s", draftYAML(learned)) })
		},
	}
	cmd.Flags().StringVar(&query.Task, "task", "", "only runs with this task `name`")
	cmd.Flags().StringVar(&since, "since", "", "only from this `time` on, such as 7d")
	return cmd
}

// draftYAML is indented as an agent's block is.
func draftYAML(l *audit.Learned) string {
	var out strings.Builder
	fmt.Fprintf(&out, "    # Drafted from %s of %s.\n", display.Count(l.Actions, "recorded action"), l.Agent)
	var grants []string
	entries := map[string][]audit.Entry{}
	for _, e := range l.Draft {
		if entries[e.Grant] == nil {
			grants = append(grants, e.Grant)
		}
		entries[e.Grant] = append(entries[e.Grant], e)
	}
	for _, grant := range grants {
		fmt.Fprintf(&out, "    %s:\n", grant)
		for _, e := range entries[grant] {
			switch value := display.Line(e.Value); {
			case e.Refused:
				fmt.Fprintf(&out, "      # - %s  # REFUSED %s; add it only if it should be allowed\n", value, display.Count(e.Calls, "time"))
			case e.Calls == 0:
				fmt.Fprintf(&out, "      - %s  # kept\n", value)
			default:
				fmt.Fprintf(&out, "      - %s  # %s\n", value, display.Count(e.Calls, "call"))
			}
		}
	}
	for _, e := range l.Unused {
		fmt.Fprintf(&out, "    # never used through a door: %s %s\n", e.Grant, display.Line(e.Value))
	}
	if l.Unexplained > 0 {
		fmt.Fprintf(&out, "    # Not covered: %s that no exact entry can match, or whose arguments were not kept.\n", display.Count(l.Unexplained, "action"))
	}
	return out.String()
}
