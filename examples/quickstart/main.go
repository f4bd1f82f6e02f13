// Command quickstart builds writ, a small agent and a small MCP server, and runs
// the agent under the writ.yaml beside this file. Run it from the repository's root:
//
//	go run ./examples/quickstart
//
// Its arguments go to `writ run`, such as --sandbox none on macOS.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run() error {
	bin, err := filepath.Abs("bin")
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "building writ, the agent and the shop into ./bin")
	if err := command("go", "build", "-o", bin+"/", ".", "./examples/quickstart/agent", "./examples/quickstart/shop"); err != nil {
		return err
	}
	// The sandbox shows the programs on the PATH, read-only.
	if err := os.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH")); err != nil {
		return err
	}
	return command("writ", append([]string{"run", "--config", "examples/quickstart/writ.yaml", "helper"}, os.Args[1:]...)...)
}

func command(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return cmd.Run()
}
