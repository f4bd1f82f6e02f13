package cli

import (
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
)

func (a *app) serveCommands() []*cobra.Command {
	var listen string
	serve := &cobra.Command{
		Use: "serve", GroupID: running, Args: cobra.NoArgs,
		Short: "Serve the doors to agents that run elsewhere",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.remote() != "" {
				return usagef("serve runs a node here; leave out --server")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			if _, err := a.readyAsApplied(ctx); err != nil {
				return err
			}
			a.warn(a.node.Gate.Policy().Config.Resolve(a.node.Vault))
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
			if err != nil {
				return err
			}
			a.notef("listening on http://%s", listener.Addr())
			return a.node.Serve(ctx, listener)
		},
	}
	serve.Flags().StringVar(&listen, "listen", "127.0.0.1:7400", "the `address` to listen on")

	grant := &cobra.Command{
		Use: "grant AGENT", GroupID: running, Args: cobra.ExactArgs(1),
		Short:   "Accept a mandate for an agent that runs elsewhere, and print its token",
		Long:    "Grant prints the run's id and token as JSON. The agent presents the token to `writ serve`.\nwrit does not sandbox such an agent, so its receipt says \"not isolated\".",
		Example: "  writ grant helper --scene channel=support",
	}
	scene := sceneFlags(grant)
	grant.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request := api.Grant{Agent: args[0]}
		if request.Scene, err = scene(); err != nil {
			return err
		}
		client, err := a.ready(cmd.Context())
		if err != nil {
			return err
		}
		granted, err := api.StartRun.Call(cmd.Context(), client, request)
		if err != nil {
			return err
		}
		return printJSON(a, granted)
	}
	return []*cobra.Command{serve, grant}
}
