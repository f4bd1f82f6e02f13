package test

import (
	"strings"

	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/testbed"
)

// A stormRecord is what the ledger says of a storm.
type stormRecord struct {
	// starts and ends are by action, and approvals by their id.
	starts, ends, approvals map[string]ledger.Event
	// refs gives each call's starts.
	refs map[string][]ledger.Event
}

// readRecord also checks what the order of events must show.
func (s *storm) readRecord(database string) stormRecord {
	r := stormRecord{map[string]ledger.Event{}, map[string]ledger.Event{}, map[string]ledger.Event{}, nil}
	over := map[string]bool{}
	for _, e := range s.events() {
		_, started := r.starts[e.Action]
		_, ended := r.ends[e.Action]
		switch e.Type {
		case ledger.RunFinished:
			over[e.Run] = true
		case ledger.ApprovalDecided:
			r.approvals[e.Approval] = e
		case ledger.ActionStarted:
			if r.starts[e.Action] = e; started || over[e.Run] {
				s.T.Fatalf("an action started twice, or after its run's end: %+v", e)
			}
			if decision := r.approvals[e.Approval]; e.Tool == "bank_refund" && (decision.Outcome != "approved" || decision.Input != e.Input) {
				s.T.Fatalf("a refund started without its approval: %+v", e)
			}
		case ledger.ActionFinished:
			if r.ends[e.Action] = e; ended || !started {
				s.T.Fatalf("an action ended twice, or without a start: %+v", e)
			}
		default:
		}
	}
	r.refs = s.startedRefs(database)
	return r
}

func (s *storm) checkAgainstTheBank(r stormRecord) {
	seen, paid := map[string]int{}, map[string]int{}
	for _, call := range s.bank.Calls("") {
		ref := call.Args.String("ref")
		if seen[ref]++; len(r.refs[ref]) == 0 {
			s.T.Errorf("%s reached the bank off the record", ref)
		}
		if call.Tool != "balance" && seen[ref] > 1 {
			s.T.Errorf("%s ran twice", ref)
		}
		if call.Tool == "refund" && rejects(ref) {
			s.T.Errorf("%s was rejected, and ran", ref)
		}
		if call.Tool == "pay" {
			if paid[call.Args.String("to")]++; paid[call.Args.String("to")] > stormBudget {
				s.T.Errorf("%s passed its account's limit", ref)
			}
		}
	}
	outcomes := map[string]int{}
	for ref, starts := range r.refs {
		// A refund that surely never left may be asked for, and approved, anew.
		last := r.ends[starts[len(starts)-1].Action].Outcome
		if outcomes[last]++; last == "ok" && seen[ref] == 0 || last == "failed" && seen[ref] > 0 && !strings.HasPrefix(ref, "balance") {
			s.T.Errorf("the ledger says %s of %s, and the bank saw it %d times", last, ref, seen[ref])
		}
	}
	s.T.Logf("outcomes: %v", outcomes)
	testbed.Match(s.T, s.Run("investigate", "--outcome", "refused", "--tool", "bank_pay"), `by-account`)
	if outcomes["unknown"] == 0 || len(s.bank.Calls("refund")) < *faultCount/2 {
		s.T.Error("the storm was too mild to show anything")
	}
}
