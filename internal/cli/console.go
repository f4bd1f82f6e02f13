package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/node"
)

const defaultListen = "127.0.0.1:7400"

func (a *app) consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "console", GroupID: deciding, Args: cobra.NoArgs,
		Short:   "Print a one-time link that signs a browser in to the console",
		Long:    "The link works once, within an hour, at any `writ serve` on this store.\nIt signs you in as the store's admin, or under the name given with --as.\nWith an identity in the config there are no links: people sign in at the provider.",
		Example: "  writ console\n  writ console --as lee --url http://127.0.0.1:8080",
	}
	address := cmd.Flags().String("url", "", "the `URL` of writ serve; the default is the config's url, or http://"+defaultListen)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if a.remote() != "" {
			return usagef("a link is for whoever can open the store; leave out --server, or open %s in a browser", a.remote())
		}
		client, err := a.readyAsApplied(cmd.Context())
		if err != nil {
			return err
		}
		base := strings.TrimRight(cmp.Or(*address, a.node.Gate.Policy().Config.URL, "http://"+defaultListen), "/")
		if a.node.Gate.Policy().Config.Identity != nil {
			return usagef("the config has an identity, so people sign in at its provider; open %s", base)
		} else if !identity.Confidential(base) {
			return usagef("a link to %s would cross the network in clear; give --url an https:// address, or one on this machine", base)
		}
		var out struct {
			Link string `json:"link"`
		}
		if out.Link, err = a.node.ConsoleLink(cmd.Context(), base, client.Actor); err != nil {
			return err
		}
		return show(a, out, func() { a.printf("%s\n", out.Link) })
	}
	return cmd
}

// offerConsole prints the link that serve starts with. A store that cannot be written can still be served.
func (a *app) offerConsole(ctx context.Context, serving node.Serving) {
	if !a.node.Local(serving) {
		return
	}
	if link, err := a.node.ConsoleLink(ctx, serving.URL(), identity.Local()); err != nil {
		a.notef("warning: there is no link to the console: %v; `writ console` tries again", err)
	} else {
		a.notef("console: %s (works once, within an hour)", link)
	}
}
