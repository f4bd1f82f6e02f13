package setup

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/secret"
)

// Import adds the servers of a client's file.
func (d *Draft) Import(path string) error {
	entries, member, err := readClient(path, d.config.Dir())
	if err != nil {
		return err
	}
	path = config.RealPath(path)
	d.member, d.project = member, filepath.Dir(path)
	if folder := filepath.Base(d.project); folder == ".cursor" || folder == ".vscode" {
		d.project = filepath.Dir(d.project)
	}
	for _, given := range config.Names(entries) {
		switch e := entries[given]; {
		case e.Disabled:
			d.note("%q is left out, because it is disabled", given)
		case e.Type == "sse" || e.Type == "ws":
			d.note("%q is left out: writ speaks stdio and Streamable HTTP, not %s", given, e.Type)
		case e.Command == "" && e.URL+e.ServerURL == "":
			d.note("%q is left out, because it has neither command nor url", given)
		case strings.HasPrefix(filepath.Base(e.Command), "writ") && slices.Contains(e.Args, "mcp"):
			d.note("%q is left out, because it is writ", given)
		default:
			name := d.nameFor(given)
			if d.config.Servers[name], err = d.convert(name, e); err != nil {
				return fmt.Errorf("%s: %q: %w", path, given, err)
			}
		}
	}
	// To hide a file that git tracks would break git in the sandbox, and its history shows it anyway.
	if len(d.secrets) == 0 && len(d.Servers()) == len(entries) && d.gitFiles("--cached", ":(literal)"+path) != "" {
		d.shared = append(d.shared, path)
	} else {
		d.hidden = append(d.hidden, path)
	}
	return nil
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// nameFor returns a name that the config accepts. Names come in order, so one that starts another comes first.
func (d *Draft) nameFor(given string) string {
	base := strings.Trim(unsafeInName.ReplaceAllString(given, "-"), "-_")
	base = cmp.Or(base[:min(len(base), 32)], "server")
	clashes := func(name string) bool {
		return slices.ContainsFunc(config.Names(d.config.Servers), func(other string) bool {
			return strings.HasPrefix(name+"_", other+"_") || strings.HasPrefix(other, name+"_")
		})
	}
	name := base
	for n := 1; clashes(name); n++ {
		if name = strings.ReplaceAll(base, "_", "-"); n > 1 {
			name = fmt.Sprintf("%s-%d", name, n)
		}
	}
	if name != given {
		d.note("%q is called %s here", given, name)
	}
	return name
}

func (d *Draft) convert(name string, e entry) (s config.Server, err error) {
	if e.Command == "" {
		s.URL, s.Auth.Headers = d.scrub(name+"-url", "", d.expand(cmp.Or(e.URL, e.ServerURL))), map[string]secret.Template{}
		for _, header := range config.Names(e.Headers) {
			s.Auth.Headers[header] = d.scrub(name+"-"+header, header, d.expand(string(e.Headers[header])))
		}
		return s, nil
	}
	folder := secret.Reference{File: cmp.Or(d.expand(e.Cwd), ".")}.Path(d.project)
	if e.Cwd != "" && folder != d.config.Dir() { // agents write the workspace, so no server may start there
		s.Dir = folder
	}
	words := []scalar{scalar(e.Command)}
	if _, err := os.Stat(e.Command); err != nil && len(e.Args) == 0 && !strings.ContainsAny(e.Command, `"'`) { // Cursor takes a whole line
		words = nil
		for word := range strings.FieldsSeq(e.Command) {
			words = append(words, scalar(word))
		}
	}
	var flag string
	for i, word := range append(words, e.Args...) {
		text := d.locate(folder, i, d.expand(string(word)))
		s.Command = append(s.Command, d.scrub(fmt.Sprintf("%s-argument-%d", name, i), flag, text))
		if flag = ""; strings.HasPrefix(text, "-") && !strings.Contains(text, "=") {
			flag = text
		}
	}
	env, err := d.envOf(e)
	s.Env = map[string]secret.Template{}
	for _, variable := range config.Names(env) {
		value := d.expand(env[variable])
		if strings.HasPrefix(value, "./") || strings.HasPrefix(value, "../") {
			value = filepath.Join(folder, value)
		}
		s.Env[variable] = d.scrub(name+"-"+variable, variable, value)
	}
	return s, err
}

// locate makes the i-th word of a command absolute, if it is a path.
func (d *Draft) locate(folder string, i int, word string) string {
	if strings.Contains(word, "${") {
		return word
	}
	if flag, value, ok := strings.Cut(word, "="); ok && i > 0 && strings.HasPrefix(flag, "-") {
		return flag + "=" + d.locate(folder, i, value)
	}
	if info, err := os.Stat(filepath.Join(folder, word)); i > 0 && word != "" && !strings.Contains(word, "/") && err == nil && info.IsDir() {
		word = "./" + word
	}
	word = program.Spec{}.Locate(&config.Config{Path: filepath.Join(folder, "mcp.json")}, i, word)
	if found, err := exec.LookPath(word); i == 0 && err == nil {
		word = found
	}
	return word
}

var envLine = regexp.MustCompile(`(?m)^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\s]*(?:[ \t]*[^#\s]|#)*?))[ \t]*(?:[ \t]#.*)?\r?$`)

func (d *Draft) envOf(e entry) (map[string]string, error) {
	env := map[string]string{}
	if e.EnvFile != "" {
		path := secret.Reference{File: d.expand(e.EnvFile)}.Path(d.project)
		text, err := readText(path)
		if err != nil {
			return nil, err
		}
		for _, m := range envLine.FindAllStringSubmatch(string(text), -1) {
			env[m[1]] = m[2] + m[3] + m[4]
		}
		d.hidden = append(d.hidden, path)
	}
	for variable, value := range e.Env {
		env[variable] = string(value)
	}
	return env, nil
}

var reference = regexp.MustCompile(`\$\{[^}]*\}`)

// expand replaces a client's own variables, and keeps references to the environment.
func (d *Draft) expand(text string) string {
	home, _ := os.UserHomeDir()
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		switch name := match[2 : len(match)-1]; name {
		case "workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT":
			return d.project
		case "workspaceFolderBasename":
			return filepath.Base(d.project)
		case "userHome", "HOME", "env:HOME":
			return home
		case "pathSeparator", "/":
			return "/"
		default:
			if id, ok := strings.CutPrefix(name, "input:"); ok {
				variable := strings.ToUpper(unsafeInName.ReplaceAllString(id, "_"))
				d.note("the input %q is now read from the variable %s", id, variable)
				d.passed[variable] = match
				return "${" + variable + "}"
			}
			refs, err := secret.Template(match).References()
			if err != nil || refs[0].File != "" {
				d.note("%s means nothing to writ, and is kept as text", match)
				return "$" + match
			}
			d.passed[refs[0].Variable] = match
			if refs[0].Default != nil { // which the config holds
				d.passed[refs[0].Variable] = "${" + refs[0].Variable + ":-}"
			}
			return match
		}
	})
}
