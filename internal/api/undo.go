package api

import (
	"fmt"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/store"
)

// How one change of a run stands.
const (
	UndoPlanned = "to undo"
	UndoDone    = "undone"
	UndoEarlier = "already undone"
	UndoFailed  = "failed"
	UndoManual  = "needs a person"
)

// An UndoStep is one change, and what is or was done about it.
type UndoStep struct {
	*audit.Change
	State  string `json:"state"`
	Detail string `json:"detail,omitzero"`
}

// Undone lists a run's changes, the latest first.
type Undone struct {
	// Run is the run that carried out the compensations.
	Run   string      `json:"run,omitzero"`
	Steps []*UndoStep `json:"steps"`
}

// PlanUndo shows what undoing a run would do.
var PlanUndo = define("GET /runs/{id}/undo", Member, "The compensations that undo would run, and what needs a person.", func(c *call, id RunID) (Undone, error) {
	run, err := c.run(id.ID, Auditor)
	if err != nil {
		return Undone{}, err
	}
	plan, err := c.planUndo(run)
	return c.redactUndo(plan), err
})

func (c *call) planUndo(run store.Run) (plan Undone, err error) {
	changes, err := audit.Changes(c.Reader, c.Gate.Store.Key(), run.ID())
	if err != nil {
		return plan, err
	}
	for _, change := range changes {
		step := &UndoStep{Change: change, State: UndoPlanned}
		switch reversal, err := gate.ReversalOf(c.Reader, change.Action); {
		case err != nil:
			return plan, err
		case reversal != nil && reversal.Certain:
			step.State, step.Detail = UndoEarlier, "see "+reversal.Run
		case reversal != nil:
			step.State = UndoManual
			step.Detail = fmt.Sprintf("%s began to undo it, and the outcome is not known; check, and run `writ resolve %s`", reversal.Run, reversal.Action)
		case change.Outcome != string(action.OK) && change.Outcome != string(action.Failed):
			step.State, step.Detail = UndoManual, "its outcome is "+change.Outcome
		case change.Undo == nil:
			step.State, step.Detail = UndoManual, "no compensation is declared, or its evidence has been erased"
		}
		plan.Steps = append(plan.Steps, step)
	}
	return plan, nil
}

// redactUndo keeps a plan fit to show: a file's old content is no part of it.
func (c *call) redactUndo(plan Undone) Undone {
	for _, step := range plan.Steps {
		if step.Undo != nil {
			shown := action.Compensation{Tool: step.Undo.Tool, Args: []byte("{}")}
			if t := c.bench.Policy.Tool(shown.Tool); t != nil && t.Door != action.File {
				shown.Args = c.Gate.Vault.RedactJSON(step.Undo.Args)
			}
			step.Undo = &shown
		}
	}
	return plan
}

// An Undoing asks for a run to be undone.
type Undoing struct {
	RunID
	// Waiting is told when a compensation is held for approval.
	Waiting func(message string) `json:"-"`
}

// Undo runs the declared compensations in reverse order, under a new mandate.
var Undo = define("POST /runs/{id}/undo", Member, "Run the declared compensations, in reverse order and on the record.", func(c *call, u Undoing) (Undone, error) {
	run, err := c.run(u.ID, Admin)
	if err != nil {
		return Undone{}, err
	} else if run.Status == store.Running {
		return Undone{}, fmt.Errorf("%w: %s is still running; `writ stop %[2]s` first", gate.ErrConflict, run.ID())
	}
	plan, err := c.planUndo(run)
	var planned []*UndoStep
	var undoings []gate.Undoing
	for _, step := range plan.Steps {
		if step.State == UndoPlanned {
			planned, undoings = append(planned, step), append(undoings, gate.Undoing{Compensation: *step.Undo, Of: step.Action})
		}
	}
	if err == nil && len(planned) > 0 {
		err = c.Gate.Start(c)
	}
	if err != nil || len(planned) == 0 {
		return c.redactUndo(plan), err
	}
	plan.Run, err = c.Gate.Undo(c, c.actor, run, undoings, func(pending *action.Refusal) {
		if u.Waiting != nil {
			u.Waiting(pending.Error())
		}
	})
	for i, step := range planned {
		switch u := undoings[i]; {
		case u.Err != nil:
			step.State, step.Detail = UndoFailed, u.Err.Error()
		case u.Result.Outcome == action.OK:
			step.State = UndoDone
		case u.Result.Outcome != "":
			step.State, step.Detail = UndoFailed, u.Result.Notice+action.TextOf(u.Result.Body)
		}
	}
	return c.redactUndo(plan), err
})
