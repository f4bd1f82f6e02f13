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
	"github.com/writ/writ/internal/sandbox"
)

// A Snapshot is the names that a plan's writable mounts held at one moment. That
// is quick to take, and the files' own times say later which have changed.
type Snapshot struct {
	plan  *Plan
	since time.Time
	names map[string]bool
}

// Snapshot notes what is there now.
func (p *Plan) Snapshot() *Snapshot {
	s := &Snapshot{plan: p, since: time.Now(), names: map[string]bool{}}
	p.walkWritable(func(_, at string) { s.names[at] = true })
	return s
}

// walkWritable visits all but the folders, once each.
func (p *Plan) walkWritable(visit func(host, at string)) {
	var top sandbox.Mount
	for _, m := range p.Mounts {
		if m.Kind != sandbox.Writable || top.Target != "" && sandbox.Within(m.Target, top.Target) && sandbox.Within(m.Source, top.Source) {
			continue
		}
		top = m
		_ = filepath.WalkDir(m.Source, func(host string, e fs.DirEntry, err error) error {
			if err == nil && !e.IsDir() {
				visit(host, m.Target+host[len(m.Source):])
			}
			return nil
		})
	}
}

// Changes lists what has changed since, by path. A repository's own files count
// as one. It leaves out a file for which known returns a time no earlier than its change.
func (s *Snapshot) Changes(known func(name string) time.Time) []ledger.Change {
	changes, gone := map[string]ledger.Change{}, maps.Clone(s.names)
	note := func(name, how string) {
		c := ledger.Change{Path: strings.ToValidUTF8(name, "\uFFFD"), How: how}
		if _, _, err := s.plan.view.locate(name); err != nil { // the repository of a worktree
			c = ledger.Change{Path: "/workspace/.git/", How: "changed"}
		} else if place := s.plan.view.Place(name); min(place.Verdict(config.Read), place.Verdict(config.Write)) != action.Allow {
			if c.Flagged = true; how != "created" { // the mounts kept the agent from it
				return
			}
		} else if repository, _, inside := strings.Cut(c.Path, "/.git/"); inside {
			c = ledger.Change{Path: repository + "/.git/", How: "changed"}
		}
		changes[c.Path] = c
	}
	s.plan.walkWritable(func(host, at string) {
		delete(gone, at)
		var stat unix.Stat_t
		if unix.Lstat(host, &stat) != nil {
			return
		}
		switch changed := time.Unix(stat.Ctim.Unix()); {
		case !changed.After(known(at)):
		case !s.names[at]:
			note(at, "created")
		case changed.After(s.since):
			note(at, "changed")
		}
	})
	for name := range gone {
		if known(name).IsZero() {
			note(name, "deleted")
		}
	}
	return slices.SortedFunc(maps.Values(changes), func(a, b ledger.Change) int { return strings.Compare(a.Path, b.Path) })
}
