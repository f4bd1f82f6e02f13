package gate

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/rawjson"
)

// A hookRequest is what a hook is sent.
type hookRequest struct {
	Stage     config.Stage      `json:"stage"`
	Run       string            `json:"run"`
	Action    string            `json:"action"`
	Agent     string            `json:"agent"`
	Actor     identity.Actor    `json:"actor"`
	Scene     map[string]string `json:"scene"`
	Door      action.Door       `json:"door"`
	Tool      string            `json:"tool"`
	Risk      action.Risk       `json:"risk"`
	Arguments jsontext.Value    `json:"arguments"`
	Result    jsontext.Value    `json:"result,omitzero"`
}

// A hookReply has no way to widen anything. Without a verdict, it denies.
type hookReply struct {
	Verdict action.Verdict `json:"verdict"`
	Reason  string         `json:"reason"`
	// Redact lists texts to take out of the result.
	Redact []string `json:"redact"`
}

// hooksBefore narrows the decision by each hook that runs before the call.
func (p *passage) hooksBefore(ctx context.Context) {
	for _, hook := range p.d.Hooks {
		if hook.On == config.Before && p.d.Verdict != action.Deny {
			ruling, _ := p.callHook(ctx, hook, nil)
			p.d.Narrow(ruling)
		}
	}
}

// hooksAfter lets each hook that runs after the call redact the result, or withhold it.
func (p *passage) hooksAfter(ctx context.Context, result *action.Result) *action.Refusal {
	for _, hook := range p.d.Hooks {
		if hook.On != config.After {
			continue
		}
		ruling, redact := p.callHook(ctx, hook, result.Body)
		if ruling.Verdict == action.Allow && len(redact) > 0 {
			var err error
			if result.Body, err = blackOut(result.Body, redact); err != nil {
				ruling = policy.Ruling{Rule: hook.Name, Reason: "the result could not be redacted"}
			}
		}
		if ruling.Verdict != action.Allow {
			return &action.Refusal{Cause: action.Withheld, Rule: ruling.Rule, Reason: ruling.Reason, Detail: ruling.Detail}
		}
	}
	return nil
}

// shapeWords are the keys and types that make a result one, whatever a hook redacts.
var shapeWords = []string{"content", "structuredContent", "isError", "resultType", "type", "text", "image", "audio",
	"data", "mimeType", "resource", "resource_link", "uri", "name", "blob", "contents", "messages", "role"}

// blackOut takes texts out of a result's keys and values.
func blackOut(result []byte, texts []string) ([]byte, error) {
	slices.SortFunc(texts, func(a, b string) int { return len(b) - len(a) }) // or a text's start could go, and its end stay
	var pairs []string
	for _, text := range texts {
		if text != "" {
			pairs = append(pairs, text, "[redacted]")
		}
	}
	replacer := strings.NewReplacer(pairs...)
	return rawjson.Rewrite(result, func(key, text string) string {
		if (key == "" || key == "type") && slices.Contains(shapeWords, text) {
			return text
		}
		return replacer.Replace(text)
	})
}

// callHook asks one hook. An error or a timeout denies.
func (p *passage) callHook(ctx context.Context, hook *config.Hook, result jsontext.Value) (policy.Ruling, []string) {
	ctx, cancel := context.WithTimeout(ctx, hook.Timeout.Time())
	defer cancel()
	if result != nil && !result.IsValid() {
		result = rawjson.Quote(string(result))
	}
	terms := p.run.Terms()
	request := p.Vault.RedactJSON(rawjson.Marshal(hookRequest{hook.On, terms.Run, p.id, terms.Agent, terms.Actor, terms.Scene,
		p.d.Door, p.d.Tool, p.d.Risk, p.d.Args, result}))
	send := p.postHook
	if hook.URL == "" {
		send = p.runHook
	}
	var reply hookReply
	answer, err := send(ctx, hook, request)
	if err == nil {
		err = json.Unmarshal(answer, &reply, json.RejectUnknownMembers(true))
	}
	if err == nil && reply.Verdict != action.Allow && reply.Verdict != action.Deny && (reply.Verdict != action.Ask || hook.On == config.After) {
		err = fmt.Errorf("it may not answer %s", reply.Verdict)
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("it did not answer within %s", hook.Timeout)
	}
	if err != nil {
		return policy.Ruling{Rule: hook.Name, Reason: "the hook failed", Detail: p.Vault.Redact(err.Error())}, nil
	}
	return policy.Ruling{Verdict: reply.Verdict, Rule: hook.Name, Reason: clip(p.Vault.Redact(cmp.Or(reply.Reason, "the hook says "+reply.Verdict.String())))}, reply.Redact
}

func (p *passage) postHook(ctx context.Context, hook *config.Hook, request []byte) ([]byte, error) {
	service := program.Service{Dir: p.policy().Config.Dir(), URL: hook.URL, Headers: hook.Headers}
	return service.Post(ctx, p.Vault, http.Header{"Content-Type": {"application/json"}}, request)
}

func (p *passage) runHook(ctx context.Context, hook *config.Hook, request []byte) ([]byte, error) {
	cmd, err := program.Command(ctx, p.policy().Config, p.Vault, program.Spec{Command: hook.Command, Env: hook.Env, Dir: hook.Dir}, p.hookHome)
	if err != nil {
		return nil, err
	}
	cmd.Stdin = bytes.NewReader(request)
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = stdout.Close() })()
	answer, err := rawjson.ReadAll(stdout, -1)
	if err != nil {
		_ = cmd.Cancel()
	}
	return answer, cmp.Or(err, cmd.Wait())
}
