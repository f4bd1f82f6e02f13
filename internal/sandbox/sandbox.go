// Package sandbox runs a program inside walls: Linux namespaces with no network,
// a file system made only of the mounts that it is given, no capabilities, a
// system call filter, and limits.
//
// [Open] runs this binary again as the sandbox's first process, which builds the
// walls and checks them. [Box.Run] then starts the program. The first process
// exits when its socket to us closes, so a sandbox never outlives its node.
// Every binary that opens a sandbox must call [Enter] first thing in main.
package sandbox

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// ErrUnavailable says that this machine cannot build the walls.
var ErrUnavailable = errors.New("no working sandbox")

// A Spec describes a sandbox.
type Spec struct {
	Walls
	// Streams that are nil lead nowhere. If Stdin and Stdout are a terminal, the
	// program gets a terminal of its own, which is relayed.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Walls are what the first process builds.
type Walls struct {
	// None builds no walls. The program still dies with its node, and has its limits on time and output.
	None bool
	// Mounts are applied in order, over an empty root with /dev, /proc and /tmp.
	Mounts []Mount
	// Unseen are paths that the check must find unreadable.
	Unseen []string
	// Ports are listened on at 127.0.0.1 inside; see [Box.Listeners]. With None they are the host's.
	Ports  []int
	Limits Limits
}

// A Kind is what a mount puts at its target.
type Kind uint8

// The kinds of mount.
const (
	Mask     Kind = iota // something that cannot be opened, over what is there
	ReadOnly             // the host's Source, which must have no link in its path
	Writable             // the same, writable
	Empty                // a read-only folder that holds only later mounts
	Link                 // a symbolic link to Source
	Text                 // a read-only file whose content is Source
	Alias                // what the sandbox has at Source, a second time
	Pin                  // nothing new, but the folder there can no longer be renamed or removed
)

// A Mount is one piece of a sandbox's file system.
type Mount struct {
	Kind           Kind
	Source, Target string
	// Guard marks a mount that narrows an earlier one. It is put back if the host replaces the file under it.
	Guard bool
}

// Limits end a sandbox that passes them. Zero is no limit.
type Limits struct {
	Time, CPU time.Duration
	// Memory includes the files in /tmp, Disk is bytes written, and Processes counts threads too.
	Memory, Disk, Output, Processes int64
}

// A Program is what runs in a sandbox.
type Program struct {
	// Argv's first word is looked for on Env's PATH.
	Argv, Env []string
	Dir       string
}

// An Exit is how a program ended.
type Exit struct {
	// Status is the exit status, or 128 plus the number of the signal that ended it.
	Status int
	// Limit names the limit that ended it, if one did.
	Limit string
}

// killed is the status of a program that SIGKILL ended.
const killed = 137

func (e Exit) String() string {
	if e.Limit != "" {
		return "ended at its limit on " + e.Limit
	}
	return fmt.Sprintf("exit status %d", e.Status)
}

// FormatSize writes bytes in the largest unit that divides them.
func FormatSize(n int64) string {
	unit, units := 0, []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; n != 0 && n%1024 == 0 && unit < len(units)-1; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%d%s", n, units[unit])
}
