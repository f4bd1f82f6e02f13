package workspace

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
)

// readSmall returns the start of a file, or "". The agent may have put a pipe there.
func readSmall(name string) string {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(f, 1<<20))
	return strings.TrimSpace(string(text))
}

func from(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// sharedGitDir returns the repository of which the workspace is a linked worktree,
// or "". The repository must say so too, since an agent could have written the .git file.
func (v *View) sharedGitDir() string {
	pointer := filepath.Join(v.Dir(), ".git")
	own, ok := strings.CutPrefix(readSmall(pointer), "gitdir: ")
	if !ok {
		return ""
	}
	own = Real(from(v.Dir(), own))
	if v.Holds(own) || sandbox.Within(own, policy.Workspace) {
		return ""
	}
	if filepath.Base(filepath.Dir(own)) != "worktrees" || worktreeOf(own) != pointer {
		return ""
	}
	return filepath.Dir(filepath.Dir(own))
}

// worktreeOf returns the .git file of the worktree that a folder under .git/worktrees is the record of.
func worktreeOf(record string) string {
	return Real(from(record, readSmall(filepath.Join(record, "gitdir"))))
}

// gitDir returns the host's path of the workspace's repository, which need not exist.
func (v *View) gitDir() string { return cmp.Or(v.sharedGitDir(), filepath.Join(v.Dir(), ".git")) }

// otherWorktrees lists the records of worktrees that a sandbox does not show.
// Git would take them for gone, and prune their branch and what they have staged.
func (v *View) otherWorktrees() (names []string) {
	dir := filepath.Join(v.gitDir(), "worktrees")
	records, _ := os.ReadDir(dir)
	for _, record := range records {
		tree := worktreeOf(filepath.Join(dir, record.Name()))
		if _, err := os.Lstat(tree); err == nil && !v.Holds(tree) {
			names = append(names, policy.Workspace+"/.git/worktrees/"+record.Name())
		}
	}
	return names
}

// readsWorktreeConfig reports whether git would read a config.worktree file in one of its folders.
func readsWorktreeConfig(dir string) bool {
	common := from(dir, readSmall(filepath.Join(dir, "commondir")))
	return strings.Contains(strings.ToLower(readSmall(filepath.Join(common, "config"))), "worktreeconfig")
}

// gitHooks lists the other paths from which the workspace's repository takes
// hooks or config: core.hooksPath, includes, and what linked hooks lead to.
func (v *View) gitHooks() (names []string) {
	add := func(name string) {
		if actual, err := v.Resolve(name); err == nil && actual != policy.Workspace && actual != "/" {
			names = append(names, actual)
		}
	}
	dir := v.gitDir()
	var section string
	for line := range strings.Lines(readSmall(filepath.Join(dir, "config"))) {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.ToLower(strings.TrimSpace(key)), strings.Trim(value, " \t\r\n\"")
		switch {
		case strings.HasPrefix(key, "["):
			section = key
		case key == "hookspath": // husky's stubs, in a folder called _, run the scripts beside it
			add(v.Inside(from(v.Dir(), strings.TrimSuffix(value, "/_"))))
		case key == "path" && strings.HasPrefix(section, "[include"):
			add(v.Inside(from(dir, value)))
		}
	}
	hooks, _ := os.ReadDir(filepath.Join(dir, "hooks"))
	for _, hook := range hooks {
		if hook.Type() == os.ModeSymlink {
			add(v.Inside(Real(filepath.Join(dir, "hooks", hook.Name()))))
		}
	}
	return names
}
