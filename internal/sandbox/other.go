//go:build !linux

package sandbox

import (
	"errors"
	"os"
	"syscall"
)

var errNotLinux = errors.New("the sandbox needs Linux")

// Self returns a path that runs this binary.
func Self() (string, error) { return os.Executable() }

// Advice says how to get a working sandbox here.
func Advice() string {
	return "run writ in a Linux virtual machine, or pass --sandbox none to run the agent without isolation"
}

func isolate(*syscall.SysProcAttr) error { return errNotLinux }
func buildWalls(Walls) (*watcher, error) { return nil, errNotLinux }

type watcher struct{}

func (*watcher) verdict(status int) Exit { return Exit{Status: status} }

type cgroup struct{}

func joinCgroup(int, Limits) *cgroup { return nil }
func (*cgroup) passed() string       { return "" }
func (*cgroup) remove()              {}
