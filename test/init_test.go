package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/encoding/unicode"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

func withoutConfig(t *testing.T) *testbed.Project {
	p := testbed.New(t, "")
	if err := os.Remove(filepath.Join(p.Dir, "writ.yaml")); err != nil {
		t.Fatal(err)
	}
	return p
}

func projectFile(p *testbed.Project, name string) string {
	text, _ := os.ReadFile(filepath.Join(p.Dir, name))
	return string(text)
}

func TestInitMovesSecretsAndPrintsAWorkingEntry(t *testing.T) {
	t.Parallel()
	p, web := withoutConfig(t), mockmcp.New("get_order", "get_and_delete", "pay",
		`{"name":"look: #1","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}`)
	p.Write("tools/serve.sh", fmt.Sprintf("exec %s get_order", mockProgram(t)))
	p.Write(".env", "# settings\r\nexport FROM_FILE_TOKEN='dummy-secret-7' # a comment\r\nLEVEL=debug\r\n")
	source := fmt.Sprintf(`{
  // as VS Code saves it
  "inputs": [{"id": "shop-key", "type": "promptString"}],
  "servers": {
    "My Shop": {"type": "http", "url": "%s/mcp?api_key=dummy-secret-1&page=2", "headers": {"Authorization": "Bearer dummy-secret-2", "X-Key": "${input:shop-key}"}},
    "local": {"command": "sh", "envFile": "${workspaceFolder}/.env", "cwd": "${workspaceFolder}",
      "args": ["tools/serve.sh", "--token", "dummy-secret-3", "--api-key=dummy-secret-4", "postgres://me:dummy-secret-5@db/shop", "Authorization: Bearer dummy-secret-8"],
      "env": {"API_TOKEN": "dummy-secret-6", "PORT": 8080, "REGION": "${env:REGION}", "MODE": "${MODE:-fast}", "OTHER_KEY": "${OTHER:-dummy-secret-9}"}},
    "old": {"type": "sse", "url": "http://127.0.0.1:1/sse"},
  },
}`, serveMock(t, web))
	p.Write(".vscode/mcp.json", source)
	p.Env = []string{"OPENAI_API_KEY=dummy-secret-0", "SHOP_KEY=dummy-secret-input", "REGION=eu"}

	out := p.Run("init", "--from", ".vscode/mcp.json")
	written := projectFile(p, "writ.yaml")
	mustContain(t, out, `"My Shop" is called My-Shop`, `"old" is left out`, "SHOP_KEY")
	mustContain(t, written, "key: ${OPENAI_API_KEY}", filepath.Join(p.Dir, "tools/serve.sh"), `PORT: "8080"`, "LEVEL: debug", "${MODE:-fast}", "page=2",
		"get_order: {risk: read}", "get_and_delete: {risk: destructive}", "pay: {risk: critical}", `"look: #1": {risk: read}`, "/workspace/.vscode/mcp.json")
	if strings.Contains(written+out, "dummy-secret") || projectFile(p, ".vscode/mcp.json") != source {
		t.Fatalf("a secret was written, or the source changed:\n%s\n%s", written, out)
	}
	files, _ := filepath.Glob(filepath.Join(p.State, "secrets", "*"))
	for _, file := range files {
		if info, _ := os.Stat(file); info.Mode().Perm() != 0o600 || len(files) != 9 {
			t.Errorf("%s has mode %v, and is one of %d", file, info.Mode(), len(files))
		}
	}
	p.Run("check")
	p.Fails("exists already", "init")

	// The client starts the entry from elsewhere, with only the variables that it names.
	var pasted struct {
		Servers map[string]struct {
			Command string            `json:"command"`
			Args    []string          `json:"args"`
			Env     map[string]string `json:"env"`
		} `json:"servers"`
	}
	if err := json.Unmarshal([]byte(out[strings.Index(out, "\n{"):]), &pasted); err != nil {
		t.Fatal(err)
	}
	entry := pasted.Servers["writ"]
	cmd := exec.Command(entry.Command, entry.Args...)
	cmd.Dir = "/"
	for name, value := range entry.Env {
		cmd.Env = append(cmd.Env, name+"="+strings.NewReplacer("${input:shop-key}", "dummy-secret-input", "${env:REGION}", "eu").Replace(value))
	}
	session := connectSDK(t, &sdk.CommandTransport{Command: cmd}, mcp.Legacy)
	testbed.Match(t, callSDK(t, session, "local_get_order", nil)+callSDK(t, session, "My-Shop_get_order", nil), `^\{\}\{\}$`)
	mustContain(t, fmt.Sprint(web.Got(mcp.CallTool)[0].Header), "Bearer dummy-secret-2", "dummy-secret-input")
}

func TestInitReadsAFileHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const servers = `{"a": {"command": "server", "args": ["--name", "Zoë"]}}`
	const plain = "{\n\"mcpServers\": " + servers + "\n}"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	draft := func(text string) (string, testbed.Exit) {
		p := withoutConfig(t)
		p.Write(".mcp.json", strings.ReplaceAll(text, "PROJECT", p.Dir))
		exit := p.Try("init")
		return projectFile(p, "writ.yaml"), exit
	}
	want, exit := draft(plain)
	mustContain(t, want+exit.Stdout, `command: [server, "--name", "Zoë"]`, "were not started")
	for _, text := range []string{"\ufeff" + plain, wide, strings.ReplaceAll(plain, "\n", "\r\n"), "/* mine */" + plain + " // end", servers,
		`{"servers":` + servers + `,}`, `{"editor.tabSize":2,"mcp":{"servers":` + servers + `}}`, `{"projects":{"PROJECT":{"mcpServers":` + servers + `}}}`} {
		if got, exit := draft(text); got != want {
			t.Errorf("%q gave %v\n%s", text, exit, got)
		}
	}
	for text, message := range map[string]string{
		"{\n\"mcpServers\": {\n\"a\" {}}}":                 `mcp.json:3: this is not JSON`,
		"{\"mcpServers\": {\"a\": {\n\"args\": \"x\"}}}":   `mcp.json:2: /mcpServers/a/args has the wrong type`,
		"{\"mcpServers\": {\"a\": {},\n\"a\": {}}}":        `mcp.json:2: duplicate`,
		`{"name": "a-package", "scripts": {"test": "go"}}`: `has no "mcpServers"`,
	} {
		written, exit := draft(text)
		if testbed.Match(t, exit.String(), `^exit status 2\n.*`+message); written != "" {
			t.Errorf("%q wrote a config", text)
		}
	}
}
