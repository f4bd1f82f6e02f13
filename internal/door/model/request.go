package model

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

const (
	// assumedOutput bounds a call that sets no cap, on a model whose own the config does not give.
	assumedOutput = 128_000
	// assumedInput bounds a call that holds a document, likewise.
	assumedInput = 1_050_000
	// safeOutput is the highest cap that is added to such a call. A provider refuses one above the model's own.
	safeOutput = 16_384
	// leastThinking is the lowest thinking budget that Anthropic accepts.
	leastThinking = 1024
)

// known are the members of a request that writ reads.
var known = []string{"model", "stream", "stream_options", "n", "max_tokens", "max_completion_tokens", "max_output_tokens", "thinking",
	"messages", "input", "system", "instructions", "tools", "store", "background", "previous_response_id", "conversation", "prompt",
	"web_search_options", "mcp_servers", "container", "cache_control", "service_tier", "speed"}

// A call is one request to a model.
type call struct {
	*Door
	*endpoint
	run *gate.Run
	w   http.ResponseWriter
	r   *http.Request

	body rawjson.Object
	// asked is the request's own cap on each of its choices, or -1.
	asked, choices int64
	survey         survey
	meter          gate.Meter

	// ready sets these.
	model   config.Model
	address *url.URL
	header  http.Header

	reply
}

func (c *call) serve() {
	if err := c.read(); errors.Is(err, rawjson.ErrTooLarge) {
		c.refuse(c.w, c.api, err)
		return
	} else if err != nil {
		refusal := &action.Refusal{Cause: action.Invalid, Rule: policy.BySchema, Reason: "the request is not valid", Detail: err.Error()}
		c.refuse(c.w, c.api, c.gate.Refuse(c.r.Context(), c.run, action.Action{Door: action.Model, Tool: c.body.String("model")}, refusal))
		return
	}
	a := action.Action{Door: action.Model, Tool: c.body.String("model"), Args: c.body.Bytes(), Hosted: c.survey.ways}
	result, err := c.gate.Pass(c.r.Context(), c.run, &gate.Call{Action: a, Meter: &c.meter, Ready: c.ready, Do: c.do})
	switch {
	case c.relayed:
	case err != nil && c.survey.documents && door.Status(err) == http.StatusPaymentRequired:
		c.refuse(c.w, c.api, fmt.Errorf("%w. A document may fill the model's context, so the call reserves all of it: the model's max_input in the config", err))
	case err != nil:
		c.refuse(c.w, c.api, err)
	case c.status == 0: // the gate stood in for a door that failed
		fail(c.w, c.api, http.StatusInternalServerError, action.TextOf(result.Body))
	default:
		c.begin(len(result.Body))
		_, _ = c.w.Write(result.Body)
	}
}

func (c *call) read() error {
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return errors.New("its body is compressed; send it as plain JSON")
	}
	raw, err := rawjson.ReadAll(c.r.Body, c.r.ContentLength)
	if err != nil {
		return err
	}
	if c.body, err = rawjson.Parse(raw); err != nil {
		return err
	}
	if c.body.String("model") == "" {
		return errors.New("it names no model")
	}
	c.asked = -1
	for _, name := range c.caps {
		limit, err := count(c.body, name)
		if err != nil {
			return err
		} else if limit == 0 && c.api == config.OpenAI { // some servers take it for no limit
			return fmt.Errorf("%s must be at least 1", name)
		}
		c.asked = max(c.asked, limit)
	}
	c.choices, err = count(c.body, "n")
	if c.choices = max(c.choices, 1); err != nil {
		return err
	}
	return cmp.Or(c.body.CheckCase(known...), c.look())
}

// count reads a whole number, or -1 if the member is absent.
func count(o rawjson.Object, name string) (int64, error) {
	const most = 1 << 31
	raw := o.Get(name)
	if raw == nil || raw.Kind() == 'n' {
		return -1, nil
	}
	n, err := strconv.ParseFloat(string(raw), 64)
	if err != nil || n < 0 || n != float64(int64(min(n, most))) && n < most {
		return 0, fmt.Errorf("%s must be a whole number, and not negative", name)
	}
	return int64(min(n, most)), nil
}

// ready finds the provider and its key, and sizes the call, under the policy that the commit will check.
func (c *call) ready(_ context.Context, d *policy.Decision) (credential string, err error) {
	p := c.gate.Policy()
	key, model, _ := p.Model(d.Tool)
	if c.model = model; model.API != c.api {
		return "", &action.Refusal{Cause: action.Invalid, Rule: policy.ByGrants,
			Reason: fmt.Sprintf("the model speaks the %s API, and this request is in the %s one; use that provider's client", model.API, c.api)}
	}
	if err := c.checkTier(d); err != nil {
		return "", err
	}
	if !bytes.Equal(d.Args, c.body.Bytes()) { // a filter has masked something
		if c.body, err = rawjson.Parse(d.Args); err != nil {
			return "", err
		}
	}
	c.size()
	resolve := func(t secret.Template) string {
		value, failure := c.gate.Vault.Resolve(p.Config.Dir(), t)
		err = cmp.Or(err, failure)
		return value.Reveal()
	}
	c.header = passedOn(c.r.Header)
	if model.Key != "" && c.api == config.Anthropic {
		c.header["X-Api-Key"] = []string{resolve(secret.Template(model.Key))}
	} else if model.Key != "" {
		c.header["Authorization"] = []string{"Bearer " + resolve(secret.Template(model.Key))}
	}
	for name, template := range model.Headers {
		c.header.Set(name, resolve(template))
	}
	var malformed error
	if c.address, malformed = url.Parse(resolve(model.URL)); err != nil || malformed != nil {
		return "", cmp.Or(err, errors.New("the model's url is not a URL"))
	}
	c.address.Path, c.address.RawPath = strings.TrimSuffix(c.address.Path, "/")+c.path, ""
	c.address.RawQuery = strings.Trim(c.address.RawQuery+"&"+c.r.URL.RawQuery, "&")
	if model.Key == "" && len(model.Headers) == 0 {
		return "", nil
	}
	return "key: " + key, nil
}

// checkTier refuses, under a usd limit, a request that the provider would bill above the model's price.
func (c *call) checkTier(d *policy.Decision) error {
	limit := slices.IndexFunc(d.Charges, func(charge policy.Charge) bool { return charge.Sum == config.SumUSD })
	if limit < 0 {
		return nil
	}
	for _, member := range []string{"service_tier", "speed"} {
		if tier := c.body.String(member); tier == "priority" || tier == "fast" {
			return action.Refuse(d.Charges[limit].Name, "%s: %s costs more than the model's price, so it cannot be held to a usd limit; leave it out", member, tier)
		}
	}
	return nil
}

// protocolHeaders start the names of the headers that are passed on. Others are
// not, because a gateway behind writ may take orders from them, such as where to send the key.
var protocolHeaders = []string{"Anthropic-", "Openai-", "X-Stainless-", "X-Claude-", "X-Codex-", "X-Openai-", "X-App", "X-Client-Request-Id", "X-Request-Id",
	"User-Agent", "Idempotency-Key", "Traceparent", "Tracestate", "Originator", "Session-Id", "Session_id", "Thread-Id", "X-Title"}

var jsonType = []string{"application/json"}

func passedOn(from http.Header) http.Header {
	h := http.Header{"Content-Type": jsonType}
	for name, values := range from {
		billing := name == "Openai-Organization" || name == "Openai-Project" || name == "Anthropic-Workspace-Id" // the operator's to choose
		if name == "Accept" || !billing && slices.ContainsFunc(protocolHeaders, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			h[name] = values
		}
	}
	return h
}

// size bounds what the call can consume. No token is shorter than a byte.
func (c *call) size() {
	if c.meter = (gate.Meter{Priced: true}); c.free {
		return
	}
	if c.meter.Input = c.visibleInput(); c.survey.documents {
		c.meter.Input = cmp.Or(c.model.MaxInput, assumedInput)
	}
	if len(c.caps) > 0 {
		each, least := c.asked, c.leastOutput
		if each < 0 {
			each = cmp.Or(c.model.MaxOutput, assumedOutput)
		}
		if _, budget := c.thinking(); budget > 0 {
			least = leastThinking + 1
		}
		c.meter.Output, c.meter.MinOutput = each*c.choices, min(each, least)*c.choices
	}
	if c.meter.Priced = c.model.Price != nil; c.meter.Priced {
		r := ratesOf(c.model)
		c.meter.InputPrice, c.meter.OutputPrice = r.dearestInput(c.api == config.OpenAI || c.survey.caches).Shift(-6), r.output.Shift(-6)
	}
}

func (c *call) visibleInput() int64 { return int64(len(c.body.Bytes())) + c.survey.extraTokens }

func (c *call) thinking() (settings rawjson.Object, budget int64) {
	if c.endpoint == messages {
		settings, _ = c.body.Object("thinking")
		budget, _ = count(settings, "budget_tokens") // the provider refuses a malformed one
	}
	return settings, budget
}

// outgoing returns the request as the provider gets it.
func (c *call) outgoing(d gate.Dispatch) []byte {
	body := c.body
	if c.model.Model != "" {
		body = body.With("model", rawjson.Quote(c.model.Model))
	}
	if d.MaxOutput == 0 { // no limit meters the call
		return body.Bytes()
	}
	if options, err := body.Object("stream_options"); err == nil && c.endpoint == chat && body.True("stream") && !options.True("include_usage") {
		body, c.hideUsage = body.With("stream_options", options.With("include_usage", []byte("true")).Bytes()), true
	}
	room := d.MaxOutput / c.choices
	if d.MaxOutput >= c.meter.Output {
		return body.Bytes()
	} else if c.asked < 0 {
		return body.With(c.caps[0], rawjson.Marshal(min(room, cmp.Or(c.model.MaxOutput, safeOutput)))).Bytes()
	}
	for _, name := range c.caps {
		if limit, _ := count(body, name); limit > room {
			body = body.With(name, rawjson.Marshal(room))
		}
	}
	if settings, budget := c.thinking(); budget >= room {
		body = body.With("thinking", settings.With("budget_tokens", rawjson.Marshal(room-1)).Bytes())
	}
	return body.Bytes()
}
