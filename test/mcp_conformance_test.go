package test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/writ/writ/internal/testbed"
)

func conformanceFixture(t *testing.T) string {
	return testbed.Build(t, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server", "everything-server")
}

// serveFixture runs the conformance suite's server over HTTP. Stateless, it speaks the modern era.
func serveFixture(t *testing.T, stateless bool) string {
	program := conformanceFixture(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	_ = listener.Close()
	cmd := exec.CommandContext(t.Context(), program, "-http="+address, fmt.Sprintf("-stateless=%t", stateless))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	testbed.Eventually(t, "the fixture listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address + "/mcp"
}

const grantsEverything = `
version: 1
servers:
  fixture: {%s, trust: read-only}
agents:
  suite: {tools: ["*"], resources: [fixture], prompts: ["*"], sampling: [fixture]}
`

func TestMCPConformance(t *testing.T) {
	t.Parallel()
	clients := testbed.NodeClients(t)
	for version, stateless := range map[string]bool{"2025-11-25": false, "2026-07-28": true} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			p := testbed.New(t, fmt.Sprintf(grantsEverything, "url: "+serveFixture(t, stateless)))
			target, _ := url.Parse(p.Serve().URL)
			token, proxy := p.Grant("suite").Token, httputil.NewSingleHostReverseProxy(target)
			// The suite cannot send a token of its own.
			shim := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).EnableFullDuplex()
				r.Header.Set("Authorization", "Bearer "+token)
				proxy.ServeHTTP(w, r)
			}))
			defer shim.Close()
			suite := exec.Command("node", filepath.Join(clients, "node_modules/@modelcontextprotocol/conformance/dist/index.js"),
				"server", "--url", shim.URL+"/mcp/fixture", "--requirements", version)
			suite.Dir, suite.Env = p.Home, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + p.Home, "NO_COLOR=1"}
			out, err := suite.CombinedOutput()
			if t.Logf("%s", out); err != nil {
				t.Fatal(err)
			}
			testbed.Match(t, string(out), `✓ tools-call-simple-text`)
			p.Run("audit", "verify")
		})
	}
}
