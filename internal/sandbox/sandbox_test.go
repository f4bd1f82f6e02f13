package sandbox

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	Enter()
	os.Exit(m.Run())
}

func mustOpen(tb testing.TB, spec Spec) *Box {
	tb.Helper()
	spec.Mounts = append(NewSystem("", func(string) bool { return false }).Mounts, spec.Mounts...)
	box, err := Open(spec)
	if err != nil && os.Getenv("CI") == "true" {
		tb.Fatal(err)
	} else if err != nil {
		tb.Skip(err)
	}
	tb.Cleanup(box.Close)
	return box
}

func script(text string) Program {
	return Program{Argv: []string{"sh", "-c", text}, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/"}
}

func TestEachLimitEndsTheSandbox(t *testing.T) {
	for _, c := range []struct {
		limit, script string
		limits        Limits
	}{
		{"time", "sleep 60", Limits{Time: 100 * time.Millisecond}},
		{"cpu", "while :; do :; done", Limits{CPU: 200 * time.Millisecond}},
		{"memory", "head -c 300M /dev/zero | tail | sleep 60", Limits{Memory: 32 << 20}},
		{"memory", "head -c 20M /dev/zero >/tmp/a; head -c 20M /dev/zero >/dev/shm/b; sleep 60", Limits{Memory: 32 << 20}},
		{"processes", "for i in $(seq 100); do sleep 60 & done; wait", Limits{Processes: 20}},
		{"disk", "head -c 8M /dev/zero >/data/big", Limits{Disk: 1 << 20}},
		{"output", "yes", Limits{Output: 1 << 20}},
	} {
		t.Run(c.limit, func(t *testing.T) {
			var out bytes.Buffer
			box := mustOpen(t, Spec{Walls: Walls{Limits: c.limits, Mounts: []Mount{{Kind: Writable, Source: t.TempDir(), Target: "/data"}}}, Stdout: &out})
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			if exit := box.Run(ctx, script(c.script)); exit.Limit != c.limit {
				t.Errorf("got %v", exit)
			}
			if c.limit == "output" && out.Len() != 1<<20 {
				t.Errorf("passed on %d bytes", out.Len())
			}
		})
	}
}

func TestAGuardComesBackWhenTheHostReplacesItsFile(t *testing.T) {
	dir := t.TempDir()
	save := func(text string) {
		if err := os.WriteFile(filepath.Join(dir, "new"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, ".env")); err != nil {
			t.Fatal(err)
		}
	}
	save("first")
	var out bytes.Buffer
	box := mustOpen(t, Spec{Stdout: &out, Stderr: &out, Walls: Walls{Mounts: []Mount{
		{Kind: Writable, Source: dir, Target: "/data"}, {Kind: Mask, Target: "/data/.env", Guard: true}, {Kind: Alias, Source: "/data", Target: "/again"}}}})
	save("second")
	box.Run(t.Context(), script("for i in $(seq 100); do test -r /data/.env -o -r /again/.env || break; sleep 0.1; done; cat /data/.env /again/.env"))
	if strings.Count(out.String(), "Permission denied") != 2 {
		t.Errorf("got %q", &out)
	}
}

func TestTheFilterRefusesWhatWouldOutlastTheWalls(t *testing.T) {
	var out bytes.Buffer
	mustOpen(t, Spec{Stdout: &out}).Run(t.Context(), script(`
touch /tmp/a && chmod 755 /tmp/a && echo plain; chmod u+s /tmp/a || echo no set-id; unshare -U true || echo no namespace`))
	if out.String() != "plain\nno set-id\nno namespace\n" {
		t.Errorf("got %q", &out)
	}
}

func TestTheCheckFindsAReadableSecret(t *testing.T) {
	mustOpen(t, Spec{})
	dir := t.TempDir()
	_, err := Open(Spec{Walls: Walls{Mounts: []Mount{{Kind: ReadOnly, Source: dir, Target: "/data"}}, Unseen: []string{"/data"}}})
	if err == nil || !strings.Contains(err.Error(), "/data can be read") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkTrue(b *testing.B) {
	for b.Loop() {
		if exit := mustOpen(b, Spec{}).Run(b.Context(), script("true")); exit != (Exit{}) {
			b.Fatal(exit)
		}
	}
}
