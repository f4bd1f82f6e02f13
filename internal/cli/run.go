package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/run"
	"github.com/writ/writ/internal/sandbox"
)

func (a *app) runCommands() []*cobra.Command {
	return []*cobra.Command{a.runCommand(), a.retryCommand(), a.publishCommand(), a.doctorCommand(), a.hookCommand()}
}

func (a *app) runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run AGENT|WORKFLOW [-- COMMAND…]", GroupID: running,
		Short: "Run an agent or a workflow in the sandbox, under a new mandate",
		Long: "Run passes on the agent's standard output and exit status, and prints the receipt to standard error.\n" +
			"A command after -- runs in place of the agent's own, with the same grants.\n" +
			"With --server, the sandbox is on this machine, and the mandate and the doors are that node's.",
		Example: "  writ run helper --input 'Refund order 1042' --task T-17\n  writ run coder -- bash",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash == 1 && len(args) > 1 || dash < 0 && len(args) == 1 {
				return nil
			}
			return usagef("name one agent, and put any command after --")
		},
	}
	input := cmd.Flags().String("input", "", "the `text` that the agent gets as WRIT_INPUT")
	scene, walls := sceneFlags(cmd), sandboxFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		app := gate.Application{Launch: gate.Launch{Input: *input},
			Application: policy.Application{Agent: args[0], Basis: mandate.Basis{Ground: mandate.Command, Of: "run"}}}
		if len(args) > 1 {
			app.Launch.Command = args[1:]
		}
		if app.Scene, err = scene(); err != nil {
			return err
		}
		client, err := a.readyToRun(cmd.Context(), *walls)
		if err != nil {
			return err
		}
		if client.Remote != nil {
			return a.host(cmd.Context(), client, api.Hosting{Grant: api.Grant{Agent: app.Agent, Scene: app.Scene, Input: *input}, Command: app.Launch.Command}, *walls)
		}
		app.Actor = client.Actor
		return a.run(cmd.Context(), app)
	}
	return cmd
}

func (a *app) retryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry RUN", GroupID: running, Args: cobra.ExactArgs(1),
		Short:   "Run an ended run's agent again, under a new mandate",
		Long:    "Retry uses the same input, command and scene, under the current policy and on your authority.\nThe agent starts from the beginning.",
		Example: "  writ retry r-7c1e",
	}
	walls := sandboxFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := a.readyToRun(cmd.Context(), *walls)
		if err != nil {
			return err
		}
		if client.Remote != nil {
			return a.host(cmd.Context(), client, api.Hosting{Retry: args[0]}, *walls)
		}
		app, err := client.Service.Again(cmd.Context(), client.Actor, args[0])
		if err != nil {
			return err
		}
		return a.run(cmd.Context(), app)
	}
	return cmd
}

func sandboxFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("sandbox", "auto", "the `kind` of sandbox: auto, or none to run the agent without isolation")
}

func (a *app) readyToRun(ctx context.Context, walls string) (api.Client, error) {
	if walls != "auto" && walls != "none" {
		return api.Client{}, usagef("--sandbox takes auto or none, and not %q", walls)
	}
	client, err := a.ready(ctx)
	if err == nil && client.Remote == nil {
		a.node.Machine.Unwalled = walls == "none"
	}
	return client, err
}

// run accepts a mandate, runs its agent to the end, and prints the receipt.
func (a *app) run(ctx context.Context, app gate.Application) error {
	n := a.node
	a.warn(n.Gate.Policy().Config.Resolve(n.Vault))
	signals := catchSignals()
	defer signal.Stop(signals)
	if err := n.Gate.Start(ctx); err != nil {
		return err
	}
	accepted, err := n.Runner.Accept(ctx, app)
	if err != nil {
		return err
	}
	_, isWorkflow := n.Gate.Policy().Config.Workflows[app.Agent]
	quiet := isTerminal(a.stdout) && !isWorkflow // the agent may be drawing on it
	n.Gate.Listen(func(e ledger.Event) {
		if e.Type == ledger.ActionHeld && !quiet && n.Gate.Within(e.Run, accepted.Run()) {
			go a.noteHold(e)
		}
	})
	exit, err := n.Runner.Run(ctx, accepted, app.Launch, run.Streams{Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr, Signals: signals})
	if err != nil {
		return err
	}
	n.Gate.Settle(10 * time.Second) // its children are being killed, and the receipt should say so
	return a.conclude(ctx, accepted.Run(), exit)
}

// catchSignals returns the signals that are to be passed on to an agent.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader that leaves must not keep the run from being finished
	return signals
}

// plainTerminal undoes what a full-screen agent that was killed could not: colours, a hidden cursor, reports of the
// mouse, focus and keys, and the second screen. It ends below whatever is left, so that the receipt can be read.
const plainTerminal = "\x1b[m\x1b[?25h\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u\x1b[>4m\x1b[?1047l\x1b[999B\r\n"

// conclude prints a run's receipt, and passes on how its agent exited.
func (a *app) conclude(ctx context.Context, id string, exit sandbox.Exit) (err error) {
	if exit.Status == 128+int(syscall.SIGKILL) && isTerminal(a.stdout) {
		fmt.Fprint(a.stdout, plainTerminal)
	}
	if err = a.printReceipt(ctx, a.stderr, id); exit.Status != 0 {
		return exitStatus(exit.Status)
	} else if err == nil && exit.Limit != "" {
		return exitStatus(1)
	}
	return err
}
