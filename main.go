// Command writ governs AI agents at run time. An agent holds no keys and has no
// network: it asks, and writ decides, acts for it, and keeps the proof.
package main

import (
	"os"

	"github.com/writ/writ/internal/builtin/code"
	"github.com/writ/writ/internal/cli"
	"github.com/writ/writ/internal/sandbox"
)

func main() {
	sandbox.Enter()
	code.Enter()
	os.Exit(cli.Main(os.Args[1:]))
}
