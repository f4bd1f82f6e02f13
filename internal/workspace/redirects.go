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
	for _, name := range slices.Concat(reads, writes) {
		place, around := v.Place(name), v.Place(path.Dir(name)).Below(config.Read, config.Write, config.Delete)
		m, flags := sandbox.Mount{Kind: sandbox.ReadOnly, Target: name}, unix.O_RDONLY
		needed := place.Verdict(config.Read) == action.Ask && most != policy.NoAccess
		if verdict := place.Verdict(config.Write); slices.Contains(writes, name) {
			m.Kind, flags = sandbox.Writable, unix.O_CREAT|unix.O_EXCL
			needed = most == policy.ReadWrite && (verdict == action.Ask || verdict == action.Allow && around.Usual != action.Allow)
		}
		if !needed {
			continue
		}
		e, err := v.Reach(name, nil)
		if err != nil {
			continue
		}
		isNew := false
		if f, err := e.Open(flags, 0o666); err == nil {
			isNew, _ = m.Kind == sandbox.Writable, f.Close()
		}
		if isNew {
			created = append(created, name)
		}
		// Whatever is mounted can be read.
		readable := isNew || place.Verdict(config.Read) == action.Allow || place.Verdict(config.Read) == action.Ask && slices.Contains(reads, name)
		if m.Source, _ = v.Host(name); readable && e.size() >= 0 {
			mounts = append(mounts, m)
		}
		e.Close()
	}
	return mounts, func() {
		for _, name := range created {
			if e, err := v.Reach(name, nil); err == nil {
				if e.size() == 0 {
					_ = unix.Unlinkat(e.Dir, e.Name, 0)
				}
				e.Close()
			}
		}
	}
}

// size returns the size of a regular file, or -1.
func (e Entry) size() int64 {
	var stat unix.Stat_t
	if unix.Fstatat(e.Dir, e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return -1
	}
	return stat.Size
}
