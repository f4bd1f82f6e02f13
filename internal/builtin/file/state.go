package file

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/workspace"
)

var errTooLarge = errors.New("it is over 8 MiB, the most that the file tools handle")

// A kind is what is at a path.
type kind string

const (
	absent  kind = "absent"
	regular kind = "file"
	link    kind = "link"
	folder  kind = "folder"
)

// A state is all that a tool can change at one path.
type state struct {
	Kind kind `json:"kind"`
	// Content is a file's bytes, or where a link leads.
	Content []byte `json:"content,omitzero"`
	// Mode is the permissions. Zero stands for those of a new file.
	Mode uint32 `json:"mode,omitzero"`
}

func (s state) digest() string { return fmt.Sprintf("%s %x", s.Kind, sha256.Sum256(s.Content)) }

// current returns the state at the job's path.
func (j *job) current() (state, error) {
	e, err := j.view.Reach(j.path, nil)
	var stat unix.Stat_t
	if err == nil {
		defer e.Close()
		err = unix.Fstatat(e.Dir, e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return state{Kind: absent}, nil
	} else if err != nil {
		return state{}, err
	}
	s := state{Mode: uint32(stat.Mode) & 0o777} //nolint:unconvert // its type differs by system
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		s.Kind = folder
	case unix.S_IFLNK:
		to := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(e.Dir, e.Name, to)
		return state{Kind: link, Content: to[:max(0, n)]}, err
	case unix.S_IFREG:
		f, err := e.Open(unix.O_RDONLY, 0)
		if err != nil {
			return s, err
		}
		defer f.Close()
		s.Kind = regular
		if s.Content, err = io.ReadAll(io.LimitReader(f, maxFile+1)); len(s.Content) > maxFile {
			err = errTooLarge
		}
		return s, err
	default:
		return s, errNotFile
	}
	return s, nil
}

// put takes the job's path from one state to another, and returns the folders that it made on the way.
func (j *job) put(from, to state) (made []string, err error) {
	e, err := j.view.Reach(j.path, &made)
	if err != nil {
		return made, err
	}
	defer e.Close()
	switch {
	case to.Kind == absent && from.Kind == folder:
		return made, unix.Unlinkat(e.Dir, e.Name, unix.AT_REMOVEDIR)
	case to.Kind == absent:
		return made, unix.Unlinkat(e.Dir, e.Name, 0)
	case to.Kind == folder:
		return made, unix.Mkdirat(e.Dir, e.Name, to.Mode)
	case to.Kind == link:
		return made, unix.Symlinkat(string(to.Content), e.Dir, e.Name)
	case from.Kind == regular && j.view.Guarded(j.path):
		return made, overwrite(e, from, to)
	}
	return made, replace(e, to)
}

// overwrite writes a file in place. Replacing it would take off the mount that
// keeps the agent's process from it, and one approval would then open it to any change.
func overwrite(e workspace.Entry, from, to state) error {
	f, err := e.Open(unix.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	fill := func(content []byte) error {
		if _, err := f.WriteAt(content, 0); err != nil {
			return err
		}
		return cmp.Or(f.Truncate(int64(len(content))), f.Sync())
	}
	if err := fill(to.Content); err != nil {
		return errors.Join(err, fill(from.Content)) // which needs no more room than it had
	}
	return nil
}

// replace writes a file beside the entry and renames it over, so that no reader and no crash sees half of it.
func replace(e workspace.Entry, to state) error {
	beside := workspace.Entry{Dir: e.Dir, Name: "." + action.NewID("writ")}
	if e.Dir == unix.AT_FDCWD { // a mount that is one file
		beside.Name = e.Name + beside.Name
	}
	f, err := beside.Open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, cmp.Or(to.Mode, 0o666))
	if err != nil {
		return err
	}
	var old unix.Stat_t
	if unix.Fstatat(e.Dir, e.Name, &old, unix.AT_SYMLINK_NOFOLLOW) == nil {
		_ = f.Chown(int(old.Uid), int(old.Gid)) // only root can keep another's ownership
	}
	if _, err = f.Write(to.Content); err == nil && to.Mode != 0 {
		err = f.Chmod(os.FileMode(to.Mode))
	}
	if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
		err = unix.Renameat(beside.Dir, beside.Name, e.Dir, e.Name)
	}
	if err != nil {
		_ = unix.Unlinkat(beside.Dir, beside.Name, 0)
	} else if e.Dir != unix.AT_FDCWD {
		_ = unix.Fsync(e.Dir) // the change has been made either way
	}
	return err
}
