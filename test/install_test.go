package test

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

func TestAReleaseArchiveRunsTheMainJobOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "sha256sum")
	p := testbed.Sandboxed(t, "version: 1\nagents: {a: {command: [writ, call, exec, '{\"command\":\"echo hello\"}'], exec: ['echo *']}}\n")
	dist, name := t.TempDir(), "writ_v9.9.9_"+runtime.GOOS+"_"+runtime.GOARCH
	run := func(dir string, command ...string) string {
		cmd := exec.Command(command[0], command[1:]...)
		if cmd.Dir = dir; strings.HasSuffix(command[0], "/writ") {
			cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + p.Home}
		}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", command, err, out)
		}
		return string(out)
	}
	run(testbed.Root(), "go", "run", "./release", "-o", dist, "-platforms", runtime.GOOS+"/"+runtime.GOARCH, "v9.9.9")
	run(dist, "sha256sum", "--check", "SHA256SUMS")
	run(dist, "tar", "xzf", name+".tar.gz")
	writ := filepath.Join(dist, name, "writ")
	testbed.Match(t, run(p.Dir, writ, "--version"), `^writ version v9.9.9\n`)
	testbed.Match(t, run(p.Dir, writ, "run", "a"), `hello`, `sandbox verified.*ledger verified`, `exec +echo hello +ok`)
	testbed.Match(t, run(p.Dir, writ, "completion", "bash"), `complete .* writ`)
}
