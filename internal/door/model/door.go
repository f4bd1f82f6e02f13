// Package model is the model door: OpenAI's Chat Completions, Responses and
// Embeddings, and Anthropic's Messages. It rewrites the model's name, injects the
// key, clamps the output to the budget, and passes every other byte on.
package model

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/door"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/rawjson"
)

// An endpoint is one operation of a provider's API.
type endpoint struct {
	api config.API
	// path follows the base URL that the provider's SDK takes.
	path string
	// caps are the members that limit the output, the one to add first. There is none if nothing is generated.
	caps []string
	// leastOutput is the lowest cap that the provider accepts.
	leastOutput int64
	free        bool
}

var (
	chat       = &endpoint{api: config.OpenAI, path: "/chat/completions", caps: []string{"max_completion_tokens", "max_tokens"}, leastOutput: 1}
	responses  = &endpoint{api: config.OpenAI, path: "/responses", caps: []string{"max_output_tokens"}, leastOutput: 16}
	embeddings = &endpoint{api: config.OpenAI, path: "/embeddings"}
	messages   = &endpoint{api: config.Anthropic, path: "/v1/messages", caps: []string{"max_tokens"}, leastOutput: 1}
	counting   = &endpoint{api: config.Anthropic, path: "/v1/messages/count_tokens", free: true}

	endpoints = map[string]*endpoint{
		"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/embeddings": embeddings,
		"/v1/messages": messages, "/v1/messages/count_tokens": counting,
	}
)

// A Door serves the model APIs under /v1/.
type Door struct{ gate *gate.Gate }

// New returns the model door of a gate.
func New(g *gate.Gate) *Door { return &Door{g} }

func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e, api := endpoints[r.URL.Path], config.OpenAI
	if e != nil {
		api = e.api
	} else if r.Header.Get("Anthropic-Version") != "" {
		api = config.Anthropic
	}
	run, err := d.gate.Authenticate(r.Context(), door.Token(r))
	name, listing := strings.CutPrefix(r.URL.Path+"/", "/v1/models/")
	switch {
	case err != nil:
		d.refuse(w, api, err)
	case e != nil && r.Method == http.MethodPost:
		c := &call{Door: d, endpoint: e, run: run, w: w, r: r}
		c.serve()
	case e != nil && r.Header.Get("Upgrade") != "": // on this status, Codex falls back to HTTP at once
		fail(w, api, http.StatusUpgradeRequired, "writ serves no WebSocket; use HTTP")
	case listing && r.Method == http.MethodGet:
		list(w, api, run, strings.TrimSuffix(name, "/"))
	default:
		fail(w, api, http.StatusNotFound, "writ serves GET /v1/models, and POST "+strings.Join(config.Names(endpoints), ", "))
	}
}

func (d *Door) refuse(w http.ResponseWriter, api config.API, err error) {
	status := door.Status(err)
	if refusal, ok := errors.AsType[*action.Refusal](err); ok && status == http.StatusTooManyRequests && !refusal.Resets.IsZero() {
		w.Header().Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(time.Until(refusal.Resets).Seconds())))))
	} else if status < http.StatusTooManyRequests {
		w.Header().Set("X-Should-Retry", "false")
	}
	fail(w, api, status, d.gate.Vault.Redact(err.Error()))
}

func fail(w http.ResponseWriter, api config.API, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(errorBody(api, status, message))
}

// errorBody is an error in the provider's own shape, so that its SDK shows the message.
func errorBody(api config.API, status int, message string) []byte {
	kind, code := "api_error", "upstream_error"
	switch status {
	case http.StatusBadRequest, http.StatusUpgradeRequired:
		kind, code = "invalid_request_error", "invalid_request"
	case http.StatusUnauthorized:
		kind, code = "authentication_error", "invalid_api_key"
	case http.StatusPaymentRequired:
		kind, code = "billing_error", "insufficient_quota"
	case http.StatusForbidden:
		kind, code = "permission_error", "refused_by_policy"
	case http.StatusNotFound:
		kind, code = "not_found_error", "not_found"
	case http.StatusRequestEntityTooLarge:
		kind, code = "request_too_large", "request_too_large"
	case http.StatusTooManyRequests:
		kind, code = "rate_limit_error", "rate_limit_exceeded"
	}
	failure := rawjson.Object{}.With("type", rawjson.Quote(kind)).With("message", rawjson.Quote(message))
	if api == config.Anthropic {
		return rawjson.Object{}.With("type", rawjson.Quote("error")).With("error", failure.Bytes()).Bytes()
	}
	return rawjson.Object{}.With("error", failure.With("param", []byte("null")).With("code", rawjson.Quote(code)).Bytes()).Bytes()
}

// A listed model has the members of both providers' lists, which share one path.
type listed struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	OwnedBy     string `json:"owned_by"`
	Type        string `json:"type"`
	DisplayName string `json:"display_name"`
	CreatedAt   string `json:"created_at"`
}

type page struct {
	Object  string   `json:"object"`
	Data    []listed `json:"data"`
	HasMore bool     `json:"has_more"`
	FirstID *string  `json:"first_id"`
	LastID  *string  `json:"last_id"`
}

// list gives the models that the run may use by name, or the one that is asked for. No provider is asked.
func list(w http.ResponseWriter, api config.API, run *gate.Run, only string) {
	judge, names := run.Judge(), []string{only}
	if only == "" {
		names = config.Names(judge.Policy().Config.Models)
		for _, agent := range judge.Agents() {
			names = append(names, agent.Models...)
		}
		slices.Sort(names)
	}
	p := page{Object: "list"}
	for _, name := range slices.Compact(names) {
		if !strings.Contains(name, "*") && judge.Offers(action.Action{Door: action.Model, Tool: name}) {
			p.Data = append(p.Data, listed{ID: name, Object: "model", OwnedBy: "writ", Type: "model", DisplayName: name, CreatedAt: "1970-01-01T00:00:00Z"})
		}
	}
	if n := len(p.Data); n > 0 {
		p.FirstID, p.LastID = &p.Data[0].ID, &p.Data[n-1].ID
	} else if only != "" {
		fail(w, api, http.StatusNotFound, "not among "+run.Agent()+"'s models")
		return
	}
	body := rawjson.Marshal(p)
	if only != "" {
		body = rawjson.Marshal(p.Data[0])
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}
