// Package actions is the door for tools that run inside the agent's own process.
// The agent asks before, and reports after. writ decides and records, and cannot
// see what the agent then does, so the ledger marks the end as reported.
package actions

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// Path is where a [Request] is posted. A [Report] goes to Path/ID.
const Path = "/v1/actions"

// A Request asks for leave to run a tool.
type Request struct {
	Tool      string         `json:"tool" doc:"A tool declared under tools, or file_*, exec or web_fetch."`
	Arguments jsontext.Value `json:"arguments,omitzero" doc:"Its arguments, as an object."`
	WalledOff bool           `json:"walled_off,omitzero" doc:"The sandbox would stop the tool. What the policy does not refuse is then refused with advice, and nobody is asked."`
}

// A Verdict is the door's answer in one word. Only Allow lets the tool run.
type Verdict string

// The verdicts.
const (
	Allow    Verdict = "allow"
	Deny     Verdict = "deny"
	Pending  Verdict = "pending"
	Shadow   Verdict = "shadow"
	Proposal Verdict = "proposal"
	Withheld Verdict = "withheld"
)

// Values lists the verdicts.
func (Verdict) Values() []string {
	return []string{"allow", "deny", "pending", "shadow", "proposal", "withheld"}
}

// A Reply answers a request or a report.
type Reply struct {
	ID        string         `json:"id,omitzero" doc:"The action, to report its end under."`
	Verdict   Verdict        `json:"verdict" doc:"Go ahead only on allow. On pending, ask again to go on waiting."`
	Arguments jsontext.Value `json:"arguments,omitzero" doc:"The arguments to run with. An approver or a filter may have changed them."`
	Result    jsontext.Value `json:"result,omitzero" doc:"The reported result as the model may see it, after filters and hooks."`
	Notice    string         `json:"notice,omitzero" doc:"What to tell the model beside the result."`
	Message   string         `json:"message,omitzero" doc:"Why not, written for the model."`
	Rule      string         `json:"rule,omitzero" doc:"What decided."`
	Approval  string         `json:"approval,omitzero" doc:"The request that people were asked to decide."`
}

// A Report says how an allowed action ended.
type Report struct {
	Outcome action.Outcome `json:"outcome" doc:"ok or failed."`
	Result  jsontext.Value `json:"result,omitzero" doc:"What the tool returned: any JSON value."`
}

// A Door serves [Path] and what is under it.
type Door struct{ gate *gate.Gate }

// New returns the actions door of a gate.
func New(g *gate.Gate) *Door { return &Door{g} }

func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, err := d.serve(r)
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		reply = refused(err)
		reply.Message = d.gate.Vault.Redact(reply.Message)
		w.WriteHeader(door.Status(err))
	}
	_, _ = w.Write(append(rawjson.Marshal(reply), '\n'))
}

func (d *Door) serve(r *http.Request) (Reply, error) {
	run, err := d.gate.Authenticate(r.Context(), door.Token(r))
	if err != nil {
		return Reply{}, err
	}
	if id := strings.Trim(strings.TrimPrefix(r.URL.Path, Path), "/"); id != "" {
		var report Report
		if err := decode(r, &report); err != nil {
			return Reply{}, err
		}
		return d.report(r.Context(), run, id, report)
	}
	var request Request
	if err := decode(r, &request); err != nil {
		return Reply{}, err
	}
	return d.ask(r.Context(), run, request)
}

func invalid(detail string) *action.Refusal {
	return &action.Refusal{Cause: action.Invalid, Rule: policy.BySchema, Reason: "the request is not valid", Detail: detail}
}

func decode[T any](r *http.Request, into *T) error {
	if r.Method != http.MethodPost {
		return invalid("send a POST")
	}
	body, err := rawjson.ReadAll(r.Body, r.ContentLength)
	if err != nil {
		return err
	}
	if _, err = rawjson.Parse(body); err == nil {
		err = json.Unmarshal(body, into, json.RejectUnknownMembers(true))
	}
	if err != nil {
		return invalid(err.Error())
	}
	return nil
}

func (d *Door) ask(ctx context.Context, run *gate.Run, r Request) (Reply, error) {
	if r.Tool == "" {
		return Reply{}, invalid("it needs the tool's name")
	} else if r.Arguments.Kind() == 'n' {
		r.Arguments = nil
	}
	call := d.gate.Tools.Prepare(run, r.Tool, r.Arguments)
	// Otherwise an agent could spend an approval, or put a call on the record, that only writ can carry out.
	if t := d.gate.Policy().Tool(r.Tool); t != nil && !t.Local && !slices.Contains([]action.Door{action.File, action.Exec, action.Web}, t.Door) &&
		run.Judge().Offers(action.Action{Door: t.Door, Tool: t.Name}) {
		return Reply{}, d.gate.Refuse(ctx, run, action.Action{Door: t.Door, Tool: t.Name}, action.Refuse(policy.ByGrants, "writ carries this tool out; call it through /mcp"))
	}
	call.Reported, call.Ready, call.Do = true, nil, nil
	if r.WalledOff {
		advice := action.Refuse(policy.ByFiles, "the sandbox keeps your own tools from that file; call writ's %s tool instead", r.Tool)
		call.Preview = func(context.Context, *policy.Decision) (gate.Preview, error) { return gate.Preview{}, advice }
		call.Ready = func(context.Context, *policy.Decision) (string, error) { return "", advice }
	}
	result, err := d.gate.Pass(ctx, run, call)
	return Reply{ID: result.Action, Verdict: Allow, Arguments: result.Body, Notice: result.Notice}, err
}

func (d *Door) report(ctx context.Context, run *gate.Run, id string, r Report) (Reply, error) {
	if r.Outcome != action.OK && r.Outcome != action.Failed {
		return Reply{}, invalid("outcome must be ok or failed")
	}
	// Contracts, hooks and filters read a tool result, so the value travels as one.
	var text string
	isText := r.Result.Kind() == '"' && json.Unmarshal(r.Result, &text) == nil
	result := action.Text(r.Outcome, text)
	if body, _ := rawjson.Parse(result.Body); !isText && r.Result != nil {
		result.Body = body.With("structuredContent", r.Result).Bytes()
	}
	result, err := d.gate.Report(ctx, run, id, result)
	if err != nil {
		return Reply{}, err
	}
	reply := Reply{ID: id, Verdict: Allow, Notice: result.Notice}
	if body, _ := rawjson.ParseReply(result.Body); isText {
		reply.Result = rawjson.Quote(action.TextOf(result.Body))
	} else {
		reply.Result = body.Get("structuredContent")
	}
	return reply, nil
}

func refused(err error) Reply {
	reply := Reply{Verdict: Deny, Message: err.Error()}
	if refusal, ok := errors.AsType[*action.Refusal](err); ok {
		verdicts := map[action.Cause]Verdict{action.Pending: Pending, action.Shadowing: Shadow, action.Proposed: Proposal, action.Withheld: Withheld}
		reply.Verdict, reply.Rule, reply.Approval = cmp.Or(verdicts[refusal.Cause], Deny), refusal.Rule, refusal.Approval
	}
	return reply
}
