// Package test tests writ from the outside: the real binary, with real clients and servers.
package test

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/writ/writ/internal/testbed"
)

func TestMain(m *testing.M) {
	// Many tests spend their time waiting for a lease or a hold. The command line can still say otherwise.
	_ = flag.Set("test.parallel", strconv.Itoa(min(2*runtime.NumCPU(), 16)))
	testbed.Main(m)
}

// TestScripts runs each story in testdata. The project is $WORK; its home and state lie outside it.
func TestScripts(t *testing.T) {
	t.Parallel()
	bin := filepath.Dir(testbed.Binary(t))
	testbed.Build(t, "./examples/payroll/payroll-server", "payroll-server")
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
			env.Setenv("HOME", t.TempDir())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// capture NAME FILE PATTERN sets a variable to the last group of the first match. FILE may be stdout or stderr.
			"capture": func(ts *testscript.TestScript, _ bool, args []string) {
				match := regexp.MustCompile(args[2]).FindStringSubmatch(ts.ReadFile(args[1]))
				if match == nil {
					ts.Fatalf("no match for %#q in %s", args[2], args[1])
				}
				ts.Setenv(args[0], match[len(match)-1])
			},
		},
	})
}
