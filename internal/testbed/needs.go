package testbed

import (
	"os/exec"
	"strings"
	"testing"
)

// NeedSandbox skips a test on a machine where `writ run` has no sandbox.
func NeedSandbox(t testing.TB) {
	t.Helper()
	if doctor := New(t, "version: 1\n").Try("doctor"); strings.Contains(doctor.String(), "--sandbox none") {
		Skip(t, "needs a sandbox: %v", doctor)
	}
}

// Need skips a test unless a program is on the PATH.
func Need(t testing.TB, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		Skip(t, "needs %s", program)
	}
}
