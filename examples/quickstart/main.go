// Command quickstart builds writ, a small agent and a small MCP server, and runs
// the agent under the writ.yaml beside this file. Run it from the repository's root:
//
//	go run ./examples/quickstart
//
// Its arguments go to `writ run`, such as --sandbox none on macOS.
package main

import (
	"log"
	"os"

	"github.com/writ/writ/examples/internal/demo"
)

func main() {
	log.SetFlags(0)
	err := demo.Build("./examples/quickstart/agent", "./examples/quickstart/shop")
	if err == nil {
		err = demo.Run("writ", append([]string{"run", "--config", "examples/quickstart/writ.yaml", "helper"}, os.Args[1:]...)...)
	}
	if err != nil {
		log.Fatal("quickstart: ", err)
	}
}
