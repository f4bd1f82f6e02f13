package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/sse"
	"github.com/writ/writ/internal/store"
)

func (a *app) mcpCommands() []*cobra.Command {
	serve := &cobra.Command{
		Use: "mcp AGENT", GroupID: running, Args: cobra.ExactArgs(1),
		Short: "Serve an agent's tools to an MCP client, on standard input and output",
		Long: "Put this command in a client's mcp.json; `writ init` prints the entry. It accepts a new mandate when one\n" +
			"expires, and never after a stop. writ does not sandbox the client, so the receipt says \"not isolated\".",
		Example: "  writ mcp coder --config /home/dana/shop/writ.yaml",
	}
	scene := sceneFlags(serve)
	serve.RunE = func(cmd *cobra.Command, args []string) (err error) {
		application := policy.Application{Agent: args[0], Basis: mandate.Basis{Ground: mandate.Command, Of: "mcp"}}
		if application.Scene, err = scene(); err != nil {
			return err
		} else if a.remote() != "" {
			return usagef("mcp runs a node here; leave out --server, or point the client at that server's /mcp")
		}
		return a.serveMCP(cmd.Context(), application)
	}
	call := &cobra.Command{
		Use: "call TOOL [JSON]", GroupID: insideRun, Args: cobra.RangeArgs(1, 2),
		Short: "Call a tool through the run's door, and print its result",
		Long: "Call uses WRIT_URL and WRIT_TOKEN, which a run has. With - for JSON, it reads the arguments from standard input.\n" +
			"A refusal or a failure goes to standard error, with exit status 1. With --json, it prints the whole MCP result.",
		Example: `  writ call shop_find '{"order": 1042}'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.callTool(cmd.Context(), args[0], append(args, "{}")[1])
		},
	}
	return []*cobra.Command{serve, call}
}

func (a *app) serveMCP(ctx context.Context, application policy.Application) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	a.toolsOnly = true
	client, err := a.ready(ctx)
	if err != nil {
		return err
	}
	application.Actor = client.Actor
	m := &mandates{gate: a.node.Gate, application: gate.Application{Application: application, Bound: true}}
	if err := m.gate.Start(ctx); err != nil {
		return err
	}
	if _, err := m.current(ctx); err != nil {
		return err
	}
	a.notef("serving %s as run %s", application.Agent, m.run.Run())
	err = a.node.Tools.ServeStdio(ctx, a.stdin, a.stdout, m.current)
	return cmp.Or(err, m.gate.Finish(context.WithoutCancel(ctx), m.run.Run(), store.Succeeded, ""))
}

// mandates gives a client that outlives one mandate the next.
type mandates struct {
	gate        *gate.Gate
	application gate.Application
	run         *gate.Run
}

func (m *mandates) current(ctx context.Context) (*gate.Run, error) {
	if m.run != nil {
		if m.run.Context().Err() == nil && time.Now().Before(m.run.Expires()) {
			return m.run, nil
		}
		if err := m.gate.Finish(ctx, m.run.Run(), store.Expired, "its mandate expired"); err != nil {
			return nil, err
		}
		// A run is lost when its machine sleeps. After any other end, the gate refuses its calls, on the record.
		if row, err := m.gate.Store.Read(ctx).Run(m.run.Run()); err != nil || row.Status != store.Expired && row.Status != store.Lost {
			return m.run, err
		}
	}
	next, err := m.gate.Accept(ctx, m.application)
	if err == nil {
		m.run = next
	}
	return next, err
}

func (a *app) callTool(ctx context.Context, tool, arguments string) error {
	address, token := os.Getenv("WRIT_URL"), os.Getenv("WRIT_TOKEN")
	if address == "" || token == "" {
		return usagef("call needs WRIT_URL and WRIT_TOKEN; run it under `writ run`, or set them from `writ serve` and `writ grant`")
	}
	if arguments == "-" {
		text, err := rawjson.ReadAll(a.stdin, -1)
		if arguments = string(text); err != nil {
			return err
		}
	}
	args, err := jsonObject("the arguments", arguments)
	if err != nil {
		return err
	}
	params := rawjson.Object{}.With("name", rawjson.Quote(tool)).With("arguments", args)
	reply, err := postMCP(ctx, strings.TrimSuffix(address, "/")+"/mcp", token, mcp.Request([]byte("1"), mcp.CallTool, params.Bytes()))
	if err != nil {
		return err
	} else if reply.Error != nil {
		return reply.Error
	}
	result, err := rawjson.ParseReply(reply.Result)
	text := cmp.Or(action.TextOf(reply.Result), string(result.Get("structuredContent")))
	switch {
	case err != nil:
		return err
	case a.json:
		fmt.Fprintf(a.stdout, "%s\n", sse.OneLine(reply.Result))
	case result.True("isError"):
		a.notef("%s", text)
	case isTerminal(a.stdout):
		a.printf("%s\n", strings.TrimSuffix(text, "\n"))
	default:
		fmt.Fprintln(a.stdout, strings.TrimSuffix(text, "\n"))
	}
	if result.True("isError") {
		return exitStatus(1)
	}
	return nil
}

// postMCP sends one request to the tool door, and returns its response.
func postMCP(ctx context.Context, address, token string, request []byte) (m mcp.Message, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(request))
	if err != nil {
		return m, usagef("WRIT_URL is not a URL")
	}
	req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}, "Accept": {"application/json, " + sse.ContentType}}
	resp, err := new(http.Transport).RoundTrip(req) // the proxy in a run's environment is for the web
	if err != nil {
		return m, fmt.Errorf("no answer from WRIT_URL: %w", err)
	}
	defer resp.Body.Close()
	if !sse.Is(resp.Header) {
		var body bytes.Buffer
		if _, err = body.ReadFrom(resp.Body); err == nil {
			m, err = mcp.ParseReply(body.Bytes())
		}
		if err != nil {
			return m, fmt.Errorf("WRIT_URL answered HTTP %d, and not as writ does: %w", resp.StatusCode, err)
		}
		return m, nil
	}
	for events := sse.NewReader(resp.Body); ; {
		event, err := events.Next()
		if err != nil {
			return m, errors.Join(errors.New("the reply was cut off, so the call may or may not have run"), err)
		}
		if m, err = mcp.ParseReply(event.Data); err == nil && m.Method == "" {
			return m, nil
		}
	}
}
