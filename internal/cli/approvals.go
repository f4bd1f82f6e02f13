package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
)

func (a *app) approvalCommands() []*cobra.Command {
	var query api.ApprovalsQuery
	list := &cobra.Command{
		Use: "approvals [ID]", GroupID: deciding, Args: cobra.MaximumNArgs(1),
		Short:   "List the requests and proposals that wait, or show one in full",
		Example: "  writ approvals\n  writ approvals ap-1f0c",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				request, err := call(cmd, a, api.ShowApproval, api.ID{ID: args[0]})
				if err != nil {
					return err
				}
				return show(a, request, func() { a.printf("%s", describeRequest(request)) })
			}
			requests, err := collect(cmd, a, api.Approvals, &query, &query.Paging, 0)
			if err != nil {
				return err
			}
			return printTable(a, requests, "Nothing is waiting.", "ID STATE AGENT PERSON TOOL EXPIRES ARGUMENTS", func(r api.Approval) []string {
				return []string{r.ID, stateOf(r), r.Agent, r.Actor.Name, r.Tool, clock(r.Expires), display.Clip(string(r.Arguments), 80)}
			})
		},
	}
	list.Flags().BoolVar(&query.All, "all", false, "list decided ones too")
	list.Flags().StringVar(&query.Run, "run", "", "only this `run`'s")

	approve := a.decisionCommand(config.Approve, "Approve requests, or carry out proposals")
	approve.Long = "Approve shows each request, and asks at a terminal. The call runs exactly as shown, at most once.\n" +
		"An edit replaces all the arguments, is judged as a new call, and clears earlier votes."
	approve.Example = "  writ approve ap-1f0c\n  writ approve ap-1f0c --edit '{\"order\": 7, \"amount\": 50}'"
	approve.Flags().String("edit", "", "approve with these `JSON` arguments instead")
	approve.Flags().BoolP("yes", "y", false, "do not ask at a terminal")
	reject := a.decisionCommand(config.Reject, "Reject requests; the same call stays refused for that run")
	respond := a.decisionCommand(config.Respond, "Answer a question, or answer in place of a call")
	reject.Example = "  writ reject ap-1f0c -m 'Wrong customer.'"
	respond.Example = "  writ respond ap-1f0c -m 'Offer a voucher instead.'"
	_ = respond.MarkFlagRequired("message") // the flag is there
	return []*cobra.Command{list, approve, reject, respond}
}

func stateOf(r api.Approval) string {
	if r.Proposal && r.State == gate.Waiting {
		return "proposed"
	}
	return string(r.State)
}

func (a *app) decisionCommand(decision config.Decision, short string) *cobra.Command {
	cmd := &cobra.Command{Use: string(decision) + " ID…", GroupID: deciding, Args: cobra.MinimumNArgs(1), Short: short}
	message := cmd.Flags().StringP("message", "m", "", "what to tell the agent")
	cmd.RunE = func(cmd *cobra.Command, ids []string) (err error) {
		answer := gate.Answer{Decision: decision, Message: *message}
		if edit := cmd.Flags().Lookup("edit"); edit != nil && edit.Changed {
			if len(ids) > 1 {
				return usagef("--edit takes one request at a time")
			}
			answer.Decision = config.Edit
			if answer.Arguments, err = jsonObject("--edit", edit.Value.String()); err != nil {
				return err
			}
		}
		var errs []error
		for _, answer.ID = range ids {
			errs = append(errs, a.decide(cmd, answer))
		}
		return errors.Join(errs...)
	}
	return cmd
}

func (a *app) decide(cmd *cobra.Command, answer gate.Answer) error {
	request, err := call(cmd, a, api.ShowApproval, api.ID{ID: answer.ID})
	if err != nil {
		return err
	}
	approving := answer.Decision == config.Approve || answer.Decision == config.Edit
	if approving && !a.json {
		a.printf("%s", describeRequest(request))
		if answer.Arguments != nil {
			a.printf("%s", field("edited to", indented(answer.Arguments)))
		}
	}
	if yes, _ := cmd.Flags().GetBool("yes"); approving && request.MayDecide && !yes && a.interactive() && !a.confirm("Approve?") {
		return fmt.Errorf("%s was not approved", request.ID)
	}
	// A proposal that was approved and could not run can be carried out again.
	if answer.Version = request.Version; !request.Proposal || request.State != gate.Approved || answer.Decision != config.Approve {
		if request, err = call(cmd, a, api.Decide, answer); err != nil {
			return err
		}
	}
	if request.Proposal && request.State == gate.Approved {
		return a.carryOut(cmd, request)
	}
	return show(a, request, func() {
		if request.State == gate.Waiting {
			a.printf("%s: your approval is counted; it still needs %s\n", request.ID, strings.Join(request.Lacking, ", and "))
		} else {
			a.printf("%s %s\n", request.ID, request.State)
		}
	})
}

func (a *app) carryOut(cmd *cobra.Command, request api.Approval) error {
	carried, err := call(cmd, a, api.CarryOut, api.ID{ID: request.ID})
	if err != nil {
		return err
	}
	err = show(a, carried, func() { a.printf("%s approved and %s\n%s\n", carried.ID, carried.State, carried.Result) })
	if err == nil && carried.State != gate.Executed {
		return exitStatus(1)
	}
	return err
}

// field is one labelled part of a request. Further lines are marked, so that a value cannot pass for a label.
func field(label, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf("  %-10s %s\n", label, strings.ReplaceAll(strings.TrimRight(value, "\n"), "\n", "\n           | "))
}

func describeRequest(r api.Approval) string {
	expires := clock(r.Expires)
	if r.Open() {
		expires += fmt.Sprintf(" (in %s)", config.Duration(time.Until(r.Expires).Round(time.Second)))
	}
	return fmt.Sprintf("%s  %s\n", r.ID, stateOf(r)) +
		field("action", fmt.Sprintf("%s (%s)", r.Tool, r.Risk)) +
		field("object", r.Object) +
		field("records", r.Count) +
		field("arguments", indented(r.Arguments)) +
		field("edited by", r.EditedBy) +
		field("asked by", fmt.Sprintf("%s, for %s, in %s", r.Agent, r.Actor.Name, r.Run)) +
		field("rule", r.Rule+": "+r.Reason) +
		field("effect", r.Description) +
		field("preview", r.Preview) +
		field("way back", r.WayBack) +
		field("decisions", strings.Trim(fmt.Sprint(r.Decisions), "[]")) +
		field("decided by", r.Voters()) +
		field("needs", strings.Join(r.Lacking, ", and ")) +
		field("message", r.Message) +
		field("expires", expires)
}
