package test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

func runExample(t *testing.T, name string) string {
	cmd := exec.Command("go", "run", "./examples/"+name)
	cmd.Dir, cmd.Env = testbed.Root(), append(os.Environ(), "WRIT_STATE="+t.TempDir(), "OPENAI_API_KEY=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

// The examples build into one folder, so they take turns.
func TestExamples(t *testing.T) {
	t.Parallel()
	testbed.NeedSandbox(t)
	t.Run("quickstart", func(t *testing.T) { // the README's first command
		testbed.Match(t, runExample(t, "quickstart"), `I refunded 12.5`, `status succeeded · sandbox verified, no network.* · ledger verified`,
			`shop_late_orders +ok`, `shop_refund +ok`, `shop_refund +refused by no-large-refunds`)
	})
	t.Run("delegation", func(t *testing.T) {
		testbed.Match(t, runExample(t, "delegation"), `The writer's draft: We are sorry`, `tool +shop_late_orders +ok`, `exec +date \+%F +ok`,
			`spawn +writer +r-\w+ succeeded \(depth 1\)`, `(?s)run r-\w+ +lead.*ledger verified.*run r-\w+ +writer.*as a child of r-.*ledger verified`)
	})
}
