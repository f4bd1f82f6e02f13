package audit

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/store"
)

// maxLines is how many actions a receipt lists one by one. The rest are counted.
const maxLines = 2000

// A Receipt answers four questions about a run: who authorised it, what was
// done, with whose credential, and what was refused.
type Receipt struct {
	Mandate  mandate.Terms  `json:"mandate"`
	Status   store.Status   `json:"status"`
	Reason   string         `json:"reason,omitzero"`
	Started  time.Time      `json:"started"`
	Finished time.Time      `json:"finished,omitzero"`
	Sandbox  string         `json:"sandbox"`
	Limits   string         `json:"limits,omitzero"`
	Labels   []action.Label `json:"labels,omitzero"`
	Usage    action.Usage   `json:"usage,omitzero"`

	// Verified says that the run's chain is whole and a checkpoint covers it,
	// but for Unsigned events at its end. Otherwise Fault says what is wrong.
	Verified bool   `json:"verified"`
	Fault    string `json:"fault,omitzero"`
	Events   int64  `json:"events"`
	Unsigned int64  `json:"unsigned,omitzero"`

	Lines []*Line `json:"actions"`
	// More counts the actions beyond those listed, by outcome.
	More map[string]int `json:"more,omitempty"`
	// Changed counts the files that changed without passing a door. Changes, which is evidence, lists them.
	Changed string          `json:"changed,omitzero"`
	Changes []ledger.Change `json:"changes,omitzero"`
	// Artifacts are the outputs of a workflow's steps, or of an agent that nobody was watching.
	Artifacts []Artifact `json:"artifacts,omitzero"`
}

// An Artifact is what an agent wrote. It is the agent's own account, and no evidence of what it did.
type Artifact struct {
	Step    string `json:"step,omitzero"`
	Run     string `json:"run,omitzero"`
	Outcome string `json:"outcome,omitzero"`
	// Text is absent from a bundle, and once its retention has ended.
	Text string `json:"text,omitzero"`
}

// The outcomes of a line that are not an action.Outcome.
const (
	InFlight = "in flight"
	Held     = "held"
	Shadowed = "recorded, not run"
)

// A Line is the story of one action.
type Line struct {
	Action string      `json:"action"`
	Seq    int64       `json:"seq"`
	Time   time.Time   `json:"time"`
	Door   action.Door `json:"door"`
	Tool   string      `json:"tool"`
	Risk   action.Risk `json:"risk,omitzero"`
	// Outcome is an action.Outcome, one of the constants here, or the state in which its approval ended.
	Outcome    string        `json:"outcome"`
	Verdict    string        `json:"verdict"`
	Rule       string        `json:"rule"`
	Reason     string        `json:"reason,omitzero"`
	Note       string        `json:"note,omitzero"`
	Credential string        `json:"credential,omitzero"`
	Usage      *action.Usage `json:"usage,omitzero"`
	Child      string        `json:"child,omitzero"`
	Contract   string        `json:"contract,omitzero"`
	Masked     []string      `json:"masked,omitzero"`
	Reported   bool          `json:"reported,omitzero"`

	Approval   string   `json:"approval,omitzero"`
	DecidedBy  []string `json:"decided_by,omitzero"`
	Edited     bool     `json:"edited,omitzero"`
	ResolvedBy string   `json:"resolved_by,omitzero"`

	// These are evidence: absent from a bundle, and once their retention has ended.
	Object    string         `json:"object,omitzero"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
	Detail    string         `json:"detail,omitzero"`
	Receipt   jsontext.Value `json:"receipt,omitzero"`
}

// ReceiptOf reads and verifies a run. A run that fails verification still has a receipt, which says so.
func ReceiptOf(r store.Reader, key ledger.PublicKey, run string) (*Receipt, error) {
	return receiptOf(r, key, run, func(string) bool { return true })
}

// receiptOf verifies all of a run's events, and tells of those whose action is wanted.
func receiptOf(r store.Reader, key ledger.PublicKey, run string, wanted func(action string) bool) (*Receipt, error) {
	b := newBuilder()
	reading, fault := newReading(r, key)
	if reading == nil {
		return nil, fault
	}
	_, err := reading.walk(run, func(e store.Entry) error {
		if e.Seq > reading.checkpoint.Size() {
			b.Unsigned++
		}
		if !wanted(e.Action) {
			return nil
		}
		return b.add(e)
	})
	if _, bad := errors.AsType[*ledger.Fault](err); err != nil && !bad {
		return nil, err
	}
	if fault = cmp.Or(fault, err); fault != nil {
		b.Fault = fault.Error()
	}
	b.Verified, b.Mandate.Run = fault == nil, run
	return b.Receipt, nil
}

type builder struct {
	*Receipt
	lines map[string]*Line
}

func newBuilder() *builder {
	return &builder{&Receipt{Status: store.Running, Sandbox: "not isolated", More: map[string]int{}}, map[string]*Line{}}
}

func (b *builder) add(e store.Entry) error {
	b.Events++
	for _, label := range e.Labels {
		if !slices.Contains(b.Labels, label) {
			b.Labels = append(b.Labels, label)
		}
	}
	b.addUsage(e.Usage)
	switch e.Type {
	case ledger.RunStarted:
		b.Started = e.Time
		if err := json.Unmarshal(e.Terms, &b.Mandate); err != nil {
			return &ledger.Fault{Seq: e.Seq, Reason: "its mandate cannot be read"}
		}
	case ledger.RunSandboxed:
		b.Sandbox, b.Limits = e.Note, e.Reason
	case ledger.RunChanged:
		evidence, err := e.Evidence()
		b.Changed, b.Changes = e.Note, evidence.Changes
		return err
	case ledger.RunOutput:
		evidence, err := e.Evidence()
		b.Artifacts = append(b.Artifacts, Artifact{e.Tool, e.Child, e.Outcome, evidence.Artifact})
		return err
	case ledger.RunFinished:
		b.Status, b.Reason, b.Finished = store.Status(e.Outcome), e.Reason, e.Time
	case ledger.ActionRefused, ledger.ActionHeld, ledger.ActionStarted, ledger.ActionFinished, ledger.ActionResolved, ledger.ApprovalDecided, ledger.ApprovalClosed:
		return b.addToLine(e)
	default:
	}
	return nil
}

func (b *builder) addUsage(u *action.Usage) {
	if u == nil {
		return
	}
	total := &b.Usage
	total.Input, total.Output, total.Estimated = total.Input+u.Input, total.Output+u.Output, total.Estimated || u.Estimated
	if u.USD != nil {
		total.USD = &action.Amount{Decimal: u.USD.Add(cmp.Or(total.USD, &action.Amount{}).Decimal)}
	}
}

func (b *builder) addToLine(e store.Entry) error {
	l := b.lines[e.Action]
	if l == nil {
		if len(b.Lines) >= maxLines {
			if e.Type == ledger.ActionRefused || e.Type == ledger.ActionFinished {
				b.More[e.Outcome]++
			}
			return nil
		}
		l = &Line{Action: e.Action, Seq: e.Seq, Time: e.Time, Door: e.Door, Tool: e.Tool, Risk: e.Risk, Verdict: e.Verdict, Contract: e.Contract}
		b.Lines, b.lines[e.Action] = append(b.Lines, l), l
	}
	evidence, err := e.Evidence()
	l.Object, l.Detail, l.Approval = cmp.Or(evidence.Object, l.Object), cmp.Or(evidence.Detail, l.Detail), cmp.Or(e.Approval, l.Approval)
	l.Masked = append(l.Masked, e.Masked...)
	if evidence.Arguments != nil {
		l.Arguments = evidence.Arguments
	}
	switch e.Type {
	case ledger.ActionRefused:
		if l.Outcome, l.Rule, l.Reason = e.Outcome, e.Rule, e.Reason; e.Verdict == action.Shadow.String() {
			l.Outcome = Shadowed
		}
	case ledger.ActionHeld:
		l.Outcome, l.Rule, l.Reason = Held, e.Rule, e.Reason
	case ledger.ApprovalDecided:
		if e.Verdict != "approve" {
			l.DecidedBy = nil
		}
		l.DecidedBy, l.Edited = append(l.DecidedBy, e.Actor), l.Edited || e.Verdict == "edit"
		if e.Outcome != "waiting" {
			l.Outcome = e.Outcome
		}
	case ledger.ApprovalClosed:
		l.Outcome, l.Reason = e.Outcome, e.Reason
	case ledger.ActionStarted:
		l.Outcome, l.Rule, l.Reason, l.Credential = InFlight, cmp.Or(l.Rule, e.Rule), "", e.Credential
	case ledger.ActionFinished:
		l.Outcome, l.Reason, l.Note, l.Usage, l.Child, l.Reported, l.Receipt = e.Outcome, e.Reason, e.Note, e.Usage, e.Child, e.Reported, evidence.Receipt
	default:
		l.Outcome, l.ResolvedBy = e.Outcome, e.Actor
	}
	return err
}
