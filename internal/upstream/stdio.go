package upstream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sse"
)

// grace is how long a server has to exit by itself once its input is closed.
const grace = 300 * time.Millisecond

var errExited = errors.New("it exited")

// A process is a server that speaks over its standard input and output.
type process struct {
	session *session
	stdin   io.Closer
	lines   chan line
	kill    context.CancelFunc
	reaped  chan struct{}

	mu     sync.Mutex // guards stderr
	stderr []byte
}

// A line is one message to write, and where to say how that went.
type line struct {
	message []byte
	written chan error
}

func start(s *session) (transport, error) {
	sv := s.server
	input, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancel(context.Background())
	p := &process{session: s, stdin: stdin, lines: make(chan line), kill: kill, reaped: make(chan struct{})}
	stdout, output := io.Pipe()
	launch := sv.pool.startPlain
	if sv.config.Servers[sv.name].Sandbox != nil {
		launch = sv.pool.Confine
	}
	wait, err := launch(ctx, sv.config, sv.name, input, output, p)
	if _ = input.Close(); err != nil {
		kill()
		return nil, errors.Join(err, stdin.Close())
	}
	drained := make(chan struct{})
	go p.write(stdin)
	go func() {
		defer close(drained)
		if err := p.read(stdout); err != nil {
			s.end(err)
			kill()
			_ = stdout.Close()
		}
	}()
	go func() {
		defer close(p.reaped)
		how := wait()
		_, _ = stdin.Close(), output.Close()
		<-drained
		s.end(fmt.Errorf("%w (%s)", errExited, how))
	}()
	return p, nil
}

// startPlain is Confine for a server that has no sandbox.
func (p *Pool) startPlain(ctx context.Context, c *config.Config, name string, stdin io.Reader, stdout, stderr io.Writer) (wait func() string, err error) {
	settings := c.Servers[name]
	cmd, err := program.Command(ctx, c, p.vault, program.Spec{Command: settings.Command, Env: settings.Env, Dir: settings.Dir}, filepath.Join(p.homes, name))
	if err != nil {
		return nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	release := tether(cmd.Process.Pid)
	return func() string {
		_ = cmd.Wait()
		_ = cmd.Cancel() // what it left behind in its group
		release()
		return cmd.ProcessState.String()
	}, nil
}

// tether puts a shell in a process group, which kills the group when a pipe from
// this process closes. So a server and its children die even if writ is killed.
func tether(group int) (release func()) {
	guard := exec.CommandContext(context.Background(), "/bin/sh", "-c", "read _; kill -s KILL 0")
	guard.Env, guard.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	pipe, err := guard.StdinPipe()
	if err != nil || guard.Start() != nil {
		return func() {} // without a shell, a server still sees its input end
	}
	return func() {
		_ = pipe.Close()
		_ = guard.Wait()
	}
}

// Write keeps the end of what the server prints on standard error.
func (p *process) Write(text []byte) (int, error) {
	const keep = 16 << 10
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stderr = append(p.stderr, text...); len(p.stderr) > 2*keep {
		p.stderr = bytes.Clone(p.stderr[len(p.stderr)-keep:])
	}
	return len(text), nil
}

// lastWords explains a failed start. It redacts before it cuts, or half a secret could be left.
func (p *process) lastWords() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := strings.TrimSpace(p.session.server.pool.vault.Redact(string(p.stderr)))
	if text == "" {
		return ""
	}
	return fmt.Sprintf(", saying %q", strings.ToValidUTF8(text[max(0, len(text)-600):], ""))
}

func (p *process) write(stdin io.Writer) {
	for {
		select {
		case l := <-p.lines:
			_, err := stdin.Write(append(sse.OneLine(l.message), '\n'))
			l.written <- err
		case <-p.session.ctx.Done():
			return
		}
	}
}

// looseID finds the id of a reply that cannot be parsed, so that its call need not wait for the timeout.
var looseID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\{(?:\s*"jsonrpc":\s*"2\.0",)?\s*"id":\s*(\d+)|"id":\s*(\d+)\s*\}\s*$`)
})

func (p *process) read(stdout io.Reader) error {
	in := bufio.NewReaderSize(stdout, 64<<10)
	for {
		text, err := sse.AppendLine(nil, in)
		if errors.Is(err, rawjson.ErrTooLarge) {
			return errors.New("it sent a message of over 16 MiB")
		}
		m, malformed := mcp.ParseReply(bytes.TrimPrefix(text, []byte("\ufeff")))
		if malformed != nil { // most often a banner or a log line
			if id := looseID().FindSubmatch(text); id != nil {
				p.deliver(string(id[1])+string(id[2]), outcome{err: fmt.Errorf("%w: %w", ErrLost, malformed)})
			}
		} else if m.Method != "" {
			p.session.hear(m, nil)
		} else {
			p.deliver(string(m.ID), outcome{Message: m})
		}
		if err != nil {
			return nil //nolint:nilerr // the end of its output; the exit status says why
		}
	}
}

func (p *process) deliver(id string, o outcome) {
	if c := p.session.pending(id); c != nil {
		select {
		case c.answer <- o:
		default: // a second answer
		}
	}
}

func (p *process) tell(ctx context.Context, _ http.Header, message []byte) error {
	l := line{message, make(chan error, 1)}
	select {
	case p.lines <- l:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.session.ctx.Done():
		return errStale
	}
	select {
	case err := <-l.written:
		if errors.Is(err, syscall.EPIPE) || errors.Is(err, os.ErrClosed) { // the line never got its end
			p.kill()
			<-p.reaped
			return errStale
		}
		return err
	case <-ctx.Done():
		return ErrLost
	}
}

func (p *process) exchange(ctx context.Context, c *call) (mcp.Message, error) {
	if err := p.tell(ctx, nil, c.message); err != nil {
		return mcp.Message{}, err
	}
	select {
	case o := <-c.answer:
		return o.Message, o.err
	case <-ctx.Done():
	case <-p.session.ctx.Done():
	}
	select {
	case o := <-c.answer: // it answered, and then exited
		return o.Message, o.err
	default:
		return mcp.Message{}, fmt.Errorf("%w: %w", ErrLost, errors.Join(context.Cause(p.session.ctx), context.Cause(ctx)))
	}
}

// watch has nothing to do, since everything comes on the one stream.
func (*process) watch() {}

func (p *process) close() {
	_ = p.stdin.Close()
	select {
	case <-p.reaped:
	case <-time.After(grace):
	}
	p.kill()
	<-p.reaped
}
