package model

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sse"
	"github.com/writ/writ/internal/upstream"
)

// done is the last event of a chat stream.
const done = "[DONE]"

// A reply is the provider's answer, as far as it has come.
type reply struct {
	status  int
	headers http.Header
	tally   tally
	// hideUsage says that writ, not the agent, asked a stream for its usage.
	hideUsage bool
	// relayed says that the agent has been answered as the reply came.
	relayed bool
	// complete and failed are what the stream has said of itself.
	complete, failed bool
}

func (c *call) do(ctx context.Context, d gate.Dispatch) action.Result {
	resp, err := upstream.Send(ctx, http.MethodPost, c.address, c.header, c.outgoing(d))
	if err != nil {
		return c.broken(ctx, d, err, errors.Is(err, upstream.ErrLost))
	}
	defer resp.Body.Close()
	c.status, c.headers = resp.StatusCode, resp.Header
	switch encoding := resp.Header.Get("Content-Encoding"); {
	case c.status/100 == 3:
		return c.broken(ctx, d, errors.New("it redirects; put the final address in the model's url"), false)
	case encoding != "" && encoding != "identity": // it could be neither metered nor redacted
		return c.broken(ctx, d, errors.New("it compressed its reply unasked"), c.status/100 == 2)
	case c.status/100 == 2 && sse.Is(resp.Header):
		return c.stream(ctx, d, resp.Body)
	}
	body, err := rawjson.ReadAll(resp.Body, resp.ContentLength)
	if err != nil {
		return c.broken(ctx, d, err, c.status/100 == 2)
	} else if c.status/100 != 2 {
		c.tally = tally{hasInput: true, hasOutput: true} // providers charge nothing for an error
		return action.Result{Outcome: action.Failed, Body: body, Usage: c.usage(0), Note: "HTTP " + strconv.Itoa(c.status)}
	}
	c.tally.generated = int64(len(body))
	answer, err := rawjson.ParseReply(body)
	if c.observe(answer); err != nil {
		c.failed = true
	}
	c.keep(answer)
	return action.Result{Outcome: c.outcome(), Body: body, Usage: c.usage(d.MaxOutput)}
}

func (c *call) outcome() action.Outcome {
	if c.failed {
		return action.Failed
	}
	return action.OK
}

// observe takes in a whole reply, or the part of an event that has the same shape.
func (c *call) observe(answer rawjson.Object) {
	c.tally.add(answer.Get("usage"), true)
	c.failed = c.failed || answer.Get("error").Kind() == '{' || answer.String("status") == "failed"
}

// broken ends a call that has no whole reply. If the provider may have worked on it, it is charged.
func (c *call) broken(ctx context.Context, d gate.Dispatch, err error, charged bool) action.Result {
	if c.tally = (tally{hasInput: !charged, hasOutput: !charged}); charged {
		c.tally.generated = unseenOutput * bytesPerToken
	}
	result := action.Result{Outcome: action.Failed, Usage: c.usage(d.MaxOutput), Note: "no reply"}
	c.status, c.headers = http.StatusBadGateway, http.Header{"Content-Type": jsonType}
	if ctx.Err() != nil {
		result.Outcome, c.status = action.Cancelled, http.StatusForbidden
	}
	result.Body = errorBody(c.api, c.status, why(ctx, err))
	return result
}

func why(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return fmt.Sprintf("cut short: %v", context.Cause(ctx))
	}
	return fmt.Sprintf("the model's provider failed: %v", err)
}

// private are the provider's headers that concern only its own connection with writ.
var private = []string{"Connection", "Keep-Alive", "Transfer-Encoding", "Trailer", "Upgrade", "Content-Length", "Set-Cookie", "Alt-Svc", "Strict-Transport-Security"}

// begin sends the reply's status and headers. length is -1 for a stream.
func (c *call) begin(length int) {
	h := c.w.Header()
	for name, values := range c.headers {
		if !slices.Contains(private, name) && !strings.HasPrefix(name, "Access-Control-") {
			for i := range values {
				values[i] = c.gate.Vault.Redact(values[i])
			}
			h[name] = values
		}
	}
	if length >= 0 {
		h["Content-Length"] = []string{strconv.Itoa(length)}
	}
	c.w.WriteHeader(c.status)
}

// stream relays events as they come. If a hook must see the reply first, it gathers them instead.
func (c *call) stream(ctx context.Context, d gate.Dispatch, body io.ReadCloser) action.Result {
	var gathered bytes.Buffer
	digest, out, flush := sha256.New(), io.Writer(&gathered), func() error { return nil }
	if c.relayed = !slices.ContainsFunc(d.Decision.Hooks, func(h *config.Hook) bool { return h.On == config.After }); c.relayed {
		control := http.NewResponseController(c.w)
		c.begin(-1)
		out, flush = io.MultiWriter(digest, c.w), control.Flush
		// An agent that has stopped reading must not keep a stopped call open.
		defer context.AfterFunc(ctx, func() { _ = control.SetWriteDeadline(time.Now().Add(time.Second)) })()
	}
	events := sse.NewReader(body)
	defer events.Release()
	var err error
	for err == nil {
		var event sse.Event
		if event, err = events.Next(); err == nil {
			_, err = out.Write(c.pass(event))
		}
		switch {
		case err != nil:
		case gathered.Len() > rawjson.MaxSize:
			err = rawjson.ErrTooLarge
		case string(event.Data) == done:
			upstream.Drain(body)
			err = io.EOF
		case !events.Ready(): // events that arrived together leave together
			err = flush()
		}
	}
	result := action.Result{Outcome: c.outcome(), Usage: c.usage(d.MaxOutput)}
	if !c.complete && !c.failed {
		if result.Outcome, result.Note = action.Failed, "the stream ended early"; ctx.Err() != nil {
			result.Outcome = action.Cancelled
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		_, _ = out.Write(c.errorEvent(why(ctx, err)))
	}
	if c.relayed {
		result.Streamed = digest.Sum(nil)
	} else {
		result.Body = gathered.Bytes()
	}
	return result
}

// errorEvent makes a client raise an error, where it would take a cut stream for a whole one.
func (c *call) errorEvent(message string) []byte {
	body, _ := rawjson.Parse(errorBody(c.api, http.StatusBadGateway, c.gate.Vault.Redact(message)))
	if c.endpoint == chat {
		return append([]byte("\n\n"), sse.Frame("", body.Bytes())...)
	}
	return append([]byte("\n\n"), sse.Frame("error", body.With("type", rawjson.Quote("error")).Bytes())...)
}

// pass meters an event, and returns what the agent gets of it.
func (c *call) pass(event sse.Event) []byte {
	data := event.Data
	switch {
	case len(data) == 0:
	case string(data) == done:
		c.complete = true
	case c.endpoint == chat:
		if data = c.chunk(data); data == nil {
			return nil
		}
	default:
		c.typed(data)
	}
	if data = c.gate.Vault.RedactJSON(data); bytes.Equal(data, event.Data) {
		return event.Raw
	}
	var name string
	if o, err := rawjson.ParseReply(data); err == nil && c.endpoint != chat {
		name = o.String("type")
	}
	return sse.Frame(name, data)
}

// chunk meters a chunk of a chat completion. Most are only text, and are not parsed.
// Keys are looked for without their opening quote, since a search slows at every first byte that it meets.
func (c *call) chunk(data []byte) []byte {
	c.tally.generated += deltaSize(data)
	if _, reason, ok := bytes.Cut(data, []byte(`finish_reason":`)); ok && bytes.HasPrefix(bytes.TrimSpace(reason), []byte(`"`)) {
		c.complete = true // not every server goes on to [DONE]
	}
	if !bytes.Contains(data, []byte(`usage"`)) && !bytes.Contains(data, []byte(`rror"`)) {
		return data
	}
	o, err := rawjson.ParseReply(data)
	if c.observe(o); err != nil || !c.hideUsage || o.Get("usage") == nil {
		return data
	}
	if choices := bytes.Trim(o.Get("choices"), "[] \n"); len(choices) == 0 && o.Get("usage").Kind() == '{' {
		return nil
	}
	return o.Without("usage").Bytes()
}

// typed meters an event of the Responses or the Messages API.
func (c *call) typed(data []byte) {
	o, _ := rawjson.ParseReply(data) // what is not JSON has no type
	switch kind := o.String("type"); kind {
	case "message_start":
		message, _ := o.Object("message")
		c.tally.add(message.Get("usage"), false)
	case "message_delta":
		c.observe(o)
	case "message_stop":
		c.complete = true
	case "error":
		c.failed = true
	case "response.completed", "response.incomplete", "response.failed":
		response, _ := o.Object("response")
		c.observe(response)
		c.complete, c.failed = true, c.failed || kind == "response.failed"
		c.keep(response)
	default:
		c.tally.generated += deltaSize(data)
	}
}

// deltaSize is roughly how much text an event adds: at least a token's worth if it adds any.
func deltaSize(data []byte) int64 {
	const wrapping = 48 // the keys and members around the text
	_, delta, ok := bytes.Cut(data, []byte(`"delta"`))
	if !ok {
		return 0
	}
	return int64(max(bytesPerToken, len(delta)-wrapping))
}
