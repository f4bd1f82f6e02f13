package workspace

import (
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
)

// Redirected returns the mounts that a command's redirects need beside the plan's:
// for files that people have approved, or that a rule names singly. A file that
// does not exist is created, and tidy removes it again if the command left it empty.
func (v *View) Redirected(reads, writes []string, most policy.Access) (mounts []sandbox.Mount, tidy func()) {
	var created []string
	names := slices.Sorted(slices.Values(slices.Concat(reads, writes)))
	for _, name := range slices.Compact(names) {
		place, writing := v.Place(name), slices.Contains(writes, name)
		read, write := place.Verdict(config.Read), place.Verdict(config.Write)
		approvedRead := read == action.Ask && slices.Contains(reads, name)
		folderIsOpen := v.Place(path.Dir(name)).Below(config.Read, config.Write, config.Delete).Usual == action.Allow
		m := sandbox.Mount{Target: name}
		switch {
		case writing && most == policy.ReadWrite && (write == action.Ask || write == action.Allow && !folderIsOpen):
			m.Kind = sandbox.Writable
		case !writing && most != policy.NoAccess && approvedRead:
			m.Kind = sandbox.ReadOnly
		default:
			continue
		}
		e, err := v.Reach(name, nil)
		if err != nil {
			continue
		}
		isNew := writing && e.create()
		if isNew {
			created = append(created, name)
		}
		// Whatever is mounted can be read.
		if (isNew || read == action.Allow || approvedRead) && e.size() >= 0 {
			m.Source, _ = v.Host(name) // it has been reached
			mounts = append(mounts, m)
		}
		e.Close()
	}
	return mounts, func() { v.removeIfEmpty(created) }
}

func (v *View) removeIfEmpty(names []string) {
	for _, name := range names {
		if e, err := v.Reach(name, nil); err == nil {
			if e.size() == 0 {
				_ = unix.Unlinkat(e.Dir, e.Name, 0)
			}
			e.Close()
		}
	}
}

// create makes an empty file, and reports whether there was none.
func (e Entry) create() bool {
	f, err := e.Open(unix.O_CREAT|unix.O_EXCL, 0o666)
	return err == nil && f.Close() == nil
}

// size returns the size of a regular file, or -1.
func (e Entry) size() int64 {
	var stat unix.Stat_t
	if unix.Fstatat(e.Dir, e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return -1
	}
	return stat.Size
}
