// Package mandate is the frozen authority of one run. A [Mandate] is made once
// from its [Terms] and has no method that changes it: it can only expire, or be
// revoked in the store.
package mandate

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/rawjson"
)

// A Ground is why a mandate was accepted.
type Ground string

// The grounds.
const (
	Command  Ground = "command"  // a person or their service asked
	Parent   Ground = "parent"   // a parent run's action
	Retry    Ground = "retry"    // a person retried a run that had ended
	Proposal Ground = "proposal" // people approved a proposal
	Undo     Ground = "undo"     // a person is undoing a run
)

// Trial is the command of a run that only tests a server. It is no part of an agent's record.
const Trial = "test --upstream"

// A Basis is the ground for a mandate and what it refers to: a command, an
// action, a run or a proposal.
type Basis struct {
	Ground Ground `json:"ground"`
	Of     string `json:"of,omitempty"`
}

// A Permit is one exact call: a tool, and the digest of its arguments.
type Permit struct {
	Tool  string `json:"tool"`
	Input string `json:"input"`
}

// Terms are what a mandate says.
type Terms struct {
	Run   string            `json:"run"`
	Actor identity.Actor    `json:"actor"`
	Roles []string          `json:"roles,omitempty"`
	Agent string            `json:"agent"`
	Scene map[string]string `json:"scene,omitempty"`
	// Scope is the agent's grants and limits under PolicyVersion.
	Scope jsontext.Value `json:"scope,omitzero"`
	// Only, on the grounds Proposal and Undo, lists all the calls that may be made.
	Only          []Permit        `json:"only,omitempty"`
	Strength      action.Autonomy `json:"strength"`
	PolicyVersion string          `json:"policy_version"`
	Basis         Basis           `json:"basis"`
	Parent        string          `json:"parent,omitempty"`
	Expires       time.Time       `json:"expires"`
	// Hosted says that the agent's workspace is on its person's machine, where no node can reach it.
	Hosted bool `json:"hosted,omitzero"`
}

func (t Terms) clone() Terms {
	t.Actor.Groups = slices.Clone(t.Actor.Groups)
	t.Roles = slices.Clone(t.Roles)
	t.Scene = maps.Clone(t.Scene)
	t.Scope = t.Scope.Clone()
	t.Only = slices.Clone(t.Only)
	return t
}

// A Mandate is the authority granted to one run. The zero Mandate has expired,
// and so grants nothing.
type Mandate struct{ terms Terms }

// New freezes terms.
func New(terms Terms) Mandate {
	terms.Expires = terms.Expires.UTC().Truncate(time.Millisecond)
	return Mandate{terms.clone()}
}

// Delegate freezes terms for a child of m. Whatever they say, the child has m's
// person and scene, and no more time or autonomy than m.
func (m Mandate) Delegate(child Terms) Mandate {
	child.Parent, child.Actor, child.Scene = m.terms.Run, m.terms.Actor, m.terms.Scene
	child.Strength = child.Strength.Min(m.terms.Strength)
	if child.Expires.After(m.terms.Expires) {
		child.Expires = m.terms.Expires
	}
	return New(child)
}

// Terms returns a copy of what the mandate says.
func (m Mandate) Terms() Terms { return m.terms.clone() }

// Run returns the id of the run.
func (m Mandate) Run() string { return m.terms.Run }

// Agent returns the agent's or workflow's name.
func (m Mandate) Agent() string { return m.terms.Agent }

// Person returns the name of the person on whose authority the run acts.
func (m Mandate) Person() string { return m.terms.Actor.Name }

// Scene returns one key of the scene, or "".
func (m Mandate) Scene(key string) string { return m.terms.Scene[key] }

// Parent returns the id of the parent run, or "".
func (m Mandate) Parent() string { return m.terms.Parent }

// Hosted reports whether the agent's workspace is on its person's machine.
func (m Mandate) Hosted() bool { return m.terms.Hosted }

// Beyond reports whether the door's tools would work on files that no node has.
func (m Mandate) Beyond(door action.Door) bool {
	return m.terms.Hosted && (door == action.File || door == action.Exec)
}

// PolicyVersion returns the policy under which the mandate was accepted.
func (m Mandate) PolicyVersion() string { return m.terms.PolicyVersion }

// Expires returns the first moment at which the mandate grants nothing.
func (m Mandate) Expires() time.Time { return m.terms.Expires }

// Hash is the SHA-256 of the mandate's JSON.
func (m Mandate) Hash() string {
	sum := sha256.Sum256(rawjson.Marshal(m.terms))
	return hex.EncodeToString(sum[:])
}

// MarshalJSON encodes the terms, always as the same bytes.
func (m Mandate) MarshalJSON() ([]byte, error) { return rawjson.Marshal(m.terms), nil }

// Parse reads a mandate back from its JSON.
func Parse(data []byte) (Mandate, error) {
	var terms Terms
	err := json.Unmarshal(data, &terms)
	return New(terms), err
}
