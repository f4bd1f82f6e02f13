package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Sandboxed is [New] for a test that needs a working sandbox.
func Sandboxed(t testing.TB, config string) *Project {
	t.Helper()
	p := New(t, config)
	if doctor := p.Try("doctor", "--config", "none.yaml"); doctor.Status != 0 {
		Skip(t, "needs a sandbox: %v", doctor)
	}
	return p
}

// Shell runs a script as an agent's own process. Its errors are in Stdout too, and Stderr is the receipt.
func (p *Project) Shell(agent, script string, flags ...string) Exit {
	p.T.Helper()
	return p.Try(append(append([]string{"run", agent}, flags...), "--", "bash", "-c", "exec 2>&1\n"+script)...)
}

// Read returns a file of the project's, or "" if there is none.
func (p *Project) Read(name string) string {
	text, _ := os.ReadFile(filepath.Join(p.Dir, name))
	return string(text)
}

// Git runs git in the project's folder, which must succeed.
func (p *Project) Git(args ...string) string {
	p.T.Helper()
	Need(p.T, "git")
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Env = p.Dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.Home}
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.T.Fatalf("git %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// Running reports whether any process on this machine has the text in its command line.
func Running(text string) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), text) {
			return true
		}
	}
	return false
}
