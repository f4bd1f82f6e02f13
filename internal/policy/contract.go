package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
)

// A Contract is a compiled config.Contract.
type Contract struct {
	config.Contract
	hash         string
	records      *expr
	preview      query
	conditions   map[string]condition
	compensation *expr
}

type query struct {
	tool      string
	arguments *expr
}

type condition struct {
	query
	when *expr
}

// A seated contract is one that applies to a decision, with the seat that brought it.
type seated struct {
	*Contract
	seat *seat
}

func newQuery(q config.Query) query { return query{q.Tool, newExpr(q.Arguments)} }

func newContract(c config.Contract) *Contract {
	compiled := &Contract{Contract: c, hash: hash(rawjson.Marshal(c)), records: newExpr(c.Bind.Records),
		preview: newQuery(*cmp.Or(c.Bind.Preview, &config.Query{})), conditions: map[string]condition{}, compensation: newExpr(c.Recovery.Arguments)}
	for name, cond := range c.Bind.Conditions {
		compiled.conditions[name] = condition{newQuery(cond.Query), newExpr(cond.When)}
	}
	return compiled
}

// rule names one term of the contract, as refusals do.
func (c *Contract) rule(term string) string { return c.ActionType + "." + term }

// scene returns the scene that the contract demands, by the term that demands each key.
func (c *Contract) scene() map[string][2]string {
	wanted := map[string][2]string{}
	for term, value := range c.Subject {
		key := term
		if term == "tenant_id" {
			key = "tenant"
		}
		wanted[term] = [2]string{key, value}
	}
	if c.Scope.Environment != "" {
		wanted["environment"] = [2]string{"environment", c.Scope.Environment}
	}
	return wanted
}

// admits judges who is asking, and where.
func (c *Contract) admits(s *seat) Ruling {
	wanted := c.scene()
	for _, term := range config.Names(wanted) {
		if key, value := wanted[term][0], wanted[term][1]; s.terms.Scene[key] != value {
			return denied(c.rule(term), "the contract is for the %s %s only", key, value)
		}
	}
	if role := c.Permissions.RequiredRole; role != "" && !slices.Contains(s.roles, role) {
		return denied(c.rule("required_role"), "the contract needs a person with the role %s", role)
	}
	return allowed(c.ActionType, "the subject, scope and role fit the contract")
}

// applyContract judges the terms that need no other tool. The gate checks the
// rest, through [Decision.Preconditions].
func (s *seat) applyContract(h *hearing) {
	c := s.policy.contracts[h.Tool]
	if c == nil || !named(h.Door) || !h.say("contract", c.admits(s)) {
		return
	}
	if !slices.ContainsFunc(h.contracts, func(o seated) bool { return o.hash == c.hash }) {
		h.contracts = append(h.contracts, seated{c, s})
	}
	if r, _ := c.before(h.Decision, h.vars, nil); !h.say("contract", r) {
		return
	}
	if c.Approval.Required {
		rule := c.rule("approval")
		h.say("contract", Ruling{Verdict: action.Ask, Rule: rule, Reason: "the contract requires approval"})
		h.needs = append(h.needs, Need{Rule: rule, Approval: config.Approval{Role: c.Approval.ApproverRole}})
	}
}

// A Reader calls a read tool for a contract, and returns its answer.
type Reader func(contract, tool string, args []byte) (jsontext.Value, error)

// ask sets v.answer to the answer to a query.
func (c *Contract) ask(q query, d *Decision, v *variables, read Reader) (answer jsontext.Value, err error) {
	args := jsontext.Value(d.Args)
	if q.arguments != nil {
		if args, err = q.arguments.json(v); err != nil {
			return nil, err
		}
	}
	if answer, err = read(c.ActionType, q.tool, args); err != nil {
		return nil, fmt.Errorf("%s: %w", q.tool, err)
	}
	v.answer, err = decodeForCEL(answer)
	return answer, err
}

func decodeForCEL(raw []byte) (any, error) {
	tree, err := rawjson.Decode(raw)
	return toCEL(tree), err
}

func (e *expr) reads(variable string) bool {
	p, err := e.compiled()
	if err != nil {
		return false
	}
	_, used := p.reads[variable]
	return used
}

// before checks the record count and the preconditions, and returns the preview.
// With no reader, it leaves out what needs one.
func (c *Contract) before(d *Decision, v variables, read Reader) (_ Ruling, preview jsontext.Value) {
	if c.preview.tool != "" && read != nil {
		var err error
		if preview, err = c.ask(c.preview, d, &v, read); err != nil {
			return unevaluated(c.rule("preview"), err), nil
		}
	}
	if c.records != nil && (read != nil || !c.records.reads("answer")) {
		records, err := c.records.amount(&v)
		if err != nil {
			return unevaluated(c.rule("records"), err), nil
		}
		if most := c.Scope.MaxRecords; most != nil && records.GreaterThan(decimal.NewFromInt(*most)) {
			return denied(c.rule("max_records"), "it would touch %s records, and the contract allows %d", records, *most), nil
		}
		d.countRecords(records)
	}
	return c.check("precondition", c.Preconditions, d, v, read), preview
}

func (d *Decision) countRecords(records decimal.Decimal) {
	if d.Records == nil || records.GreaterThan(*d.Records) {
		d.Records = &records
	}
}

func (c *Contract) check(kind string, names []string, d *Decision, v variables, read Reader) Ruling {
	for _, name := range names {
		// What is not bound is built in, and holds by construction: the gate fills the
		// idempotency key, and stores the receipt in the same commit as the outcome.
		cond, bound := c.conditions[name]
		if !bound || read == nil && (cond.tool != "" || cond.when.reads("answer")) {
			continue
		}
		v, holds, err := v, false, error(nil)
		if cond.tool != "" {
			_, err = c.ask(cond.query, d, &v, read)
		}
		if err == nil {
			holds, err = cond.when.holds(&v)
		}
		if err != nil {
			return unevaluated(c.rule(name), err)
		} else if !holds {
			return denied(c.rule(name), "the %s %s does not hold", kind, name)
		}
	}
	return allowed(c.ActionType, "the contract's conditions hold")
}

// Terms returns the newest contract that applies, or nil.
func (d *Decision) Terms() *config.Contract {
	if len(d.contracts) == 0 {
		return nil
	}
	return &d.contracts[len(d.contracts)-1].Contract.Contract
}

// Preconditions checks all that the contracts demand before the call, narrows
// the decision if something fails, and returns the preview.
func (d *Decision) Preconditions(read Reader) (preview jsontext.Value) {
	for _, c := range d.contracts {
		r, answer := c.before(d, variables{request: d.request, seat: c.seat}, read)
		if r.Verdict != action.Allow {
			d.Narrow(r)
			return nil
		}
		if answer != nil {
			preview = answer
		}
	}
	return preview
}

// Postconditions checks what the contracts demand of a call that succeeded, given
// its answer. It returns the compensation, even if a condition fails.
func (d *Decision) Postconditions(receipt jsontext.Value, read Reader) (undo *action.Compensation, failed *action.Refusal) {
	result, resultErr := decodeForCEL(receipt)
	for _, c := range d.contracts {
		v := variables{request: d.request, seat: c.seat, result: result}
		r := c.check("postcondition", c.Postconditions, d, v, read)
		if slices.Contains(c.Postconditions, config.ReceiptPersisted) && (resultErr != nil || string(receipt) == `""`) {
			r = unevaluated(c.rule(config.ReceiptPersisted), errors.New("the tool gave no receipt"))
		}
		if r.Verdict != action.Allow && failed == nil {
			failed = r.Refusal()
		}
		if c.compensation != nil {
			// Without arguments there is no compensation, and undo lists the action as needing a person.
			if args, err := c.compensation.json(&v); err == nil {
				undo = &action.Compensation{Tool: c.Recovery.Tool, Args: args}
			}
		}
	}
	return undo, failed
}
