package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Home is the program's home folder inside.
const Home = "/home/agent"

// systemPaths are shown in every sandbox. Of /etc there is only what programs
// need in order to run, since the rest holds the machine's own secrets.
var systemPaths = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"}

var etcNames = []string{
	"alternatives", "ld.so.*", "ld-musl-*", "localtime", "timezone", "os-release", "debian_version", "protocols", "services", "mime.types",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "crypto-policies",
	"fonts", "terminfo", "inputrc", "locale.alias", "java*", "python3*", "perl", "chromium*",
	"maven/m2.conf", "maven/logging", "R",
}

// toolchainMarks are what sets a language's installation apart from any other folder with a bin in it.
var toolchainMarks = []string{"pkg/tool", "conda-meta", "pyvenv.cfg", "include/node", "lib/jvm.cfg", "lib/rustlib", "versions", "installs", "Cellar"}

// A System is what a sandbox shows of the host, all of it read-only.
type System struct {
	Mounts []Mount
	// Path is the folders of the search path that it shows.
	Path []string
	// skip reports whether a path is for the caller to show or not.
	skip func(string) bool
}

// NewSystem shows the operating system, and the folders of a search path with
// their toolchains. It leaves out what skip reports, which gets paths without links.
func NewSystem(searchPath string, skip func(string) bool) *System {
	s := &System{skip: skip}
	for _, path := range systemPaths {
		s.Show(path)
	}
	etc, _ := os.ReadDir("/etc")
	for _, name := range etcNames {
		if prefix, wild := strings.CutSuffix(name, "*"); !wild {
			s.Show("/etc/" + name)
		} else {
			for _, e := range etc {
				if strings.HasPrefix(e.Name(), prefix) {
					s.Show("/etc/" + e.Name())
				}
			}
		}
	}
	for _, dir := range filepath.SplitList(searchPath) {
		dir = filepath.Clean(dir)
		actual, err := filepath.EvalSymlinks(dir)
		if err != nil || !filepath.IsAbs(dir) || skip(actual) || holdsHome(actual) || slices.Contains(s.Path, dir) {
			continue
		}
		s.Path = append(s.Path, dir)
		s.showToolchain(actual)
		s.Show(dir)
		if actual != "/usr/bin" && actual != "/usr/sbin" { // large, and their links stay within the system
			s.showLinked(actual)
		}
	}
	return s
}

// Libraries returns the mounts that this binary needs if it was linked dynamically.
func Libraries() []Mount {
	s := &System{skip: func(string) bool { return false }}
	for _, path := range []string{"/lib", "/lib64", "/etc/ld.so.cache"} {
		s.Show(path)
	}
	return s.Mounts
}

// showLinked shows the programs that a folder's links lead to.
func (s *System) showLinked(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if e.Type() != os.ModeSymlink {
			continue
		}
		if to := readLink(filepath.Join(dir, e.Name())); !s.shows(to) {
			s.ShowProgram(to)
		}
	}
}

// ShowProgram shows a program, and the toolchain that it is part of.
func (s *System) ShowProgram(path string) {
	actual, err := filepath.EvalSymlinks(path)
	if info, statErr := os.Stat(path); err != nil || statErr != nil || !info.Mode().IsRegular() {
		return
	}
	if before, _, ok := strings.Cut(actual, "/node_modules/"); ok {
		s.Show(before + "/node_modules")
	}
	s.showToolchain(filepath.Dir(actual))
	s.Show(path)
}

// showToolchain shows what the programs in a folder need beside themselves.
func (s *System) showToolchain(dir string) {
	parent, name := filepath.Dir(dir), filepath.Base(dir)
	marked := func(mark string) bool {
		_, err := os.Stat(filepath.Join(parent, mark))
		return err == nil
	}
	switch {
	case s.shows(parent) || holdsHome(parent) || !slices.Contains([]string{"bin", "sbin", "shims", ".bin"}, name):
	case filepath.Base(parent) == ".cargo": // which also holds registry tokens
		s.Show(filepath.Join(filepath.Dir(parent), ".rustup"))
	case filepath.Base(parent) == "node_modules" || filepath.Base(parent) != ".local" && slices.ContainsFunc(toolchainMarks, marked):
		s.Show(parent)
	default:
		for _, sibling := range []string{"lib", "lib64", "libexec"} {
			s.Show(filepath.Join(parent, sibling))
		}
	}
}

// Show shows a path, and the links by which it is reached.
func (s *System) Show(path string) {
	if _, err := os.Stat(path); err != nil { // which also rules out a loop of links
		return
	}
	at, rest := "/", strings.Split(path, "/")
	for i, name := range rest {
		at = filepath.Join(at, name)
		if to := readLink(at); to != "" {
			if link := (Mount{Kind: Link, Source: to, Target: at}); !s.shows(at) && !s.skip(at) && !slices.Contains(s.Mounts, link) {
				s.Mounts = append(s.Mounts, link)
			}
			s.Show(filepath.Join(to, filepath.Join(rest[i+1:]...)))
			return
		}
	}
	if !s.shows(at) && !s.skip(at) {
		s.Mounts = slices.DeleteFunc(s.Mounts, func(m Mount) bool { return Within(m.Target, at) })
		s.Mounts = append(s.Mounts, Mount{Kind: ReadOnly, Source: at, Target: at})
	}
}

func (s *System) shows(path string) bool {
	return slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Kind == ReadOnly && Within(path, m.Target) })
}

// readLink returns the absolute path that a link names, or "".
func readLink(path string) string {
	to, err := os.Readlink(path)
	if err != nil || filepath.IsAbs(to) {
		return to
	}
	return filepath.Join(filepath.Dir(path), to)
}

// holdsHome reports whether showing a folder would show the user's home.
func holdsHome(dir string) bool {
	home, err := os.UserHomeDir()
	return dir == "/" || err == nil && Within(home, dir)
}

// Within reports whether a clean path is dir or lies under it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
