package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Box is a sandbox whose walls stand. It runs one program.
type Box struct {
	// Listeners accept what connects to the spec's Ports from inside, in the same order.
	Listeners []net.Listener

	walls   Walls
	first   *exec.Cmd
	group   *cgroup
	streams *streams
	control *net.UnixConn
	reports *gob.Decoder
	closing sync.Once

	mu     sync.Mutex // guards orders and limit
	orders *gob.Encoder
	limit  string
}

// An order goes to the first process: the walls, then the program, then any signals.
type order struct {
	Walls    Walls
	Program  Program
	Terminal bool
	Signal   syscall.Signal
}

// A report comes back: one when the walls stand, and one when the program has ended.
type report struct {
	Failure string
	Exit    Exit
}

// Open builds a sandbox and checks its walls. The caller must close it.
func Open(spec Spec) (*Box, error) {
	b := &Box{walls: spec.Walls}
	err := b.start(spec)
	if err == nil {
		err = b.awaitWalls()
	}
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return b, nil
}

func (b *Box) start(spec Spec) (err error) {
	b.first = &exec.Cmd{Args: []string{entryName}, Env: []string{"GOMAXPROCS=2"}, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if b.first.Path, err = Self(); err != nil {
		return err
	}
	if !spec.None {
		if err := isolate(b.first.SysProcAttr); err != nil {
			return err
		}
	}
	if b.streams, err = newStreams(spec, b.end); err != nil {
		return err
	}
	defer b.streams.handedOver()
	b.first.Stdin, b.first.Stdout, b.first.Stderr = b.streams.inner[0], b.streams.inner[1], b.streams.inner[2]

	theirs, err := b.connect()
	if err != nil {
		return err
	}
	defer theirs.Close()
	b.first.ExtraFiles = []*os.File{theirs}
	if err := b.first.Start(); err != nil {
		return fmt.Errorf("creating namespaces: %w", errors.Unwrap(err))
	}
	if !spec.None {
		b.group = joinCgroup(b.first.Process.Pid, spec.Limits)
	}
	return b.send(order{Walls: spec.Walls})
}

// connect makes the control socket, and returns the first process's end.
func (b *Box) connect() (*os.File, error) {
	syscall.ForkLock.RLock() // no other child may inherit it
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(pair[0])
		unix.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	b.control = conn.(*net.UnixConn)
	b.orders, b.reports = gob.NewEncoder(conn), gob.NewDecoder(conn)
	return theirs, nil
}

// awaitWalls takes the listeners, which come with one byte, and then the first report.
func (b *Box) awaitWalls() error {
	rights := make([]byte, unix.CmsgSpace(4*len(b.walls.Ports)))
	_, n, _, _, err := b.control.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return fmt.Errorf("its first process died: %w", err)
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:n]) // a failure has none, and its report says why
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m)
		for _, fd := range fds {
			f := os.NewFile(uintptr(fd), "listener")
			l, listenErr := net.FileListener(f)
			if err = errors.Join(err, listenErr, f.Close()); listenErr == nil {
				b.Listeners = append(b.Listeners, l)
			}
		}
	}
	var r report
	if err = errors.Join(err, b.reports.Decode(&r)); err == nil && r.Failure != "" {
		err = errors.New(r.Failure)
	}
	return err
}

func (b *Box) send(o order) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.orders.Encode(o)
}

// Run starts the program and waits until it has ended, with all that it started
// and all of its output. When ctx ends, they are killed.
func (b *Box) Run(ctx context.Context, p Program) Exit {
	defer context.AfterFunc(ctx, func() { b.end("") })()
	if limit := b.walls.Limits.Time; limit > 0 {
		defer time.AfterFunc(limit, func() { b.end("time") }).Stop()
	}
	b.streams.relay()
	var r report
	if b.send(order{Program: p, Terminal: b.streams.terminal != nil}) != nil || b.reports.Decode(&r) != nil {
		r.Exit.Status = killed
	}
	if limit := b.group.passed(); limit != "" && r.Exit.Status != 0 {
		r.Exit.Limit = limit
	}
	b.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit != "" {
		return Exit{killed, b.limit}
	}
	return r.Exit
}

// Signal sends a signal to the running program's process group.
func (b *Box) Signal(s syscall.Signal) { _ = b.send(order{Signal: s}) } // it may have ended already

// end kills the sandbox, for passing a limit if one is named.
func (b *Box) end(limit string) {
	if limit != "" {
		b.mu.Lock()
		if b.limit == "" {
			b.limit = limit
		}
		b.mu.Unlock()
	}
	_ = b.control.Close()
	if !b.walls.None && b.first.Process != nil {
		_ = b.first.Process.Kill() // the kernel takes the rest of the namespace with it
	}
}

// Close ends the sandbox, and returns once none of its processes is left.
func (b *Box) Close() {
	b.closing.Do(func() {
		if b.control != nil {
			b.end("")
			_ = b.first.Wait() // its report has said how the program ended
		}
		for _, l := range b.Listeners {
			_ = l.Close()
		}
		if b.streams != nil {
			b.streams.close()
		}
		b.group.remove()
	})
}

// Enforced says which limits hold, and by what means.
func (b *Box) Enforced() string {
	l := b.walls.Limits
	var kernel, watched []string
	add := func(list *[]string, set bool, format string, value any) {
		if set {
			*list = append(*list, fmt.Sprintf(format, value))
		}
	}
	if !b.walls.None {
		list := &watched
		if b.group != nil {
			list = &kernel
		}
		add(list, l.Memory > 0, "memory %s", FormatSize(l.Memory))
		add(list, l.Processes > 0, "%d processes", l.Processes)
		add(&watched, l.CPU > 0, "cpu %s", l.CPU)
		add(&watched, l.Disk > 0, "disk %s", FormatSize(l.Disk))
	}
	add(&watched, l.Time > 0, "time %s", l.Time)
	add(&watched, l.Output > 0, "output %s", FormatSize(l.Output))
	var parts []string
	add(&parts, len(kernel) > 0, "%s by cgroup", strings.Join(kernel, ", "))
	add(&parts, len(watched) > 0, "%s by watcher", strings.Join(watched, ", "))
	return strings.Join(parts, "; ")
}
