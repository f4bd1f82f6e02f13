package model

import (
	"cmp"
	"errors"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// All runs share the provider's account, so its stored responses would let one
// read another's. A keepsake says which run a response, or an item of one, belongs to.
type keepsake struct {
	Key string `json:"key"`
	// Tokens is the most input that referring to it adds.
	Tokens int64     `json:"tokens"`
	Until  time.Time `json:"until"`
}

var keepsakes = store.Table[keepsake]{Kind: "stored response", Index: func(k *keepsake) store.Index { return store.Index{ID: k.Key, Due: k.Until} }}

func (c *call) keyOf(id string) string { return c.run.Run() + " " + c.gate.Digest([]byte(id)) }

// keep notes a response as the run's own, before the agent can learn its id.
func (c *call) keep(response rawjson.Object) {
	if c.endpoint != responses || string(c.body.Get("store")) == "false" || response.String("id") == "" {
		return
	}
	var items []struct {
		ID string `json:"id"`
	}
	_ = json.Unmarshal(response.Get("output"), &items) // without them, only the response itself can be referred to
	tokens := cmp.Or(c.tally.input+c.tally.output, c.meter.Input+c.tally.generated)
	own := []keepsake{{c.keyOf(response.String("id")), tokens, c.run.Expires()}}
	for _, item := range items {
		own = append(own, keepsake{c.keyOf(item.ID), c.tally.output / int64(len(items)), c.run.Expires()})
	}
	_ = c.gate.Store.Write(c.r.Context(), func(tx *store.Tx) error { // if this fails, so does the commit of the next call
		expired, err := keepsakes.List(tx.Reader, store.Query{DueBy: tx.Now, Limit: 2 * len(own)})
		if err != nil {
			return err
		}
		for _, k := range expired {
			keepsakes.Delete(tx, k.Key)
		}
		for i := range own {
			keepsakes.Put(tx, &own[i])
		}
		return nil
	})
}

// checkReferences makes whatever the run does not own a way out.
func (c *call) checkReferences() {
	for i, id := range c.survey.references {
		k, err := keepsakes.Get(c.gate.Store.Read(c.r.Context()), c.keyOf(id))
		if err == nil && i < maxReferences {
			c.survey.extraTokens += k.Tokens
			continue
		}
		if c.survey.use(stored); !errors.Is(err, store.ErrNotFound) || i >= maxReferences {
			return
		}
	}
}
