package model

import (
	"cmp"

	"github.com/go-json-experiment/json"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

const (
	// bytesPerToken is for estimates. Prose has about four, so they lean high.
	bytesPerToken = 3
	// unseenOutput is the estimate for a reply that was asked for and never seen.
	unseenOutput = 1024
)

// A report is a usage object of any of the APIs.
type report struct {
	Prompt        *int64  `json:"prompt_tokens"`
	Completion    *int64  `json:"completion_tokens"`
	PromptDetails details `json:"prompt_tokens_details"`
	Input         *int64  `json:"input_tokens"`
	Output        *int64  `json:"output_tokens"`
	InputDetails  details `json:"input_tokens_details"`
	Total         int64   `json:"total_tokens"`

	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
	Creation   struct {
		Hour int64 `json:"ephemeral_1h_input_tokens"`
	} `json:"cache_creation"`
}

type details struct {
	Cached  int64 `json:"cached_tokens"`
	Written int64 `json:"cache_write_tokens"`
}

// A tally is what the provider has reported so far. Reports in a stream are running totals.
type tally struct {
	input, output, cacheRead, cacheWrite, hourWrite int64
	hasInput, hasOutput                             bool
	// generated is how many bytes of output have been seen.
	generated int64
}

// add takes in a usage object. final says that its count of output is not one from the start of a stream.
func (t *tally) add(usage []byte, final bool) {
	var r report
	if len(usage) == 0 || json.Unmarshal(usage, &r) != nil {
		return
	}
	input, output := cmp.Or(r.Prompt, r.Input), cmp.Or(r.Completion, r.Output)
	if input != nil && *input >= 0 {
		t.input, t.hasInput = max(t.input, *input), true
	}
	if output != nil && *output >= 0 {
		t.output, t.hasOutput = max(t.output, *output, r.Total-t.input), final // some count reasoning only in the total
	}
	t.cacheRead = max(t.cacheRead, r.CacheRead, r.PromptDetails.Cached, r.InputDetails.Cached)
	t.cacheWrite = max(t.cacheWrite, r.CacheWrite, r.PromptDetails.Written, r.InputDetails.Written)
	t.hourWrite = max(t.hourWrite, r.Creation.Hour)
}

// usage returns what to charge: what was reported, and an estimate of what was not.
func (c *call) usage(maxOutput int64) *action.Usage {
	t := c.tally
	u := &action.Usage{Input: t.input, Output: t.output, CacheRead: t.cacheRead, CacheWrite: t.cacheWrite}
	if c.api == config.Anthropic { // which counts cached tokens apart
		u.Input += u.CacheRead + u.CacheWrite
	}
	if !t.hasInput && !c.free {
		u.Input, u.Estimated = (min(c.visibleInput(), c.meter.Input)+bytesPerToken-1)/bytesPerToken, true
	}
	if !t.hasOutput && len(c.caps) > 0 {
		u.Output, u.Estimated = max(u.Output, min((t.generated+bytesPerToken-1)/bytesPerToken, cmp.Or(maxOutput, c.meter.Output))), true
	}
	if c.model.Price != nil {
		r := ratesOf(c.model)
		hour := min(t.hourWrite, u.CacheWrite)
		cost := times(r.input, u.Input-u.CacheRead-u.CacheWrite).Add(times(r.output, u.Output))
		if u.CacheRead+u.CacheWrite > 0 {
			cost = cost.Add(times(r.cacheRead, u.CacheRead)).Add(times(r.cacheWrite, u.CacheWrite-hour)).Add(times(r.hourWrite, hour))
		}
		u.USD = &action.Amount{Decimal: cost.Shift(-6)}
	}
	return u
}

func times(price decimal.Decimal, tokens int64) decimal.Decimal {
	return price.Mul(decimal.NewFromInt(max(tokens, 0)))
}

// rates are a model's prices per million tokens, with none left out.
type rates struct{ input, output, cacheRead, cacheWrite, hourWrite decimal.Decimal }

// ratesOf fills in the prices that the config leaves out. A read from the cache
// costs the full price, and a write what the provider charges by its own rule.
func ratesOf(m config.Model) rates {
	p := m.Price
	r := rates{p.Input.Decimal, p.Output.Decimal, cmp.Or(p.CacheRead, &p.Input).Decimal, p.Input.Decimal, p.Input.Decimal}
	if m.API == config.Anthropic {
		r.cacheWrite, r.hourWrite = r.input.Mul(decimal.New(125, -2)), r.input.Add(r.input)
	}
	if p.CacheWrite != nil {
		r.cacheWrite, r.hourWrite = p.CacheWrite.Decimal, decimal.Max(r.hourWrite, p.CacheWrite.Decimal)
	}
	return r
}

func (r rates) dearestInput(writes bool) decimal.Decimal {
	if writes {
		return decimal.Max(r.input, r.cacheRead, r.hourWrite)
	}
	return decimal.Max(r.input, r.cacheRead)
}
