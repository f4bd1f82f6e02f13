// Package adapter points well-known coding agents at the doors, so that they run
// unmodified. It is a convenience and no boundary: an agent that ignores these
// settings finds no network and no keys.
//
// Settings go on the command line, so each agent's own files in its home stay its own from run to run.
package adapter

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// All lists the adapters.
var All = []launch.Adapter{claude, codex}

// patience is how many seconds a client is told to wait for a call or a hook. writ's own timeouts come first.
const patience = "86400"

func runs(s *launch.Setup, program string) bool {
	name := filepath.Base(s.Argv[0])
	return strings.TrimSuffix(name, filepath.Ext(name)) == program
}

func quote(text string) string { return string(rawjson.Quote(text)) }

// reporting is the shell command of a hook that runs after a tool.
func reporting(s *launch.Setup) string {
	return "'" + strings.ReplaceAll(s.Writ, "'", `'\''`) + "' hook"
}

// asking blocks a tool on any failure of the hook. Both clients would let it run, unless the status is 2 and there is a message.
func asking(s *launch.Setup) string {
	return reporting(s) + ` || { echo 'refused: writ could not decide' >&2; exit 2; }`
}

// claudeWelcome skips the first start's questions, which need Anthropic's own servers. The file is Claude Code's to change.
const claudeWelcome = `[ -e "$HOME/.claude.json" ] || echo '{"hasCompletedOnboarding":true}' >"$HOME/.claude.json"; exec "$@"`

func claude(a launch.Agent, s *launch.Setup) error {
	if !runs(s, "claude") {
		return nil
	}
	delete(s.Env, "ANTHROPIC_API_KEY") // it has the token; given both, it asks which to use
	// The mandate has cut the list of tools down already, and not every provider can search it.
	s.Env["ENABLE_TOOL_SEARCH"] = cmp.Or(s.Env["ENABLE_TOOL_SEARCH"], "false")
	servers := `{"mcpServers":{"writ":{"type":"http","url":` + quote(s.URL+"/mcp") + `,"timeout":` + patience + `000,"headers":{"Authorization":"Bearer ${WRIT_TOKEN}"}}}}`
	hook := func(command, more string) string {
		return `[{"matcher":".*","hooks":[{"type":"command","command":` + quote(command) + `,"timeout":` + patience + more + `}]}]`
	}
	settings := `{"permissions":{"allow":["mcp__writ"]},"disableAllHooks":false,"hooks":{"PreToolUse":` + hook(asking(s), `,"onFailure":"block","statusMessage":`+quote(waiting)) +
		`,"PostToolUse":` + hook(reporting(s), "") + `,"PostToolUseFailure":` + hook(reporting(s), "") + `}}`
	s.Argv = slices.Insert(s.Argv, 1, "--mcp-config="+servers, "--strict-mcp-config", "--settings="+settings)
	if a.Input != "" {
		s.Argv = append(s.Argv, "--print", "--", a.Input)
	}
	if s.Isolated {
		s.Argv = append([]string{"/bin/sh", "-c", claudeWelcome, "claude"}, s.Argv...)
	}
	return nil
}

func codex(a launch.Agent, s *launch.Setup) error {
	if !runs(s, "codex") {
		return nil
	}
	hook := func(command string) string {
		return `[{matcher=".*",hooks=[{type="command",command=` + quote(command) + `,timeout=` + patience + `}]}]`
	}
	settings := []string{
		`model_provider="writ"`,
		`model_providers.writ={name="writ",base_url=` + quote(s.URL+"/v1") + `,env_key="WRIT_TOKEN",wire_api="responses"}`,
		`mcp_servers.writ={url=` + quote(s.URL+"/mcp") + `,bearer_token_env_var="WRIT_TOKEN",required=true,default_tools_approval_mode="approve",tool_timeout_sec=` + patience + `}`,
		`hooks.PreToolUse=` + hook(asking(s)),
		`hooks.PostToolUse=` + hook(reporting(s)),
		`check_for_update_on_startup=false`,
		`analytics.enabled=false`,
	}
	if s.Isolated { // its own sandbox cannot be built inside this one
		settings = append(settings, `sandbox_mode="danger-full-access"`, `projects={`+quote(policy.Workspace)+`={trust_level="trusted"}}`)
	}
	// Options count only after the subcommand, if there is one. Codex skips a hook that it was not told to trust.
	options := []string{"--dangerously-bypass-hook-trust"}
	for _, setting := range settings {
		options = append(options, "--config="+setting)
	}
	at := 1 + slices.IndexFunc(s.Argv, func(word string) bool { return word == "exec" || word == "e" })
	if at == 0 && a.Input != "" {
		s.Argv, at = slices.Insert(s.Argv, 1, "exec"), 2
	}
	if at > 0 && !slices.Contains(s.Argv, "--skip-git-repo-check") {
		options = append(options, "--skip-git-repo-check")
	}
	if s.Argv = slices.Insert(s.Argv, max(at, 1), options...); a.Input != "" {
		s.Argv = append(s.Argv, "--", a.Input)
	}
	return nil
}

// waiting is what Claude Code shows while the hook runs. Nothing else on its screen says that a call is held.
const waiting = "asking writ; if this lasts, see `writ approvals`"
