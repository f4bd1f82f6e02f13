package testbed

import (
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
