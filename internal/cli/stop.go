package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
)

func (a *app) stopCommands() []*cobra.Command {
	return []*cobra.Command{a.runsCommand(), a.stopCommand(), a.resumeCommand(), a.resolveCommand(), a.undoCommand(), a.incidentsCommand()}
}

func (a *app) runsCommand() *cobra.Command {
	var query api.RunsQuery
	var limit int
	cmd := &cobra.Command{
		Use: "runs", GroupID: stopping, Args: cobra.NoArgs, Short: "List runs, newest first",
		Example: "  writ runs --status running",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("limit") && isTerminal(a.stdout) {
				limit = 50
			}
			runs, err := collect(cmd, a, api.Runs, &query, &query.Paging, limit)
			if err != nil {
				return err
			}
			empty := "No runs. `writ run AGENT` starts one."
			if query.Agent+query.Person+query.Parent+string(query.Status) != "" {
				empty = "No run matches. `writ runs` lists them all."
			}
			return printTable(a, runs, empty, "ID AGENT STATUS PERSON STARTED TASK PARENT", func(r api.Run) []string {
				return []string{r.ID, r.Agent, string(r.Status), r.Actor, clock(r.Started), r.Task, r.Parent}
			})
		},
	}
	cmd.Flags().StringVar(&query.Agent, "agent", "", "only this `agent`'s")
	cmd.Flags().StringVar(&query.Person, "person", "", "only those of the person of this `name`")
	cmd.Flags().StringVar((*string)(&query.Status), "status", "", "only those with this `status`: "+strings.Join(query.Status.Values(), ", "))
	cmd.Flags().StringVar(&query.Parent, "parent", "", "only the children of this `run`")
	cmd.Flags().IntVar(&limit, "limit", 0, "list at most this many (default all, or 50 on a terminal)")
	return cmd
}

func targetFlags(cmd *cobra.Command, t *gate.Target) {
	cmd.Flags().StringVar(&t.Agent, "agent", "", "every run of this `agent`")
	cmd.Flags().BoolVar(&t.All, "all", false, "every agent")
}

func (a *app) stopCommand() *cobra.Command {
	var target gate.Target
	cmd := &cobra.Command{
		Use: "stop RUN | --agent A | --all", GroupID: stopping, Args: cobra.MaximumNArgs(1),
		Short: "Stop a run and its children, an agent, or everything",
		Long: "Once stop returns, no node authorises another action of those runs. It cancels their approvals, streams\n" +
			"and processes, and lists what was already in flight. --agent and --all also block new runs until `writ resume`.",
		Example: "  writ stop r-7c1e\n  writ stop --agent helper\n  writ stop --all",
		RunE: func(cmd *cobra.Command, args []string) error {
			target.Run = strings.Join(args, "")
			stopped, err := call(cmd, a, api.Stop, target)
			if err != nil {
				return err
			}
			return show(a, stopped, func() {
				a.printf("stopped %s\n", cmp.Or(strings.Join(stopped.Runs, ", "), "no run: none was running"))
				for _, e := range stopped.InFlight {
					a.printf("already in flight: %s %s in %s\n", e.Tool, e.Action, e.Run)
				}
				if target.All {
					a.printf("new runs are blocked until `writ resume --all`\n")
				} else if target.Agent != "" {
					a.printf("new runs are blocked until `writ resume --agent %s`\n", target.Agent)
				}
			})
		},
	}
	targetFlags(cmd, &target)
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	var target gate.Target
	cmd := &cobra.Command{
		Use: "resume --agent A | --all", GroupID: stopping, Args: cobra.NoArgs,
		Short:   "Let stopped agents start new runs; it restarts none",
		Example: "  writ resume --agent helper",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := call(cmd, a, api.Resume, target); err != nil {
				return err
			}
			return show(a, target, func() { a.printf("%s may start new runs\n", cmp.Or(target.Agent, "every agent")) })
		},
	}
	targetFlags(cmd, &target)
	cmd.MarkFlagsOneRequired("agent", "all")
	return cmd
}

func (a *app) resolveCommand() *cobra.Command {
	var finding api.Finding
	var outcome string
	cmd := &cobra.Command{
		Use: "resolve [ID]", GroupID: stopping, Args: cobra.MaximumNArgs(1),
		Short: "Say what came of an action whose outcome is unknown, or list such actions",
		Long: "When a reply is lost or a node dies, writ cannot know whether a change happened, and blocks the same call.\n" +
			"Check with the other system, then say what you found. ID is the action's or its approval's.",
		Example: "  writ resolve a-90b2 --outcome ok -m 'the order is in the shop'",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				var paging api.Paging
				doubts, err := collect(cmd, a, api.Doubts, &paging, &paging, 0)
				if err != nil {
					return err
				}
				return printTable(a, doubts, "No outcome is unknown.", "ACTION TOOL RUN SINCE", func(d *gate.Doubt) []string {
					return []string{d.Action, d.Tool, d.Run, clock(d.Since)}
				})
			}
			if outcome != "ok" && outcome != "failed" {
				return usagef("say what you found: --outcome ok if it had its effect, or --outcome failed if it had none")
			}
			finding.ID, finding.Happened = args[0], outcome == "ok"
			d, err := call(cmd, a, api.Resolve, finding)
			if err != nil {
				return err
			}
			return show(a, d, func() { a.printf("%s (%s) is resolved as %s\n", d.Action, d.Tool, outcome) })
		},
	}
	cmd.Flags().StringVar(&outcome, "outcome", "", "ok if it had its effect, failed if it had none")
	cmd.Flags().StringVarP(&finding.Message, "message", "m", "", "how you found out")
	return cmd
}

func (a *app) incidentsCommand() *cobra.Command {
	var query api.IncidentsQuery
	list := func(incidents ...*gate.Incident) error {
		return printTable(a, incidents, "No open incidents.", "ID STATE KIND AGENT RUN OPENED SUMMARY", func(i *gate.Incident) []string {
			return []string{i.ID, i.State, string(i.Kind), i.Agent, i.Run, clock(i.Opened), display.Clip(i.Summary, 160)}
		})
	}
	cmd := &cobra.Command{
		Use: "incidents", GroupID: stopping, Args: cobra.NoArgs, Short: "List, open and close incidents",
		Example: "  writ incidents --all",
		RunE: func(cmd *cobra.Command, _ []string) error {
			incidents, err := collect(cmd, a, api.Incidents, &query, &query.Paging, 0)
			if err != nil {
				return err
			}
			return list(incidents...)
		},
	}
	cmd.Flags().BoolVar(&query.All, "all", false, "list closed ones too")

	var report api.Report
	open := &cobra.Command{
		Use: "open", Args: cobra.NoArgs, Short: "Report an incident, which lowers the agent's autonomy by one level",
		Example: "  writ incidents open --run r-7c1e -m 'refunded the wrong order'",
		RunE: func(cmd *cobra.Command, _ []string) error {
			i, err := call(cmd, a, api.OpenIncident, report)
			if err != nil {
				return err
			}
			return list(i)
		},
	}
	open.Flags().StringVarP(&report.Message, "message", "m", "", "what happened")
	open.Flags().StringVar(&report.Run, "run", "", "the `run` in which it happened")
	open.Flags().StringVar(&report.Agent, "agent", "", "the `agent`, if no one run is to blame")

	var closing api.Closing
	shut := &cobra.Command{
		Use: "close ID", Args: cobra.ExactArgs(1), Short: "Close an incident; it raises no agent's autonomy",
		Example: "  writ incidents close i-52aa -m 'the rule now checks the address'",
		RunE: func(cmd *cobra.Command, args []string) error {
			closing.ID = args[0]
			i, err := call(cmd, a, api.CloseIncident, closing)
			if err != nil {
				return err
			}
			return list(i)
		},
	}
	shut.Flags().StringVarP(&closing.Message, "message", "m", "", "what was found, and what was done about it")
	cmd.AddCommand(open, shut)
	return cmd
}
