package console

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

func listRuns(v *visit) (err error) {
	q := api.RunsQuery{Agent: strings.TrimSpace(v.query("agent")), Person: strings.TrimSpace(v.query("person")),
		Status: store.Status(v.query("status")), Parent: v.query("parent"), Paging: v.paging()}
	var page struct {
		api.Page[api.Run]
		Statuses []string
		Agents   []api.Post
		Filtered bool
	}
	if page.Page, err = ask(v, api.Runs, q); err != nil {
		return err
	}
	page.Statuses, page.Filtered, page.Agents = q.Status.Values(), q != api.RunsQuery{Paging: q.Paging}, v.agents()
	return show(v, "runs", page)
}

// agents returns the names to suggest in a form, for those who may list them.
func (v *visit) agents() []api.Post {
	roster, _ := ask(v, api.Roster, api.None{})
	return roster.Items
}

func exportRun(v *visit) error {
	bundle, err := ask(v, api.Export, api.RunID{ID: v.id()})
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "application/jsonl")
	v.w.Header().Set("Content-Disposition", fmt.Sprintf("attachment; filename=%q", v.id()+".jsonl")) // it has named a run
	_, _ = io.WriteString(v.w, bundle.Text)
	return nil
}

func (v *visit) target() gate.Target {
	return gate.Target{Run: v.field("run"), Agent: v.field("agent"), All: v.field("all") != ""}
}

func stop(v *visit) error {
	stopped, err := ask(v, api.Stop, v.target())
	done := fmt.Sprintf("Stopped %s.", display.Count(len(stopped.Runs), "run"))
	var flying []string
	for _, e := range stopped.InFlight {
		flying = append(flying, fmt.Sprintf("%s in %s", e.Tool, shortID(e.Run)))
	}
	if len(flying) > 0 {
		done += fmt.Sprintf(" Already in flight, and may still take effect (%d): %s.", len(flying), strings.Join(flying, ", "))
	}
	return v.conclude(v.field("back"), done, err)
}

func resume(v *visit) error {
	_, err := ask(v, api.Resume, v.target())
	return v.conclude(v.field("back"), "New runs may start again.", err)
}

func retry(v *visit) error {
	again, err := ask(v, api.Retry, api.RunID{ID: v.id()})
	return v.conclude("/runs/"+cmp.Or(again.ID, v.id()), "This is the new run.", err)
}

func mark(v *visit) error {
	accepted := v.field("accepted") == "true"
	_, err := ask(v, api.MarkRun, api.Mark{RunID: api.RunID{ID: v.id()}, Accepted: accepted, Message: v.text("message")})
	if accepted {
		return v.conclude("/runs/"+v.id(), "Marked as accepted.", err)
	}
	return v.conclude("/runs/"+v.id(), "Marked as not accepted.", err)
}

func showUndo(v *visit) error {
	plan, err := ask(v, api.PlanUndo, api.RunID{ID: v.id()})
	if err != nil {
		return err
	}
	return show(v, "undo", undoPage{plan, v.id()})
}

type undoPage struct {
	api.Undone
	Of string
}

// Planned counts the steps that undoing would take.
func (p undoPage) Planned() int {
	return len(slices.DeleteFunc(slices.Clone(p.Steps), func(s *api.UndoStep) bool { return s.State != api.UndoPlanned }))
}

// undo may outlive its request, since a compensation can wait hours for people.
func undo(v *visit) error {
	const patience = 3 * time.Second
	var undone api.Undone
	ctx, client, id := context.WithoutCancel(v.r.Context()), v.client, v.id()
	finished := make(chan error, 1)
	go func() {
		var err error
		undone, err = api.Undo.Call(ctx, client, api.Undoing{RunID: api.RunID{ID: id}})
		finished <- err
	}()
	select {
	case <-time.After(patience):
		return v.conclude("/runs", "Undoing goes on in a new run. A step that needs approval waits in the inbox.", nil)
	case err := <-finished:
		if err != nil {
			return v.conclude("/runs/"+id+"/undo", "", err)
		}
		return show(v, "undo", undoPage{undone, id})
	}
}
