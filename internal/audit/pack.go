package audit

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// A Pack is the evidence for a release, in six parts. All of it is drawn from
// the policy in force and from runs that really happened.
type Pack struct {
	Agent     string    `json:"agent,omitzero"`
	Policy    string    `json:"policy"`
	PublicKey string    `json:"public_key"`
	Made      time.Time `json:"made"`
	Runs      []string  `json:"runs"`
	Parts     []*Part   `json:"parts"`
}

// A Part is a table of what was found, and a list of what was not.
type Part struct {
	Title   string     `json:"title"`
	Columns []string   `json:"columns"`
	Rows    [][]string `json:"rows"`
	Missing []string   `json:"missing"`
}

func newPart(title string, columns ...string) *Part { return &Part{Title: title, Columns: columns} }

func (p *Part) row(cells ...string) { p.Rows = append(p.Rows, cells) }

func (p *Part) need(found bool, format string, args ...any) {
	if !found {
		p.Missing = append(p.Missing, fmt.Sprintf(format, args...))
	}
}

// A packer holds the verified runs that a pack is drawn from.
type packer struct {
	policy   *policy.Policy
	agents   []string
	receipts []*Receipt
	// events are those of the runs, but for plain calls'.
	events []ledger.Event
}

// NewPack gathers the evidence of the latest runs: of one agent, or of all if that is "".
func NewPack(r store.Reader, key ledger.PublicKey, p *policy.Policy, agent string, latest int) (*Pack, error) {
	runs, err := r.Runs(store.RunFilter{Agent: agent, Limit: latest})
	if err != nil {
		return nil, err
	}
	k := &packer{policy: p, agents: slices.DeleteFunc(config.Names(p.Config.Agents), func(name string) bool { return agent != "" && name != agent })}
	pack := &Pack{Agent: agent, Policy: p.Version, PublicKey: key.String(), Made: time.Now().UTC()}
	for _, run := range slices.Backward(runs) {
		receipt, err := ReceiptOf(r, key, run.ID())
		if err != nil {
			return nil, err
		}
		k.receipts, pack.Runs = append(k.receipts, receipt), append(pack.Runs, run.ID())
		for e, err := range r.Events(store.Filter{Run: run.ID()}) {
			if err != nil {
				return nil, err
			}
			if e.Approval != "" || e.Hooks != nil || !strings.HasPrefix(string(e.Type), "action.") {
				k.events = append(k.events, e.Event)
			}
		}
	}
	pack.Parts = []*Part{k.tools(), k.contracts(), k.approvals(), k.isolation(), k.chain(), k.drills()}
	return pack, nil
}

func (k *packer) granted() []*policy.Tool {
	return slices.DeleteFunc(slices.Clone(k.policy.Tools()), func(t *policy.Tool) bool {
		return t.Server == "" && !t.Local || !slices.ContainsFunc(k.agents, func(a string) bool { return config.AnyGlob(k.policy.Config.Agents[a].Tools, t.Name) })
	})
}

// lines calls each with every action of every run.
func (k *packer) lines(each func(*Receipt, *Line)) {
	for _, r := range k.receipts {
		for _, l := range r.Lines {
			each(r, l)
		}
	}
}

func (k *packer) tools() *Part {
	p := newPart("Tools and credentials", "Tool", "Version", "Server", "Risk", "Owner", "Roles", "Credential")
	for _, t := range k.granted() {
		server, credential := "runs inside the agent", "the agent's own"
		if t.Server != "" {
			server, credential = k.policy.Catalogs[t.Server].Version, k.policy.Config.Servers[t.Server].Credential(t.ToolSettings)
		}
		p.row(t.Name, t.Version, server, string(t.Risk), t.Owner, strings.Join(t.Roles, ", "), credential)
		p.need(t.Owner != "" || !t.Risk.Changes(), "%s has no owner.", t.Name)
	}
	p.need(len(p.Rows) > 0, "No tool is granted.")
	return p
}

func (k *packer) contracts() *Part {
	p := newPart("Contracts", "Tool", "Terms")
	for _, t := range k.granted() {
		contract, has := k.policy.Config.Contracts[t.Name]
		if has {
			terms := jsontext.Value(rawjson.Marshal(contract))
			_ = terms.Indent(jsontext.WithIndent("  ")) // it was just encoded
			p.row(t.Name, string(terms))
		}
		p.need(has || t.Risk.Max(action.Destructive) != t.Risk, "%s is %s, and has no contract.", t.Name, t.Risk)
	}
	p.need(len(p.Rows) > 0, "There is no contract.")
	return p
}

// approvals replays each request's events, and checks that what ran is what was approved, once.
func (k *packer) approvals() *Part {
	p := newPart("Replay of approvals and hooks", "Request or hook", "Tool", "Events", "Check")
	stories, hooked := map[string][]ledger.Event{}, map[string]int{}
	var order []string
	for _, e := range k.events {
		if e.Approval != "" && stories[e.Approval] == nil {
			order = append(order, e.Approval)
		}
		stories[e.Approval] = append(stories[e.Approval], e)
		for _, hook := range e.Hooks {
			if e.Type == ledger.ActionStarted || e.Rule == hook {
				hooked[hook+"\n"+e.Tool+"\n"+strings.TrimPrefix(string(e.Type), "action.")]++
			}
		}
	}
	for _, id := range order {
		events := slices.SortedFunc(slices.Values(stories[id]), func(a, b ledger.Event) int { return cmp.Compare(a.Seq, b.Seq) })
		story, check, sound := replayApproval(events)
		p.row(id, events[0].Tool, story, check)
		p.need(sound, "%s: %s.", id, check)
	}
	for _, key := range config.Names(hooked) {
		parts := strings.Split(key, "\n")
		p.row("hook "+parts[0], parts[1], display.Count(hooked[key], "call")+" "+parts[2], "")
	}
	p.need(len(order) > 0, "No action was put to people.")
	for _, hook := range k.policy.Config.Hooks {
		p.need(slices.ContainsFunc(p.Rows, func(row []string) bool { return row[0] == "hook "+hook.Name }), "The hook %s was never called.", hook.Name)
	}
	return p
}

func replayApproval(events []ledger.Event) (story, check string, sound bool) {
	var steps []string
	approved, starts, as := "", 0, true
	for _, e := range events {
		steps = append(steps, describe(e))
		switch e.Type {
		case ledger.ApprovalDecided, ledger.ActionHeld:
			if approved = ""; e.Outcome == "approved" {
				approved = e.Input
			}
		case ledger.ActionStarted:
			starts, as = starts+1, as && e.Input == approved
		}
	}
	switch story = strings.Join(steps, "\n"); {
	case starts == 0:
		return story, "did not run", true
	case starts == 1 && as:
		return story, "ran once, with the arguments that were approved", true
	default:
		return story, "these runs do not show that it ran once and as approved", false
	}
}

func describe(e ledger.Event) string {
	var by string
	if e.Identified != "" {
		by = "by " + e.Actor
	}
	text := fmt.Sprintf("#%d %s %s %s %s", e.Seq, e.Type, cmp.Or(e.Outcome, e.Verdict), by, e.Rule)
	return strings.Join(strings.Fields(text), " ")
}

func (k *packer) isolation() *Part {
	p := newPart("Isolation and limit checks", "Check", "Found", "Runs")
	sandboxes, hits := map[string][]string{}, map[string][]string{}
	for _, r := range k.receipts {
		if r.Mandate.Only == nil { // writ carries those out itself
			sandboxes[r.Sandbox] = append(sandboxes[r.Sandbox], r.Mandate.Run)
		}
		p.need(r.Verified, "%s does not verify: %s.", r.Mandate.Run, r.Fault)
	}
	k.lines(func(r *Receipt, l *Line) {
		limit := strings.HasPrefix(l.Rule, "limits.") || strings.HasSuffix(l.Rule, ".max_records") ||
			slices.ContainsFunc(k.policy.Config.Limits, func(limit config.Limit) bool { return limit.Name == l.Rule })
		if limit && l.Outcome == string(action.Refused) {
			hits[l.Rule] = append(hits[l.Rule], r.Mandate.Run)
		}
	})
	for _, phrase := range config.Names(sandboxes) {
		p.row("isolation", phrase, strings.Join(sandboxes[phrase], " "))
	}
	for _, rule := range config.Names(hits) {
		p.row("limit "+rule, "refused "+display.Count(len(hits[rule]), "call"), strings.Join(slices.Compact(hits[rule]), " "))
	}
	p.need(slices.ContainsFunc(config.Names(sandboxes), func(phrase string) bool { return strings.HasPrefix(phrase, "sandbox verified") }), "No run had a verified sandbox.")
	p.need(len(hits) > 0, "No limit has been seen to refuse a call.")
	return p
}

func (k *packer) chain() *Part {
	p := newPart("One whole chain, from proposal to business receipt", "Step", "Record")
	var whole *Line
	var run *Receipt
	k.lines(func(r *Receipt, l *Line) {
		if l.Approval != "" && l.Outcome == string(action.OK) && l.Reason == "" && l.Receipt != nil {
			run, whole = r, l
		}
	})
	if p.need(whole != nil, "No approved action under a contract has ended with a receipt."); whole == nil {
		return p
	}
	p.row("mandate", fmt.Sprintf("%s: %s, for %s (%s), under policy %s", run.Mandate.Run, run.Mandate.Agent, run.Mandate.Actor.Name, run.Mandate.Actor.How(), run.Mandate.PolicyVersion))
	p.row("proposal", whole.Tool+" "+string(whole.Arguments))
	for _, e := range k.events {
		if e.Action == whole.Action {
			p.row(e.Time.Format(time.RFC3339), describe(e))
		}
	}
	p.row("business receipt", string(whole.Receipt))
	return p
}

func (k *packer) drills() *Part {
	p := newPart("Drills of stop, undo and demotion", "Drill", "Run", "Record")
	found := map[string]bool{}
	drill := func(kind, run, record string) {
		found[kind] = true
		p.row(kind, run, record)
	}
	for _, e := range k.events {
		switch e.Type {
		case ledger.RunStopped:
			drill("stop", e.Run, describe(e))
		case ledger.AutonomyChanged:
			drill("demotion", e.Run, fmt.Sprintf("#%d %s to %s: %s", e.Seq, e.Note, e.Outcome, e.Reason))
		}
	}
	for _, r := range k.receipts {
		if r.Mandate.Basis.Ground == mandate.Undo && r.Status == store.Succeeded {
			drill("undo", r.Mandate.Run, fmt.Sprintf("%s undid %s in %s", r.Mandate.Actor.Name, r.Mandate.Basis.Of, display.Count(len(r.Lines), "call")))
		}
	}
	p.need(found["stop"], "No person has stopped a run. Try `writ stop RUN`.")
	p.need(found["undo"], "No undo has succeeded. Try `writ undo RUN`.")
	p.need(found["demotion"], "No incident has lowered the agent's autonomy. Try `writ incidents open --run RUN`.")
	return p
}

//go:embed pack.html
var packPage string

var packTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("pack").Funcs(template.FuncMap{"text": display.Block}).Parse(packPage))
})

// WritePage writes the pack as one HTML page that loads nothing.
func (p *Pack) WritePage(w io.Writer) error { return packTemplate().Execute(w, p) }
