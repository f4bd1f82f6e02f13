// Package testbed runs the real writ binary, and real servers, for tests.
package testbed

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

// Root returns the repository's folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

var (
	binDir = sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp("", "writ-test-")
		if err == nil {
			atExit(func() { _ = os.RemoveAll(dir) })
			err = os.Chmod(dir, 0o755) // tests also run it as an ordinary user
		}
		return dir, err
	})
	builds   sync.Map
	cleanups struct {
		sync.Mutex
		funcs []func()
	}
)

func atExit(f func()) {
	cleanups.Lock()
	defer cleanups.Unlock()
	cleanups.funcs = append([]func(){f}, cleanups.funcs...)
}

// Main runs a package's tests, and then removes what they shared.
func Main(m *testing.M) {
	status := m.Run()
	for _, f := range cleanups.funcs {
		f()
	}
	os.Exit(status)
}

// Build compiles a main package, once, and returns the program's path. All programs share one folder.
// The flags are those of the examples and the release, so that all share one build cache.
func Build(t testing.TB, pkg, name string) string {
	t.Helper()
	once, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		dir, err := binDir()
		if err != nil {
			return "", err
		}
		cmd := exec.Command("go", "build", "-trimpath", "-o", filepath.Join(dir, name), pkg)
		cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", pkg, err, out)
		}
		return filepath.Join(dir, name), nil
	}))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Binary returns the path of writ.
func Binary(t testing.TB) string { return Build(t, ".", "writ") }

// Skip skips a test for lack of something. Under CI=true that is a failure.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// NodeClients returns the folder whose node_modules holds the real clients and servers.
func NodeClients(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(Root(), "test", "clients")
	version, _ := exec.Command("node", "-p", "parseInt(process.versions.node) >= 24").Output()
	if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil || strings.TrimSpace(string(version)) != "true" {
		Skip(t, "needs Node 24 on the PATH, and `npm ci` in test/clients")
	}
	return dir
}

// A Project is a folder with a writ.yaml, and a state folder and a home of its own.
type Project struct {
	T                testing.TB
	Dir, State, Home string
	// Env is added to the environment of every command.
	Env []string
}

// New makes a project from the text of its writ.yaml.
func New(t testing.TB, config string) *Project {
	t.Helper()
	base, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	p := &Project{T: t, Dir: filepath.Join(base, "project"), State: filepath.Join(base, "state"), Home: filepath.Join(base, "home")}
	p.Write("../home/.keep", "")
	p.Write("writ.yaml", config)
	return p
}

// Write writes a file in the project's folder.
func (p *Project) Write(name, content string) {
	p.T.Helper()
	path := filepath.Join(p.Dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		p.T.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		p.T.Fatal(err)
	}
}

// Command prepares writ, with nothing of the tester's environment but the PATH.
func (p *Project) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(p.T), args...)
	cmd.Dir, cmd.WaitDelay = p.Dir, 5*time.Second
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.Home, "WRIT_STATE=" + p.State}, p.Env...)
	return cmd
}

// An Exit is how a command ended.
type Exit struct {
	Stdout, Stderr string
	Status         int
}

func (e Exit) String() string {
	return fmt.Sprintf("exit status %d\n%s%s", e.Status, e.Stdout, e.Stderr)
}

// Try runs writ to its end.
func (p *Project) Try(args ...string) Exit {
	p.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := p.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		p.T.Fatal(err)
	}
	hung := time.AfterFunc(3*time.Minute, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) })
	_ = cmd.Wait() // the status says how it went
	if !hung.Stop() {
		p.T.Errorf("writ %.200s hung:\n%s", strings.Join(args, " "), &stderr)
	}
	return Exit{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs writ, which must succeed, and returns its standard output.
func (p *Project) Run(args ...string) string {
	p.T.Helper()
	exit := p.Try(args...)
	if exit.Status != 0 {
		p.T.Fatalf("writ %s: %v", strings.Join(args, " "), exit)
	}
	return exit.Stdout
}

// Fails runs writ, which must fail with a message that matches the pattern.
func (p *Project) Fails(pattern string, args ...string) {
	p.T.Helper()
	exit := p.Try(args...)
	if exit.Status == 0 {
		p.T.Fatalf("writ %s succeeded: %v", strings.Join(args, " "), exit)
	}
	Match(p.T, exit.Stderr, pattern)
}

// Lines runs writ with --json, and decodes each line of its output.
func Lines[T any](p *Project, args ...string) []T {
	p.T.Helper()
	return Decode[T](p.T, p.Run(append([]string{"--json"}, args...)...))
}

// Decode reads JSON Lines.
func Decode[T any](t testing.TB, lines string) []T {
	t.Helper()
	var values []T
	for line := range strings.Lines(lines) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
		values = append(values, v)
	}
	return values
}

// A Grant is a run from `writ grant`.
type Grant struct {
	Run   string `json:"run"`
	Token string `json:"token"`
}

// Grant accepts a mandate.
func (p *Project) Grant(agent string, flags ...string) Grant {
	p.T.Helper()
	return Lines[Grant](p, append([]string{"grant", agent}, flags...)...)[0]
}

// A Server is a running `writ serve`.
type Server struct {
	URL string
	Cmd *exec.Cmd

	mu   sync.Mutex
	log  bytes.Buffer
	done chan struct{}
}

// Serve starts `writ serve` on a free port of loopback, until the test ends.
func (p *Project) Serve(flags ...string) *Server {
	p.T.Helper()
	s := &Server{Cmd: p.Command(append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...), done: make(chan struct{})}
	r, w := io.Pipe()
	s.Cmd.Stderr = w
	if err := s.Cmd.Start(); err != nil {
		p.T.Fatal(err)
	}
	go func() {
		_ = s.Cmd.Wait()
		_ = w.Close()
	}()
	listening := make(chan string, 1)
	go func() {
		defer close(s.done)
		for lines := bufio.NewReader(r); ; {
			line, err := lines.ReadString('\n')
			s.mu.Lock()
			s.log.WriteString(line)
			s.mu.Unlock()
			if url, ok := strings.CutPrefix(line, "listening on "); ok {
				listening <- strings.Fields(url)[0]
			} else if err != nil {
				return
			}
		}
	}()
	p.T.Cleanup(s.Stop)
	select {
	case s.URL = <-listening:
	case <-s.done:
		p.T.Fatalf("writ serve ended:\n%s", s.Log())
	}
	return s
}

// Log returns what the server has written to standard error.
func (s *Server) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// Stop ends the server as an operator would.
func (s *Server) Stop() {
	_ = s.Cmd.Process.Signal(syscall.SIGCONT)
	_ = s.Cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(time.Minute, func() { _ = s.Cmd.Process.Kill() }).Stop()
	<-s.done
}

// Wait returns when the server has ended.
func (s *Server) Wait() { <-s.done }

// Kill ends the server with no chance to clear up.
func (s *Server) Kill() {
	_ = s.Cmd.Process.Kill()
	<-s.done
}

// Match fails the test unless text matches each pattern.
func Match(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Fatalf("no match for %#q in:\n%s", pattern, text)
		}
	}
}

// Eventually waits for something to become true. The deadline is generous, and no measure of speed.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
