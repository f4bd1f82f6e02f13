package config

import (
	"regexp"
	"slices"

	"github.com/writ/writ/internal/detect"
)

// A Filter masks or refuses data of some kinds, wherever it turns up in a message.
type Filter struct {
	Name     string            `json:"name" required:"true" doc:"What refusals call it."`
	Detect   []Kind            `json:"detect,omitempty" doc:"Kinds that are built in. credentials and personal each stand for several."`
	Patterns map[string]string `json:"patterns,omitempty" doc:"Your own kinds, each with a regular expression in RE2 syntax."`
	On       []Passage         `json:"on,omitempty" doc:"Where to look. The default is everywhere."`
	Effect   Treatment         `json:"effect,omitzero" doc:"What a hit does. The default is mask."`
	Agents   []string          `json:"agents,omitempty" doc:"Only these agents and their children, by name or glob."`
	Tools    []string          `json:"tools,omitempty" doc:"Only these tools, by name or glob. With neither tools nor models, every action is filtered."`
	Models   []string          `json:"models,omitempty" doc:"Only these models, by name or glob."`
	Except   []string          `json:"except,omitempty" doc:"Tools and models that are exempt, by name or glob."`
}

// A Kind names detectors that are built in.
type Kind string

// Values lists the kinds.
func (Kind) Values() []string { return detect.Names() }

// A Passage is a kind of text that passes a door.
type Passage string

// The passages.
const (
	Prompts   Passage = "prompts"
	Arguments Passage = "arguments"
	Results   Passage = "results"
)

// Values lists the passages.
func (Passage) Values() []string { return []string{"prompts", "arguments", "results"} }

// A Treatment is what a filter does about a hit.
type Treatment string

// The treatments.
const (
	Mask   Treatment = "mask"
	Refuse Treatment = "refuse"
)

// Values lists the treatments.
func (Treatment) Values() []string { return []string{"mask", "refuse"} }

// Watches reports whether the filter looks at a passage.
func (f *Filter) Watches(p Passage) bool { return len(f.On) == 0 || slices.Contains(f.On, p) }

func (c *Config) checkFilters(r *Report) {
	names := map[string]bool{}
	for i, f := range c.Filters {
		key := Key("filters").At(i)
		c.checkMatch(r, key, Match{Name: f.Name, Agents: f.Agents, Tools: f.Tools, Models: f.Models}, names)
		if len(f.Detect)+len(f.Patterns) == 0 {
			r.Add(key, "it looks for nothing; give detect or patterns")
		}
		onModels, onTools := len(f.Models) > 0 || len(f.Tools) == 0, len(f.Tools) > 0 || len(f.Models) == 0
		if (!onModels || !f.Watches(Prompts)) && (!onTools || !f.Watches(Arguments) && !f.Watches(Results)) {
			r.Add(key.At("on"), "it can never match: models have prompts, and tools have arguments and results")
		}
		for kind, pattern := range f.Patterns {
			checkName(r, key.At("patterns", kind), kind)
			if compiled, err := regexp.Compile(pattern); err != nil {
				r.Add(key.At("patterns", kind), "%v", err)
			} else if compiled.MatchString("") {
				r.Add(key.At("patterns", kind), "it matches the empty text; make it need at least one character")
			}
		}
	}
}
