package test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

// TestQuickstart runs the README's first command.
func TestQuickstart(t *testing.T) {
	t.Parallel()
	testbed.NeedSandbox(t)
	cmd := exec.Command("go", "run", "./examples/quickstart")
	cmd.Dir, cmd.Env = testbed.Root(), append(os.Environ(), "WRIT_STATE="+t.TempDir())
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	testbed.Match(t, string(out), `I refunded 12.5`, `status succeeded · sandbox verified, no network.* · ledger verified`,
		`shop_late_orders +ok`, `shop_refund +ok`, `shop_refund +refused by no-large-refunds`)
}
