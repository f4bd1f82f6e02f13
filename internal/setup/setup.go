// Package setup drafts a first writ.yaml from what a user already has: a client's
// mcp.json, the providers' keys in the environment, and a coding agent on the PATH.
// It changes none of the user's files, and puts no secret in the draft.
package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/upstream"
)

// Agent is the name of the agent in a draft.
const Agent = "coder"

// A Draft is a config that is not yet written.
type Draft struct {
	// Notes are what the user should know of what was left out or changed.
	Notes []string

	config   config.Config
	stateDir string
	// project is the folder at which the client's relative paths start, and member what it keeps its servers under.
	project, member string
	// secrets holds each inline secret by the file that it moves to.
	secrets map[string]string
	// passed holds each variable that servers need, as the client refers to it.
	passed map[string]string
	// hidden files may hold secrets. shared ones do not, and are only kept from being changed.
	hidden, shared []string
	suggestions    map[string][]suggestion
}

// New starts the draft of the config at path, with a model for each provider whose key is set.
func New(path, stateDir string) *Draft {
	d := &Draft{stateDir: stateDir, member: "mcpServers", secrets: map[string]string{}, passed: map[string]string{}, suggestions: map[string][]suggestion{},
		config: config.Config{Path: config.RealPath(path), Servers: map[string]config.Server{}, Models: map[string]config.Model{}}}
	base := func(variable, fallback string) secret.Template {
		return d.scrub(variable, "", cmp.Or(os.Getenv(variable), fallback))
	}
	if key, token := os.Getenv("ANTHROPIC_API_KEY"), os.Getenv("ANTHROPIC_AUTH_TOKEN"); key+token != "" {
		m := config.Model{API: config.Anthropic, URL: base("ANTHROPIC_BASE_URL", "https://api.anthropic.com"), Key: "${ANTHROPIC_API_KEY}"}
		if key == "" {
			m.Key, m.Headers = "", map[string]secret.Template{"Authorization": "Bearer ${ANTHROPIC_AUTH_TOKEN}"}
		}
		d.config.Models["claude-*"] = m
	}
	if os.Getenv("OPENAI_API_KEY") != "" {
		d.config.Models["gpt-*"] = config.Model{API: config.OpenAI, URL: base("OPENAI_BASE_URL", "https://api.openai.com/v1"), Key: "${OPENAI_API_KEY}"}
	}
	if len(d.config.Models) == 0 {
		d.note("neither ANTHROPIC_API_KEY nor OPENAI_API_KEY is set, so there is no model yet")
	}
	return d
}

func (d *Draft) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(d.Notes, text) {
		d.Notes = append(d.Notes, text)
	}
}

// Servers lists the servers' names.
func (d *Draft) Servers() []string { return config.Names(d.config.Servers) }

// Program returns the coding agent to run: one that is installed and has a model, if there is one.
func (d *Draft) Program() (name string, installed bool) {
	best := -1
	for _, c := range []struct{ program, model string }{{"claude", "claude-*"}, {"codex", "gpt-*"}} {
		_, err := exec.LookPath(c.program)
		score := 0
		if err == nil {
			score++
		}
		if _, ok := d.config.Models[c.model]; ok {
			score += 2
		}
		if score > best {
			best, name, installed = score, c.program, err == nil
		}
	}
	return name, installed
}

// Survey starts each server, and suggests a risk for each of its tools.
func (d *Draft) Survey(ctx context.Context) error {
	if err := d.writeSecrets(); err != nil {
		return err
	}
	pool := upstream.New(new(secret.Vault), d.stateDir)
	defer pool.Close()
	names := d.Servers()
	tools, errs := make([][]jsontext.Value, len(names)), make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			catalog, err := pool.Catalog(ctx, &d.config, name)
			tools[i], errs[i] = catalog.Tools, err
		})
	}
	asking.Wait()
	for i, name := range names {
		if errs[i] != nil {
			d.note("no risks are suggested for %s, so all its tools ask first: %v", name, errs[i])
		}
		for _, raw := range tools[i] {
			tool, _ := rawjson.Parse(raw) // the policy reports a malformed one
			s := suggest(tool)
			if s.tool != "" && !strings.Contains(s.tool, "*") && !slices.ContainsFunc(d.suggestions[name], func(o suggestion) bool { return o.tool == s.tool }) {
				d.suggestions[name] = append(d.suggestions[name], s)
			}
		}
	}
	return ctx.Err()
}

type suggestion struct {
	tool   string
	risk   action.Risk
	reason string
}

var (
	readVerb   = regexp.MustCompile(`^(get|list|read|search|find|describe)([_.-]|[A-Z]|$)`)
	changeVerb = regexp.MustCompile(`(?i)(^|[_.-])(delete|remove|drop|wipe|purge|destroy|replace|and|or)([_.-]|$)`)
)

func suggest(tool rawjson.Object) suggestion {
	name := tool.String("name")
	switch hints, _ := tool.Object("annotations"); {
	case changeVerb.MatchString(name):
		return suggestion{name, action.Destructive, "going by its name"}
	case hints.True("readOnlyHint"):
		return suggestion{name, action.Read, "the server says that it only reads"}
	case string(hints.Get("destructiveHint")) == "false":
		return suggestion{name, action.Write, "the server says that it only adds"}
	case hints.True("destructiveHint"):
		return suggestion{name, action.Destructive, "the server says that it can destroy"}
	case hints.Get("readOnlyHint") == nil && readVerb.MatchString(name):
		return suggestion{name, action.Read, "going by its name"}
	default:
		return suggestion{name, action.Critical, "the server gives no hint"}
	}
}

// Write writes the secrets and the config. It replaces no config.
func (d *Draft) Write() error {
	if err := d.writeSecrets(); err != nil {
		return err
	}
	file, err := os.OpenFile(d.config.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(d.render())
	d.noteGit()
	if n := len(d.secrets); n > 0 {
		d.note("secrets that were written inline are now in owner-only files in %s/secrets; the original file still holds them", d.stateDir)
	}
	return errors.Join(err, file.Close())
}

// Entry returns what to paste into the client in place of its servers. A client
// starts programs without the user's folder or shell, so everything is spelled out.
func (d *Draft) Entry(writ string) []byte {
	env := rawjson.Object{}.With("PATH", rawjson.Quote(os.Getenv("PATH")))
	for _, variable := range config.Names(d.passed) {
		if variable != "PATH" {
			env = env.With(variable, rawjson.Quote(d.passed[variable]))
		}
	}
	args := []string{"mcp", Agent, "--config", d.config.Path, "--state", d.stateDir}
	server := rawjson.Object{}.With("command", rawjson.Quote(writ)).With("args", rawjson.Marshal(args)).With("env", env.Bytes())
	entry := jsontext.Value(rawjson.Object{}.With(d.member, rawjson.Object{}.With("writ", server.Bytes()).Bytes()).Bytes())
	_ = entry.Indent(jsontext.WithIndent("  ")) // it is valid
	return entry
}
