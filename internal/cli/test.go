package cli

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
)

const sampleTests = `tests:
  - {agent: helper, tool: file_read, arguments: {path: .env}, expect: deny}
  - {agent: helper, tool: file_write, arguments: {path: reports/a.md, content: x}, expect: allow}
  - {agent: helper, tool: shop_refund, arguments: {amount: 250}, expect: ask}`

func (a *app) testCommand() *cobra.Command {
	var upstream string
	cmd := &cobra.Command{
		Use: "test [FILE…]", GroupID: improving,
		Short: "Run policy tests, and list the rules that none reaches",
		Long: "Test judges the calls in writ.test.yaml, beside the config, under the file as it stands. It needs no server.\n" +
			"With --upstream it makes the tests' reads and refused calls for real, under the policy in force.",
		Example: "  writ test\n  writ test --upstream shop",
		RunE: func(cmd *cobra.Command, files []string) error {
			if len(files) == 0 {
				files = []string{filepath.Join(filepath.Dir(a.configFile()), "writ.test.yaml")}
				if !exists(files[0]) {
					return usagef("there is no %s; write one like this:\n\n%s", files[0], sampleTests)
				}
			}
			var suite api.Suite
			var errs []error
			for _, name := range files {
				var file api.TestFile
				errs = append(errs, config.DecodeFile(name, &file))
				suite.Tests = append(suite.Tests, file.Tests...)
			}
			if err := errors.Join(errs...); err != nil {
				return err
			}
			tested, err := a.runTests(cmd, suite, upstream)
			if err != nil {
				return err
			}
			return a.printTested(tested)
		},
	}
	cmd.Flags().StringVar(&upstream, "upstream", "", "check this real `server`: reads, a timeout, refusals and recovery")
	return cmd
}

func (a *app) runTests(cmd *cobra.Command, suite api.Suite, upstream string) (tested api.Tested, err error) {
	if upstream == "" {
		if suite.Config, err = a.loadConfig(); err != nil {
			return tested, err
		}
		return call(cmd, a, api.Test, suite)
	}
	client, err := a.ready(cmd.Context())
	if err != nil {
		return tested, err
	}
	return api.TestUpstream.Call(cmd.Context(), client, api.Trial{Server: upstream, TestFile: suite.TestFile})
}

func (a *app) printTested(t api.Tested) error {
	counts := map[string]int{}
	for _, r := range t.Results {
		counts[r.Status]++
	}
	err := show(a, t, func() {
		for _, r := range t.Results {
			a.printf("%-7s %s: %s\n", r.Status, display.Line(r.Name), display.Line(r.Detail))
		}
		if len(t.Assumed) > 0 {
			a.printf("tool names and arguments were taken on trust for %s; after `writ apply` they are checked too\n", strings.Join(t.Assumed, ", "))
		}
		if len(t.Unreached) > 0 {
			a.printf("rules that no test reaches: %s\n", strings.Join(t.Unreached, ", "))
		}
		a.printf("%d ok, %d failed\n", counts[api.TestPassed], counts[api.TestFailed])
	})
	if err == nil && counts[api.TestFailed] > 0 {
		return exitStatus(1)
	}
	return err
}
