package policy_test

import (
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/policy"
)

// Each generation is drawn under a policy of its own, as if one were applied before every spawn.
func TestAChildNeverDoesWhatAnAncestorMayNot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lineage []policy.Standing
		var current *policy.Policy
		agents := map[string]config.Agent{}
		for _, name := range []string{"root", "child", "grandchild", "great-grandchild"}[:rapid.IntRange(2, 4).Draw(t, "generations")] {
			c := anyConfig.Draw(t, name)
			agents[name] = c.Agents["a"]
			c.Agents, c.Scene = maps.Clone(agents), map[string]string{"env": "prod"}
			current = policy.New(policy.Source{Config: c})
			app := policy.Application{Actor: dana, Agent: name}
			if lineage != nil {
				app.Parent = lineage[0].Mandate
			}
			m, err := policy.Bench{Policy: current}.Draw(app, time.Now())
			if err != nil {
				t.Fatal(err)
			}
			lineage = append([]policy.Standing{{Mandate: m, Policy: current}}, lineage...)
		}
		for range 10 {
			tool, args := anyCall(t)
			call, now := action.Action{Tool: tool, Args: []byte(args)}, policy.Situation{Now: time.Now()}
			got := policy.Bench{Policy: current}.Judge(lineage...).Decide(call, now).Verdict
			for _, ancestor := range lineage[1:] {
				if alone := decide(ancestor.Policy, ancestor, tool, args).Verdict; got > alone || lineage[0].Mandate.Expires().After(ancestor.Mandate.Expires()) {
					t.Fatalf("%s %s: %s, where %s gets %s", tool, args, got, ancestor.Mandate.Agent(), alone)
				}
			}
		}
	})
}
