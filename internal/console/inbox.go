package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// A request is an approval as the visitor stands to it.
type request struct {
	api.Approval
	// Voted says that the visitor's approval is already counted.
	Voted bool
}

func (v *visit) request(a api.Approval) request {
	return request{a, slices.ContainsFunc(a.Votes, func(vote gate.Vote) bool { return vote.By.Is(v.outlook.Actor) })}
}

// Open reports whether the call may still run. Templates cannot take the address that the request's own method needs.
func (r request) Open() bool { return r.Request.Open() }

// Voters names those who have decided.
func (r request) Voters() string { return r.Request.Voters() }

// Yours reports whether the request waits for the visitor.
func (r request) Yours() bool { return r.State == gate.Waiting && r.MayDecide && !r.Voted }

// Allows reports whether the visitor could make that decision now.
func (r request) Allows(d config.Decision) bool {
	switch {
	case !r.MayDecide || !slices.Contains(r.Decisions, d):
		return false
	case d == config.Approve:
		return r.Yours()
	default:
		return r.State == gate.Waiting || d == config.Reject
	}
}

// Question returns what the agent asks, if the request is a question and not a call.
func (r request) Question() string {
	if r.Tool != policy.AskHuman {
		return ""
	}
	args, _ := rawjson.Parse(r.Arguments)
	return args.String("question")
}

// Review reports whether the request holds a workflow step's output, whose preview only repeats it.
func (r request) Review() bool { return r.Tool == policy.Review }

// Stranded reports whether the request is a proposal that was approved, and has not been carried out.
func (r request) Stranded() bool { return r.Proposal && r.State == gate.Approved }

func listApprovals(v *visit) error {
	var page struct {
		All           bool
		Yours, Others []request
		Next          int64
	}
	page.All = v.query("show") == "all"
	found, err := ask(v, api.Approvals, api.ApprovalsQuery{All: page.All, Paging: v.paging()})
	if err != nil {
		return err
	}
	for _, a := range found.Items {
		if r := v.request(a); r.Yours() && !page.All {
			page.Yours = append(page.Yours, r)
		} else {
			page.Others = append(page.Others, r)
		}
	}
	page.Next = found.Next
	return show(v, "inbox", page)
}

// showFrame is an empty page, from which the script takes the banners and the count beside the inbox.
func showFrame(v *visit) error {
	found, err := ask(v, api.Approvals, api.ApprovalsQuery{Paging: api.Paging{Limit: 99}})
	if err != nil {
		return err
	}
	yours := slices.DeleteFunc(found.Items, func(a api.Approval) bool { return !v.request(a).Yours() })
	return show(v, "frame", struct {
		Yours int
		More  bool
	}{len(yours), found.Next != 0})
}

// An approvalPage shows a request. After a decision that failed, it says why and keeps the message.
type approvalPage struct {
	request
	Problem, Draft string
}

func showApproval(v *visit) error {
	a, err := ask(v, api.ShowApproval, api.ID{ID: v.id()})
	if err != nil {
		return err
	}
	return show(v, "approval", approvalPage{request: v.request(a)})
}

// answer reads a decision's form. Without a version the API would decide whatever the request has become.
func (v *visit) answer(decision config.Decision) (gate.Answer, error) {
	version, err := strconv.Atoi(v.field("version"))
	if err != nil || version < 1 {
		return gate.Answer{}, fmt.Errorf("%w: the form does not say which version of the request was shown; load the page again", api.ErrInvalid)
	}
	return gate.Answer{ID: v.id(), Decision: decision, Version: version, Message: v.text("message")}, nil
}

func decide(v *visit) error {
	answer, err := v.answer(config.Decision(v.field("decision")))
	if err != nil {
		return err
	}
	a, err := ask(v, api.ShowApproval, api.ID{ID: answer.ID})
	if err != nil {
		return err
	}
	if answer.Decision == config.Approve && v.request(a).Stranded() && a.Version == answer.Version {
		return v.decided(a)
	}
	decided, err := ask(v, api.Decide, answer)
	if err != nil {
		return render(v, api.Status(err), "approval", approvalPage{v.request(a), v.describe(err), answer.Message})
	}
	return v.decided(decided)
}

// decided carries out a proposal that has its approvals, and says what came of the decision.
func (v *visit) decided(a api.Approval) error {
	page := "/approvals/" + a.ID
	switch {
	case v.request(a).Stranded():
		// A phone that loses its connection must not cut the action short.
		carried, err := api.CarryOut.Call(context.WithoutCancel(v.r.Context()), v.client, api.ID{ID: a.ID})
		if err == nil && carried.State != gate.Executed {
			err = &api.Error{Status: http.StatusConflict, Message: fmt.Sprintf("it was approved, and its outcome is %q: %s", carried.State, carried.Result)}
		}
		return v.conclude(page, "Approved and carried out. "+carried.Result, err)
	case a.State == gate.Waiting:
		return v.conclude(page, "Your approval is counted. It still needs "+strings.Join(a.Lacking, ", and ")+".", nil)
	case a.State == gate.Approved:
		return v.conclude(page, "Approved. It runs as soon as the agent is waiting for it.", nil)
	case a.State == gate.Responded:
		return v.conclude(page, "Your answer is on its way to the agent.", nil)
	default:
		return v.conclude(page, sentence(string(a.State))+".", nil)
	}
}
