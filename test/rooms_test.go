package test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

// rooms lists the packages under internal, highest first. One may import those on its own line and below.
var rooms = []string{
	"cli", "node", "console", "api", "run audit account", "door", "builtin", "gate", "store", "policy",
	"config mandate ledger", "action identity secret sandbox rawjson display",
}

func TestImportsPointDown(t *testing.T) {
	t.Parallel()
	const prefix = "github.com/writ/writ/internal/"
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./internal/...")
	list.Dir = testbed.Root()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	// A package that is no room, such as a wire format, is held by the rooms that import it, through their dependencies.
	floor := func(pkg string) int {
		room, _, _ := strings.Cut(pkg, "/")
		return slices.IndexFunc(rooms, func(line string) bool { return slices.Contains(strings.Fields(line), room) })
	}
	for line := range strings.Lines(string(out)) {
		packages := strings.Fields(line)
		from := strings.TrimPrefix(packages[0], prefix)
		for _, to := range packages[1:] {
			to, ours := strings.CutPrefix(to, prefix)
			if ours && floor(to) >= 0 && floor(to) < floor(from) {
				t.Errorf("%s depends on %s, which is above it", from, to)
			}
			if strings.HasPrefix(from, "door/") && strings.HasPrefix(to, "door/") {
				t.Errorf("the door %s depends on the door %s", from, to)
			}
		}
	}
}
