package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/policy"
)

func (a *app) explainCommands() []*cobra.Command {
	explain := &cobra.Command{
		Use: "explain AGENT TOOL [JSON]", GroupID: improving, Args: cobra.RangeArgs(2, 3),
		Short:   "Show each layer's verdict on a call, without making it",
		Long:    "Explain asks the evaluator that enforces, under the policy in force. It exits 0 with any verdict.",
		Example: `  writ explain helper shop_refund '{"amount": 600}' --as dana@example.com`,
	}
	scene := sceneFlags(explain)
	labels := explain.Flags().StringArray("label", nil, "suppose that the run has this `label`: untrusted or private")
	explain.RunE = func(cmd *cobra.Command, args []string) (err error) {
		q := api.Question{Agent: args[0], Tool: args[1], As: a.as}
		a.as = "" // it names the run's person here, and nobody acts
		if q.Scene, err = scene(); err == nil && len(args) == 3 {
			q.Arguments, err = jsonObject("the arguments", args[2])
		}
		if err != nil {
			return err
		}
		for _, label := range *labels {
			if q.Labels = append(q.Labels, action.Label(label)); label != string(action.Untrusted) && label != string(action.Private) {
				return usagef("--label takes untrusted or private")
			}
		}
		a.toolsOnly = true
		client, err := a.readyAsApplied(cmd.Context())
		if err != nil {
			return err
		}
		e, err := api.Explain.Call(cmd.Context(), client, q)
		if err != nil {
			return err
		} else if a.json {
			return printJSON(a, e)
		}
		return a.printExplanation(e)
	}
	return []*cobra.Command{explain}
}

func because(r policy.Ruling) string { return strings.TrimSuffix(r.Reason+": "+r.Detail, ": ") }

func (a *app) printExplanation(e api.Explanation) error {
	a.printf("%s (%s): %s\n\n", e.Verdict, e.Rule, because(e.Ruling))
	err := printTable(a, e.Layers, "", "LAYER VERDICT RULE WHY", func(l policy.Layer) []string {
		return []string{l.Layer, l.Verdict.String(), l.Rule, because(l.Ruling)}
	})
	for _, n := range e.Needs {
		a.printf("needs %s (%s)\n", n.Who("the run's person", max(n.Count, 1)), n.Rule)
	}
	if len(e.Limits) > 0 {
		a.printf("is charged to %s\n", strings.Join(e.Limits, ", "))
	}
	if len(e.Hooks) > 0 {
		a.printf("is also put to the hooks %s\n", strings.Join(e.Hooks, ", "))
	}
	return err
}
