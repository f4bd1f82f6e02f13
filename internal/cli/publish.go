package cli

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
)

func (a *app) publishCommand() *cobra.Command {
	var in api.Publication
	cmd := &cobra.Command{
		Use: "publish TOPIC [TEXT]", GroupID: running, Args: cobra.RangeArgs(1, 2),
		Short:   "Send a message to the live runs that subscribe to a topic",
		Long:    "Without TEXT, publish reads standard input. A message grants nothing, and starts no run.",
		Example: "  writ publish tickets 'T-17 was reopened'\n  writ publish tickets --untrusted <mail.txt",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Topic, in.Text = args[0], strings.Join(args[1:], "")
			if len(args) == 1 {
				text, err := io.ReadAll(io.LimitReader(asText(a.stdin), 1<<20))
				if in.Text = string(text); err != nil {
					return err
				}
			}
			published, err := call(cmd, a, api.Publish, in)
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(a, published)
			case len(published.Runs) == 0:
				a.notef("published, but no live run that you can see subscribes to %s, and a later run will not get it", in.Topic)
			default:
				a.notef("published to %s", display.Count(len(published.Runs), "run"))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&in.Tenant, "tenant", "", "reach only the runs of this `tenant`")
	cmd.Flags().BoolVar(&in.Untrusted, "untrusted", false, "the text comes from outside: label the runs that read it untrusted")
	return cmd
}
