package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
)

func (a *app) evidenceCommand() *cobra.Command {
	var query api.PackQuery
	var dir string
	cmd := &cobra.Command{
		Use: "evidence [AGENT]", GroupID: proving, Args: cobra.MaximumNArgs(1),
		Short: "Write a release pack: a readable page and a verifiable bundle",
		Long: "The pack shows tools and credentials, contracts, a replay of approvals and hooks, isolation and limit checks,\n" +
			"one whole chain to a business receipt, and drills that really ran. What is missing is shown as missing.",
		Example: "  writ evidence payer -o release",
		RunE: func(cmd *cobra.Command, args []string) error {
			query.Agent = strings.Join(args, "")
			release, err := call(cmd, a, api.Evidence, query)
			if err == nil {
				err = os.MkdirAll(dir, 0o700)
			}
			for name, content := range release.Files {
				if err == nil && slices.Contains([]string{"index.html", "bundle.jsonl"}, name) {
					err = os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
				}
			}
			if err != nil {
				return err
			}
			return show(a, release.Pack, func() {
				for _, part := range release.Pack.Parts {
					state := "complete"
					if len(part.Missing) > 0 {
						state = "MISSING"
					}
					a.printf("%-9s%s\n", state, part.Title)
					for _, missing := range part.Missing {
						a.printf("           %s\n", display.Line(missing))
					}
				}
				a.printf("wrote %s and bundle.jsonl\n", filepath.Join(dir, "index.html"))
			})
		},
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "evidence", "the `folder` to write to")
	cmd.Flags().IntVar(&query.Runs, "runs", 0, "draw on this many of the latest runs (default 200)")
	return cmd
}
