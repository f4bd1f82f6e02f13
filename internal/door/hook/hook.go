// Package hook speaks the tool hooks of Claude Code and Codex. It runs inside
// the agent, turns a client's own tool into one of writ's, and asks /v1/actions.
// Both clients run a tool if its hook fails, so every failure here is a refusal.
package hook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/rawjson"
)

// A Hook answers one event.
type Hook struct {
	// URL and Token lead to the run's doors.
	URL, Token string
	// Own is the name under which the client knows writ's MCP server, whose calls pass the gate anyway.
	Own string
}

// An event is what a client sends.
type event struct {
	Name     string         `json:"hook_event_name"`
	Tool     string         `json:"tool_name"`
	Input    jsontext.Value `json:"tool_input"`
	Use      string         `json:"tool_use_id"`
	Dir      string         `json:"cwd"`
	Response jsontext.Value `json:"tool_response"`
	Error    jsontext.Value `json:"error"`
	// Turn is sent by Codex alone.
	Turn string `json:"turn_id"`
}

// A decision is what a client reads back.
type decision struct {
	Name     string         `json:"hookEventName"`
	Decision string         `json:"permissionDecision,omitzero"`
	Reason   string         `json:"permissionDecisionReason,omitzero"`
	Input    jsontext.Value `json:"updatedInput,omitzero"`
	Context  string         `json:"additionalContext,omitzero"`
}

// A reply is an answer of /v1/actions.
type reply struct {
	ID        string         `json:"id"`
	Verdict   string         `json:"verdict"`
	Arguments jsontext.Value `json:"arguments"`
	Notice    string         `json:"notice"`
	Message   string         `json:"message"`
}

// Answer returns what to print for an event. After an error the caller must exit with 2, which blocks the tool.
func (h Hook) Answer(ctx context.Context, input []byte) ([]byte, error) {
	var e event
	if err := json.Unmarshal(input, &e, jsontext.AllowInvalidUTF8(true)); err != nil || e.Tool == "" {
		return nil, errors.New("the input is not a tool hook's event")
	} else if h.URL == "" || h.Token == "" {
		return nil, errors.New("WRIT_URL and WRIT_TOKEN are not set; start the client with `writ run`")
	}
	switch e.Name {
	case "PreToolUse", "":
		d, err := h.before(ctx, e)
		if d.Name = "PreToolUse"; err != nil || d.Decision == "" {
			return nil, err
		}
		if e.Turn != "" && d.Decision == "allow" && d.Input == nil {
			d.Decision = "" // Codex reports an allow that rewrites nothing as a failed hook
		}
		return rawjson.Marshal(map[string]decision{"hookSpecificOutput": d}), nil
	case "PostToolUse":
		return nil, h.report(ctx, h.recall(e), "ok", e.Response)
	case "PostToolUseFailure":
		return nil, h.report(ctx, h.recall(e), "failed", e.Error)
	}
	return nil, fmt.Errorf("it answers PreToolUse, PostToolUse and PostToolUseFailure, and not %q", e.Name)
}

// before asks for all that a tool would do. The zero decision leaves a tool that does nothing of ours to the client.
func (h Hook) before(ctx context.Context, e event) (d decision, err error) {
	if strings.HasPrefix(e.Tool, "mcp__"+h.Own+"__") {
		return d, nil
	}
	calls, err := translate(e)
	if err != nil {
		return d, err
	}
	var ids []string
	for _, c := range calls {
		r, err := h.ask(ctx, c)
		if err == nil && r.Verdict == "allow" {
			ids, d.Decision, d.Context = append(ids, r.ID), "allow", d.Context+r.Notice
			d.Input, err = c.edited(e, r.Arguments)
		}
		if err != nil || r.Verdict != "allow" {
			_ = h.report(ctx, ids, "failed", nil) // those before it will not run either
			return decision{Decision: "deny", Reason: cmp.Or(r.Message, "refused by writ")}, err
		}
	}
	if len(ids) > 0 {
		_ = os.WriteFile(h.note(e), []byte(strings.Join(ids, " ")), 0o600) // without it, they end as unreported
	}
	return d, nil
}

// ask waits for people as long as ctx leaves time to say that it is still pending.
func (h Hook) ask(ctx context.Context, c call) (r reply, err error) {
	request := rawjson.Object{}.With("tool", rawjson.Quote(c.tool)).With("arguments", c.args.Bytes())
	if c.walledOff() {
		request = request.With("walled_off", []byte("true"))
	}
	for {
		next, err := h.post(ctx, "", request.Bytes())
		if err != nil && r.Verdict == "pending" && ctx.Err() != nil {
			return r, nil
		} else if r = next; err != nil || r.Verdict != "pending" {
			return r, err
		}
		time.Sleep(100 * time.Millisecond) // the door may be set to hold for no time
	}
}

// note returns the file that holds a tool use's actions between its two events.
func (h Hook) note(e event) string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("writ-hook-%.16x", sha256.Sum256([]byte(h.Token+" "+e.Use))))
}

func (h Hook) recall(e event) []string {
	ids, _ := os.ReadFile(h.note(e)) // there is none for a tool that was left to the client
	_ = os.Remove(h.note(e))
	return strings.Fields(string(ids))
}

func (h Hook) report(ctx context.Context, ids []string, outcome string, result jsontext.Value) (err error) {
	report := rawjson.Object{}.With("outcome", rawjson.Quote(outcome))
	if result.IsValid() {
		report = report.With("result", result)
	}
	for _, id := range ids {
		r, postErr := h.post(ctx, "/"+id, report.Bytes())
		if postErr == nil && r.Verdict != "allow" {
			postErr = errors.New(r.Message)
		}
		err = cmp.Or(err, postErr)
	}
	return err
}

func (h Hook) post(ctx context.Context, path string, body []byte) (r reply, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(h.URL, "/")+"/v1/actions"+path, bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + h.Token}, "Content-Type": {"application/json"}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return r, err
	}
	defer resp.Body.Close()
	if json.UnmarshalRead(resp.Body, &r) != nil || r.Verdict == "" || r.Verdict == "allow" && resp.StatusCode != http.StatusOK {
		return reply{}, fmt.Errorf("%s answered %s, and no verdict", h.URL, resp.Status)
	}
	return r, nil
}
