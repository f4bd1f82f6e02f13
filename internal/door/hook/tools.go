package hook

import (
	"bytes"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sandbox"
)

// A call is one of writ's tools, as part or all of a client's.
type call struct {
	tool string
	args rawjson.Object
	// fields gives the client's name for each argument. It is nil if an edit cannot be carried back.
	fields map[string]string
}

// equivalents maps the clients' own tools to ours.
var equivalents = map[string]call{
	"Bash":         {tool: policy.Exec, fields: map[string]string{"command": "command"}},
	"Monitor":      {tool: policy.Exec, fields: map[string]string{"command": "command"}},
	"Read":         {tool: policy.FileRead, fields: map[string]string{"path": "file_path"}},
	"view_image":   {tool: policy.FileRead, fields: map[string]string{"path": "path"}},
	"Glob":         {tool: policy.FileList, fields: map[string]string{"path": "path", "pattern": "pattern"}},
	"Grep":         {tool: policy.FileSearch, fields: map[string]string{"path": "path", "pattern": "pattern", "glob": "glob"}},
	"Write":        {tool: policy.FileWrite, fields: map[string]string{"path": "file_path", "content": "content"}},
	"Edit":         {tool: policy.FileEdit, fields: map[string]string{"path": "file_path", "old": "old_string", "new": "new_string", "all": "replace_all"}},
	"NotebookEdit": {tool: policy.FileWrite, fields: map[string]string{"path": "notebook_path", "content": "new_source"}},
	"WebFetch":     {tool: policy.WebFetch, fields: map[string]string{"url": "url"}},
}

// inward lists the tools that only steer the client itself. What its sub-agents do comes here too.
var inward = strings.Fields(`Agent Task TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop TodoWrite BashOutput KillShell
	AskUserQuestion EnterPlanMode ExitPlanMode Skill ToolSearch StructuredOutput ListMcpResourcesTool ReadMcpResourceTool
	update_plan request_user_input spawn_agent wait_agent close_agent tool_search`)

// translate returns the calls that a client's tool comes to. One that it does
// not know goes under its own name, and so is refused unless the config declares it.
func translate(e event) ([]call, error) {
	input, err := rawjson.Parse(e.Input)
	c, known := equivalents[e.Tool]
	switch {
	case slices.Contains(inward, e.Tool):
		return nil, nil
	case err != nil:
		return nil, errors.New("tool_input is not an object with distinct keys")
	case e.Tool == "apply_patch":
		return patchCalls(input.String("command"), e.Dir)
	case !known:
		return []call{{tool: e.Tool, args: input}}, nil
	case e.Tool == "Edit" && input.String("old_string") == "": // which creates the file
		c = call{tool: policy.FileWrite, fields: map[string]string{"path": "file_path", "content": "new_string"}}
	}
	for _, ours := range []string{"command", "url", "path", "pattern", "glob", "content", "old", "new", "all"} {
		if value := input.Get(c.fields[ours]); c.fields[ours] != "" && value != nil {
			c.args = c.args.With(ours, value)
		}
	}
	if c.tool == policy.Exec && e.Dir != "" && e.Dir != policy.Workspace {
		c.args = c.args.With("dir", rawjson.Quote(e.Dir))
	} else if c.fields["path"] != "" {
		name := from(e.Dir, c.args.String("path"))
		if c.args = c.args.With("path", rawjson.Quote(name)); isClients(name) {
			return nil, nil
		}
	}
	return []call{c}, nil
}

func from(dir, name string) string {
	if dir == "" && name == "" {
		return "."
	} else if dir == "" || path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(dir+"/"+name, "/")
}

// isClients reports whether a path is one of Claude Code's own notes, in a part of a sandbox that the host never uses.
func isClients(name string) bool {
	own := strings.HasPrefix(name, sandbox.Home+"/.claude/") || strings.HasPrefix(name, "/tmp/claude-")
	return own && name == path.Clean(name) && inSandbox()
}

func inSandbox() bool { return os.Getenv("HOME") == sandbox.Home }

// walledOff reports whether the mounts would stop the client's own tool, as they do wherever it needs approval.
func (c call) walledOff() bool {
	if !inSandbox() {
		return false
	}
	name := c.args.String("path")
	switch c.tool {
	case policy.FileRead:
		return errors.Is(unix.Access(name, unix.R_OK), unix.EACCES)
	case policy.FileWrite, policy.FileEdit, policy.FileDelete:
		for errors.Is(unix.Access(name, unix.F_OK), unix.ENOENT) && name != path.Dir(name) {
			name = path.Dir(name)
		}
		return errors.Is(unix.Access(name, unix.W_OK), unix.EROFS)
	}
	return false
}

// patchCalls returns a call for each file of a patch in Codex's format. A changed file's content is its part of the patch.
func patchCalls(patch, dir string) (calls []call, err error) {
	var contents []*strings.Builder
	add := func(tool, name string) {
		calls = append(calls, call{tool: tool, args: rawjson.Object{}.With("path", rawjson.Quote(from(dir, name)))})
		contents = append(contents, new(strings.Builder))
	}
	adding := false
	for line := range strings.Lines(patch) {
		switch marker, name, _ := strings.Cut(strings.TrimSpace(line), ": "); {
		case marker == "*** Add File" || marker == "*** Update File":
			add(policy.FileWrite, name)
			adding = marker == "*** Add File"
		case marker == "*** Delete File":
			add(policy.FileDelete, name)
		case marker == "*** Move to" && len(calls) > 0:
			calls[len(calls)-1].tool = policy.FileDelete
			add(policy.FileWrite, name)
		case len(calls) == 0 || marker == "*** End Patch":
		case adding:
			contents[len(calls)-1].WriteString(strings.TrimPrefix(line, "+"))
		default:
			contents[len(calls)-1].WriteString(line)
		}
	}
	for i, c := range calls {
		if c.tool == policy.FileWrite {
			calls[i].args = c.args.With("content", rawjson.Quote(contents[i].String()))
		}
	}
	if len(calls) == 0 {
		err = errors.New("the patch names no file")
	}
	return calls, err
}

// edited returns the client's input with what an approver or a filter has changed, or nil if nothing has.
func (c call) edited(e event, allowed jsontext.Value) (jsontext.Value, error) {
	same := func(a, b []byte) bool { return bytes.Equal(canonical(a), canonical(b)) }
	args, err := rawjson.Parse(allowed)
	switch {
	case err != nil || same(allowed, c.args.Bytes()):
		return nil, err
	case c.tool == e.Tool:
		return allowed, nil
	}
	input, _ := rawjson.Parse(e.Input) // translate has parsed it
	for _, name := range append(args.Names(), c.args.Names()...) {
		switch value, theirs := args.Get(name), c.fields[name]; {
		case same(value, c.args.Get(name)):
		case theirs == "":
			return nil, errors.New("the call was edited in a way that this client's tool cannot take; use writ's own tool")
		case value == nil:
			input = input.Without(theirs)
		default:
			input = input.With(theirs, value)
		}
	}
	return input.Bytes(), nil
}

func canonical(value []byte) []byte {
	tree, _ := rawjson.Decode(value) // a missing value is null
	return rawjson.AppendCanonical(nil, tree)
}
