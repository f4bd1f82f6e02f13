package api

import (
	"strings"

	"github.com/writ/writ/internal/audit"
)

// PackQuery says what a release pack is drawn from.
type PackQuery struct {
	Agent string `json:"agent,omitzero" doc:"Only this agent."`
	Runs  int    `json:"runs,omitzero" doc:"How many of the latest runs. The default is 200."`
}

// A ReleasePack is a pack and its files, by name.
type ReleasePack struct {
	Pack  *audit.Pack       `json:"pack"`
	Files map[string]string `json:"files"`
}

// Evidence makes a release pack: a page, and a bundle whose signature covers it.
var Evidence = define("GET /evidence", Inspector, "A release pack: a readable page and a verifiable bundle.", func(c *call, q PackQuery) (out ReleasePack, err error) {
	p, err := c.policy()
	if err == nil && q.Agent != "" {
		_, err = knownAgent(c.bench, q.Agent)
	}
	if err != nil {
		return out, err
	}
	if q.Runs <= 0 {
		q.Runs = 200
	}
	if out.Pack, err = audit.NewPack(c.Reader, c.Gate.Store.PublicKey(), p, q.Agent, q.Runs); err != nil {
		return out, err
	}
	var page, bundle strings.Builder
	if err := out.Pack.WritePage(&page); err != nil {
		return out, err
	}
	out.Files = map[string]string{"index.html": page.String()}
	err = audit.Export(c, c.Gate.Store, &bundle, out.Pack.Runs, out.Files)
	out.Files["bundle.jsonl"] = bundle.String()
	return out, err
})
