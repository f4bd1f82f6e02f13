package tool

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sse"
)

// lastCalls is how long calls may go on once the client has closed its end.
const lastCalls = 10 * time.Second

// A pipe is one client on standard input and output.
type pipe struct {
	door    *Door
	current func(context.Context) (*gate.Run, error)
	session string
	// calls ends requests, and streams the standing streams among them.
	calls, streams context.Context
	working        sync.WaitGroup

	mu  sync.Mutex // guards out
	out io.Writer
}

// ServeStdio serves one client until its input or ctx ends. current gives the run
// for each message, so that an expired mandate can be followed by another.
func (d *Door) ServeStdio(ctx context.Context, in io.Reader, out io.Writer, current func(context.Context) (*gate.Run, error)) error {
	p := &pipe{door: d, current: current, out: out}
	var endCalls, endStreams context.CancelFunc
	p.calls, endCalls = context.WithCancel(ctx)
	p.streams, endStreams = context.WithCancel(p.calls)
	defer endCalls()
	lines, failed := make(chan []byte), make(chan error, 1)
	go func() { failed <- p.read(in, lines) }()
	var err error
	for open := true; open; {
		select {
		case line := <-lines:
			p.handle(line)
		case err = <-failed:
			open = false
		case <-ctx.Done():
			open = false
		}
	}
	endStreams()
	defer time.AfterFunc(lastCalls, endCalls).Stop()
	p.working.Wait()
	return err
}

func (p *pipe) read(in io.Reader, lines chan<- []byte) error {
	for reader := bufio.NewReaderSize(in, 64<<10); ; {
		line, err := sse.AppendLine(nil, reader)
		if errors.Is(err, rawjson.ErrTooLarge) {
			p.send(mcp.Response(nil, nil, &mcp.Error{Code: mcp.InvalidRequest, Message: err.Error()}))
			for errors.Is(err, rawjson.ErrTooLarge) && !bytes.HasSuffix(line, []byte("\n")) {
				line, err = sse.AppendLine(line[:0], reader)
			}
			continue
		}
		if len(bytes.TrimSpace(line)) > 0 {
			select {
			case lines <- line:
			case <-p.calls.Done():
				return nil
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (p *pipe) handle(line []byte) {
	x := &exchange{Door: p.door, out: p, session: p.session}
	var err error
	if x.Message, err = mcp.Parse(line); err != nil {
		p.send(mcp.Response(x.ID, nil, err))
		return
	}
	request := x.ID != nil && x.Method != ""
	switch x.run, err = p.current(p.calls); {
	case err != nil && request && x.Method == mcp.CallTool: // for the model to read
		body, _ := unwrap(action.Text(action.Refused, action.Refuse("mandate", "%v", err).Error()))
		p.send(mcp.Response(x.ID, body.With("resultType", rawjson.Quote("complete")).Bytes(), nil))
	case err != nil && request:
		p.send(mcp.Response(x.ID, nil, &mcp.Error{Code: mcp.Refused, Message: err.Error()}))
	case err != nil:
	case !request:
		x.note()
	case x.Method == "initialize":
		response, _ := x.respond(p.calls)
		if p.send(response); p.session == "" && x.session != "" {
			p.working.Go(func() { x.listenToAll(p.streams) })
		}
		p.session = x.session
	default:
		p.start(x)
	}
}

func (p *pipe) start(x *exchange) {
	ctx := p.calls
	if x.Method == mcp.Listen {
		ctx = p.streams
	}
	ctx, done := x.cancellable(ctx) // before the next line is read, which may cancel it
	p.working.Go(func() {
		defer done()
		if response, _ := x.respond(ctx); ctx.Err() == nil {
			p.send(response)
		}
	})
}

func (p *pipe) send(message []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if message != nil {
		_, _ = p.out.Write(append(sse.OneLine(message), '\n')) // a client that has gone closes its input too
	}
}
