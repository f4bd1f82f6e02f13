package sandbox

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lookEvery = 50 * time.Millisecond
	// guardsEachLook bounds the cost of a look. More guards take turns.
	guardsEachLook = 128
	// processSlack is room for the first process's threads, and for the watcher to see the limit passed.
	processSlack = 32
	clockTick    = 10 * time.Millisecond
)

// A watcher, in the first process, ends the sandbox at its limits.
type watcher struct {
	limits Limits
	guards []Mount
	passed atomic.Pointer[string]
}

func (w *watcher) watch() {
	for next := 0; ; {
		time.Sleep(lookEvery)
		limit := w.look()
		for range min(len(w.guards), guardsEachLook) {
			if next = (next + 1) % len(w.guards); restore(w.guards[next]) != nil {
				limit = "files, which could not be kept"
			}
		}
		if limit != "" {
			w.passed.Store(&limit)
			_ = unix.Kill(-1, unix.SIGKILL) // as process 1 of its namespace, this is all the others in it
			return
		}
	}
}

// verdict says how the program ended. One that failed may have met an rlimit since the last look.
func (w *watcher) verdict(status int) Exit {
	switch {
	case w == nil:
	case w.passed.Load() != nil:
		return Exit{killed, *w.passed.Load()}
	case status == 128+int(unix.SIGXFSZ):
		return Exit{status, "disk"}
	case status != 0:
		return Exit{status, w.look()}
	}
	return Exit{Status: status}
}

// look returns the limit that has been passed, or "".
func (w *watcher) look() string {
	var used Limits
	entries, err := os.ReadDir("/proc")
	for _, e := range entries {
		if name := e.Name(); name[0] <= '9' && err == nil {
			err = used.add(name)
		}
		if over(used.Processes, w.limits.Processes) {
			return "processes"
		}
	}
	for _, dir := range []string{"/tmp", "/dev/shm"} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil {
			used.Memory += int64(stat.Blocks-stat.Bfree) * stat.Bsize
		}
	}
	switch {
	case err != nil:
		return "resources, which could not be measured"
	case over(used.Memory, w.limits.Memory):
		return "memory"
	case over(used.CPU, w.limits.CPU):
		return "cpu"
	case over(used.Disk, w.limits.Disk):
		return "disk"
	}
	return ""
}

func over[T ~int64](used, limit T) bool { return limit > 0 && used > limit }

// add adds what one process uses, with the children that it has reaped.
func (used *Limits) add(pid string) error {
	stat, statErr := os.ReadFile("/proc/" + pid + "/stat")
	status, statusErr := os.ReadFile("/proc/" + pid + "/status")
	if err := errors.Join(statErr, statusErr); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return err
	}
	// After the name come the state and ten more fields, then its own two times and its children's.
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 15 {
		return nil
	}
	times := fields[13:15]
	if pid != "1" {
		times = fields[11:15]
		used.Processes += field(status, "Threads")
		used.Memory += 1024 * (field(status, "RssAnon") + field(status, "RssShmem") + field(status, "VmSwap"))
	} else {
		var children unix.Rusage
		if unix.Getrusage(unix.RUSAGE_CHILDREN, &children) == nil {
			used.Disk += 512 * children.Oublock
		}
	}
	for _, ticks := range times {
		n, _ := strconv.ParseInt(string(ticks), 10, 64)
		used.CPU += time.Duration(n) * clockTick
	}
	if io, err := os.ReadFile("/proc/" + pid + "/io"); err == nil && pid != "1" {
		used.Disk += field(io, "write_bytes") - field(io, "cancelled_write_bytes")
	}
	return nil
}

// field reads the number on the line "name: number", which is not the first line.
func field(text []byte, name string) int64 {
	_, rest, _ := bytes.Cut(text, []byte("\n"+name+":"))
	rest = bytes.TrimLeft(rest, " \t")
	n, _ := strconv.ParseInt(string(rest[:max(0, bytes.IndexAny(rest, " \n"))]), 10, 64)
	return n
}
