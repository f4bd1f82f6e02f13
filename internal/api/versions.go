package api

import (
	"fmt"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// An Applied is one time that a policy was put in force.
type Applied struct {
	Version    string    `json:"version"`
	By         string    `json:"by"`
	Identified string    `json:"identified"`
	Time       time.Time `json:"time"`
	Seq        int64     `json:"seq"`
}

func applied(e ledger.Event) Applied {
	return Applied{e.PolicyVersion, e.Actor, e.Identified, e.Time, e.Seq}
}

// Versions lists the policies that were applied.
var Versions = define("GET /policy/versions", Inspector, "List the policies that were applied, newest first.", func(c *call, paging Paging) (page Page[Applied], err error) {
	for e, err := range c.Events(store.Filter{Type: ledger.PolicyApplied, Newest: true, Before: paging.Cursor}) {
		if err != nil {
			return page, err
		} else if len(page.Items) == paging.size() {
			page.Next = page.Items[len(page.Items)-1].Seq
			break
		}
		page.Items = append(page.Items, applied(e.Event))
	}
	return page, nil
})

// A VersionQuery names a policy.
type VersionQuery struct {
	Version string `json:"version" doc:"The version, or its first six characters."`
	Seq     int64  `json:"seq,omitzero" doc:"Which time that it was applied, if there were several. The default is the last."`
}

// A Version is a policy that was applied, and how it differs from the one before.
type Version struct {
	Applied
	Previous string          `json:"previous,omitzero"`
	Changes  []policy.Change `json:"changes"`
	Rules    []config.Rule   `json:"rules"`
	Limits   []config.Limit  `json:"limits"`
}

// ShowVersion describes one policy.
var ShowVersion = define("GET /policy/versions/{version}", Inspector, "A policy's rules and limits, and what it changed.", func(c *call, q VersionQuery) (v Version, err error) {
	for e, err := range c.Events(store.Filter{Type: ledger.PolicyApplied, Newest: true}) {
		if err != nil {
			return v, err
		} else if v.Version != "" {
			v.Previous = e.PolicyVersion
			break
		} else if len(q.Version) >= store.MinPrefix && strings.HasPrefix(e.PolicyVersion, q.Version) && (q.Seq == 0 || q.Seq == e.Seq) {
			v.Applied = applied(e.Event)
		}
	}
	if v.Version == "" {
		return v, fmt.Errorf("policy %q %w", q.Version, store.ErrNotFound)
	}
	p, err := c.Gate.PolicyVersion(c.Reader, v.Version)
	if err != nil {
		return v, err
	}
	if v.Rules, v.Limits = p.Config.Rules, p.Config.Limits; v.Previous == "" {
		return v, nil
	}
	previous, err := c.Gate.PolicyVersion(c.Reader, v.Previous)
	if err == nil {
		v.Changes = previous.Compare(p)
	}
	return v, err
})

// A Post is an agent's place in the current policy.
type Post struct {
	Agent string          `json:"agent"`
	Roles []string        `json:"roles" doc:"Who may start it, beside admins."`
	Level action.Autonomy `json:"level" doc:"The autonomy in force."`
	File  action.Autonomy `json:"file" doc:"The autonomy that the file gives."`
}

// Roster lists the agents without their evidence, which takes reading their runs.
var Roster = define("GET /policy/agents", Inspector, "List the current policy's agents, and the autonomy in force.", func(c *call, _ None) (page Page[Post], err error) {
	p, err := c.policy()
	if err != nil {
		return page, err
	}
	for _, name := range config.Names(p.Config.Agents) {
		level, _ := c.bench.InForce(name)
		page.Items = append(page.Items, Post{name, p.Config.Agents[name].Roles, level, p.Config.Agents[name].Autonomy})
	}
	return page, nil
})
