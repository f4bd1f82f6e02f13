package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/workspace"
)

// Vet finds the servers and hooks whose program an agent may change. They run
// outside the agent's sandbox, so that would be a way out of it.
func (m *Machine) Vet(c *config.Config) config.Problems {
	r, views := &config.Report{Config: c}, map[string]*workspace.View{}
	for name, agent := range c.Agents {
		views[name] = m.View(c, agent.Grants)
	}
	vet := func(key config.Key, spec program.Spec, danger, orElse string) {
		for _, name := range config.Names(views) {
			for _, code := range codeOf(c, spec) {
				if mayChange(views[name], code) {
					r.Add(key, "the agent %s may change %s or what it loads, and it %s; "+
						"move it out of the agent's reach, or deny writing to its folder%s", name, code, danger, orElse)
					return
				}
			}
		}
	}
	for name, s := range c.Servers {
		switch key, spec := config.Key("servers").At(name), (program.Spec{Command: s.Command, Dir: s.Dir}); {
		case s.Sandbox == nil:
			vet(key, spec, "runs outside the sandbox", ", or give the server a sandbox")
		case holdsSecrets(s):
			vet(key, spec, "is given a secret", "")
		}
	}
	for i, h := range c.Hooks {
		vet(config.Key("hooks").At(i), program.Spec{Command: h.Command, Dir: h.Dir}, "runs outside the sandbox", "")
	}
	return r.Problems
}

// codeOf lists what decides what a program does: its file, its script, their packages and its folder.
// Its other arguments are taken for data.
func codeOf(c *config.Config, spec program.Spec) (paths []string) {
	argv := make([]string, len(spec.Command))
	for i, word := range spec.Command {
		value, _ := new(secret.Vault).Resolve(c.Dir(), word) // one that does not resolve is reported elsewhere
		argv[i] = spec.Locate(c, i, value.Reveal())
	}
	if len(argv) == 0 {
		return nil
	}
	if found, err := exec.LookPath(argv[0]); err == nil {
		paths = append(paths, found)
	} else if filepath.IsAbs(argv[0]) {
		paths = append(paths, argv[0])
	}
	if spec.Dir != "" {
		paths = append(paths, c.Abs(spec.Dir))
	}
	name, scriptSeen := strings.TrimRight(filepath.Base(argv[0]), "0123456789."), false
	for _, word := range argv[1:] {
		if spec.Dir != "" && !filepath.IsAbs(word) {
			word = filepath.Join(c.Abs(spec.Dir), word)
		}
		isScript := slices.Contains(append([]string{".py", ".rb", ".pl", ".php", ".sh", ".go", ".jar"}, nodeScripts...), filepath.Ext(word))
		runsIt := !scriptSeen && (slices.Contains(interpreters, name) || name == "go" || name == "uv")
		if _, err := os.Stat(word); err == nil && filepath.IsAbs(word) && (isScript || runsIt) {
			paths, scriptSeen = append(paths, word), true
			if name == "node" || slices.Contains(nodeScripts, filepath.Ext(word)) {
				paths = append(paths, nodeModules(c.Workspace, word)...)
			}
		}
	}
	return paths
}

var nodeScripts = []string{".js", ".mjs", ".cjs", ".ts"}

// nodeModules lists the folders of the workspace in which Node looks for a script's packages, as far as the last that exists.
func nodeModules(top, script string) (folders []string) {
	needed := 0
	for dir := filepath.Dir(script); sandbox.Within(dir, top) && dir != "/"; dir = filepath.Dir(dir) {
		if filepath.Base(dir) == "node_modules" {
			continue
		}
		folders = append(folders, filepath.Join(dir, "node_modules"))
		if _, err := os.Stat(folders[len(folders)-1]); err == nil {
			needed = len(folders)
		}
	}
	return folders[:needed]
}

// relinkable reports whether a path leads through a link that an agent may point elsewhere.
func relinkable(v *workspace.View, host string) bool {
	if v.Shared != nil && relinkable(v.Shared, host) {
		return true
	}
	for at := host; at != filepath.Dir(at); at = filepath.Dir(at) {
		if _, err := os.Readlink(at); err == nil && v.MayWrite(filepath.Join(workspace.Real(filepath.Dir(at)), filepath.Base(at))) {
			return true
		}
	}
	return false
}

// mayChange reports whether an agent may write a file or add one beside it, or write anything in a folder.
func mayChange(v *workspace.View, host string) bool {
	if relinkable(v, host) {
		return true
	}
	actual := workspace.Real(host)
	names := v.Names(actual)
	if info, err := os.Stat(actual); err == nil && info.IsDir() {
		return slices.ContainsFunc(names, func(name string) bool { return v.Place(name).Below(config.Write).Most != action.Deny })
	}
	mayAddBeside := func(name string) bool { return v.Place(filepath.Dir(name)).Below(config.Write).Usual != action.Deny }
	return v.MayWrite(actual) || v.Holds(actual) && slices.ContainsFunc(names, mayAddBeside)
}

// ServerCode lists the files and folders that [Machine.Vet] requires to be out of agents' reach.
func ServerCode(c *config.Config, s config.Server) []string {
	return codeOf(c, program.Spec{Command: s.Command, Dir: s.Dir})
}
