package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A cgroup has the kernel hold one sandbox's memory and processes. The nil cgroup is none.
type cgroup struct{ dir string }

// delegated returns the cgroup that systemd has handed to this process with
// Delegate=yes, ready for children, or "". No other is ours to divide.
var delegated = sync.OnceValue(func() string {
	text, _ := os.ReadFile("/proc/self/cgroup")
	name, unified := strings.CutPrefix(strings.TrimSpace(string(text)), "0::")
	dir := filepath.Join("/sys/fs/cgroup", name)
	marked := func(attribute string) bool {
		_, err := unix.Getxattr(dir, attribute, nil)
		return err == nil
	}
	if !unified || !marked("user.delegate") && !marked("trusted.delegate") {
		return ""
	}
	// A cgroup with controllers for its children may hold no process itself.
	node := &cgroup{filepath.Join(dir, "node")}
	_ = os.Mkdir(node.dir, 0o755)
	if node.set("cgroup.procs", "0") != nil || (&cgroup{dir}).set("cgroup.subtree_control", "+memory +pids") != nil {
		return ""
	}
	return dir
})

// joinCgroup moves a sandbox's first process into a new cgroup, if there is a place for one.
func joinCgroup(pid int, l Limits) *cgroup {
	if delegated() == "" || l.Memory == 0 || l.Processes == 0 {
		return nil
	}
	c := &cgroup{filepath.Join(delegated(), "sandbox-"+strconv.Itoa(pid))}
	if errors.Join(os.Mkdir(c.dir, 0o755), c.set("memory.max", strconv.FormatInt(l.Memory, 10)), c.set("memory.oom.group", "1"),
		c.set("pids.max", strconv.FormatInt(l.Processes+processSlack, 10))) != nil || c.set("cgroup.procs", strconv.Itoa(pid)) != nil {
		c.remove()
		return nil
	}
	_ = c.set("memory.swap.max", "0") // absent without swap
	return c
}

func (c *cgroup) set(file, value string) error {
	return os.WriteFile(filepath.Join(c.dir, file), []byte(value), 0)
}

// passed returns "memory" if the kernel has ended the sandbox for that.
func (c *cgroup) passed() string {
	if c == nil {
		return ""
	}
	if events, err := os.ReadFile(filepath.Join(c.dir, "memory.events")); err == nil && !strings.Contains(string(events), "\noom_kill 0\n") {
		return "memory"
	}
	return ""
}

func (c *cgroup) remove() {
	if c != nil {
		_ = os.Remove(c.dir) // systemd clears up what is left when the unit ends
	}
}
