package setup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/writ/writ/internal/config"
)

// projectFiles are where clients keep a project's servers.
var projectFiles = []string{".mcp.json", "mcp.json", ".cursor/mcp.json", ".vscode/mcp.json"}

// Find returns the first client's file that the folder has, or "".
func Find(dir string) string {
	for _, name := range projectFiles {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// A clientFile has every place in which Claude, Cursor or VS Code keeps servers.
type clientFile struct {
	MCPServers map[string]entry      `json:"mcpServers"`
	Servers    map[string]entry      `json:"servers"`
	MCP        *clientFile           `json:"mcp"`      // VS Code's settings.json
	Projects   map[string]clientFile `json:"projects"` // ~/.claude.json
}

// An entry is one server as a client has it.
type entry struct {
	Type      string            `json:"type"`
	Command   string            `json:"command"`
	Args      []scalar          `json:"args"`
	Env       map[string]scalar `json:"env"`
	EnvFile   string            `json:"envFile"`
	Cwd       string            `json:"cwd"`
	URL       string            `json:"url"`
	ServerURL string            `json:"serverUrl"`
	Headers   map[string]scalar `json:"headers"`
	Disabled  bool              `json:"disabled"`
}

// A scalar is text, which people also write as a number or a boolean.
type scalar string

func (s *scalar) UnmarshalJSON(raw []byte) error {
	switch jsontext.Value(raw).Kind() {
	case '"':
		return json.Unmarshal(raw, (*string)(s))
	case '{', '[':
		return errors.New("expected text")
	case 'n':
	default:
		*s = scalar(raw)
	}
	return nil
}

func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return data, err
}

// readClient returns a file's servers, and the member under which the client keeps them.
func readClient(path, project string) (servers map[string]entry, member string, err error) {
	data, err := readText(path)
	if err != nil {
		return nil, "", err
	}
	problem := func(line int, format string, args ...any) error {
		return config.Problems{{Position: config.Position{File: path, Line: line}, Message: fmt.Sprintf(format, args...)}}
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, "", problem(0, "the file is empty")
	}
	// Comments and trailing commas become spaces, so lines stay where they were.
	if data, err = hujson.Standardize(append(data, '\n')); err != nil {
		var line int
		_, _ = fmt.Sscanf(err.Error(), "hujson: line %d", &line) // the rest may quote a secret
		return nil, "", problem(line, "this is not JSON, with or without comments; look for a missing comma, quote or bracket")
	}
	var file clientFile
	err = json.Unmarshal(data, &file)
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return nil, "", problem(lineAt(data, wrong.ByteOffset), "%s has the wrong type", cmp.Or(string(wrong.JSONPointer), "the file"))
	} else if wrong, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, "", problem(lineAt(data, wrong.ByteOffset), "%v at %s", wrong.Err, wrong.JSONPointer)
	} else if err != nil {
		return nil, "", err
	}
	servers, member = map[string]entry{}, "mcpServers"
	for _, f := range []clientFile{file, *cmp.Or(file.MCP, &clientFile{}), file.Projects[project]} {
		maps.Copy(servers, f.MCPServers)
		if maps.Copy(servers, f.Servers); f.Servers != nil {
			member = "servers"
		}
	}
	if len(servers) == 0 && file.MCPServers == nil && file.Servers == nil {
		// A plugin's file is the bare map.
		if json.Unmarshal(data, &servers) != nil || !slices.ContainsFunc(slices.Collect(maps.Values(servers)), func(e entry) bool { return e.Command+e.URL != "" }) {
			return nil, "", problem(0, `it has no "mcpServers" or "servers"; name the mcp.json of Claude, Cursor or VS Code`)
		}
	}
	return servers, member, nil
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}
