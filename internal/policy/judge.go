package policy

import (
	"errors"
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/rawjson"
)

// A Standing is a mandate together with the policy that it names.
type Standing struct {
	Mandate mandate.Mandate
	Policy  *Policy
}

// A Bench is what holds for every run at one moment.
type Bench struct {
	// Policy is the current policy.
	Policy *Policy
	// Ceilings caps the autonomy of the agents that it names.
	Ceilings map[string]action.Autonomy
	// Distrust says that the ledger failed verification, so every change waits for a person.
	Distrust bool
	// Digest gives an input's keyed digest. When nil, decisions carry none.
	Digest func([]byte) string
}

// A Judge decides the actions of one run. It seats the run's own agent and each
// ancestor, under the policy that their mandate names and under the current
// one, and the strictest seat wins. That is why no later policy, and no
// arrangement of agents, can widen a mandate.
type Judge struct {
	bench Bench
	seats []*seat
	depth int
}

// Judge returns the judge of a run. lineage is the run and then its ancestors.
func (b Bench) Judge(lineage ...Standing) *Judge {
	j := &Judge{bench: b, depth: len(lineage) - 1}
	for i, standing := range lineage {
		j.seats = append(j.seats, newSeat(b, standing.Policy, standing.Mandate, i))
		if standing.Policy.Version != b.Policy.Version {
			j.seats = append(j.seats, newSeat(b, b.Policy, standing.Mandate, i))
		}
	}
	return j
}

// Policy returns the current policy.
func (j *Judge) Policy() *Policy { return j.bench.Policy }

// Tenant returns the tenant of the run's scene, or "".
func (j *Judge) Tenant() string { return j.seats[0].terms.Scene["tenant"] }

// Autonomy returns the level in force.
func (j *Judge) Autonomy() action.Autonomy {
	level := action.Trusted
	for _, s := range j.seats {
		level = level.Min(s.autonomy)
	}
	return level
}

// Agents returns the agent's block as each seat sees it. What the run may do is within all of them.
func (j *Judge) Agents() []config.Agent {
	var agents []config.Agent
	for _, s := range j.seats {
		if !s.passesOn() {
			agents = append(agents, s.agent)
		}
	}
	return agents
}

// A Situation is what changes in the life of a run, and bears on a decision.
type Situation struct {
	Now    time.Time
	Labels []action.Label
	// Explain asks for every layer's verdict.
	Explain bool
}

// A request is an action while it is being judged.
type request struct {
	action.Action
	Situation
	depth int

	parsed   bool
	tree     map[string]any
	treeErr  error
	converts any
	// resolved holds the answers of Resolve, and redirects the files that a command was judged to read and write.
	resolved  map[string]string
	redirects []redirect
}

// args parses the arguments, once, and only for those who ask: a prompt can be large.
func (r *request) args() (map[string]any, error) {
	if !r.parsed {
		r.parsed = true
		tree, err := rawjson.Decode(r.Args)
		if r.tree, _ = tree.(map[string]any); err == nil && r.tree == nil {
			err = errors.New("the arguments must be a JSON object")
		}
		r.treeErr = err
	}
	return r.tree, r.treeErr
}

func (r *request) celArgs() any {
	if r.converts == nil {
		r.converts = toCEL(r.tree)
	}
	return r.converts
}

// text returns a string argument of a call that has passed its schema.
func (r *request) text(name string) string {
	s, _ := r.tree[name].(string)
	return s
}

// Decide judges one action.
func (j *Judge) Decide(a action.Action, situation Situation) *Decision {
	if len(a.Args) == 0 {
		a.Args = []byte("{}")
	}
	r := &request{Action: a, Situation: situation, depth: j.depth}
	d := &Decision{Action: a, request: r, Ruling: Ruling{Verdict: action.Allow}}
	if named(a.Door) {
		if d.Registered = j.bench.Policy.Tool(a.Tool); d.Registered != nil {
			d.Door = d.Registered.Door
		} else {
			d.Door = action.Tool
		}
		r.Door = d.Door
	}
	if j.screen(d); named(a.Door) {
		j.dropIdempotencyKeys(d)
	}
	j.digest(d)
	for _, s := range j.seats {
		s.decide(j, d)
		if d.Verdict == action.Deny && !r.Explain {
			break
		}
	}
	if len(j.seats) == 0 {
		d.Ruling = Ruling{Rule: ByMandate, Reason: "there is no mandate"}
	}
	return d
}

// named reports whether actions at a door are tools of the registry.
func named(door action.Door) bool {
	return !slices.Contains([]action.Door{action.Model, action.Resource, action.Prompt, action.Sampling}, door)
}

// digest names the input. Two tool calls that mean the same get the same digest.
func (j *Judge) digest(d *Decision) {
	if j.bench.Digest == nil {
		return
	}
	input := d.Args
	if d.Door != action.Model {
		if tree, err := d.request.args(); err == nil {
			input = rawjson.AppendCanonical(make([]byte, 0, len(input)+16), tree)
		}
	}
	d.Input = j.bench.Digest(input)
}

// dropIdempotencyKeys takes out what the agent put where writ will put the
// action's id. Otherwise it could make one call look like two.
func (j *Judge) dropIdempotencyKeys(d *Decision) {
	for _, s := range j.seats {
		contract := s.policy.contracts[d.Tool]
		if contract == nil || contract.Bind.IdempotencyKey == "" || slices.Contains(d.IdempotencyKeys, contract.Bind.IdempotencyKey) {
			continue
		}
		key := contract.Bind.IdempotencyKey
		if args, err := rawjson.Parse(d.Args); err == nil { // otherwise the schema layer refuses
			d.Args = args.Without(key).Bytes()
			d.request.Args = args.With(key, rawjson.Quote("a-0000000000000000")).Bytes()
			d.IdempotencyKeys = append(d.IdempotencyKeys, key)
		}
	}
}

// Tools lists the tools that exist for the run: those that are granted, and not
// denied whatever their arguments.
func (j *Judge) Tools() []*Tool {
	var tools []*Tool
	for _, t := range j.bench.Policy.Tools() {
		if (t.builtin == nil || !t.builtin.hidden) && j.Offers(action.Action{Door: t.Door, Tool: t.Name}) {
			tools = append(tools, t)
		}
	}
	return tools
}

// Offers reports whether some arguments might make the action pass. Listings use it.
func (j *Judge) Offers(a action.Action) bool {
	return len(j.seats) > 0 && !slices.ContainsFunc(j.seats, func(s *seat) bool { return !s.offers(j, a) })
}
