package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// An Entry is a name in a folder that is held open. The folder was reached without
// following a link, so it is the one that was judged, whatever has been moved since.
type Entry struct {
	// Dir is the folder's descriptor, for the *at system calls.
	Dir  int
	Name string
}

// Reach returns the entry of a resolved path, which need not exist. The caller
// must close it. If made is not nil, missing folders are created and listed there.
func (v *View) Reach(name string, made *[]string) (Entry, error) {
	root, rest, err := v.locate(name)
	if err != nil {
		return Entry{}, err
	}
	e := Entry{unix.AT_FDCWD, root.Host}
	for at, segments := root.At, strings.Split(rest, "/"); rest != "" && len(segments) > 0; segments = segments[1:] {
		dir, err := unix.Openat(e.Dir, e.Name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if errors.Is(err, fs.ErrNotExist) && made != nil {
			if unix.Mkdirat(e.Dir, e.Name, 0o777) == nil {
				*made = append(*made, at)
			}
			dir, err = unix.Openat(e.Dir, e.Name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		}
		if e.Close(); err != nil {
			return Entry{}, err
		}
		e, at = Entry{dir, segments[0]}, path.Join(at, segments[0])
	}
	return e, nil
}

// Close lets the folder go.
func (e Entry) Close() {
	if e.Dir != unix.AT_FDCWD {
		_ = unix.Close(e.Dir)
	}
}

// Open opens the entry, unless it is a link. It does not wait if it is a pipe.
func (e Entry) Open(flags int, mode uint32) (*os.File, error) {
	fd, err := unix.Openat(e.Dir, e.Name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.Name), nil
}

// Open opens a resolved path for reading.
func (v *View) Open(name string) (*os.File, error) {
	e, err := v.Reach(name, nil)
	if err != nil {
		return nil, err
	}
	defer e.Close()
	return e.Open(unix.O_RDONLY, 0)
}
