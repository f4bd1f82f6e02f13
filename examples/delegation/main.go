// Command delegation runs an agent whose model chooses among a tool, a command and a
// child agent, and prints the receipts of parent and child. Run it from the repository's root:
//
//	go run ./examples/delegation
//
// With OPENAI_API_KEY set, and if need be OPENAI_BASE_URL and MODEL, it uses that
// provider. Otherwise it starts a scripted model. Only the scripted one is tested.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"

	"github.com/writ/writ/examples/internal/demo"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal("delegation: ", err)
	}
}

func run() error {
	err := errors.Join(demo.Build("./examples/delegation/looper", "./examples/quickstart/shop"), os.Setenv("WRIT_CONFIG", "examples/delegation/writ.yaml"))
	if os.Getenv("OPENAI_API_KEY") == "" {
		model := httptest.NewServer(http.HandlerFunc(scripted))
		defer model.Close()
		err = errors.Join(err, os.Setenv("OPENAI_BASE_URL", model.URL+"/v1"), os.Setenv("OPENAI_API_KEY", "scripted-model-key"))
	}
	if err != nil {
		return err
	}
	if err := demo.Run("writ", append([]string{"run", "lead", "--input", "Deal with today's late orders."}, os.Args[1:]...)...); err != nil {
		return err
	}
	var latest struct{ ID, Parent string }
	line, err := exec.Command("writ", "runs", "--json", "--limit", "1").Output()
	if err != nil || json.Unmarshal(line, &latest) != nil || latest.Parent == "" {
		return err // a real model may do without a child
	}
	fmt.Println()
	return demo.Run("writ", "audit", latest.ID)
}
