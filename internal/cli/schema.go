package cli

import (
	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema [contract|test]", GroupID: settingUp, ValidArgs: []string{"contract", "test"},
		Args:    cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		Short:   "Print the JSON Schema of writ.yaml, a contract or a test file, for an editor",
		Example: "  writ schema > writ.schema.json   # then start writ.yaml with\n  # yaml-language-server: $schema=writ.schema.json",
		RunE: func(_ *cobra.Command, args []string) error {
			schema := config.Schema[config.Config]
			if len(args) > 0 {
				schema = map[string]func() ([]byte, error){"contract": config.Schema[config.Contract], "test": config.Schema[api.TestFile]}[args[0]]
			}
			text, err := schema()
			if err == nil {
				_, err = a.stdout.Write(text)
			}
			return err
		},
	}
}
