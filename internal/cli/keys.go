package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
)

func (a *app) keysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "keys", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "List, create and revoke service keys",
		Long:    "A service key starts runs of one agent through the API, on its owner's authority, and reaches only those runs.",
		Example: "  writ keys",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var paging api.Paging
			keys, err := collect(cmd, a, api.Keys, &paging, &paging, 0)
			if err != nil {
				return err
			}
			return printTable(a, keys, "There are no service keys.", "KEY AGENT OWNER STATE CREATED NOTE", func(k *account.Key) []string {
				return []string{k.ID, k.Agent, k.Owner, k.State(), clock(k.Created), k.Note}
			})
		},
	}
	cmd.AddCommand(a.createKeyCommand(), &cobra.Command{
		Use: "revoke KEY", Args: cobra.ExactArgs(1),
		Short:   "Revoke a service key, and end the runs that it started",
		Example: "  writ keys revoke k-7c1e",
		RunE: func(cmd *cobra.Command, args []string) error {
			k, err := call(cmd, a, api.RevokeKey, api.ID{ID: args[0]})
			if err != nil {
				return err
			}
			return show(a, k, func() { a.printf("revoked %s\n", k.ID) })
		},
	})
	return cmd
}

func (a *app) createKeyCommand() *cobra.Command {
	var request api.KeyRequest
	cmd := &cobra.Command{
		Use: "create AGENT --owner NAME", Args: cobra.ExactArgs(1),
		Short:   "Make a service key, and print its token this once",
		Example: "  writ keys create triage --owner dana@example.com --expires 90d --note 'ticket webhook'",
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Owner, "owner", "", "the `name` of the person on whose authority its runs act")
	flags.StringVar(&request.Tenant, "tenant", "", "confine it to this `tenant`")
	flags.StringVar(&request.Note, "note", "", "the `text` that says what it is for")
	expires := flags.String("expires", "", "how long it works, as a `duration` such as 90d (default for ever)")
	_ = cmd.MarkFlagRequired("owner") // the flag exists
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if request.Agent = args[0]; *expires != "" {
			var lifetime config.Duration
			if err := lifetime.UnmarshalText([]byte(*expires)); err != nil {
				return usagef("--expires: %v", err)
			}
			request.Expires = time.Now().Add(lifetime.Time())
		}
		a.toolsOnly = true
		client, err := a.ready(cmd.Context())
		if err != nil {
			return err
		}
		key, err := api.CreateKey.Call(cmd.Context(), client, request)
		if err != nil {
			return err
		}
		return show(a, key, func() {
			a.notef("%s starts %s for %s; its token is shown only now", key.ID, key.Agent, key.Owner)
			a.printf("%s\n", key.Token)
		})
	}
	return cmd
}
