package shell

import (
	"context"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1")
		_ = flag.Set("rapid.checks", "300")
	}
	m.Run()
}

func anyWord(t *rapid.T, depth int) string {
	pieces := []string{"a", "b", "-x", `'c d'`, `"e;f"`, `\;`, `\ `, `"\$"`, `'|'`, `''`, "#", "=", `\\`, `"\a"`, "{", "}", "]", "é",
		"$v", `"$v"`, "${v:-w}", "{g,h}", "*", "[a]", "~", `$'\x61'`, "\\\n"}
	var word strings.Builder
	for range rapid.IntRange(1, 2).Draw(t, "pieces") {
		if depth > 0 && rapid.IntRange(0, 9).Draw(t, "nest") == 0 {
			form := rapid.SampledFrom([]string{"$(%s)", `"$(%s)"`, "`%s`", "${v:-$(%s)}", "$((v[$(%s)]))"}).Draw(t, "substitution")
			word.WriteString(strings.Replace(form, "%s", anyScript(t, depth-1), 1))
		} else {
			word.WriteString(rapid.SampledFrom(pieces).Draw(t, "piece"))
		}
	}
	return word.String()
}

func anyScript(t *rapid.T, depth int) string {
	if depth > 0 && rapid.Bool().Draw(t, "compound") {
		form := rapid.SampledFrom([]string{"A && B", "A || B", "A; B", "A\nB", "A | B", "( A ); B", "{ A; }; B", "! A", "if A; then B; fi", "cd sub && A; B",
			"(cd sub; A); B", "for v in 1 2; do A; done", "case a in a) A;; esac", "sh -c Q", "bash -ec Q", "bash -euo pipefail -c Q", "eval Q", "time A", "v=$(A); B",
			"one <<END\n$(A)\nEND\nB", "one <<'END'\n$(A)\nEND\nB", "A # ; B", "f() { A; }; f"}).Draw(t, "form")
		a, b := anyScript(t, depth-1), anyScript(t, depth-1)
		return strings.NewReplacer("A", a, "B", b, "Q", "'"+strings.ReplaceAll(a, "'", `'\''`)+"'").Replace(form)
	}
	words := []string{rapid.SampledFrom([]string{"one", "two", "no", `o"n"e`, `\two`, "'no'"}).Draw(t, "program")}
	for range rapid.IntRange(0, 2).Draw(t, "arguments") {
		words = append(words, anyWord(t, depth))
	}
	form := rapid.SampledFrom([]string{"%s", "%s", "%s", "env %s", "env -u v CI=1 %s", "timeout -k 9 9 %s", "nice -n1 %s", "command %s", "CI=1 %s", "xargs %s",
		"one | xargs -I a %s", `find . -maxdepth 0 -exec %s \;`, "find . -maxdepth 0 -exec %s {} +", "env -C sub %s",
		"%s >out", "%s 2>>log", "%s &>both", "%s 2>&1", "%s >&dup", ">first %s", "%s <>rw"}).Draw(t, "wrapper")
	return strings.Replace(form, "%s", strings.Join(words, " "), 1)
}

// covers reports whether a command of the analysis accounts for what really ran.
func covers(words []Word, ran []string) bool {
	switch {
	case len(words) == 0:
		return len(ran) == 0
	case words[0].Unknown:
		return covers(words[1:], ran) || len(ran) > 0 && covers(words, ran[1:])
	}
	return len(ran) > 0 && words[0].Text == ran[0] && covers(words[1:], ran[1:])
}

// Bash runs stand-ins that only log their arguments. Unless the analysis has a
// doubt, it must have foreseen every command and every file.
func TestTheAnalysisCoversWhatBashDoes(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip(err)
	}
	bin, sure := t.TempDir(), 0
	for name, status := range map[string]string{"one": "0", "two": "0", "no": "1"} {
		standIn := "#!/bin/sh\nline=" + name + "; for w; do line=\"$line\x1f$w\"; done; printf '%s\x1e' \"$line\" >>\"$LOG\"; echo x; exit " + status + "\n"
		if err := os.WriteFile(filepath.Join(bin, name), []byte(standIn), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(rt *rapid.T) {
		text := anyScript(rt, 2)
		script := Analyse(text)
		if script.Doubt != "" {
			return
		}
		sure++
		dir, log := t.TempDir(), filepath.Join(t.TempDir(), "log")
		_ = os.MkdirAll(filepath.Join(dir, "sub", "sub"), 0o700)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, bash, "--noprofile", "--norc", "-c", "--", text)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + bin + ":/usr/bin:/bin", "LOG=" + log, "HOME=" + dir}
		_, _ = cmd.CombinedOutput()
		logged, _ := os.ReadFile(log)
		for _, line := range strings.FieldsFunc(string(logged), func(c rune) bool { return c == '\x1e' }) {
			ran := strings.Split(line, "\x1f")
			if !slices.ContainsFunc(script.Commands, func(c Command) bool { return !c.Wraps && covers(c.Words, ran) }) {
				rt.Fatalf("%q ran %q, and the analysis has %+v", text, ran, script.Commands)
			}
		}
		_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, _ error) error {
			if !e.IsDir() && !slices.Contains(script.Writes, name) {
				rt.Fatalf("%q wrote %q, and the analysis has %q", text, name, script.Writes)
			}
			return nil
		})
	})
	if sure < 100 {
		t.Errorf("only %d scripts were analysed without a doubt", sure)
	}
}

func TestLargeScriptsAreDoubtedQuickly(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("(", 90_000), strings.Repeat("env ", 20_000) + "ls", strings.Repeat("eval ", 15_000) + "ls", "find . " + strings.Repeat("-exec find ", 8000),
		strings.Repeat("cd a; ", 10_000), strings.Repeat("a", MaxLength+1), strings.Repeat("cd a && ", 10_000) + "ls",
		"git " + strings.Repeat("-C a ", 19_000) + "status",
	} {
		if Analyse(text).Doubt == "" {
			t.Errorf("no doubt of %.20q…", text)
		}
	}
}

func FuzzAnalyse(f *testing.F) {
	for _, seed := range []string{"git -C a status | wc -l", "sh -c 'rm -rf x' >o", "find . -exec rm {} +", "a=$(b) xargs -I{} c {}", "cat <<E\n`x`\nE", "for ((;;)) { :; }"} {
		f.Add(seed, "rm -rf *")
	}
	f.Fuzz(func(t *testing.T, text, entry string) {
		pattern, err := ParsePattern(entry)
		if err != nil {
			return
		}
		pattern.Possible()
		for _, c := range Analyse(text).Commands {
			// What an entry would allow, the same entry would catch if it denied.
			if surely, _ := pattern.Catches(c); pattern.Allows(c) && !surely {
				t.Errorf("%q allows %+v, and does not catch it", entry, c)
			}
		}
	})
}
