package policy_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
)

func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1")
	}
	m.Run()
}

var dana = identity.Actor{Name: "dana", Method: identity.OS}

func load(t testing.TB, text string) *policy.Policy {
	t.Helper()
	path := filepath.Join(t.TempDir(), "writ.yaml")
	if err := os.WriteFile(path, []byte("version: 1\n"+text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return policy.New(policy.Source{Config: c})
}

type fataler interface{ Fatal(...any) }

func standing(t fataler, p *policy.Policy) policy.Standing {
	m, err := policy.Bench{Policy: p}.Draw(policy.Application{Actor: dana, Agent: "a"}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return policy.Standing{Mandate: m, Policy: p}
}

func decide(current *policy.Policy, s policy.Standing, tool, args string) *policy.Decision {
	return policy.Bench{Policy: current}.Judge(s).Decide(action.Action{Tool: tool, Args: []byte(args)}, policy.Situation{Now: time.Now()})
}

var someTools = []string{"x", "y", "z"}

func subset[T comparable](from ...T) *rapid.Generator[[]T] {
	return rapid.SliceOfDistinct(rapid.SampledFrom(from), rapid.ID)
}

var anyConfig = rapid.Custom(func(t *rapid.T) *config.Config {
	risks := []action.Risk{action.Read, action.Write, action.Destructive, action.Critical}
	c := &config.Config{Flow: config.Ask, Tools: map[string]config.LocalTool{}, Scene: map[string]string{"env": rapid.SampledFrom([]string{"dev", "prod"}).Draw(t, "env")}}
	for _, name := range someTools {
		c.Tools[name] = config.LocalTool{ToolSettings: config.ToolSettings{Risk: rapid.SampledFrom(risks).Draw(t, "risk")}}
	}
	c.Agents = map[string]config.Agent{"a": {
		Autonomy: action.Autonomy(rapid.SampledFrom(action.Limited.Values()).Draw(t, "autonomy")),
		Grants:   config.Grants{Tools: subset("x", "y", "z", "*").Draw(t, "granted"), Limits: config.RunLimits{Time: config.Seconds(3600)}},
	}}
	for i := range rapid.IntRange(0, 6).Draw(t, "rules") {
		rule := config.Rule{Effect: config.Effect(rapid.SampledFrom(config.Allow.Values()).Draw(t, "effect")), Match: config.Match{
			Name: fmt.Sprint("rule", i), Tools: subset(someTools...).Draw(t, "tools"), Risk: subset(risks...).Draw(t, "risks"),
			When: rapid.SampledFrom([]string{"", "args.n > 3", "args.n < 7", "args.absent == 1"}).Draw(t, "when"),
		}}
		if rapid.Bool().Draw(t, "scened") {
			rule.Scene = map[string][]string{"env": {"prod"}}
		}
		c.Rules = append(c.Rules, rule)
	}
	return c
})

func anyCall(t *rapid.T) (tool, args string) {
	return rapid.SampledFrom(someTools).Draw(t, "tool"), fmt.Sprintf(`{"n":%d}`, rapid.IntRange(0, 10).Draw(t, "n"))
}

func TestNoPolicyChangeWidensALiveMandate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := policy.New(policy.Source{Config: anyConfig.Draw(t, "first")})
		s := standing(t, first)
		for _, c := range rapid.SliceOfN(anyConfig, 1, 4).Draw(t, "later") {
			later := policy.New(policy.Source{Config: c})
			for range 10 {
				tool, args := anyCall(t)
				if was, is := decide(first, s, tool, args), decide(later, s, tool, args); is.Verdict > was.Verdict {
					t.Fatalf("%s %s went from %s to %s", tool, args, was.Verdict, is.Verdict)
				}
			}
		}
	})
}

func TestRuleOrderNeverChangesAVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := anyConfig.Draw(t, "config")
		shuffled := *c
		shuffled.Rules = rapid.Permutation(c.Rules).Draw(t, "order")
		for i := range shuffled.Rules { // renamed too, since the policy sorts by name
			shuffled.Rules[i].Name = fmt.Sprint("rule", i)
		}
		p, q := policy.New(policy.Source{Config: c}), policy.New(policy.Source{Config: &shuffled})
		for range 10 {
			tool, args := anyCall(t)
			if a, b := decide(p, standing(t, p), tool, args), decide(q, standing(t, q), tool, args); a.Verdict != b.Verdict {
				t.Fatalf("%s %s: %s, and %s in another order", tool, args, a.Verdict, b.Verdict)
			}
		}
	})
}

func TestTheAutonomyTable(t *testing.T) {
	for level, want := range map[string]string{
		"shadow":     "allow shadow shadow shadow shadow",
		"suggest":    "allow proposal proposal proposal proposal",
		"supervised": "allow ask ask ask ask",
		"limited":    "allow allow ask ask allow",
		"trusted":    "allow allow allow ask allow",
	} {
		p := load(t, `tools: {r: {risk: read}, w: {risk: write}, d: {risk: destructive}, c: {risk: critical}, lifted: {risk: critical}}
rules: [{name: lift, tools: [lifted], effect: allow}]
agents: {a: {tools: ["*"], autonomy: `+level+`}}`)
		var got []string
		for tool := range strings.FieldsSeq("r w d c lifted") {
			got = append(got, decide(p, standing(t, p), tool, `{}`).Verdict.String())
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, want %s", level, got, want)
		}
	}
}

func TestNumbersAreExact(t *testing.T) {
	const args = `{"big":9007199254740995,"huge":123456789012345678901234567890,"a":0.1,"b":0.2,"whole":2e1,"list":[0.1,0.2,3],"text":"0.10"}`
	for _, when := range []string{
		"args.big == 9007199254740995", "args.big != 9007199254740996", "args.huge > args.huge - 1", "args.a + args.b == 0.3",
		"args.whole == 20 && args.whole == 20.0", "args.list.sum() == 3.3", "0.2 in args.list", "args.a in [0.1, 5]", "args.whole / 8 == 2.5",
		"-args.a < 0", "double(args.text) == args.a", "size(args.list) > 2.5", "int(args.list.sum()) == 3", "args.a * 3 == 0.3",
		"args.list.map(x, x * 2).filter(x, x < 1).size() == 2", `args.text + "x" == "0.10x"`, `string(args.a) == "0.1"`,
	} {
		p := load(t, fmt.Sprintf("tools: {x: {}}\nagents: {a: {tools: [x]}}\nrules: [{name: r, effect: allow, when: %q}]", when))
		if d := decide(p, standing(t, p), "x", args); d.Verdict != action.Allow {
			t.Errorf("%s: %+v", when, d.Ruling)
		}
	}
}

func TestKeysThatDifferByCaseAreRefused(t *testing.T) {
	p := load(t, `tools: {x: {risk: read, schema: {properties: {rows: {items: {$ref: "#/$defs/row"}}}, $defs: {row: {properties: {kind: {}}}}}}}
agents: {a: {tools: [x]}}
rules: [{name: r, effect: deny, when: has(args.force)}]`)
	for args, want := range map[string]action.Verdict{
		`{"rows":[{"kind":1}],"other":{"KIND":1}}`: action.Allow,
		`{"Rows":[]}`:                action.Deny,
		`{"rows":[{"\u212aind":1}]}`: action.Deny,
		`{"FORCE":true}`:             action.Deny,
		`{"a":1,"a":2}`:              action.Deny,
		`{"a":1e999999999}`:          action.Deny,
	} {
		if d := decide(p, standing(t, p), "x", args); d.Verdict != want {
			t.Errorf("%s: %+v", args, d.Ruling)
		}
	}
}

func TestRulesThatCanNeverMatchAreErrors(t *testing.T) {
	for rule, want := range map[string]string{
		`tools: [x], risk: [critical]`:     "can never match",
		`when: "1 > 2"`:                    "never be true",
		`when: 'actor.nmae == "x"'`:        `did you mean "name"`,
		`tools: [x], when: args.amont > 1`: `did you mean "amount"`,
		`when: size(args)`:                 "not a bool",
	} {
		errs, _ := load(t, "tools: {x: {risk: read, schema: {properties: {amount: {}}, additionalProperties: false}}}\nrules: [{name: r, effect: deny, "+rule+"}]").Check()
		if !strings.Contains(errs.Error(), want) {
			t.Errorf("%s: got %q, want %q", rule, errs.Error(), want)
		}
	}
}

// BenchmarkDecide judges one call among 1,000 rules over 500 tools.
func BenchmarkDecide(b *testing.B) {
	text := "agents: {a: {tools: ['*']}}\ntools:\n"
	rules := "rules:\n"
	for i := range 500 {
		text += fmt.Sprintf("  t%d: {schema: {type: object, properties: {amount: {type: number}}}}\n", i)
		rules += fmt.Sprintf("  - {name: s%d, tools: [t%[1]d], when: args.amount <= 20, effect: allow}\n  - {name: l%[1]d, tools: [t%[1]d], when: args.amount > 500, effect: deny}\n", i)
	}
	p := load(b, text+rules)
	judge, a, now := policy.Bench{Policy: p}.Judge(standing(b, p)), action.Action{Tool: "t250", Args: []byte(`{"amount":12}`)}, time.Now()
	b.ReportAllocs()
	for b.Loop() {
		if judge.Decide(a, policy.Situation{Now: now}).Verdict != action.Allow {
			b.Fatal("refused")
		}
	}
}
