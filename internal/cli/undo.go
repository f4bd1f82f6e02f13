package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/mandate"
)

func (a *app) undoCommand() *cobra.Command {
	var yes, dryRun bool
	cmd := &cobra.Command{
		Use: "undo RUN", GroupID: stopping, Args: cobra.ExactArgs(1),
		Short: "Run a run's compensations in reverse order, and list what needs a person",
		Long: "Undo shows what the run and its children changed, asks at a terminal, and runs each declared compensation\n" +
			"under a new mandate of yours, on the record. It exits 1 if a compensation fails.",
		Example: "  writ undo r-7c1e --dry-run\n  writ undo r-7c1e",
		RunE: func(cmd *cobra.Command, args []string) error {
			id := api.RunID{ID: args[0]}
			plan, err := call(cmd, a, api.PlanUndo, id)
			if err != nil {
				return err
			}
			if dryRun || !hasStep(plan, api.UndoPlanned) {
				return a.printUndo(plan)
			}
			if !a.json {
				if err := a.printUndo(plan); err != nil {
					return err
				}
				a.printf("\n")
			}
			if !yes && a.interactive() && !a.confirm("Undo?") {
				return exitStatus(1)
			}
			done, err := a.undo(cmd.Context(), id)
			if err == nil {
				a.notef("the undo is on the record as %s", done.Run)
				err = a.printUndo(done)
			}
			if err == nil && hasStep(done, api.UndoFailed) {
				return exitStatus(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask at a terminal")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only show what would be done")
	return cmd
}

// undo carries the compensations out, and says when one waits for a person.
func (a *app) undo(ctx context.Context, id api.RunID) (api.Undone, error) {
	client, err := a.client(ctx)
	if err != nil {
		return api.Undone{}, err
	}
	if client.Remote != nil {
		stop := a.noteRemoteHolds(ctx, client, func(run string) bool {
			r, err := api.Receipt.Call(ctx, client, api.RunID{ID: run})
			return err == nil && r.Mandate.Basis.Ground == mandate.Undo && strings.HasPrefix(r.Mandate.Basis.Of, id.ID)
		})
		defer stop()
	}
	return api.Undo.Call(ctx, client, api.Undoing{RunID: id, Waiting: func(message string) { a.notef("%s", message) }})
}

func hasStep(u api.Undone, state string) bool {
	return slices.ContainsFunc(u.Steps, func(s *api.UndoStep) bool { return s.State == state })
}

func (a *app) printUndo(u api.Undone) error {
	return printTable(a, u.Steps, "The run changed nothing through the doors.", "ACTION CHANGE STATE HOW", func(s *api.UndoStep) []string {
		how := s.Detail
		if how == "" && s.Undo != nil {
			how = s.Undo.Tool + " " + strings.TrimPrefix(string(s.Undo.Args), "{}")
		}
		return []string{s.Action, strings.TrimSpace(s.Tool + " " + display.Clip(s.Object, 60)), s.State, how}
	})
}
