package sandbox

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// streams relay a sandbox's input and output. The program gets only pipes and a
// terminal of its own: through /proc, a descriptor of a host file would let it
// open that file anew, and our terminal would let it type at the user's shell.
type streams struct {
	spec Spec
	end  func(limit string)
	// inner are the program's three streams, and theirs those of them that we opened.
	inner  [3]*os.File
	theirs []*os.File
	// input and outputs are our ends of pipes, and terminal our end of its terminal.
	input, terminal *os.File
	outputs         map[*os.File]io.Writer

	written atomic.Int64
	copying sync.WaitGroup
	restore func()
}

func newStreams(spec Spec, end func(string)) (*streams, error) {
	s := &streams{spec: spec, end: end, outputs: map[*os.File]io.Writer{}, restore: func() {}}
	in, _ := spec.Stdin.(*os.File)
	out, _ := spec.Stdout.(*os.File)
	var err error
	switch {
	case isTerminal(in) && !inForeground(in): // reading it would stop us
		s.spec.Stdin = nil
		s.inner[0], s.input, err = s.pipe(true)
	case isTerminal(in) && isTerminal(out):
		if s.terminal, s.inner[0], err = pty.Open(); err == nil {
			s.inner[1], s.theirs, s.outputs[s.terminal] = s.inner[0], append(s.theirs, s.inner[0]), out
		}
	case isPipe(in): // so that what the program does not read stays unread
		s.inner[0] = in
	default:
		s.inner[0], s.input, err = s.pipe(true)
	}
	for i, w := range []io.Writer{spec.Stdout, spec.Stderr} {
		switch fd := i + 1; {
		case err != nil || s.inner[fd] != nil:
		case fd == 2 && sameWriter(spec.Stdout, w): // one pipe keeps their order
			s.inner[2] = s.inner[1]
		default:
			var ours *os.File
			if s.inner[fd], ours, err = s.pipe(false); err == nil {
				s.outputs[ours] = w
			}
		}
	}
	return s, err
}

func (s *streams) pipe(inward bool) (theirs, ours *os.File, err error) {
	if theirs, ours, err = os.Pipe(); !inward {
		theirs, ours = ours, theirs
	}
	s.theirs = append(s.theirs, theirs)
	return theirs, ours, err
}

func isTerminal(f *os.File) bool {
	return is(f, fs.ModeCharDevice) && term.IsTerminal(int(f.Fd()))
}

func isPipe(f *os.File) bool { return is(f, fs.ModeNamedPipe) }

func is(f *os.File, mode fs.FileMode) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&mode != 0
}

func inForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp() // only a controlling terminal has a background
}

func sameWriter(a, b io.Writer) bool {
	fileA, _ := a.(*os.File)
	fileB, _ := b.(*os.File)
	infoA, errA := fileA.Stat()
	infoB, errB := fileB.Stat()
	return a == b || errors.Join(errA, errB) == nil && os.SameFile(infoA, infoB)
}

// handedOver closes our copies of the program's ends.
func (s *streams) handedOver() {
	for _, f := range s.theirs {
		_ = f.Close()
	}
}

// relay starts copying.
func (s *streams) relay() {
	for from, to := range s.outputs {
		s.copying.Go(func() {
			_, _ = io.Copy(&metered{s, to}, from)
			_ = from.Close() // if our reader has gone, the program hears of it
		})
	}
	if s.terminal != nil {
		s.relayTerminal(s.spec.Stdin.(*os.File))
	} else if s.input != nil {
		go func() {
			if s.spec.Stdin != nil {
				_, _ = io.Copy(s.input, s.spec.Stdin)
			}
			_ = s.input.Close()
		}()
	}
}

// relayTerminal passes on every key, Ctrl-C included, and the window's size.
func (s *streams) relayTerminal(user *os.File) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	_ = pty.InheritSize(user, s.terminal)
	go func() {
		for range resized {
			_ = pty.InheritSize(user, s.terminal)
		}
	}()
	before, err := term.MakeRaw(int(user.Fd()))
	s.restore = func() {
		signal.Stop(resized)
		close(resized)
		if err == nil {
			_ = term.Restore(int(user.Fd()), before)
		}
	}
	go func() { _, _ = io.Copy(s.terminal, io.TeeReader(user, &insistence{end: s.end})) }()
}

// insistence ends the sandbox at the third Ctrl-C in quick succession, since a program can ignore the key.
type insistence struct {
	end     func(string)
	presses int
	last    time.Time
}

func (i *insistence) Write(keys []byte) (int, error) {
	n := bytes.Count(keys, []byte{3})
	if n == 0 || time.Since(i.last) > time.Second {
		i.presses = 0
	}
	if i.presses, i.last = i.presses+n, time.Now(); i.presses >= 3 {
		i.end("")
	}
	return len(keys), nil
}

// metered counts output against the limit.
type metered struct {
	*streams
	to io.Writer
}

func (m *metered) Write(p []byte) (n int, err error) {
	n = len(p)
	if limit := m.spec.Limits.Output; limit > 0 {
		if over := m.written.Add(int64(n)) - limit; over > 0 {
			p = p[:max(0, int64(n)-over)]
			m.end("output")
		}
	}
	if m.to != nil && len(p) > 0 {
		_, err = m.to.Write(p)
	}
	return n, err
}

// close waits for the last output. Without walls, a process that left its group may still hold a pipe.
func (s *streams) close() {
	if s.spec.None {
		for from := range s.outputs {
			_ = from.SetReadDeadline(time.Now().Add(time.Second))
		}
	}
	s.copying.Wait()
	s.restore()
	_ = s.input.Close()
	for from := range s.outputs {
		_ = from.Close()
	}
}
