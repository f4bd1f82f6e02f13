package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/workspace"
)

var plain = regexp.MustCompile(`^[A-Za-z/][\w/.-]*$`)

// quote writes text so that YAML reads it back as text.
func quote[T ~string](text T) string {
	if plain.MatchString(string(text)) && !slices.Contains([]string{"null", "true", "false"}, strings.ToLower(string(text))) {
		return string(text)
	}
	return strconv.Quote(string(text))
}

func list[T ~string](items []T) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) pairs(indent, key string, values map[string]secret.Template) {
	if len(values) > 0 {
		p.line("%s%s:", indent, key)
	}
	for _, name := range config.Names(values) {
		p.line("%s  %s: %s", indent, quote(name), quote(values[name]))
	}
}

func (d *Draft) render() string {
	var p page
	p.line("# Whatever this file does not grant is refused. After a change, run `writ check` and `writ apply`.")
	p.line("version: 1")
	d.renderModels(&p)
	d.renderServers(&p)
	d.renderAgent(&p)
	return p.String()
}

func (d *Draft) renderModels(p *page) {
	if len(d.config.Models) == 0 {
		p.line("\n# models:\n#   \"claude-*\": {api: anthropic, url: \"https://api.anthropic.com\", key: \"${ANTHROPIC_API_KEY}\"}")
		return
	}
	p.line("\n# writ holds the keys; the agent gets a token that works only here.\nmodels:")
	for _, name := range config.Names(d.config.Models) {
		m := d.config.Models[name]
		p.line("  %s:\n    api: %s\n    url: %s", quote(name), m.API, quote(m.URL))
		if m.Key != "" {
			p.line("    key: %s", m.Key)
		}
		p.pairs("    ", "headers", m.Headers)
	}
}

func (d *Draft) renderServers(p *page) {
	if len(d.config.Servers) > 0 {
		p.line("\n# The risks are suggestions: confirm each. read and write run at once, while destructive")
		p.line("# and critical wait for your approval. A tool that is not listed is critical.\nservers:")
	}
	for _, name := range d.Servers() {
		s := d.config.Servers[name]
		if p.line("  %s:", quote(name)); s.URL != "" {
			p.line("    url: %s", quote(s.URL))
		} else {
			p.line("    command: %s", list(s.Command))
		}
		if s.Dir != "" {
			p.line("    dir: %s", quote(s.Dir))
		}
		if p.pairs("    ", "env", s.Env); len(s.Auth.Headers) > 0 {
			p.line("    auth:")
		}
		if p.pairs("      ", "headers", s.Auth.Headers); len(d.suggestions[name]) > 0 {
			p.line("    tools:")
		}
		for _, s := range d.suggestions[name] {
			p.line("      %s: {risk: %s}  # %s", quote(s.tool), s.risk, s.reason)
		}
	}
}

func (d *Draft) renderAgent(p *page) {
	program, _ := d.Program()
	p.line("\nagents:\n  %s:\n    command: [%s]", Agent, program)
	if len(d.config.Models) > 0 {
		p.line("    models: %s", list(config.Names(d.config.Models)))
	}
	var tools []string
	for _, name := range d.Servers() {
		tools = append(tools, name+"_*")
	}
	if len(tools) > 0 {
		p.line("    tools: %s", list(tools))
	}
	p.line("    files:  # the first match decides")
	if hidden := d.inWorkspace(d.hidden); len(hidden) > 0 {
		p.line("      - {operations: [read, write], paths: %s, mode: deny}", list(hidden))
	}
	if shared := d.inWorkspace(d.shared); len(shared) > 0 {
		p.line("      - {operations: [write], paths: %s, mode: deny}  # your client runs what it names", list(shared))
	}
	p.line("      - {operations: [read, write], paths: %s}", list(envTemplates))
	p.line("      - {operations: [read, write], paths: %s, mode: deny}", list(envFiles))
	if programs := d.inWorkspace(d.codeFolders()); len(programs) > 0 {
		if programs[0] == "/workspace/**" {
			d.note("a server's program is at the top of this folder, so %s may write nothing here; give the server a folder of its own, and deny only that", Agent)
		}
		p.line("      - {operations: [write], paths: %s, mode: deny}  # what servers run", list(programs))
	}
	p.line(`      - {operations: [read, write], paths: ["/workspace/**"]}`)
	p.line(`    exec: ["*"]  # any command: the sandbox, which has no network, is the boundary`)
	p.line("    limits: {time: 8h, tokens: 20000000}  # give the models a price to limit usd")
}

var (
	envFiles = []string{"**/.env", "**/.env.*"}
	// envTemplates are named like envFiles, but are committed and hold no secrets.
	envTemplates = []string{"**/.env.example", "**/.env.sample", "**/.env.template"}
)

// codeFolders lists the folders from which servers load what they run.
func (d *Draft) codeFolders() (folders []string) {
	for _, s := range d.config.Servers {
		for _, path := range launch.ServerCode(&d.config, s) {
			for _, name := range []string{path, workspace.Real(path)} {
				if info, err := os.Stat(name); err != nil || !info.IsDir() {
					name = filepath.Dir(name)
				}
				folders = append(folders, name)
			}
		}
	}
	return folders
}

var globSyntax = regexp.MustCompile(`[*?\[\]{}\\]`)

// inWorkspace returns patterns for those of the paths that agents would see.
func (d *Draft) inWorkspace(paths []string) (patterns []string) {
	for _, path := range paths {
		rel, err := filepath.Rel(d.config.Dir(), path)
		if err != nil || !filepath.IsLocal(rel) {
			continue
		}
		pattern := filepath.Join("/workspace", globSyntax.ReplaceAllString(rel, `\$0`))
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			pattern += "/**"
		}
		patterns = append(patterns, pattern)
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}
