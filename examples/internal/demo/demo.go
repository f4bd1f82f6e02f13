// Package demo builds and runs the examples. They are run from the repository's root.
package demo

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Build compiles writ and the given programs into ./bin, and puts that on the PATH.
// The sandbox shows the programs on the PATH, read-only.
func Build(packages ...string) error {
	bin, err := filepath.Abs("bin")
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "building writ and the example's programs into ./bin")
	if err := Run("go", append([]string{"build", "-trimpath", "-o", bin + "/", "."}, packages...)...); err != nil {
		return err
	}
	return os.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
}

// Run runs a program on this process's own streams.
func Run(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return cmd.Run()
}
