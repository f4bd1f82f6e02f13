package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/setup"
)

func (a *app) initCommands() []*cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use: "init", GroupID: settingUp, Args: cobra.NoArgs,
		Short: "Write a first config from what you already use",
		Long: "Init writes a writ.yaml with a model for each provider's key in the environment, and the servers of a client's\n" +
			"mcp.json. It starts each server once, to suggest a risk for each tool. It changes none of your files, and\n" +
			"moves secrets that were written inline to owner-only files in the state folder.",
		Example: "  writ init\n  writ init --from ~/.cursor/mcp.json",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.initialise(cmd.Context(), from) },
	}
	cmd.Flags().StringVar(&from, "from", "", "the mcp.json `file` of Claude, Cursor or VS Code (default the one in this folder, if any)")
	return []*cobra.Command{cmd}
}

// initialised is what init prints with --json.
type initialised struct {
	Config  string         `json:"config"`
	Servers []string       `json:"servers"`
	Notes   []string       `json:"notes"`
	Entry   jsontext.Value `json:"entry"`
}

func (a *app) initialise(ctx context.Context, from string) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if exists(a.configFile()) {
		return usagef("%s exists already; edit it, or name another file with --config", a.configFile())
	}
	options, err := a.storeOptions()
	writ, pathErr := os.Executable()
	if err = cmp.Or(err, pathErr); err != nil {
		return err
	}
	draft, source := setup.New(a.configFile(), options.Dir), cmp.Or(from, setup.Find("."))
	if source != "" {
		if err := draft.Import(source); err != nil {
			return usagef("%v", err)
		}
	}
	// A file that the user did not name may have come with a repository, and its servers run outside any sandbox.
	names := strings.Join(draft.Servers(), ", ")
	if from != "" || names != "" && a.interactive() && a.confirm(fmt.Sprintf("Start the servers of %s (%s), to suggest risks?", source, names)) {
		err = draft.Survey(ctx)
	} else if names != "" {
		draft.Notes = append(draft.Notes, fmt.Sprintf("the servers of %s were not started, so all their tools ask first; name it with --from to have risks suggested", source))
	}
	if err != nil {
		return err
	}
	if err := draft.Write(); err != nil {
		return err
	}
	return show(a, initialised{config.RealPath(a.configFile()), draft.Servers(), draft.Notes, draft.Entry(writ)}, func() {
		a.printf("wrote %s, with %s; read it before you run anything\n", a.configFile(), display.Count(len(draft.Servers()), "server"))
		for _, note := range draft.Notes {
			a.printf("  note: %s\n", note)
		}
		if program, installed := draft.Program(); installed {
			a.printf("\nTo run %s in the sandbox, with no keys:\n\n  writ run %s\n", program, setup.Agent)
		} else {
			a.printf("\n%s is not on the PATH. Install it, or put your own agent's command in the file. Then:\n\n  writ run %s\n", program, setup.Agent)
		}
		a.printf("\nTo govern only the tools of a client that you start yourself, replace its servers with this:\n\n%s\n", draft.Entry(writ))
	})
}
