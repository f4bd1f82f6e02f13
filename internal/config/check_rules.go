package config

import (
	"slices"
	"strings"
)

func (c *Config) checkRules(r *Report) {
	names := map[string]bool{}
	for i, rule := range c.Rules {
		key := Key("rules").At(i)
		c.checkMatch(r, key, rule.Match, names)
		if a := rule.Approval; a != nil {
			if rule.Effect != Ask {
				r.Add(key.At("approval"), "only a rule with effect ask takes an approval")
			}
			r.Exact(key.At("approval", "role"), "role", c.RoleNames(), a.Role)
			if a.Decisions != nil && !slices.Contains(a.Decisions, Approve) && !slices.Contains(a.Decisions, Respond) {
				r.Add(key.At("approval", "decisions"), "nobody could agree; add approve or respond, or use effect deny")
			}
		}
	}
	clear(names)
	for i, limit := range c.Limits {
		key := Key("limits").At(i)
		c.checkMatch(r, key, limit.Match, names)
		if limit.Max.IsNegative() {
			r.Add(key.At("max"), "a limit cannot be negative")
		}
		if limit.Concurrent && (limit.Window != "" || limit.Sum == SumTokens || limit.Sum == SumUSD) {
			r.Add(key.At("concurrent"), "a concurrent limit has no window, and does not sum tokens or usd")
		}
	}
	clear(names)
	for i, hook := range c.Hooks {
		key := Key("hooks").At(i)
		c.checkMatch(r, key, hook.Match, names)
		checkProgram(r, key, hook.Command, hook.URL)
	}
}

func (c *Config) checkMatch(r *Report, key Key, m Match, names map[string]bool) {
	if names[m.Name] && m.Name != "" {
		r.Add(key.At("name"), "%q is taken; give each its own name", m.Name)
	}
	names[m.Name] = true
	r.Known(key.At("roles"), "role", c.RoleNames(), m.Roles...)
	r.Known(key.At("agents"), "agent", c.AgentNames(), m.Agents...)
	r.Known(key.At("models"), "model", Names(c.Models), m.Models...)
	lengths := map[Key]int{
		key.At("roles"): len(m.Roles), key.At("agents"): len(m.Agents), key.At("tools"): len(m.Tools),
		key.At("models"): len(m.Models), key.At("risk"): len(m.Risk),
	}
	for name, values := range m.Scene {
		lengths[key.At("scene", name)] = len(values)
	}
	for list, n := range lengths {
		if _, given := c.positions[string(list)]; given && n == 0 {
			r.Add(list, "an empty list can never match; fill it in, or leave the key out to match everything")
		}
	}
}

func (c *Config) checkContracts(r *Report) {
	for tool, contract := range c.Contracts {
		key, bind := ContractKey(tool), contract.Bind
		r.Exact(key.At("permissions", "required_role"), "role", c.RoleNames(), contract.Permissions.RequiredRole)
		r.Exact(key.At("approval", "approver_role"), "role", c.RoleNames(), contract.Approval.ApproverRole)
		for _, stage := range []struct {
			key, builtIn string
			names        []string
		}{{"preconditions", IdempotencyKeyPresent, contract.Preconditions}, {"postconditions", ReceiptPersisted, contract.Postconditions}} {
			for i, name := range stage.names {
				if bound := append(Names(bind.Conditions), stage.builtIn); !slices.Contains(bound, name) {
					r.Add(key.At(stage.key, i), "not bound in bind.conditions: %s", Unknown("condition", name, bound))
				}
			}
		}
		for name := range bind.Conditions {
			if !slices.Contains(contract.Preconditions, name) && !slices.Contains(contract.Postconditions, name) {
				r.Add(key.At("bind", "conditions", name), "it is never checked; list it under preconditions or postconditions")
			}
		}
		if bind.IdempotencyKey == "" && (contract.Execution.Retry > 0 || slices.Contains(contract.Preconditions, IdempotencyKeyPresent)) {
			r.Add(key.At("bind"), "retry and %s need bind.idempotency_key", IdempotencyKeyPresent)
		}
		if contract.Scope.MaxRecords != nil && bind.Records == "" {
			r.Add(key.At("scope", "max_records"), "it needs bind.records, to count them")
		}
		if bind.Preview != nil && bind.Preview.Tool == "" {
			r.Add(key.At("bind", "preview"), "tool is missing")
		}
		if rec := contract.Recovery; (rec.Mode == Compensate) != (rec.Tool != "") || (rec.Tool != "") != (strings.TrimSpace(rec.Arguments) != "") {
			r.Add(key.At("recovery"), "mode compensate, tool and arguments go together")
		}
	}
}
