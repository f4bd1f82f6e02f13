package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// entryName is the name under which the binary runs as a sandbox's first process.
const entryName = "writ-sandbox"

// controlFD is the first process's socket to its node.
const controlFD = 3

// Enter takes over, and never returns, if this process is a sandbox's first.
func Enter() {
	if os.Args[0] != entryName {
		return
	}
	// The program inherits what this thread gives up. The other threads keep the means to watch it.
	runtime.LockOSThread()
	unix.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")
	orders, reports := gob.NewDecoder(control), gob.NewEncoder(control)
	var first, second order
	if orders.Decode(&first) != nil {
		os.Exit(1)
	}
	w, listeners, err := build(first.Walls)
	var rights []byte
	if len(listeners) > 0 {
		rights = unix.UnixRights(listeners...)
	}
	_ = unix.Sendmsg(controlFD, []byte{0}, rights, nil, 0) // if the node has gone, the next order fails
	for _, fd := range listeners {
		_ = unix.Close(fd)
	}
	if err != nil {
		_ = reports.Encode(report{Failure: err.Error()})
	} else if reports.Encode(report{}) == nil && orders.Decode(&second) == nil && second.Signal == 0 {
		_ = reports.Encode(report{Exit: supervise(second, orders, w)})
	}
	os.Exit(0)
}

// build puts up the walls, and returns their watcher, or nil, and the listeners.
func build(walls Walls) (w *watcher, listeners []int, err error) {
	if !walls.None {
		if w, err = buildWalls(walls); err != nil {
			return nil, nil, err
		}
	}
	for _, port := range walls.Ports {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		if err == nil {
			err = errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, unix.SOMAXCONN))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("listening on port %d: %w", port, err)
		}
		listeners = append(listeners, fd)
	}
	return w, listeners, nil
}

// supervise runs the program, passes signals on, and reaps orphans until the program has ended.
func supervise(o order, orders *gob.Decoder, w *watcher) Exit {
	pid, err := spawn(o.Program, o.Terminal)
	if err != nil {
		fmt.Fprintf(os.Stderr, "writ: cannot start %q: %v\n", o.Program.Argv[0], err)
		if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
			return Exit{Status: 127}
		}
		return Exit{Status: 126}
	}
	defer func() { _ = unix.Kill(-pid, unix.SIGKILL) }()
	go func() {
		for next := (order{}); orders.Decode(&next) == nil; {
			_ = unix.Kill(-pid, next.Signal)
		}
		_ = unix.Kill(-pid, unix.SIGKILL)
		os.Exit(1)
	}()
	for {
		var status unix.WaitStatus
		reaped, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return Exit{Status: killed}
		case reaped != pid:
		case status.Signaled():
			return w.verdict(128 + int(status.Signal()))
		default:
			return w.verdict(status.ExitStatus())
		}
	}
}

func spawn(p Program, terminal bool) (pid int, err error) {
	for _, variable := range p.Env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			_ = os.Setenv("PATH", path)
		}
	}
	if err := os.Chdir(p.Dir); err != nil {
		return 0, err
	}
	path, err := exec.LookPath(p.Argv[0])
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	return syscall.ForkExec(path, p.Argv, &syscall.ProcAttr{Env: p.Env, Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: terminal}})
}
