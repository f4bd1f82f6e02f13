package audit

import (
	"iter"
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A Past is one action that an agent asked for, as it can be judged again.
type Past struct {
	ledger.Event
	// Call lacks its Args if they were too large to keep, or have been erased.
	Call action.Action
	// Lineage is the run's terms, and then its ancestors'.
	Lineage []mandate.Terms
	// Exposed are the run's labels at the time.
	Exposed []action.Label
}

type pastRun struct {
	lineage []mandate.Terms
	labels  []action.Label
	parent  *pastRun
}

// History lists the actions among the events that match, oldest first. It leaves
// out those that writ made itself: for a contract, a proposal or an undo.
func History(r store.Reader, f store.Filter) iter.Seq2[*Past, error] {
	return func(yield func(*Past, error) bool) {
		runs, held := map[string]*pastRun{}, map[string]bool{}
		for e, err := range r.Events(f) {
			var past *Past
			if err == nil && e.Run != "" {
				past, err = readPast(r, runs, held, e.Event)
			}
			if (past != nil || err != nil) && !yield(past, err) {
				return
			}
		}
	}
}

func readPast(r store.Reader, runs map[string]*pastRun, held map[string]bool, e ledger.Event) (*Past, error) {
	run, err := findPastRun(r, runs, e.Run)
	if err != nil {
		return nil, err
	}
	if e.Type == ledger.RunStarted {
		run.labels = nil
	}
	past := &Past{Event: e, Lineage: run.lineage, Exposed: run.labels}
	for above := run; above != nil && e.Labels != nil; above = above.parent {
		above.labels = append(slices.Clip(above.labels), e.Labels...)
	}
	asked := e.Type == ledger.ActionHeld || e.Type == ledger.ActionStarted || e.Type == ledger.ActionRefused
	if !asked || held[e.Approval] || e.Contract != "" || e.Tool == "" || run.lineage[0].Only != nil || run.lineage[0].Basis.Of == mandate.Trial {
		return nil, nil
	}
	if e.Approval != "" {
		held[e.Approval] = true
	}
	evidence, err := r.Evidence(e.Seq)
	past.Call = action.Action{Door: e.Door, Tool: e.Tool, Args: evidence.Arguments, Object: evidence.Object, Hosted: evidence.Hosted}
	return past, err
}

// findPastRun starts a run with all its labels, which is right for one that began before the history does.
func findPastRun(r store.Reader, runs map[string]*pastRun, id string) (*pastRun, error) {
	if run := runs[id]; run != nil {
		return run, nil
	}
	row, err := r.Run(id)
	if err != nil {
		return nil, err
	}
	run := &pastRun{lineage: []mandate.Terms{row.Mandate.Terms()}, labels: row.Labels}
	run.lineage[0].Scope = nil
	if parent := row.Mandate.Parent(); parent != "" {
		if run.parent, err = findPastRun(r, runs, parent); err != nil {
			return nil, err
		}
		run.lineage = append(run.lineage, run.parent.lineage...)
	}
	runs[id] = run
	return run, nil
}

// A Retrial judges past actions as if their runs started now, under one bench.
type Retrial struct {
	Bench policy.Bench
	// Resolve is the doors' view of paths, or nil.
	Resolve func(string) (string, error)

	run   string
	judge *policy.Judge
	// refusal says why that run would not start.
	refusal error
}

// Judge returns the ruling that the action would get. It reports false if that
// depends on arguments that were not kept.
func (t *Retrial) Judge(past *Past) (policy.Ruling, bool) {
	now := time.Now()
	if t.run != past.Run {
		t.run = past.Run
		t.judge, t.refusal = t.seat(past.Lineage, now)
	}
	if t.refusal != nil {
		return policy.Ruling{Rule: policy.ByMandate, Reason: t.refusal.Error()}, true
	}
	call := past.Call
	call.Resolve = t.Resolve
	d := t.judge.Decide(call, policy.Situation{Now: now, Labels: past.Exposed})
	if call.Args == nil && d.Verdict == action.Deny && !t.judge.Offers(call) {
		return policy.Ruling{Rule: policy.ByGrants, Reason: "it is refused whatever its arguments"}, true
	}
	return d.Ruling, call.Args != nil || !d.ReadArgs()
}

func (t *Retrial) seat(lineage []mandate.Terms, now time.Time) (*policy.Judge, error) {
	standings := make([]policy.Standing, len(lineage))
	var parent mandate.Mandate
	for i, terms := range slices.Backward(lineage) {
		// Keys that are pinned now take their new values.
		agent, _ := t.Bench.Policy.Agent(terms.Agent)
		scene := map[string]string{}
		for key, value := range terms.Scene {
			if t.Bench.Policy.Config.Scene[key] == "" && agent.Scene[key] == "" {
				scene[key] = value
			}
		}
		var err error
		if parent, err = t.Bench.Draw(policy.Application{Actor: terms.Actor, Agent: terms.Agent, Scene: scene, Basis: terms.Basis, Parent: parent}, now); err != nil {
			return nil, err
		}
		standings[i] = policy.Standing{Mandate: parent, Policy: t.Bench.Policy}
	}
	return t.Bench.Judge(standings...), nil
}
