package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/display"
)

func (a *app) blameCommand() *cobra.Command {
	var query api.BlameQuery
	var limit int
	cmd := &cobra.Command{
		Use: "blame FILE | --tool TOOL", GroupID: proving, Args: cobra.MaximumNArgs(1),
		Short: "Say who allowed each change of a file, or each call of a tool",
		Long: "Blame lists, newest first, the person whose run it was, and the approvers, rule or grants that let it through.\n" +
			"FILE may be a folder, and a relative one starts at the workspace. It exits 1 if a run's events do not verify.",
		Example: "  writ blame reports/june.md\n  writ blame --tool shop_refund",
		RunE: func(cmd *cobra.Command, args []string) error {
			query.Path = strings.Join(args, "")
			deeds, err := collect(cmd, a, api.Blame, &query, &query.Paging, limit)
			if err != nil {
				return err
			}
			empty := "No such call was let through. `writ investigate --outcome refused` lists refusals."
			if query.Path != "" {
				empty = "No change of it is on record. Direct changes are recorded when their run ends, and paths are kept as long as evidence is."
			}
			err = printTable(a, deeds, empty, "TIME RUN AGENT PERSON POLICY WHAT ALLOWED-BY", deedRow)
			if err == nil && slices.ContainsFunc(deeds, func(d audit.Deed) bool { return d.Fault != "" }) {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&query.Tool, "tool", "", "the calls of this `tool` or model")
	cmd.Flags().IntVar(&limit, "limit", 0, "list about this many (default all)")
	return cmd
}

func deedRow(d audit.Deed) []string {
	if d.Fault != "" {
		d.AllowedBy = "LEDGER NOT VERIFIED: " + d.Fault
	}
	return []string{clock(d.Time), d.Run, d.Agent, d.Person.Name, display.Version(d.PolicyVersion), d.What, d.AllowedBy}
}
