package config

import (
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/secret"
)

// A Promotion says what an agent must show, at the level below, to reach each level.
type Promotion struct {
	Tasks      []string   `json:"tasks,omitempty" doc:"Only runs whose task matches count. The default is all runs."`
	Suggest    *Threshold `json:"suggest,omitzero" doc:"To leave shadow."`
	Supervised *Threshold `json:"supervised,omitzero" doc:"To leave suggest."`
	Limited    *Threshold `json:"limited,omitzero" doc:"To leave supervised."`
	Trusted    *Threshold `json:"trusted,omitzero" doc:"To leave limited."`
}

// To returns the threshold for a level, or nil if only an override reaches it.
func (p *Promotion) To(level action.Autonomy) *Threshold {
	return []*Threshold{nil, p.Suggest, p.Supervised, p.Limited, p.Trusted}[level.Rank()]
}

// A Threshold is the evidence that one promotion takes.
type Threshold struct {
	Runs           int64  `json:"runs,omitzero" doc:"At least so many runs that succeeded."`
	Accepted       int64  `json:"accepted,omitzero" doc:"At least so many runs that a person marked accepted."`
	Approvals      int64  `json:"approvals,omitzero" doc:"At least so many requests approved as they were asked."`
	Recoveries     int64  `json:"recoveries,omitzero" doc:"At least so many undos that succeeded."`
	MaxNotAccepted *int64 `json:"max_not_accepted,omitzero" doc:"At most so many runs marked not accepted."`
	MaxEdits       *int64 `json:"max_edits,omitzero" doc:"At most so many requests that were edited."`
	MaxRejections  *int64 `json:"max_rejections,omitzero" doc:"At most so many requests that were rejected."`
	MaxRefusals    *int64 `json:"max_refusals,omitzero" doc:"At most so many refused calls."`
	MaxIncidents   int64  `json:"max_incidents,omitzero" doc:"At most so many incidents. The default is none."`
}

// Checkpoints says where signed checkpoints are kept apart from the store.
type Checkpoints struct {
	File    string                     `json:"file,omitzero" doc:"A file to append them to, outside the workspace."`
	URL     secret.Template            `json:"url,omitzero" doc:"A URL to post them to."`
	Headers map[string]secret.Template `json:"headers,omitempty" doc:"Headers for that request."`
	Every   Duration                   `json:"every,omitzero" doc:"How often, while there are new events. The default is 1m."`
}

func (c *Config) checkCheckpoints(r *Report) {
	to := c.Checkpoints
	if to == nil {
		return
	}
	if checkURL(r, "checkpoints.url", to.URL); to.File == "" && to.URL == "" {
		r.Add("checkpoints", "give a file, a url or both")
	}
	if to.File != "" && strings.HasPrefix(c.Abs(to.File), strings.TrimSuffix(c.Workspace, "/")+"/") {
		r.Add("checkpoints.file", "an agent could change a file in the workspace; put it outside")
	}
}
