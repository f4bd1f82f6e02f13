package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/door/hook"
	"github.com/writ/writ/internal/rawjson"
)

func (a *app) hookCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "hook", GroupID: insideRun, Args: cobra.NoArgs,
		Short: "Judge a tool of Claude Code's or Codex's own, as their PreToolUse hook",
		Long: "Hook reads the client's event on standard input, and asks the run's door with WRIT_URL and WRIT_TOKEN.\n" +
			"As a PostToolUse or PostToolUseFailure hook, it reports how the tool ended.\n" +
			"Any failure blocks the tool, with exit status 2.",
		Example: "  writ hook < event.json   # writ run sets this up for claude and codex",
	}
	timeout := cmd.Flags().Duration("timeout", 9*time.Minute, "how long to wait; keep it below the client's own timeout, after which the tool would run")
	own := cmd.Flags().String("own", "writ", "the `name` under which the client knows writ's MCP server")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		blocked := func(why error) error { return usagef("blocked, since writ's hook failed: %v", why) }
		// Reading the input cannot be interrupted.
		reading := context.AfterFunc(ctx, func() {
			a.notef("writ: %v", blocked(ctx.Err()))
			os.Exit(2)
		})
		input, err := rawjson.ReadAll(a.stdin, -1)
		var answer []byte
		if reading(); err == nil {
			answer, err = hook.Hook{URL: os.Getenv("WRIT_URL"), Token: os.Getenv("WRIT_TOKEN"), Own: *own}.Answer(ctx, input)
		}
		if err == nil && answer != nil {
			_, err = fmt.Fprintf(a.stdout, "%s\n", answer)
		}
		if err != nil {
			return blocked(err)
		}
		return nil
	}
	return cmd
}
