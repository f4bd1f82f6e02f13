package workspace

import (
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/sandbox"
)

// A Snapshot is the names that a plan's writable mounts held at one moment. That
// is quick to take, and the files' own times say later which have changed.
type Snapshot struct {
	plan  *Plan
	since time.Time
	names map[string]bool
}

// clockTick is how far the times of files can lag behind the clock.
const clockTick = 10 * time.Millisecond

// Snapshot notes what is there now.
func (p *Plan) Snapshot() *Snapshot {
	s := &Snapshot{plan: p, since: time.Now().Add(-clockTick), names: map[string]bool{}}
	p.walkWritable(func(_, at string) { s.names[at] = true })
	return s
}

// walkWritable visits, once each, all but the folders that it can list. The name of any other ends in /.
func (p *Plan) walkWritable(visit func(host, at string)) {
	var top sandbox.Mount
	for _, m := range p.Mounts {
		visited := top.Target != "" && sandbox.Within(m.Target, top.Target) && sandbox.Within(m.Source, top.Source)
		if m.Kind != sandbox.Writable || visited {
			continue
		}
		top = m
		_ = filepath.WalkDir(m.Source, func(host string, e fs.DirEntry, err error) error {
			switch at := m.Target + host[len(m.Source):]; {
			case host == p.view.Dir() && at != policy.Workspace:
				return fs.SkipDir
			case err != nil:
				visit(host, at+"/")
			case !e.IsDir():
				visit(host, at)
			}
			return nil
		})
	}
}

// A Recorded change is the last that a file tool made to a path. The zero value is none.
type Recorded struct {
	Time    time.Time
	Deleted bool
}

// Changes lists what has changed since, by path, other than as recorded. A repository's own files count as one.
func (s *Snapshot) Changes(recorded func(name string) Recorded) []ledger.Change {
	changes, gone := map[string]ledger.Change{}, maps.Clone(s.names)
	note := func(name, how string) {
		if c, agents := s.describe(name, how); agents {
			changes[c.Path] = c
		}
	}
	s.plan.walkWritable(func(host, at string) {
		delete(gone, at)
		var stat unix.Stat_t
		if unix.Lstat(host, &stat) != nil {
			return
		}
		switch changed, last := time.Unix(stat.Ctim.Unix()), recorded(at); {
		case last.Deleted:
			note(at, "created")
		case !changed.After(last.Time):
		case !s.names[at] && strings.HasSuffix(at, "/"):
			note(at, "hidden")
			maps.DeleteFunc(gone, func(name string, _ bool) bool { return strings.HasPrefix(name, at) })
		case !s.names[at]:
			note(at, "created")
		case changed.After(s.since):
			note(at, "changed")
		}
	})
	for name := range gone {
		if !recorded(name).Deleted {
			note(name, "deleted")
		}
	}
	return slices.SortedFunc(maps.Values(changes), func(a, b ledger.Change) int { return strings.Compare(a.Path, b.Path) })
}

// describe words a change, and says whether it can have been the agent's.
func (s *Snapshot) describe(name, how string) (c ledger.Change, agents bool) {
	if _, _, err := s.plan.view.locate(name); err != nil { // the repository of a worktree
		return ledger.Change{Path: policy.Workspace + "/.git/", How: "changed"}, true
	}
	c = ledger.Change{Path: strings.ToValidUTF8(name, "\uFFFD"), How: how}
	place := s.plan.view.Place(name)
	free := min(place.Verdict(config.Read), place.Verdict(config.Write)) == action.Allow
	switch repository, _, inRepository := strings.Cut(c.Path, "/.git/"); {
	case inRepository && (free || strings.HasSuffix(name, ".sample")):
		return ledger.Change{Path: repository + "/.git/", How: "changed"}, true
	case !free: // the mounts kept the agent from what was there
		c.Flagged = true
		return c, how == "created" || how == "hidden"
	}
	return c, true
}
