// Package cli is writ's commands: flags in, text out, over the operations of
// package api, whether on this machine's store or a remote node.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
)

// version is set by the release build.
var version string

// Version returns writ's version.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(version, "devel")
}

// The groups of commands in the help.
const (
	settingUp = "Setting up"
	running   = "Running"
	insideRun = "Inside a run"
	deciding  = "Deciding"
	stopping  = "Stopping"
	proving   = "Proving"
	improving = "Improving"
)

// An exitStatus ends writ with that status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usagef returns an error of wrong usage, which ends writ with status 2.
func usagef(format string, args ...any) error {
	return &api.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

// Main runs one command, and returns the exit status: 0 done, 1 refused or failed, 2 wrong usage or config.
func Main(args []string) int {
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	root := a.root()
	root.SetArgs(args)
	understood := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(context.Background())
	if a.node != nil {
		err = cmp.Or(err, a.node.Close())
	}
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	message := err.Error()
	if a.node != nil {
		message = a.node.Vault.Redact(message)
	}
	fmt.Fprintln(a.stderr, "writ:", display.Block(message))
	if !understood {
		fmt.Fprintf(a.stderr, "Run `%s --help` for usage.\n", cmd.CommandPath())
	}
	if !understood || api.Status(err) == http.StatusBadRequest {
		return 2
	}
	return 1
}

// Commands returns the command tree, for the reference that is generated from it.
func Commands() *cobra.Command { return new(app).root() }

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "writ",
		Short: "Govern AI agents at run time",
		Long: "writ stands between an AI agent and everything it can affect. The agent holds no keys and has no\n" +
			"network. It asks; writ decides, acts for it, and keeps the proof.",
		Example: "  writ init          # write a writ.yaml from what you already use\n" +
			"  writ run coder     # run an agent under it, and get a receipt\n" +
			"  writ approvals     # see what waits for you",
		Version: Version(), SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.configPath, "config", "", "the config `file` (WRIT_CONFIG; default ./writ.yaml)")
	flags.StringVar(&a.stateDir, "state", "", "the state `folder` (WRIT_STATE; default one for each config, in your state folder)")
	flags.StringVar(&a.database, "database", "", "a PostgreSQL `URL`, in place of SQLite (WRIT_DATABASE)")
	flags.StringVar(&a.keyFile, "key", "", "the store's key `file` (WRIT_KEY; default in the state folder)")
	flags.StringVar(&a.server, "server", "", "act through the node at this `URL` (WRIT_SERVER)")
	flags.StringVar(&a.as, "as", "", "act under this `name`, which the ledger marks as asserted")
	flags.BoolVar(&a.json, "json", false, "print JSON, and lists as JSON Lines")
	for _, title := range []string{settingUp, running, insideRun, deciding, stopping, proving, improving} {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	}
	for _, commands := range []func() []*cobra.Command{
		a.initCommands, a.accountCommands, a.policyCommands, a.toolCommands, a.runCommands, a.serveCommands, a.mcpCommands,
		a.approvalCommands, a.stopCommands, a.auditCommands, a.explainCommands, a.improveCommands,
	} {
		root.AddCommand(commands()...)
	}
	root.SetHelpCommandGroupID(settingUp)
	root.SetCompletionCommandGroupID(settingUp)
	a.finish(root)
	return root
}

// finish gives every command below parent its completions, and plain words for a wrong number of arguments.
func (a *app) finish(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error {
				err := check(cmd, args)
				if err != nil && strings.Contains(err.Error(), "arg(s)") {
					return usagef("the usage is `%s`, as in:\n%s", strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.Example)
				}
				return err
			}
		}
		a.complete(cmd)
		a.finish(cmd)
	}
}
