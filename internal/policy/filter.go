package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/detect"
	"github.com/writ/writ/internal/rawjson"
)

type filter struct {
	*config.Filter
	detectors func() ([]*detect.Detector, error)
}

func newFilter(f *config.Filter) *filter {
	return &filter{f, sync.OnceValues(func() (detectors []*detect.Detector, _ error) {
		for _, kind := range f.Detect {
			detectors = append(detectors, detect.Named(string(kind))...)
		}
		for _, kind := range config.Names(f.Patterns) {
			d, err := detect.Pattern(kind, f.Patterns[kind])
			if err != nil {
				return nil, err
			}
			detectors = append(detectors, d)
		}
		return detectors, nil
	})}
}

func (f *filter) covers(agent string, a action.Action, passage config.Passage) bool {
	names := f.Tools
	if a.Door == action.Model {
		names = f.Models
	}
	return f.Watches(passage) && (len(f.Agents) == 0 || config.AnyGlob(f.Agents, agent)) &&
		(len(f.Tools)+len(f.Models) == 0 || config.AnyGlob(names, a.Tool)) && !config.AnyGlob(f.Except, a.Tool)
}

// A Screening is a JSON message after the filters.
type Screening struct {
	// Text has every hit masked, also when it is refused, so that no record keeps the value.
	Text []byte
	// Masked lists the kinds that were found.
	Masked []string
	// Refusal is nil unless a filter refuses.
	Refusal *Ruling
}

// Screen passes a message of an action through the filters of every seat, so that a later policy cannot lift one.
func (j *Judge) Screen(a action.Action, passage config.Passage, message []byte) Screening {
	out := Screening{Text: message}
	var filters []*filter
	for _, s := range j.seats {
		for _, f := range s.policy.filters {
			if a.Contract == "" && f.covers(s.terms.Agent, a, passage) && !slices.Contains(filters, f) {
				filters = append(filters, f)
			}
		}
	}
	// Those that refuse go first, or another's mask would hide their hits.
	slices.SortFunc(filters, func(a, b *filter) int { return cmp.Or(cmp.Compare(b.Effect, a.Effect), cmp.Compare(a.Name, b.Name)) })
	for _, f := range filters {
		text, kinds, err := f.mask(out.Text, passage)
		if err != nil {
			return Screening{Text: []byte("{}"), Refusal: new(unevaluated(f.Name, err))}
		}
		if out.Text, out.Masked = text, append(out.Masked, kinds...); f.Effect == config.Refuse && len(kinds) > 0 && out.Refusal == nil {
			out.Refusal = new(denied(f.Name, "the filter found %s in the %s", strings.Join(kinds, " and "), passage))
		}
	}
	slices.Sort(out.Masked)
	out.Masked = slices.Compact(out.Masked)
	return out
}

// protocolKeys hold a model request's own machinery, which a mask would break.
var protocolKeys = []string{"model", "type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "previous_response_id", "signature", "encrypted_content"}

func (f *filter) mask(message []byte, passage config.Passage) (masked []byte, kinds []string, err error) {
	detectors, err := f.detectors()
	if err != nil {
		return nil, nil, err
	}
	found := func(kind string) {
		if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	keys := 0
	masked, err = rawjson.Rewrite(message, func(key, text string) string {
		if passage == config.Prompts && slices.Contains(protocolKeys, key) || isBinary(key, text) {
			return text
		}
		changed := detect.Mask(text, detectors, found)
		if key == "" && changed != text { // two keys must not become one
			keys++
			changed = fmt.Sprintf("%s#%d", changed, keys)
		}
		return changed
	})
	slices.Sort(kinds)
	return masked, kinds, err
}

// isBinary reports whether text is a picture or a file in base64, in which a hit would be chance.
func isBinary(key, text string) bool {
	if _, data, ok := strings.Cut(text[:min(len(text), 128)], ";base64,"); ok && strings.HasPrefix(text, "data:") {
		text = text[min(len(text), 128)-len(data):]
	} else if key != "data" && key != "blob" && key != "file_data" {
		return false
	}
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
	return len(text) > 256 && strings.Trim(text, alphabet) == ""
}

// screen masks an action's input before anything is judged, so that rules, approvers and the digest see what will be sent.
func (j *Judge) screen(d *Decision) {
	passage := config.Arguments
	if d.Door == action.Model {
		passage = config.Prompts
	}
	s := j.Screen(d.Action, passage, d.Args)
	if d.Args, d.request.Args, d.Masked = s.Text, s.Text, s.Masked; len(s.Masked) > 0 && d.Object != "" {
		object, _ := rawjson.Parse(j.Screen(d.Action, passage, rawjson.Marshal(map[string]string{"object": d.Object})).Text)
		d.Object = object.String("object")
	}
	if s.Refusal != nil {
		if d.Ruling = *s.Refusal; d.request.Explain {
			d.Layers = append(d.Layers, Layer{"filters", j.seats[0].terms.Agent, j.bench.Policy.Version, d.Ruling})
		}
	}
}
