// Package file is the file tools. The policy judges a resolved path, and each
// tool then opens that very path without following a link.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/workspace"
)

const (
	// maxFile is the largest file that is read whole, and so the largest that can be edited or put back.
	maxFile = 8 << 20
	// maxAnswer is about the most text that one call gives.
	maxAnswer = 128 << 10
)

// Tools carries out the file tools.
type Tools struct {
	Machine *launch.Machine
	Vault   *secret.Vault

	// changing is held over a change, so that two edits of one file both count.
	changing sync.Mutex
	changed  gate.PerRun[*sync.Map]
}

// arguments are those of all the tools.
type arguments struct {
	Content string  `json:"content"`
	Pattern string  `json:"pattern"`
	Glob    string  `json:"glob"`
	Old     string  `json:"old"`
	New     string  `json:"new"`
	All     bool    `json:"all"`
	Offset  float64 `json:"offset"`
	Limit   float64 `json:"limit"`
}

// A job is one call to a file tool.
type job struct {
	*Tools
	arguments
	run  *gate.Run
	view *workspace.View
	// path is the one that was judged.
	path string
}

// Register hands each tool to the door.
func (t *Tools) Register(register func(string, func(*gate.Run) *gate.Call)) {
	for name, do := range map[string]func(*job, context.Context) (action.Result, error){
		policy.FileRead: (*job).read, policy.FileList: (*job).list, policy.FileSearch: (*job).search,
	} {
		register(name, func(run *gate.Run) *gate.Call { return t.call(run, do) })
	}
	for name, plan := range map[string]planner{policy.FileWrite: (*job).write, policy.FileEdit: (*job).edit, policy.FileDelete: (*job).delete} {
		register(name, func(run *gate.Run) *gate.Call {
			call := t.call(run, func(j *job, _ context.Context) (action.Result, error) { return j.change(plan) })
			call.Preview = func(_ context.Context, d *policy.Decision) (gate.Preview, error) { return t.job(run, d).preview(plan) }
			return call
		})
	}
	register(policy.FileUndo, func(run *gate.Run) *gate.Call {
		return &gate.Call{Do: func(_ context.Context, d gate.Dispatch) action.Result { return t.job(run, d.Decision).restore(d.Args) }}
	})
}

func (t *Tools) view(run *gate.Run) *workspace.View {
	return t.Machine.ViewOf(run.Lineage()[0].Policy.Config, run.Judge())
}

func (t *Tools) job(run *gate.Run, d *policy.Decision) *job {
	j := &job{Tools: t, run: run, view: t.view(run), path: d.Object}
	_ = json.Unmarshal(d.Args, &j.arguments, jsontext.AllowInvalidUTF8(true)) // they have passed the schema
	return j
}

func (t *Tools) call(run *gate.Run, do func(*job, context.Context) (action.Result, error)) *gate.Call {
	return &gate.Call{
		Action: action.Action{Resolve: workspace.Resolver(func() *workspace.View { return t.view(run) })},
		// The policy cannot know where a repository has moved its hooks.
		Ready: func(_ context.Context, d *policy.Decision) (string, error) {
			if d.Tool != policy.FileWrite && d.Tool != policy.FileEdit && d.Tool != policy.FileDelete {
				return "", nil
			}
			return "", t.view(run).Unwritable(d.Object)
		},
		Do: func(ctx context.Context, d gate.Dispatch) action.Result {
			j := t.job(run, d.Decision)
			result, err := do(j, ctx)
			if err != nil {
				return j.failure(err)
			}
			return result
		},
	}
}

// failure words an error with the agent's own name for the path.
func (j *job) failure(err error) action.Result {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if errors.Is(err, syscall.ELOOP) {
		err = errors.New("it has become a link since it was judged; call again")
	}
	return action.Text(action.Failed, fmt.Sprintf("%s: %v", j.path, err))
}

func (t *Tools) changes(run *gate.Run) *sync.Map {
	return t.changed.Of(run, func() *sync.Map { return new(sync.Map) })
}

// Changed returns what a tool last did to a path in a run.
func (t *Tools) Changed(run *gate.Run, path string) workspace.Recorded {
	stored, _ := t.changes(run).Load(path)
	last, _ := stored.(workspace.Recorded)
	return last
}
