package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/sandbox"
)

// Workspace is the workspace's name in rules, in tools and inside the sandbox.
const Workspace = "/workspace"

// A Root is a folder or file of the host, and the name by which rules know it.
type Root struct{ Host, At string }

// Roots lists the mounts that all the grants have, and then the workspace. Nothing else can be reached.
func Roots(c *config.Config, grants ...config.Grants) []Root {
	var roots []Root
	for i, g := range grants {
		var own []Root
		for _, m := range g.Mounts {
			if root := rootOf(c, m); i == 0 || slices.Contains(roots, root) {
				own = append(own, root)
			}
		}
		roots = own
	}
	return append(roots, Root{c.Workspace, Workspace})
}

func rootOf(c *config.Config, m config.Mount) Root {
	host := path.Clean(c.Abs(m.Path))
	return Root{host, path.Clean(cmp.Or(m.At, host))}
}

// Absolute puts a relative path under the workspace. It does not clean it,
// since what ".." means after a link is for the file system to say.
func Absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return Workspace + "/" + name
}

// Named returns a path as rules name it, going by its text alone.
func Named(roots []Root, name string) string {
	name = path.Clean(Absolute(name))
	if reaches(roots, name) {
		return name
	}
	return OfHost(roots, name)
}

// OfHost is Named for a clean path that is known to be the host's, which may itself start with /workspace.
func OfHost(roots []Root, name string) string {
	for _, root := range slices.Backward(roots) {
		if sandbox.Within(name, root.Host) {
			return path.Join(root.At, strings.TrimPrefix(name, root.Host))
		}
	}
	return name
}

func reaches(roots []Root, name string) bool {
	return slices.ContainsFunc(roots, func(r Root) bool { return sandbox.Within(name, r.At) })
}

// gitControls are the files by which a repository makes git run programs, on the host too.
var gitControls = []string{
	".git/hooks", "**/.git/hooks", "**/.git/config", "**/.git/config.worktree", "**/.git/commondir",
	"**/.git/modules/**/{hooks,config,config.worktree,commondir}", "**/.git/worktrees/*/{config.worktree,commondir,gitdir}",
}

var (
	anyOperation = []config.Operation{config.Read, config.Write}
	changing     = []config.Operation{config.Write}

	secretRule   = &fileRule{anyOperation, action.Deny, "writ's state and secret files are never readable"}
	configRule   = &fileRule{changing, action.Deny, "the config and its contracts are never writable"}
	gitRule      = &fileRule{changing, action.Deny, "git's hooks and config are never writable"}
	worktreeRule = &fileRule{changing, action.Deny, "it belongs to another worktree"}
	linkRule     = &fileRule{changing, action.Deny, "a file rule depends on this link"}
	otherwise    = &fileRule{anyOperation, action.Allow, ""}
)

// Files returns the place of "/" under all the grants, and under the rules that
// hold for every agent. If resolve is not nil, a rule that denies or asks also
// covers where its links lead; a rule that allows never does.
func Files(c *config.Config, resolve func(string) (string, error), grants ...config.Grants) Place {
	if len(grants) == 0 {
		return Place{}
	}
	b := listBuilder{roots: Roots(c, grants...), resolve: resolve}
	for _, file := range c.SecretFiles() {
		b.add(secretRule, Literal(OfHost(b.roots, file)))
	}
	b.add(configRule, Literal(OfHost(b.roots, c.Path)))
	for _, pattern := range c.ContractFiles {
		b.add(configRule, OfHost(b.roots, c.Abs(pattern)))
	}
	for _, pattern := range gitControls {
		if b.add(gitRule, pattern); strings.HasPrefix(pattern, "**") && len(b.roots) > 1 {
			b.add(gitRule, "/"+pattern)
		}
	}
	p := Place{[][]trail{append(b.list, gitRule.exactly("/**/.git"), otherwise.exactly("/**"))}}
	for _, g := range grants {
		b.list = nil
		for i, r := range g.Files {
			rule := &fileRule{r.Operations, r.Mode.Verdict(), fmt.Sprintf("file rule %d says %s", i+1, cmp.Or(r.Mode, config.Allow))}
			for _, pattern := range r.Paths {
				b.add(rule, pattern)
			}
		}
		for _, m := range g.Mounts {
			everything := Literal(rootOf(c, m).At) + "/**"
			if !m.Writable {
				b.list = slices.Insert(b.list, 0, (&fileRule{changing, action.Deny, "the mount is read-only"}).exactly(everything))
			}
			b.add(otherwise, everything)
		}
		p.lists = append(p.lists, b.list)
	}
	return p
}

// Protections are the paths that no file rule opens, and that only the file system can name.
type Protections struct {
	// Secrets are never readable.
	Secrets []string
	// Hooks are where git takes hooks and config from, and Worktrees its records of worktrees elsewhere.
	Hooks, Worktrees []string
	// Links lead a rule to what it holds back. Without one, the rule would let go.
	Links []string
}

// Place returns the place of "/" under rules that allow all else.
func (p Protections) Place() Place {
	var list []trail
	add := func(rule *fileRule, names []string, below string) {
		for _, name := range names {
			list = append(list, rule.exactly(Literal(name)+below))
		}
	}
	add(secretRule, p.Secrets, "/**")
	add(gitRule, p.Hooks, "/**")
	add(worktreeRule, p.Worktrees, "/**")
	add(linkRule, p.Links, "")
	return Place{[][]trail{append(list, otherwise.exactly("/**"))}}
}

type listBuilder struct {
	roots   []Root
	resolve func(string) (string, error)
	list    []trail
}

func (b *listBuilder) add(rule *fileRule, pattern string) {
	prefix, rest := SplitPattern(pattern)
	prefixes := []string{Named(b.roots, prefix)}
	if rule.verdict != action.Allow {
		rest += "/**" // what holds a folder back holds back all that is in it
		if b.resolve != nil {
			if actual, err := b.resolve(Absolute(prefix)); err == nil && actual != prefixes[0] {
				prefixes = append(prefixes, actual)
			}
		}
	}
	for _, prefix := range prefixes {
		b.list = append(b.list, rule.exactly(Literal(prefix)+"/"+rest))
	}
}

// SplitPattern cuts a pattern before its first segment with a wildcard. A final / stands for /**.
func SplitPattern(pattern string) (prefix, rest string) {
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	var literal strings.Builder
	for i, cut, kept := 0, 0, 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\' && i+1 < len(pattern):
			i++
		case strings.IndexByte(wildcards, c) >= 0:
			return literal.String()[:kept], pattern[cut:]
		case c == '/':
			cut, kept = i+1, literal.Len()+1
		}
		literal.WriteByte(pattern[i])
	}
	return literal.String(), ""
}

// Literal returns the pattern that matches only the given path.
func Literal(name string) string {
	var pattern []byte
	for i := range len(name) {
		if strings.IndexByte(wildcards, name[i]) >= 0 {
			pattern = append(pattern, '\\')
		}
		pattern = append(pattern, name[i])
	}
	return string(pattern)
}
