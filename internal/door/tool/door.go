// Package tool is the tool door: MCP, over Streamable HTTP and stdio, in every
// version of [mcp.Versions]. /mcp offers all that a run is granted, and
// /mcp/SERVER one server under its own names.
//
// A plain call needs nothing but its token, so any node can serve it. Only a call
// that asks the agent for input, its cancellation, and streams of notifications
// belong to one node.
package tool

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/upstream"
)

// A Door serves tools, and is the gate's [gate.Toolbox]. Set its fields and
// register tools before it serves.
type Door struct {
	// Credential gets what a run presents to one of c's servers: for a tool with these settings, or with none for the rest.
	Credential func(ctx context.Context, run *gate.Run, c *config.Config, server string, tool config.ToolSettings) (upstream.Credential, error)
	// EndStreams ends the standing streams of notifications, so that a server can shut down without waiting for them.
	EndStreams func()

	gate     *gate.Gate
	pool     *upstream.Pool
	builtins map[string]func(*gate.Run) *gate.Call
	closing  chan struct{}

	inFlight      registry[callKey, *inFlight]
	questions     registry[runKey, chan mcp.Message]
	conversations registry[runKey, *peer]
	sessions      registry[string, *registry[string, *preferences]] // by run, then by session
	listeners     registry[*listener, bool]
}

// New returns the tool door of a gate.
func New(g *gate.Gate, pool *upstream.Pool) *Door {
	d := &Door{gate: g, pool: pool, builtins: map[string]func(*gate.Run) *gate.Call{}, closing: make(chan struct{})}
	d.EndStreams = sync.OnceFunc(func() { close(d.closing) })
	pool.Heard = d.announce
	g.Listen(d.followPolicy)
	return d
}

// Register says how to carry out one of writ's own tools. The door fills in the call's Tool and Args.
func (d *Door) Register(name string, prepare func(run *gate.Run) *gate.Call) {
	d.builtins[name] = prepare
}

// Prepare returns the call to a tool, by the name that agents see.
func (d *Door) Prepare(run *gate.Run, tool string, args []byte) *gate.Call {
	call := &gate.Call{}
	if prepare := d.builtins[tool]; prepare != nil {
		call = prepare(run)
	} else if t := d.gate.Policy().Tool(tool); t != nil && t.Server != "" {
		f := &forwarding{door: d, run: run}
		call.Ready, call.Do = f.ready, f.do
	}
	call.Tool, call.Args = tool, args
	return call
}

// link returns the way to a server for anything but a call to a tool.
func (d *Door) link(ctx context.Context, run *gate.Run, server string) (link upstream.Link, whose string, err error) {
	return d.linkFor(ctx, run, server, config.ToolSettings{})
}

// linkFor is the one place where a server's credential is taken.
func (d *Door) linkFor(ctx context.Context, run *gate.Run, server string, tool config.ToolSettings) (link upstream.Link, whose string, err error) {
	c := d.gate.Policy().Config // if this is newer than the decision's, the commit sends the call back
	cred, err := d.Credential(ctx, run, c, server, tool)
	if err == nil {
		link, err = d.pool.Link(c, server, cred)
	}
	return link, cred.Whose, err
}

// A forwarding is one call to a server's tool.
type forwarding struct {
	door *Door
	run  *gate.Run
	link upstream.Link
}

func (f *forwarding) ready(ctx context.Context, d *policy.Decision) (whose string, err error) {
	if f.link, whose, err = f.door.linkFor(ctx, f.run, d.Registered.Server, d.Registered.ToolSettings); err == nil {
		err = f.link.Check(ctx, d.Registered)
	}
	if errors.Is(err, upstream.ErrChanged) {
		return "", action.Refuse("registry", "%v", err)
	}
	return whose, err
}

func (f *forwarding) do(ctx context.Context, d gate.Dispatch) action.Result {
	t := d.Decision.Registered
	params := rawjson.Object{}.With("name", rawjson.Quote(t.Remote)).With("arguments", d.Args)
	r := upstream.Request{Method: mcp.CallTool, Params: params, Tool: t, Run: f.run.Run()}
	// A contract's reads and a script's calls share the context, and are not what the agent is waiting on.
	if p := peerOf(ctx); p != nil && d.Decision.Contract == "" && (p.tool == t.Name || p.tool == policy.ApprovalWait) {
		p.attach(&r, d.Decision.Action, t.Server)
	}
	return resultOf(ctx)(f.link.Call(ctx, r))
}

// errorKey is where a failed result keeps the server's JSON-RPC error while it passes the gate.
const errorKey = "writ/error"

// resultOf returns the function that turns a server's answer into a result.
func resultOf(ctx context.Context) func(rawjson.Object, error) action.Result {
	return func(result rawjson.Object, err error) action.Result {
		failure, answered := errors.AsType[*mcp.Error](err)
		switch lost := errors.Is(err, upstream.ErrLost); {
		case err == nil && result.True("isError"):
			return action.Result{Outcome: action.Failed, Body: result.Bytes()}
		case err == nil:
			return action.Result{Outcome: action.OK, Body: result.Bytes()}
		case answered:
			r := action.Text(action.Failed, fmt.Sprintf("error %d: %s", failure.Code, failure.Message))
			body, _ := rawjson.ParseReply(r.Body)
			r.Body, r.Note = body.With(errorKey, rawjson.Marshal(failure)).Bytes(), fmt.Sprintf("error %d", failure.Code)
			return r
		case lost && errors.Is(ctx.Err(), context.DeadlineExceeded):
			return noted(action.Unknown, "timed out", "the server did not answer in time; the tool's timeout is set in the config")
		case lost && ctx.Err() != nil:
			return noted(action.Cancelled, "cut short", err.Error())
		case lost:
			return noted(action.Unknown, "reply lost", err.Error())
		default:
			return noted(action.Failed, "not carried out", "not executed: "+err.Error())
		}
	}
}

func noted(outcome action.Outcome, note, text string) action.Result {
	r := action.Text(outcome, text)
	r.Note = note
	return r
}
