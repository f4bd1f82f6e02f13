// Package action is the vocabulary that every room shares. A door turns a
// request into an [Action]; the gate answers with a [Refusal], or lets the door
// carry it out and records the [Result].
package action

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
)

// A Door is the kind of thing that an action reaches.
type Door string

// The doors. Tool covers MCP servers and tools that run inside the agent.
const (
	Tool     Door = "tool"
	Model    Door = "model"
	File     Door = "file"
	Exec     Door = "exec"
	Web      Door = "web"
	Code     Door = "code"
	Spawn    Door = "spawn"
	Question Door = "ask"
	Context  Door = "context"
	Resource Door = "resource"
	Prompt   Door = "prompt"
	Sampling Door = "sampling"
)

// An Action is one thing that an agent asks for.
type Action struct {
	// Door is needed only for Model, Resource, Prompt and Sampling. For a tool,
	// the policy's registry says which door it is.
	Door Door
	// Tool is the name that the agent sees: a tool or a model. For Resource,
	// Prompt and Sampling it is the server.
	Tool string
	// Args is a JSON object, byte for byte as it will be dispatched.
	Args []byte
	// Object is what is acted on, in a few words: a path, a URL, a command.
	// For Resource it is the URI and for Prompt the name that agents see, which
	// the grant is matched against.
	Object string
	// Hosted lists the provider-side ways out that a model request uses.
	Hosted []string
	// Resolve turns a path into the one that would really be touched, as rules
	// name it. When nil, paths are judged by their text alone.
	Resolve func(path string) (string, error)
	// Contract names the contract that needs this read. The agent itself needs
	// no grant for it, and never sees the answer.
	Contract string
}

// A Risk is how much harm an action can do. The operator sets it.
type Risk string

// The risks, from least to most.
const (
	Read        Risk = "read"
	Sensitive   Risk = "sensitive"
	Write       Risk = "write"
	Destructive Risk = "destructive"
	Critical    Risk = "critical"
)

// Values lists the risks from least to most.
func (Risk) Values() []string {
	return []string{"read", "sensitive", "write", "destructive", "critical"}
}

// Changes reports whether an action of this risk may change the world.
func (r Risk) Changes() bool { return r != Read && r != Sensitive }

// Max returns the greater of two risks.
func (r Risk) Max(o Risk) Risk {
	if slices.Index(r.Values(), string(o)) > slices.Index(r.Values(), string(r)) {
		return o
	}
	return r
}

// An Autonomy is how much an agent may do without a person.
type Autonomy string

// The autonomy levels, from least to most.
const (
	Shadowed   Autonomy = "shadow"
	Suggest    Autonomy = "suggest"
	Supervised Autonomy = "supervised"
	Limited    Autonomy = "limited"
	Trusted    Autonomy = "trusted"
)

// Values lists the levels from least to most.
func (Autonomy) Values() []string {
	return []string{"shadow", "suggest", "supervised", "limited", "trusted"}
}

// Rank orders the levels. An unknown level ranks with shadow.
func (a Autonomy) Rank() int { return max(0, slices.Index(a.Values(), string(a))) }

// Min returns the lower of two levels.
func (a Autonomy) Min(o Autonomy) Autonomy { return Autonomy(a.Values()[min(a.Rank(), o.Rank())]) }

// Step returns the level n above a (below, if n is negative), within the scale.
func (a Autonomy) Step(n int) Autonomy {
	return Autonomy(a.Values()[max(0, min(a.Rank()+n, Trusted.Rank()))])
}

// A Label marks what a run has been exposed to. Labels only accumulate.
type Label string

// The labels.
const (
	Untrusted Label = "untrusted" // has read from a third party or the web
	Private   Label = "private"   // has used a sensitive tool
)

// NewID mints an id such as "r-7c1e92ab40d3f516". State is never keyed on a caller's id.
func NewID(prefix string) string {
	var b [8]byte
	rand.Read(b[:])
	return prefix + "-" + hex.EncodeToString(b[:])
}
