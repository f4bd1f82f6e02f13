package action

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/shopspring/decimal"

	"github.com/writ/writ/internal/rawjson"
)

// An Outcome is how an action ended.
type Outcome string

// The outcomes.
const (
	OK         Outcome = "ok"
	Failed     Outcome = "failed"     // it was not delivered, or the other side reported an error
	Unknown    Outcome = "unknown"    // it may or may not have had its effect
	Cancelled  Outcome = "cancelled"  // a read that was cut short
	Refused    Outcome = "refused"    // it never started
	Unreported Outcome = "unreported" // the agent was told to go ahead, and never said how it went
)

// A Result is what came of carrying out an action.
type Result struct {
	Outcome Outcome
	// Body is the reply. For a tool it is an MCP tool result.
	Body []byte
	// Streamed stands in for Body when the door has already relayed the reply: it is the reply's SHA-256.
	Streamed []byte
	// Usage is what a model call consumed.
	Usage *Usage
	// Note is a few words by writ itself for the ledger, such as an exit status.
	// It holds no text of the agent's or the upstream's.
	Note string
	// Child is the run that the action started.
	Child string
	// Undo is the call that would put things back.
	Undo *Compensation

	// Action is the action's id. The gate sets it.
	Action string
	// Notice tells the agent what people changed, or that the result is an
	// earlier one. The gate sets it.
	Notice string
}

// A Compensation is a tool call that undoes an earlier one.
type Compensation struct {
	Tool string         `json:"tool"`
	Args jsontext.Value `json:"arguments"`
}

// Usage is what one model call consumed. Input includes the cached tokens.
type Usage struct {
	Input      int64 `json:"input"`
	Output     int64 `json:"output"`
	CacheRead  int64 `json:"cache_read,omitzero"`
	CacheWrite int64 `json:"cache_write,omitzero"`
	// USD is nil for a model without a price, which is not the same as free.
	USD       *Amount `json:"usd,omitempty"`
	Estimated bool    `json:"estimated,omitzero"`
}

// An Amount is an exact decimal, written in JSON as a number. Tag a pointer to one
// omitempty: omitzero would drop a 0, and a limit of nothing would become no limit.
type Amount struct{ decimal.Decimal }

// MarshalJSON writes the amount without quotes.
func (a Amount) MarshalJSON() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads a decimal, refusing one too large to compute with.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	a.Decimal, err = rawjson.Decimal(string(text))
	return err
}

type toolResult struct {
	Content    []content      `json:"content"`
	Structured jsontext.Value `json:"structuredContent,omitzero"`
	IsError    bool           `json:"isError,omitzero"`
}

type content struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// Text returns a tool's result that is only text. Any outcome but OK is an error result.
func Text(outcome Outcome, text string) Result {
	body := rawjson.Marshal(toolResult{Content: []content{{"text", text}}, IsError: outcome != OK})
	return Result{Outcome: outcome, Body: body}
}

// TextOf joins the text blocks of a tool result.
func TextOf(body []byte) string {
	var r toolResult
	if json.Unmarshal(body, &r, jsontext.AllowInvalidUTF8(true)) != nil {
		return ""
	}
	var texts []string
	for _, c := range r.Content {
		if c.Type == "text" {
			texts = append(texts, c.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// Answer returns the JSON value that a tool result carries: its structured
// content, or else its text, read as JSON if it is JSON.
func Answer(body []byte) jsontext.Value {
	var r toolResult
	if json.Unmarshal(body, &r) == nil && len(r.Structured) > 0 {
		return r.Structured
	}
	text := TextOf(body)
	if v := jsontext.Value(text); v.IsValid() {
		return v
	}
	return rawjson.Marshal(text)
}
