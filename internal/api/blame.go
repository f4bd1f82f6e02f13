package api

import (
	"fmt"

	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/store"
)

// BlameQuery names a file or a tool.
type BlameQuery struct {
	Path string `json:"path,omitzero" doc:"A file or a folder. A relative path starts at the workspace."`
	Tool string `json:"tool,omitzero" doc:"A tool or a model, in place of a path."`
	Paging
}

// Blame answers "who allowed this?" across runs.
var Blame = define("GET /blame", Member, "Who allowed each change of a file, or each call of a tool, newest first.", func(c *call, q BlameQuery) (page Page[audit.Deed], err error) {
	if (q.Path == "") == (q.Tool == "") {
		return page, fmt.Errorf("%w: name either a file or a tool", ErrInvalid)
	}
	p, err := c.policy()
	if err != nil {
		return page, err
	}
	search := audit.Search{Tool: q.Tool, Most: q.size(), Within: store.Filter{Tenant: c.actor.Tenant, Before: q.Cursor}}
	if !c.has(Auditor) {
		search.Within.Person = c.actor.Name
	}
	if q.Path != "" {
		if search.Path, err = c.Resolver(p.Config)(q.Path); err != nil {
			return page, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	deeds, next, err := audit.Blame(c.Reader, c.Gate.Store.PublicKey(), search)
	for _, d := range deeds {
		if !c.seesRun(d.Run) {
			continue
		}
		if page.Items = append(page.Items, d); d.Fault != "" {
			c.distrust(d.Fault)
		}
	}
	page.Next = next
	return page, err
})
