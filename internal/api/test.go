package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// A TestFile is a file of policy tests.
type TestFile struct {
	Tests []TestCase `json:"tests" required:"true" doc:"The tests."`
}

// A TestCase is a call, and the verdict that it should get.
type TestCase struct {
	Name      string            `json:"name,omitzero" doc:"What it shows."`
	Who       string            `json:"who,omitzero" doc:"The run's person. The default is an admin."`
	Groups    []string          `json:"groups,omitzero" doc:"That person's groups."`
	Agent     string            `json:"agent" required:"true" doc:"The agent."`
	Scene     map[string]string `json:"scene,omitempty" doc:"Scene keys beside the pinned ones."`
	Labels    []action.Label    `json:"labels,omitzero" doc:"The run's labels."`
	Tool      string            `json:"tool" required:"true" doc:"A tool or a model."`
	Arguments jsontext.Value    `json:"arguments,omitzero" doc:"Its arguments."`
	Expect    action.Verdict    `json:"expect" required:"true" doc:"The verdict."`
	Rule      string            `json:"rule,omitzero" doc:"The rule that must decide."`
}

func (t TestCase) title() string { return cmp.Or(t.Name, t.Agent+" "+t.Tool+" "+string(t.Arguments)) }

func (t TestCase) actor(admin identity.Actor) identity.Actor {
	if t.Who == "" && t.Groups == nil {
		return admin
	}
	return identity.Actor{Name: cmp.Or(t.Who, "someone"), Method: identity.Asserted, Groups: t.Groups}
}

// A Suite is a config and its tests.
type Suite struct {
	Config *config.Config `json:"config" doc:"The loaded writ.yaml."`
	TestFile
}

// A TestResult is how one test or check went.
type TestResult struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail,omitzero"`
}

// How a test went.
const (
	TestPassed = "ok"
	TestFailed = "FAIL"
	TestNotRun = "not run"
)

func result(name string, passed bool, format string, args ...any) TestResult {
	r := TestResult{name, TestFailed, fmt.Sprintf(format, args...)}
	if passed {
		r.Status = TestPassed
	}
	return r
}

// Tested is how a suite went.
type Tested struct {
	Results []TestResult `json:"results"`
	// Unreached names the rules that matched in no test.
	Unreached []string `json:"unreached"`
	// Assumed names the servers whose tools are not known yet, so that any name and arguments were taken.
	Assumed []string `json:"assumed,omitzero"`
}

// Test judges each test's call under a config, with the file's autonomy. It starts and calls no server.
var Test = define("POST /policy/test", Operator, "Run policy tests against a config.", func(c *call, s Suite) (tested Tested, err error) {
	if err := c.receive(s.Config); err != nil {
		return tested, err
	}
	src := c.accepted(s.Config)
	if errs, _ := policy.New(src).Check(); len(errs) > 0 {
		return tested, errs.Err()
	}
	tested.Assumed = slices.DeleteFunc(policy.New(src).Unreached(), func(server string) bool {
		return !slices.ContainsFunc(s.Tests, func(t TestCase) bool { return strings.HasPrefix(t.Tool, server+"_") })
	})
	bench := policy.Bench{Policy: assumeTools(src, s.Tests)}
	for _, rule := range s.Config.Rules {
		tested.Unreached = append(tested.Unreached, rule.Name)
	}
	for _, t := range s.Tests {
		e, err := c.explain(bench, t.actor(identity.Actor{Name: "admin", Method: identity.OS}), Question{Agent: t.Agent, Tool: t.Tool, Arguments: t.Arguments, Scene: t.Scene, Labels: t.Labels})
		typo := unknownTool(bench.Policy, t.Tool)
		switch {
		case err != nil:
			tested.Results = append(tested.Results, result(t.title(), false, "%v", err))
		case typo != "": // a typo would pass as a refusal
			tested.Results = append(tested.Results, result(t.title(), false, "%s", typo))
		case e.Rule == policy.BySchema && t.Expect == action.Deny && t.Rule == "": // so would a wrong argument
			tested.Results = append(tested.Results, result(t.title(), false,
				"it is refused before any rule is tried: %s. Correct the arguments, or add `rule: schema` if that is the test", e.Detail))
		case e.Verdict == t.Expect && (t.Rule == "" || t.Rule == e.Rule):
			tested.Results = append(tested.Results, result(t.title(), true, "%s (%s)", e.Verdict, e.Rule))
		default:
			tested.Results = append(tested.Results, result(t.title(), false, "expected %s, got %s (%s): %s",
				strings.TrimSuffix(t.Expect.String()+" ("+t.Rule+")", " ()"), e.Verdict, e.Rule, strings.TrimSuffix(e.Reason+": "+e.Detail, ": ")))
		}
		tested.Unreached = slices.DeleteFunc(tested.Unreached, func(rule string) bool { return slices.Contains(e.Matched, rule) })
	}
	return tested, nil
})

// assumeTools gives a server that has never been reached the tools that the tests name, taking any arguments.
func assumeTools(src policy.Source, tests []TestCase) *policy.Policy {
	for _, server := range policy.New(src).Unreached() {
		var catalog policy.Catalog
		var named []string
		for _, t := range tests {
			if remote, ok := strings.CutPrefix(t.Tool, server+"_"); ok && !slices.Contains(named, remote) {
				named = append(named, remote)
				catalog.Tools = append(catalog.Tools, rawjson.Object{}.With("name", rawjson.Quote(remote)).With("inputSchema", []byte("{}")).Bytes())
			}
		}
		src.Catalogs[server] = catalog
	}
	return policy.New(src)
}
