// Package program starts the operator's own programs, such as stdio servers and
// hooks. They run outside the agent's sandbox, so each gets only PATH, a private
// HOME and the variables that the config names.
package program

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/secret"
)

// A Spec is a program as the config gives it.
type Spec struct {
	Command []secret.Template
	Env     map[string]secret.Template
	// Dir is its working folder. When empty, it starts in an empty one.
	Dir string
}

// Command prepares a program that lives in home, a folder of its own. When ctx
// ends, its whole process group is killed.
func Command(ctx context.Context, c *config.Config, vault *secret.Vault, spec Spec, home string) (*exec.Cmd, error) {
	var errs []error
	resolve := func(t secret.Template) string {
		value, err := vault.Resolve(c.Dir(), t)
		errs = append(errs, err)
		return value.Reveal()
	}
	argv := make([]string, len(spec.Command))
	for i, word := range spec.Command {
		argv[i] = spec.Locate(c, i, resolve(word))
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home}
	for _, name := range config.Names(spec.Env) {
		cmd.Env = append(cmd.Env, name+"="+resolve(spec.Env[name]))
	}
	if cmd.Dir = c.Abs(spec.Dir); spec.Dir == "" {
		cmd.Dir = filepath.Join(home, "empty")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes
	return cmd, errors.Join(append(errs, os.MkdirAll(filepath.Join(home, "empty"), 0o700))...)
}

// Locate makes the i-th word of the command absolute if it is a relative path,
// since those start at the config file and the program does not. With Dir set,
// arguments are left for the program to find from there.
func (s Spec) Locate(c *config.Config, i int, word string) string {
	if i == 0 && !strings.Contains(word, "/") || i > 0 && (s.Dir != "" || !strings.ContainsAny(word, "./")) {
		return word
	}
	if _, err := os.Stat(c.Abs(word)); err != nil && i > 0 && !strings.HasPrefix(word, "./") && !strings.HasPrefix(word, "../") {
		return word
	}
	return c.Abs(word)
}
