package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Self returns a path that runs this binary, even if its file has since been replaced.
func Self() (string, error) { return "/proc/self/exe", nil }

// ids returns the user and group inside. They are never root's, which many programs refuse to run as.
func ids() (uid, gid int) {
	if os.Getuid() == 0 {
		return 1000, 1000
	}
	return os.Getuid(), os.Getgid()
}

func isolate(attr *syscall.SysProcAttr) error {
	uid, gid := ids()
	attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: os.Getgid(), Size: 1}}
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_SYS_RESOURCE,
		unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH}
	return nil
}

func buildWalls(walls Walls) (*watcher, error) {
	w := &watcher{limits: walls.Limits}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"setting up loopback", raiseLoopback},
		{"building the file system", func() (err error) { w.guards, err = buildRoot(walls); return err }},
		{"setting limits", func() error { return setRlimits(walls.Limits) }},
		{"giving up privileges", dropPrivileges},
		{"filtering system calls", filterCalls},
		{"its check failed", func() error { return checkWalls(walls) }},
	} {
		if err := step.do(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	go w.watch()
	return w, nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, _ := unix.NewIfreq("lo") // fails only for a long name
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return err
	}
	// A granted port may be a low one. The setting belongs to this network namespace alone.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	return unix.Sethostname([]byte(hostname))
}

// setRlimits backs the watcher up between its looks. The limit on processes has
// some slack, so that the watcher sees it passed and can say so.
func setRlimits(l Limits) error {
	lower := func(resource int, value int64) error {
		var now unix.Rlimit
		if err := unix.Getrlimit(resource, &now); err != nil {
			return err
		}
		limit := min(uint64(value), now.Max)
		return unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit})
	}
	err := lower(unix.RLIMIT_CORE, 0)
	if l.Processes > 0 {
		err = errors.Join(err, lower(unix.RLIMIT_NPROC, l.Processes+processSlack))
	}
	if l.Disk > 0 {
		err = errors.Join(err, lower(unix.RLIMIT_FSIZE, l.Disk+1))
	}
	return err
}

func dropPrivileges() error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // past the last one
		} else if err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return errors.Join(
		unix.CloseRange(controlFD, ^uint(0), unix.CLOSE_RANGE_CLOEXEC), // whatever the node itself inherited
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),                   // the program must not trace this process
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
}

// checkWalls looks at the sandbox as the program will see it.
func checkWalls(walls Walls) error {
	var caps [2]unix.CapUserData
	capsErr := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	filter, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	interfaces, netErr := net.Interfaces()
	switch {
	case os.Getpid() != 1:
		return errors.New("other processes are visible")
	case capsErr != nil || caps != [2]unix.CapUserData{}:
		return errors.New("capabilities remain")
	case filter != unix.SECCOMP_MODE_FILTER:
		return errors.New("no system call filter is in force")
	case netErr != nil || slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }):
		return errors.New("a network is reachable")
	}
	last := map[string]Kind{"/": ReadOnly, "/proc": ReadOnly}
	for _, m := range walls.Mounts {
		last[m.Target] = m.Kind
	}
	for _, path := range walls.Unseen {
		last[path] = Mask
	}
	for path, kind := range last {
		var stat unix.Statfs_t
		if kind == Mask && unix.Access(path, unix.R_OK) == nil {
			return fmt.Errorf("%s can be read", path)
		} else if kind == ReadOnly && unix.Statfs(path, &stat) == nil && stat.Flags&unix.ST_RDONLY == 0 && !isLink(path) {
			return fmt.Errorf("%s can be written", path)
		}
	}
	return nil
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}
