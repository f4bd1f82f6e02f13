package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.yaml.in/yaml/v4"
)

const maxFileSize = 4 << 20

// parseFile returns a file's one document, or what is wrong and on which line.
func parseFile(path string) (root *yaml.Node, line int, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, errors.Unwrap(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, 0, err
	} else if len(data) > maxFileSize {
		return nil, 0, errors.New("the file is over 4 MiB")
	}
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := stream.Decode(&doc)
		switch syntax, ok := errors.AsType[*yaml.LoadError](err); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, 0, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return root, 0, nil
		case ok:
			return nil, syntax.Mark.Line, errors.New("not valid YAML: " + cause(data, syntax))
		case err != nil:
			return nil, 0, fmt.Errorf("not valid YAML: %w", err)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, doc.Content[0].Line, errors.New("a second YAML document starts here; keep one in each file")
		default:
			root = doc.Content[0]
		}
	}
}

// cause names the slips that are hard to see, where one is on or just before the line that failed.
func cause(data []byte, syntax *yaml.LoadError) string {
	lines := strings.Split(string(data), "\n")
	for n := min(syntax.Mark.Line, len(lines)); n > max(0, syntax.Mark.Line-3); n-- {
		switch line := strings.TrimLeft(lines[n-1], " "); {
		case strings.HasPrefix(line, "\t"):
			return fmt.Sprintf("line %d is indented with a tab; use spaces", n)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("line %d is a Markdown fence; remove it", n)
		case strings.ContainsAny(line, "\u00a0\u3000"):
			return fmt.Sprintf("line %d has a no-break or wide space; type an ordinary one", n)
		}
	}
	return syntax.Message
}
