// Package exec is the tool that runs a command, each in a fresh sandbox that
// holds no token and shows the workspace as the file rules do.
package exec

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/launch"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sandbox"
	"github.com/writ/writ/internal/workspace"
)

// atOnce is how many commands of one run may run together, since each has limits of its own.
const atOnce = 8

var usual = sandbox.Limits{Time: 10 * time.Minute, Output: 16 << 20}

// A Tool runs commands.
type Tool struct {
	Machine *launch.Machine
	// Web is the proxy for the commands of an agent that has hosts.
	Web http.Handler

	turns gate.Turns
}

// Prepare returns a call to the tool.
func (t *Tool) Prepare(run *gate.Run) *gate.Call {
	view := func() *workspace.View { return t.Machine.ViewOf(run.Lineage()[0].Policy.Config, run.Judge()) }
	return &gate.Call{
		Action: action.Action{Resolve: workspace.Resolver(view)},
		Do: func(ctx context.Context, d gate.Dispatch) action.Result {
			done, err := t.turns.Take(ctx, run, atOnce)
			if err != nil {
				return action.Text(action.Failed, "cancelled before it started")
			}
			defer done()
			return t.run(ctx, run, view(), d)
		},
	}
}

func (t *Tool) run(ctx context.Context, run *gate.Run, view *workspace.View, d gate.Dispatch) action.Result {
	cell, err := t.cell(run, view, d)
	if err != nil {
		return notStarted(err)
	}
	out := launch.NewTranscript(launch.CommandOutput)
	cell.Stdout, cell.Stderr = out, out
	var tidy func()
	cell.Extra, tidy = view.Redirected(d.Decision.Redirects(config.Read), d.Decision.Redirects(config.Write), cell.Access)
	defer tidy()
	p, err := t.Machine.Confine(cell)
	if err != nil {
		return notStarted(err)
	}
	return out.Result(ctx, p.Run(ctx), p.Setup.Isolated)
}

func notStarted(err error) action.Result {
	result := action.Text(action.Failed, "the command was not started: "+err.Error())
	result.Note = "not started"
	return result
}

// cell returns a command and all that confines it.
func (t *Tool) cell(run *gate.Run, view *workspace.View, d gate.Dispatch) (launch.Cell, error) {
	args, _ := rawjson.Parse(d.Args) // they have passed the schema
	cell := launch.Cell{
		View:        view,
		Access:      run.Judge().Access(d.Decision),
		Limits:      launch.CommandLimits(view.Grants, usual),
		TrustedPath: d.Decision.Verdict != action.Allow || slices.ContainsFunc(view.Grants, namesPrograms),
		// A home is shared only by commands of one risk. Otherwise the agent, or a command
		// that needs no approval, could leave a .gitconfig that makes another run something else.
		Owner: []string{run.Agent() + ".exec", string(d.Decision.Risk), run.Person(), run.Scene("tenant")},
	}
	cell.Argv = []string{"bash", "--noprofile", "--norc", "-c", "--", args.String("command")}
	if len(view.Grants[0].Hosts) > 0 {
		cell.Web, cell.Token = t.Web, run.Token().Reveal()
	}
	dir, err := view.Resolve(cmp.Or(args.String("dir"), "."))
	if err != nil {
		return cell, err
	}
	cell.Adapt = func(s *launch.Setup) (err error) {
		if s.Dir = dir; !s.Isolated {
			s.Dir, err = view.Host(dir)
		}
		s.Env["PWD"] = s.Dir
		return err
	}
	cell.Env, err = launch.Variables(view.Config, run.Agent())
	return cell, err
}

// namesPrograms reports whether an entry grants a program by name. A file of
// the agent's must not stand in for that, nor for one that a person has approved.
func namesPrograms(g config.Grants) bool {
	return slices.ContainsFunc(g.Exec, func(e config.ExecEntry) bool { return e.Command != "*" && e.Mode != config.Deny })
}
