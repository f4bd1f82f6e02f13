// Package code is the tool that runs JavaScript. QuickJS runs in a child, since
// some of its built-ins cannot be interrupted, and that child in a sandbox with no
// workspace, home or door. Its only way out is to ask us for a tool, which passes the gate.
package code

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/workspace"
)

const (
	atOnce     = 8
	maxMessage = 16 << 20
)

var usual = sandbox.Limits{Time: 30 * time.Second, Memory: 256 << 20, Output: 16 << 20}

// A script is the first line that the child reads.
type script struct {
	Code   string   `json:"code"`
	Tools  []string `json:"tools"`
	Memory int64    `json:"memory"`
}

// A request is a line that the child writes: something to print, or a tool to call.
type request struct {
	Print     string         `json:"print,omitzero"`
	Tool      string         `json:"tool,omitzero"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
}

// A reply answers a call.
type reply struct {
	Answer jsontext.Value `json:"answer,omitzero"`
	Error  string         `json:"error,omitzero"`
	Notice string         `json:"notice,omitzero"`
}

// A Tool runs scripts.
type Tool struct {
	Gate *gate.Gate

	turns gate.Turns
}

// Prepare returns a call to the tool.
func (t *Tool) Prepare(run *gate.Run) *gate.Call {
	return &gate.Call{Do: func(ctx context.Context, d gate.Dispatch) action.Result {
		done, err := t.turns.Take(ctx, run, atOnce)
		if err != nil {
			return action.Text(action.Failed, "cancelled before it started")
		}
		defer done()
		args, _ := rawjson.Parse(d.Args) // they have passed the schema
		result, err := t.run(ctx, run, args.String("code"))
		if err != nil {
			return action.Text(action.Failed, "the script was not started: "+err.Error())
		}
		return result
	}}
}

func (t *Tool) run(ctx context.Context, run *gate.Run, code string) (action.Result, error) {
	self, err := os.Executable()
	if err != nil {
		return action.Result{}, err
	}
	childIn, replies := io.Pipe()
	requests, childOut := io.Pipe()
	defer childIn.Close()
	spec := sandbox.Spec{Stdin: childIn, Stdout: childOut, Walls: sandbox.Walls{Limits: launch.CommandLimits(run.Judge().Grants(), usual),
		Mounts: append(sandbox.Libraries(), sandbox.Mount{Kind: sandbox.ReadOnly, Source: workspace.Real(self), Target: "/writ"})}}
	program := sandbox.Program{Argv: []string{"/writ", entryFlag}, Dir: "/"}
	box, err := sandbox.Open(spec)
	if errors.Is(err, sandbox.ErrUnavailable) { // the interpreter, which has no I/O, is then the only boundary
		spec.None, program.Argv[0] = true, self
		box, err = sandbox.Open(spec)
	}
	if err != nil {
		return action.Result{}, err
	}
	s := script{Code: code, Memory: spec.Limits.Memory}
	for _, tool := range run.Judge().Tools() {
		if tool.Name != policy.CodeRun {
			s.Tools = append(s.Tools, tool.Name)
		}
	}
	// A call in flight has the script's time too. It must end first, since the box waits for its output to be read.
	calls, cancel := context.WithTimeout(ctx, spec.Limits.Time)
	defer cancel()
	ended := make(chan sandbox.Exit, 1)
	go func() {
		exit := box.Run(ctx, program)
		cancel()
		_, _ = childOut.Close(), childIn.Close()
		ended <- exit
	}()
	out := launch.NewTranscript(launch.CommandOutput)
	t.converse(calls, run, s, requests, replies, out)
	_ = requests.Close()
	exit := <-ended
	if exit.Status == statusOutOfMemory {
		exit.Limit = "memory"
	}
	return out.Result(ctx, exit, !spec.None), nil
}

// converse serves the child until it stops writing.
func (t *Tool) converse(ctx context.Context, run *gate.Run, s script, requests io.Reader, replies, out io.Writer) {
	fmt.Fprintf(replies, "%s\n", rawjson.Marshal(s))
	lines := bufio.NewScanner(requests)
	for lines.Buffer(nil, maxMessage); lines.Scan(); {
		var r request
		if json.Unmarshal(lines.Bytes(), &r, jsontext.AllowInvalidUTF8(true)) != nil {
			return
		} else if r.Arguments == nil {
			fmt.Fprintln(out, r.Print)
		} else {
			fmt.Fprintf(replies, "%s\n", rawjson.Marshal(t.call(ctx, run, r)))
		}
	}
}

func (t *Tool) call(ctx context.Context, run *gate.Run, r request) reply {
	if r.Tool == policy.CodeRun {
		return reply{Error: "a script cannot start another"}
	}
	result, err := t.Gate.CallTool(ctx, run, r.Tool, r.Arguments)
	switch {
	case err != nil:
		return reply{Error: err.Error()}
	case result.Outcome != action.OK:
		return reply{Error: cmp.Or(action.TextOf(result.Body)+result.Notice, string(result.Outcome))}
	}
	return reply{Answer: action.Answer(result.Body), Notice: result.Notice}
}
