package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	hostname = "writ"
	// stock holds the masks, the pins, and the files that Text mounts show.
	stock  = "/run/writ/stock"
	sealed = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
)

// A root is a sandbox's file system. Paths in the workspace can change while it
// is built, so every path is opened without following links, and mounted by its descriptor.
type root struct {
	fd      int
	stocked int
	// empties become read-only once all is in place.
	empties []int
}

// buildRoot builds the file system and moves into it. It returns the mounts to guard.
func buildRoot(walls Walls) (guards []Mount, err error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, err
	}
	fd, err := newFileSystem("tmpfs", sealed, "mode", "755")
	if err != nil {
		return nil, err
	}
	// On top of the old root it hides nothing, since lookups still start under it.
	if err := unix.MoveMount(fd, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return nil, err
	}
	r := &root{fd: fd, empties: []int{fd}}
	if err := r.furnish(walls.Limits); err != nil {
		return nil, err
	}
	for _, m := range walls.Mounts {
		if err := r.mount(m); err != nil && !errors.Is(err, unix.ENOENT) { // what has gone since it was planned needs no mount
			return nil, fmt.Errorf("%s: %w", m.Target, err)
		}
		if m.Guard {
			guards = append(guards, m)
		} else if m.Kind == Alias {
			guards = append(guards, aliased(guards, m)...)
		}
	}
	for _, fd := range r.empties {
		err = errors.Join(err, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	}
	return guards, errors.Join(err, unix.Fchdir(fd), unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

// aliased returns the guards that an alias has copied, under its names for them.
func aliased(guards []Mount, alias Mount) (copies []Mount) {
	for _, g := range guards {
		if Within(g.Target, alias.Source) {
			g.Target = alias.Target + g.Target[len(alias.Source):]
			copies = append(copies, g)
		}
	}
	return copies
}

// furnish puts in what every sandbox has.
func (r *root) furnish(limits Limits) error {
	size := strconv.FormatInt(limits.Memory, 10)
	for _, fs := range []struct {
		kind, at string
		attr     int
		options  []string
	}{
		// Read-only, because the kernel's settings there yield to the host's root without any capability.
		{"proc", "/proc", sealed | unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_RDONLY, nil},
		{"devpts", "/dev/pts", unix.MOUNT_ATTR_NOSUID, []string{"ptmxmode", "666"}},
		{"tmpfs", "/tmp", sealed, []string{"size", size}},
		{"tmpfs", "/dev/shm", sealed, []string{"size", size}},
	} {
		fd, err := newFileSystem(fs.kind, fs.attr, fs.options...)
		if err == nil {
			err = r.attach(fd, fs.at, true)
		}
		if err != nil {
			return fmt.Errorf("mounting %s: %w", fs.at, err)
		}
	}
	dir, err := r.ensure(stock, true)
	if err != nil {
		return err
	}
	errs := []error{unix.Mkdirat(dir, "folder", 0), unix.Mknodat(dir, "file", unix.S_IFREG, 0)}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		errs = append(errs, r.bind(unix.AT_FDCWD, "/dev/"+name, "/dev/"+name, unix.MOUNT_ATTR_RDONLY))
	}
	for name, to := range map[string]string{"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
		"/dev/ptmx": "pts/ptmx", "/var/tmp": "/tmp"} {
		errs = append(errs, r.mount(Mount{Kind: Link, Source: to, Target: name}))
	}
	for _, name := range []string{"keys", "kallsyms", "timer_list", "slabinfo", "vmallocinfo", "kpageflags", "kpagecount", "cmdline"} {
		if err := r.mount(Mount{Kind: Mask, Target: "/proc/" + name}); !errors.Is(err, unix.ENOENT) {
			errs = append(errs, err)
		}
	}
	for name, text := range map[string]string{
		"passwd":        fmt.Sprintf("agent:x:%d:%d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", os.Getuid(), os.Getgid(), Home),
		"group":         fmt.Sprintf("agent:x:%d:\nnogroup:x:65534:\n", os.Getgid()),
		"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
	} {
		errs = append(errs, r.mount(Mount{Kind: Text, Source: text, Target: "/etc/" + name}))
	}
	return errors.Join(errs...)
}

func (r *root) mount(m Mount) error {
	switch m.Kind {
	case ReadOnly:
		return r.bind(unix.AT_FDCWD, m.Source, m.Target, sealed|unix.MOUNT_ATTR_RDONLY)
	case Writable:
		return r.bind(unix.AT_FDCWD, m.Source, m.Target, sealed)
	case Alias:
		return r.bind(r.fd, m.Source, m.Target, sealed)
	case Pin:
		// The kernel holds on to a folder that is a mount point anywhere. Mounting on it
		// out of sight, and not in place, lets files still be renamed into and out of it.
		name := r.stockName()
		if err := r.bind(r.fd, m.Target, name, sealed|unix.MOUNT_ATTR_RDONLY); err != nil {
			return err
		}
		return r.mount(Mount{Kind: Mask, Target: name})
	case Empty:
		fd, err := newFileSystem("tmpfs", sealed, "mode", "755")
		if err != nil {
			return err
		}
		r.empties = append(r.empties, fd)
		return r.attach(fd, m.Target, true)
	case Link:
		dir, err := r.ensure(path.Dir(m.Target), true)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		if err := unix.Symlinkat(m.Source, dir, path.Base(m.Target)); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	case Text:
		name := r.stockName()
		fd, err := unix.Openat(r.fd, "."+name, unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return err
		}
		f := os.NewFile(uintptr(fd), name)
		_, err = f.WriteString(m.Source)
		return errors.Join(err, f.Close(), r.bind(r.fd, name, m.Target, sealed|unix.MOUNT_ATTR_RDONLY))
	default:
		fd, err := open(r.fd, m.Target)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		mask := stock + "/file"
		if isDir(fd) {
			mask = stock + "/folder"
		}
		return r.bind(r.fd, mask, m.Target, sealed|unix.MOUNT_ATTR_RDONLY)
	}
}

// stockName returns a new name in the stock.
func (r *root) stockName() string {
	r.stocked++
	return path.Join(stock, strconv.Itoa(r.stocked))
}

// bind shows source, which is a path under from, at target.
func (r *root) bind(from int, source, target string, attr uint64) error {
	fd, err := open(from, source)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attr}); err != nil {
		return err
	}
	return r.attach(tree, target, isDir(fd))
}

func (r *root) attach(tree int, target string, dir bool) error {
	fd, err := r.ensure(target, dir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.MoveMount(tree, "", fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// ensure opens a path inside, and first makes it if it is not there.
func (r *root) ensure(target string, dir bool) (int, error) {
	fd, err := open(r.fd, target)
	if !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	parent, err := r.ensure(path.Dir(target), true)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if dir {
		err = unix.Mkdirat(parent, path.Base(target), 0o755)
	} else {
		err = unix.Mknodat(parent, path.Base(target), unix.S_IFREG, 0) // unreadable, should it ever show
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return open(r.fd, target)
}

// open opens a path on the host, or under a root, following no link.
func open(from int, name string) (int, error) {
	if from != unix.AT_FDCWD {
		name = "." + name
	}
	return unix.Openat2(from, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func isDir(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// newFileSystem returns a mount that is not attached yet. options are names and values in turn.
func newFileSystem(kind string, attr int, options ...string) (int, error) {
	fs, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fs)
	for i := 0; i < len(options); i += 2 {
		err = errors.Join(err, unix.FsconfigSetString(fs, options[i], options[i+1]))
	}
	if err = errors.Join(err, unix.FsconfigCreate(fs)); err != nil {
		return -1, err
	}
	return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attr)
}

// restore puts a guard back, from inside, if the host has replaced the file that it was on.
func restore(m Mount) error {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, m.Target, unix.AT_SYMLINK_NOFOLLOW, 0, &stat) != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return nil
	}
	fd, err := open(unix.AT_FDCWD, "/")
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	m.Source = m.Target
	if err := (&root{fd: fd}).mount(m); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
