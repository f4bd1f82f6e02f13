package policy_test

import (
	"fmt"
	"net/netip"
	"path"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// verdicts checks one argument of a tool against "VERDICT" or "VERDICT RISK".
func verdicts(t *testing.T, p *policy.Policy, tool, argument string, cases map[string]string) {
	t.Helper()
	for value, want := range cases {
		d := decide(p, standing(t, p), tool, fmt.Sprintf(`{%q:%s}`, argument, rawjson.Quote(value)))
		if got := fmt.Sprint(d.Verdict, " ", d.Risk); !strings.HasPrefix(got, want) {
			t.Errorf("%s %q: got %s (%s: %s), want %s", tool, value, got, d.Reason, d.Detail, want)
		}
	}
}

func TestCommandsAreJudgedAsShell(t *testing.T) {
	p := load(t, `
agents:
  a:
    files:
      - {operations: [read, write], paths: [hr, "**/.env"], mode: deny}
      - {operations: [write], paths: [out/]}
      - {operations: [write], paths: [asked.txt], mode: ask}
      - {operations: [read], paths: ["**"]}
    exec:
      - {command: "grep *", risk: read}
      - {command: "ls *", risk: read}
      - git status
      - "find *"
      - "./gradlew test"
      - {command: git commit, mode: deny}
      - {command: "npm publish *", mode: ask}`)
	verdicts(t, p, "exec", "command", map[string]string{
		"grep -E 'cat|dog' pets.txt": "allow read", "grep cat pets.txt | wc -l": "deny", "grep cat *.txt | grep dog": "allow read",
		"ls docs 2>&1": "allow read", "ls docs 2>/dev/null": "allow read", "ls docs > list.txt": "deny", "ls > out/list.txt": "allow write",
		"ls > asked.txt": "ask", "cd out && ls > a": "allow", "cd out; ls > a": "deny", "ls > out/../a": "deny", "ls > $x": "deny", "grep a < .env": "deny",
		"ls > /dev/tcp/example.com/80": "deny", "ls >/dev/stderr": "allow", "ls > /tmp/a": "allow read",
		"git -C app status": "allow write", "git -C app commit": "deny", "git -C hr status": "deny", "git -C .. status": "deny", "git status --short": "deny",
		"git -c core.fsmonitor=x status": "deny", "GIT_DIR=x git status": "deny", "PATH=. ls": "deny", "LC_ALL=C ls": "allow", "for PATH in .; do ls; done": "deny",
		"./ls": "deny", "/workspace/ls": "deny", "/usr/bin/ls": "allow", "./env ls": "deny", "./gradlew test": "allow", "ls() { rm x; }; ls": "deny",
		"env": "deny", "env ls": "allow read", "timeout 5 ls": "allow", "timeout 5 rm x": "deny", "env -S 'rm x' ls": "deny", "sudo ls": "deny",
		"sh -c 'ls; ls'": "allow", "bash -c 'ls; rm x'": "deny", "ls | sh": "deny", "ls | xargs grep a": "allow", "ls | xargs rm": "deny", "ls | xargs git": "deny",
		`find . -exec grep a {} \;`: "allow", `find . -exec rm {} +`: "deny", "find . -fprint x": "deny",
		"ls $(rm x)": "deny", "ls `rm x`": "deny", "ls <(rm x)": "deny", "ls <<E\n$(rm x)\nE": "deny", "ls $(ls)": "allow", "$(ls)": "deny", "ls $((x))": "deny",
		"bash -euo pipefail -c ls": "allow", "bash pipefail -c ls": "deny", "set -euo pipefail; ls": "allow", "env -u CI ls": "allow",
		"env -i bash -c ls": "deny", "env -u PATH bash -c ls": "deny", "env -u PATH -u CI bash -c ls": "deny",
		"ls 'unclosed": "deny", "npm publish --tag x": "ask", "npm install": "deny",
	})
}

func TestAStarLeavesOnlyDenialsAndTheSandbox(t *testing.T) {
	verdicts(t, load(t, `agents: {a: {exec: ["*"]}}`), "exec", "command", map[string]string{"$(x) > $y; f() { :; }": "allow write", "ls > ~/a": "allow", "ls > a": "deny"})
	p := load(t, `agents: {a: {exec: ["*", {command: "git push *", mode: deny}, {command: "rm -rf *", mode: deny}, {command: "ls *", risk: read}, {command: "kubectl delete *", risk: critical}]}}`)
	verdicts(t, p, "exec", "command", map[string]string{
		"make": "allow write", "ls -l": "allow read", "git commit -m push": "allow", "git add *.go": "allow", "rm -r x": "allow",
		"git push": "deny", "/opt/git/bin/git --no-pager push -f": "deny", "true && (env CI=1 git 'pu'sh)": "deny", "FOO=1 git push": "deny",
		"rm x -fr": "deny", "rm -r -f x": "deny", "echo $((`git push`))": "deny",
		"git $verb": "ask", "$program push": "ask", "echo x | sh": "ask", "git -c alias.p=push p": "ask", "eval $x": "ask", "kubectl -n a delete pod": "ask critical",
	})
}

func TestPathsAreComparedInOneForm(t *testing.T) {
	p := load(t, `
agents:
  a:
    mounts: [{path: /srv/data, at: /data}]
    files:
      - {operations: [read], paths: ["**/.env", "hr/**"], mode: deny}
      - {operations: [read, write], paths: ["/workspace/**"]}`)
	verdicts(t, p, "file_read", "path", map[string]string{
		"api/.env": "deny", "/workspace/api/.env": "deny", p.Config.Workspace + "/api/.env": "deny", ".hidden/.env": "deny", "api/.ENV": "deny", "api/.envy": "allow",
		"hr/pay": "deny", "src/../hr/pay": "deny", "//workspace/./hr//pay": "deny", `hr\pay`: "deny", "hrx/pay": "allow", "src/hr/pay": "allow",
		"../etc/passwd": "deny", "/workspace/../etc/passwd": "deny", "/workspaces/a": "deny", "/data/a": "allow", "/srv/data/a": "allow", "writ.yaml": "allow",
	})
	verdicts(t, p, "file_delete", "path", map[string]string{
		"writ.yaml": "deny", ".git": "deny", ".git/config": "deny", "a/.git/hooks/pre-commit": "deny", ".git/modules/a/b/config": "deny", "/data/a": "deny", ".git/index": "ask",
	})
}

func TestTheConfigIsProtectedWhereTheHostHasAWorkspaceFolderToo(t *testing.T) {
	c := &config.Config{Path: "/workspace/shop/writ.yaml", Workspace: "/workspace/shop"}
	top := policy.Files(c, nil, config.Grants{Files: []config.FileRule{{Operations: []config.Operation{config.Write}, Paths: []string{"**"}, Mode: config.Allow}}})
	if top.At("/workspace/writ.yaml").Verdict(config.Write) != action.Deny || top.At("/workspace/shop/writ.yaml").Verdict(config.Write) != action.Allow {
		t.Error("the config's host path was taken for a path of the agent's")
	}
}

func anyPattern() *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "**", "a*", "{a,b}", ".c"}), 1, 4), func(s []string) string { return strings.Join(s, "/") })
}

func filesOf(rules ...config.FileRule) policy.Place {
	return policy.Files(&config.Config{Path: "/p/writ.yaml", Workspace: "/p"}, nil, config.Grants{Files: rules}).At(policy.Workspace)
}

// The mounts rest on Below, so it must bound the verdict on every path under a folder.
func TestAFoldersRangeHoldsForAllThatIsInIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		place := filesOf(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) config.FileRule {
			return config.FileRule{Operations: []config.Operation{config.Read}, Paths: []string{anyPattern().Draw(t, "pattern")},
				Mode: rapid.SampledFrom([]config.Effect{config.Allow, config.Ask, config.Deny}).Draw(t, "mode")}
		}), 0, 4).Draw(t, "rules")...)
		var ranges []policy.Range
		for _, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab", ".c", "z"}), 1, 5).Draw(t, "path") {
			if v := place.Enter(name).Verdict(config.Read); !place.SinglesOut(name) && v != place.Below(config.Read).Usual {
				t.Fatalf("%s is not singled out, and gets %v", name, v)
			}
			ranges, place = append(ranges, place.Below(config.Read)), place.Enter(name)
			for _, r := range ranges {
				if v := place.Verdict(config.Read); v < r.Least || v > r.Most {
					t.Fatalf("%v is outside %v", v, r)
				}
			}
		}
	})
}

// doublestar, matching whole paths, is the oracle for matching a segment at a time.
func FuzzPaths(f *testing.F) {
	for _, seed := range [][2]string{{"**/.env", "a/.env"}, {"a/**/b", "a/x/../y/b"}, {"{a,b}/*.go", "./b//c.go"}, {"a/**", "../workspace/a/b"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		named := policy.Named([]policy.Root{{Host: "/p", At: policy.Workspace}}, name)
		if !path.IsAbs(named) || named != path.Clean(named) {
			t.Fatalf("%q is named %q", name, named)
		}
		rest, inside := strings.CutPrefix(named, policy.Workspace+"/")
		got := filesOf(config.FileRule{Operations: []config.Operation{config.Read}, Paths: []string{pattern}, Mode: config.Allow}).At(rest).Verdict(config.Read)
		plain := pattern == path.Clean(pattern) && !path.IsAbs(pattern) && !strings.HasPrefix(pattern, "..") && !strings.ContainsAny(pattern, `\[{}`) &&
			!strings.Contains(strings.ReplaceAll("/"+pattern+"/", "/**/", "/"), "**") && !strings.HasSuffix(pattern, "*/**") && utf8.ValidString(pattern+" "+name)
		if want, err := doublestar.Match(pattern, rest); inside && plain && err == nil && want != (got == action.Allow) {
			t.Fatalf("%q on %q: got %v", pattern, rest, got)
		}
	})
}

func TestHostsAreMatchedByWholeLabelsAndPorts(t *testing.T) {
	p := load(t, `agents: {a: {hosts: [docs.example.com, "*.example.org", "db.example.net:5432", "10.1.0.0/16"]}}`)
	verdicts(t, p, "web_fetch", "url", map[string]string{
		"https://docs.example.com/a": "allow read", "http://DOCS.example.com./": "allow", "https://a.b.example.org": "allow", "http://10.1.2.3": "allow",
		"https://docs.example.com:8443": "deny", "https://docs.example.com.evil.test": "deny", "https://docs.example.com@evil.test": "deny", "https://xexample.org": "deny",
		"https://example.org": "deny", "https://db.example.net": "deny", "ftp://docs.example.com": "deny", "http://10.2.0.1": "deny", "http://0x0a.1.2.3": "deny",
	})
	verdicts(t, p, "web_tunnel", "host", map[string]string{"db.example.net:5432": "allow write", "docs.example.com:22": "deny", "docs.example.com": "deny"})
}

func TestANameMayNotLeadToAnAddressThatIsNotPublic(t *testing.T) {
	grants := []config.Grants{{Hosts: []config.Host{{Host: "*"}, {Host: "10.0.0.5"}}}}
	for address, want := range map[string]bool{
		"93.184.216.34": true, "2606:2800:220:1::1": true, "10.0.0.5": true, "::ffff:10.0.0.5": true, "64:ff9b::5db8:d822": true,
		"10.0.0.6": false, "127.0.0.1": false, "::1": false, "0.0.0.0": false, "169.254.1.1": false, "::ffff:127.0.0.1": false, "fe80::1%eth0": false,
		"fd00::1": false, "100.64.0.1": false, "192.168.1.1": false, "64:ff9b::7f00:1": false, "2002:7f00:1::": false, "::7f00:1": false, "224.0.0.1": false,
	} {
		if got := (policy.Target{Host: "name.test", Port: 443}).MayDial(netip.MustParseAddr(address), grants); got != want {
			t.Errorf("%s: got %v", address, got)
		}
	}
}

func TestRulesLookIntoArguments(t *testing.T) {
	p := load(t, `
tools: {q: {risk: read}, p: {risk: read}, u: {risk: read}, s: {risk: read}}
agents: {a: {tools: [q, p, u, s]}}
rules:
  - {name: q, tools: [q], when: '!sql(args.v, ["score"]).read_only || "salaries" in sql(args.v).tables', effect: deny}
  - {name: p, tools: [p], when: '!args.v.within("/srv/public") || args.v.glob("**/*.key") || path(args.v).ext == ".pem"', effect: deny}
  - {name: u, tools: [u], when: 'url(args.v).host != "example.com" || url(args.v).path.within("/admin")', effect: deny}
  - {name: s, tools: [s], when: '"rm" in shell(args.v).programs', effect: deny}`)
	if errs, _ := p.Check(); len(errs) > 0 {
		t.Fatal(errs)
	}
	verdicts(t, p, "q", "v", map[string]string{"SELECT score(1)": "allow", "SELECT * FROM salaries": "deny", "DELETE FROM t": "deny", "SELEC 1": "deny"})
	verdicts(t, p, "p", "v", map[string]string{"/srv/public/a": "allow", "/srv/public/../a": "deny", `/srv/public/..\a`: "deny", "/srv/publicx": "deny", "/srv/public/a/b.key": "deny", "/srv/public/a.pem": "deny"})
	verdicts(t, p, "u", "v", map[string]string{"https://EXAMPLE.com/a": "allow", "https://example.com/a/../%61dmin/x": "deny", "https://example.com@evil.test": "deny"})
	verdicts(t, p, "s", "v", map[string]string{"ls | wc": "allow", "ls | xargs /bin/rm": "deny", "$x": "deny"})
	if d := decide(p, standing(t, p), "q", `{"v":"SELECT launch(1)"}`); d.Verdict != action.Deny || !strings.Contains(d.Detail, "the function launch") {
		t.Errorf("an unknown function is not named: %+v", d.Ruling)
	}
}

func TestCheckFindsGrantsThatDoNotMeanWhatTheySay(t *testing.T) {
	for text, want := range map[string]string{
		`agents: {a: {exec: ["bash *"]}}`:                                                                      "warning .*any program",
		`agents: {a: {exec: ["ls | wc"]}}`:                                                                     "error .*its own entry",
		`agents: {a: {exec: ["timeout 5 make"]}}`:                                                              "error .*seen through",
		`agents: {a: {hosts: ["https://a.test/x"]}}`:                                                           "error .*no scheme",
		`agents: {a: {mounts: [/]}}`:                                                                           "error .*for itself",
		`agents: {a: {files: [{operations: read, paths: "/etc/**"}]}}`:                                         "error .*outside /workspace",
		`agents: {a: {files: [{operations: read, paths: "a["}]}}`:                                              "error .*not a valid glob",
		`agents: {a: {files: [{operations: read, paths: "**"}, {operations: read, paths: .env, mode: deny}]}}`: "error .*move this rule up",
		`rules: [{name: r, when: "sql(args.q).readonly", effect: deny}]`:                                       `error .*did you mean "read_only"`,
	} {
		errs, warnings := load(t, text).Check()
		kind, phrase, _ := strings.Cut(want, " .*")
		if got := map[string]config.Problems{"error": errs, "warning": warnings}[kind]; !strings.Contains(got.Error(), phrase) {
			t.Errorf("%s: got errors %v and warnings %v, want %s", text, errs, warnings, want)
		}
	}
}
