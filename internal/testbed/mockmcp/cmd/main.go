// Command cmd serves the tools that its arguments name, over stdio.
package main

import (
	"os"

	"github.com/writ/writ/internal/testbed/mockmcp"
)

func main() { mockmcp.New(os.Args[1:]...).ServeStdio() }
