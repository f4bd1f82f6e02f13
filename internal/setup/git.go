package setup

import (
	"os/exec"
	"slices"
	"strings"
)

// noteGit says which denied files git knows of. A denial does not reach into the
// history, and git in the sandbox fails on a file that it cannot open.
func (d *Draft) noteGit() {
	if tracked := d.deniedIn("--cached"); tracked != "" {
		d.note("git tracks %s, which %s may not open, so `git diff` and `git commit -a` will fail for it, and it can still read what was committed. "+
			"Take out of the deny rule what holds no secret; for the rest, change the secrets, `git rm --cached` the file and put it in .gitignore", tracked, Agent)
	}
	if loose := d.deniedIn("--others"); loose != "" {
		d.note("put %s in .gitignore: %s may not open it, so its `git add -A` would fail", loose, Agent)
	}
}

// deniedIn lists the denied files among those that an option of git ls-files selects.
func (d *Draft) deniedIn(option string) string {
	var pathspecs []string
	for _, pattern := range slices.Concat(envFiles, d.inWorkspace(d.hidden)) {
		pathspecs = append(pathspecs, ":(glob)"+strings.TrimPrefix(pattern, "/workspace/"))
	}
	for _, pattern := range envTemplates {
		pathspecs = append(pathspecs, ":(glob,exclude)"+pattern)
	}
	return d.gitFiles(option, pathspecs...)
}

// gitFiles lists what git ls-files finds. Without git or a repository, that is nothing.
func (d *Draft) gitFiles(option string, pathspecs ...string) string {
	args := []string{"-C", d.config.Dir(), "-c", "core.fsmonitor=false", "ls-files", "-z", "--exclude-standard", option, "--"}
	out, _ := exec.Command("git", append(args, pathspecs...)...).Output()
	return strings.ReplaceAll(strings.TrimSuffix(string(out), "\x00"), "\x00", ", ")
}
