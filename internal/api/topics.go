package api

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/builtin/topic"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/store"
)

// A Publication is a person's message to the runs that subscribe to a topic. It has no field for authority.
type Publication struct {
	Topic     string `json:"topic" doc:"The topic."`
	Text      string `json:"text" doc:"The message, of up to 65536 characters."`
	Tenant    string `json:"tenant,omitzero" doc:"Reach only this tenant's runs. A person who has a tenant reaches no other."`
	Untrusted bool   `json:"untrusted,omitzero" doc:"The text comes from outside, so runs that read it are labelled untrusted."`
}

// Published says whom a message reached.
type Published struct {
	Number int64    `json:"number"`
	Runs   []string `json:"runs"`
}

// Publish gives a message to the live runs that subscribe to its topic. It starts none.
var Publish = define("POST /topics/{topic}", Member, "Publish a message to the live runs that subscribe to a topic.", func(c *call, in Publication) (Published, error) {
	e, err := c.envelope(in)
	if err != nil {
		return Published{}, err
	}
	err = c.Gate.Store.Write(c, func(tx *store.Tx) error {
		topic.Post(tx, e, c.bench.Policy.Config.Evidence.Retention.Time())
		event := gate.ActBy(c.actor, ledger.Published)
		event.Door, event.Tool, event.Tenant, event.Input = action.Context, e.Topic, e.Tenant, c.Gate.Digest([]byte(e.Text))
		tx.Append(event)
		return nil
	})
	if err != nil {
		return Published{}, err
	}
	runs, err := c.subscribers(e)
	return Published{e.Number, runs}, err
})

func (c *call) envelope(in Publication) (*topic.Envelope, error) {
	p, err := c.policy()
	if err != nil {
		return nil, err
	}
	var topics []string
	for _, agent := range p.Config.Agents {
		topics = append(topics, agent.Subscribe...)
	}
	slices.Sort(topics)
	if in.Tenant == "" {
		in.Tenant = c.actor.Tenant
	}
	switch {
	case !p.MayPublish(c.roles, in.Topic) || !c.inTenant(in.Tenant):
		return nil, fmt.Errorf("%w: it takes an admin, or someone who may start an agent that publishes there", gate.ErrForbidden)
	case !config.IsTopic(in.Topic) || !config.AnyGlob(topics, in.Topic):
		return nil, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("topic", in.Topic, slices.Compact(topics)))
	case in.Text == "" || !utf8.ValidString(in.Text) || utf8.RuneCountInString(in.Text) > topic.MaxText:
		return nil, fmt.Errorf("%w: a message is UTF-8 text of 1 to %d characters", ErrInvalid, topic.MaxText)
	}
	e := &topic.Envelope{Message: topic.Message{Topic: in.Topic, From: c.actor.Name, Text: c.Gate.Vault.Redact(in.Text)}, Tenant: in.Tenant, Everywhere: in.Tenant == ""}
	if in.Untrusted {
		e.Labels = []action.Label{action.Untrusted}
	}
	return e, nil
}

// subscribers lists the runs, among those that the caller may see, that can read a message.
func (c *call) subscribers(e *topic.Envelope) (ids []string, err error) {
	for name, agent := range c.bench.Policy.Config.Agents {
		if !config.AnyGlob(agent.Subscribe, e.Topic) {
			continue
		}
		runs, err := c.Runs(store.RunFilter{Agent: name, Status: store.Running})
		if err != nil {
			return nil, err
		}
		for _, run := range runs {
			m := run.Mandate
			if run.Serial >= e.Number || !e.Reaches(m.Scene("tenant")) || !c.reaches(Auditor, m.Terms().Actor, m.Scene("tenant")) {
				continue
			}
			lineage, err := c.Gate.Lineage(c.Reader, m)
			if err != nil {
				return nil, err
			} else if c.bench.Judge(lineage...).Subscribes(e.Topic) {
				ids = append(ids, run.ID())
			}
		}
	}
	slices.Sort(ids)
	return ids, nil
}
