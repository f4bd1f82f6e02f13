package action

import (
	"fmt"
	"slices"
	"time"
)

// A Verdict is the policy's answer to one action. Lower is stricter, so the
// strictest of several is their min.
type Verdict uint8

// The verdicts.
const (
	Deny     Verdict = iota // first, so that an unset Verdict refuses
	Shadow                  // recorded, not run
	Proposal                // left for a person to carry out
	Ask                     // held until people approve
	Allow
)

// Values lists the verdicts' names, strictest first.
func (Verdict) Values() []string { return []string{"deny", "shadow", "proposal", "ask", "allow"} }

func (v Verdict) String() string { return v.Values()[v] }

// MarshalText returns the verdict's name.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads a verdict's name.
func (v *Verdict) UnmarshalText(text []byte) error {
	i := slices.Index(v.Values(), string(text))
	if i < 0 {
		return fmt.Errorf("%q is not a verdict; use one of %v", text, v.Values())
	}
	*v = Verdict(i)
	return nil
}

// A Cause sorts refusals, so that a door can pick its protocol's status.
type Cause uint8

// Why an action was not carried out.
const (
	Denied      Cause = iota // by a grant, rule, contract, hook or filter
	Invalid                  // the arguments are malformed
	Spent                    // a limit is used up
	Throttled                // a limit is full for now
	Ended                    // the run is over
	Unavailable              // the store, a server or a credential failed
	Shadowing                // recorded only
	Proposed                 // left as a proposal
	Pending                  // waiting for people
	Rejected                 // by a person, or never answered
	Responded                // a person answered in its place
	Withheld                 // it ran, and its result may not be shown
)

// A Refusal says why an action gave no result. Its text is written for the
// model to read, and never looks like a success.
type Refusal struct {
	Cause Cause
	// Rule names the grant, rule, limit or contract that decided.
	Rule string
	// Reason goes into the ledger, so it quotes no argument.
	Reason string
	// Detail may quote arguments. It is told to the agent and kept as evidence.
	Detail string
	// Approval is the id of the request, if there is one.
	Approval string
	// Resets is when a limit has room again; zero if never.
	Resets time.Time
}

// Refuse returns a denial by rule.
func Refuse(rule, format string, args ...any) *Refusal {
	return &Refusal{Rule: rule, Reason: fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string {
	why := r.Reason
	if r.Detail != "" {
		why += ": " + r.Detail
	}
	switch r.Cause {
	case Shadowing:
		return "recorded, not executed: " + why
	case Proposed:
		return fmt.Sprintf("left as proposal %s, not executed: %s", r.Approval, why)
	case Pending:
		return fmt.Sprintf("pending approval %s, not executed: %s", r.Approval, why)
	case Rejected, Responded:
		return fmt.Sprintf("not executed (approval %s): %s", r.Approval, why)
	case Unavailable:
		return fmt.Sprintf("refused, not executed (%s): %s", r.Rule, why)
	case Withheld:
		return fmt.Sprintf("executed, but the result is refused by policy (%s): %s", r.Rule, why)
	default:
		return fmt.Sprintf("refused by policy (%s): %s", r.Rule, why)
	}
}
