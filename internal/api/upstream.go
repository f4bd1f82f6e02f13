package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mandate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A Trial names a real server, and the tests whose calls are to be tried on it.
type Trial struct {
	Server string `json:"server" doc:"The server."`
	TestFile
}

// TestUpstream tries a server through the real gate, as the caller. It makes only
// the tests' calls that are reads, or that the policy refuses.
var TestUpstream = define("POST /servers/{server}/test", Operator, "Rerun read-only, timeout, refusal and recovery checks against a real server.", func(c *call, t Trial) (Tested, error) {
	registry, live, err := c.registry(false)
	if err != nil {
		return Tested{}, err
	}
	i := slices.IndexFunc(registry.Servers, func(s Server) bool { return s.Name == t.Server })
	if i < 0 {
		return Tested{}, fmt.Errorf("%w: %s", ErrInvalid, config.Unknown("server", t.Server, config.Names(live.Config.Servers)))
	}
	if err := c.Gate.Start(c); err != nil {
		return Tested{}, err
	}
	results := checkCatalogue(registry, live, registry.Servers[i])
	reads, refusals := 0, 0
	for _, test := range t.Tests {
		switch tool := c.bench.Policy.Tool(test.Tool); {
		case tool == nil || tool.Server != t.Server:
		case test.Expect == action.Allow && !tool.Risk.Changes():
			reads++
			results = append(results, c.tryRead(test, reads == 1)...)
		case test.Expect == action.Deny:
			refusals++
			results = append(results, c.tryRefusal(test))
		}
	}
	if reads == 0 {
		results = append(results, TestResult{"read-only, timeout and recovery", TestNotRun, "no test expects allow for a read tool of this server"})
	}
	if refusals == 0 {
		results = append(results, TestResult{"refusal", TestNotRun, "no test expects deny for a tool of this server"})
	}
	e := gate.ActBy(c.actor, ledger.ServerTested)
	e.Tool, e.ToolVersion, e.Outcome, e.Note = t.Server, registry.Servers[i].Live, string(action.OK), fmt.Sprintf("%d reads and %d refusals", reads, refusals)
	if slices.ContainsFunc(results, func(r TestResult) bool { return r.Status == TestFailed }) {
		e.Outcome = string(action.Failed)
	}
	return Tested{Results: results}, c.Gate.Record(c, e, ledger.Evidence{})
})

func checkCatalogue(registry Registry, live *policy.Policy, s Server) []TestResult {
	var pending, contradicted []string
	for _, t := range registry.Tools {
		if t.Server == s.Name && t.Pending() {
			pending = append(pending, t.Name)
		}
		if tool := live.Tool(t.Name); t.Server == s.Name && tool != nil && !tool.Risk.Changes() {
			if hints, _ := tool.Definition.Object("annotations"); string(hints.Get("readOnlyHint")) == "false" && hints.True("destructiveHint") {
				contradicted = append(contradicted, t.Name)
			}
		}
	}
	return []TestResult{
		result("reachable", s.Error == "", "%s%s", s.Live, s.Error),
		result("catalogue", len(pending) == 0, "tools that differ from those accepted: %s", orNone(pending)),
		result("read-only: hints", len(contradicted) == 0, "tools classed as reads that the server calls destructive: %s", orNone(contradicted)),
	}
}

func orNone(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }

// inTrialRun starts a run for a test, and ends it after try.
func (c *call) inTrialRun(t TestCase, try func(*gate.Run)) error {
	run, err := c.Gate.Accept(c, gate.Application{Bound: true, Labels: t.Labels, Application: policy.Application{
		Actor: c.actor, Agent: t.Agent, Scene: t.Scene, Basis: mandate.Basis{Ground: mandate.Command, Of: mandate.Trial}}})
	if err != nil {
		return err
	}
	try(run)
	return c.Gate.Finish(c, run.Run(), store.Succeeded, "a test of its server")
}

func (c *call) tryRead(t TestCase, first bool) (results []TestResult) {
	err := c.inTrialRun(t, func(run *gate.Run) {
		read := func(name string) {
			start := time.Now()
			r, err := c.Gate.CallTool(c, run, t.Tool, t.Arguments)
			if err == nil && r.Outcome != action.OK {
				err = errors.New(action.TextOf(r.Body))
			}
			if err != nil {
				results = append(results, result(name, false, "%v", err))
			} else {
				results = append(results, result(name, true, "answered in %s of its %s", time.Since(start).Round(time.Millisecond), c.bench.Policy.Tool(t.Tool).Timeout))
			}
		}
		if read("read-only: " + t.title()); !first {
			return
		}
		results = append(results, c.tryTimeout(run, t))
		read("recovery: after the timeout")
		c.Reconnect(c.bench.Policy.Config, c.bench.Policy.Tool(t.Tool).Server)
		read("recovery: after a new connection")
	})
	if err != nil {
		results = append(results, result("read-only: "+t.title(), false, "%v", err))
	}
	return results
}

// tryTimeout cuts a read short, and expects it to end at once and not as a success.
func (c *call) tryTimeout(run *gate.Run, t TestCase) TestResult {
	call := c.Gate.Tools.Prepare(run, t.Tool, t.Arguments)
	do := call.Do
	var took time.Duration
	call.Do = func(ctx context.Context, d gate.Dispatch) action.Result {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Microsecond)
		defer cancel()
		defer func(start time.Time) { took = time.Since(start) }(time.Now())
		return do(ctx, d)
	}
	switch r, err := c.Gate.Pass(c, run, call); {
	case err != nil:
		return result("timeout", false, "%v", err)
	case r.Outcome == action.OK:
		return TestResult{"timeout", TestNotRun, "the server answered before it could be cut short"}
	default:
		return result("timeout", took < 5*time.Second, "a read that was cut short ended as %s in %s", r.Outcome, took.Round(time.Millisecond))
	}
}

func (c *call) tryRefusal(t TestCase) (r TestResult) {
	name := "refusal: " + t.title()
	if t.Who != "" || t.Groups != nil { // it may rest on who asks, and only the caller can be acted as
		if e, err := c.explain(c.bench, c.actor, Question{Agent: t.Agent, Tool: t.Tool, Arguments: t.Arguments, Scene: t.Scene, Labels: t.Labels}); err != nil || e.Verdict != action.Deny {
			return TestResult{name, TestNotRun, "it is refused for " + t.Who + ", and not for you"}
		}
	}
	err := c.inTrialRun(t, func(run *gate.Run) {
		call := c.Gate.Tools.Prepare(run, t.Tool, t.Arguments)
		// A test must not change the world, even if the policy would let it.
		call.Ready = func(context.Context, *policy.Decision) (string, error) { return "", errors.New("the policy allows it") }
		call.Preview = func(context.Context, *policy.Decision) (gate.Preview, error) {
			return gate.Preview{}, errors.New("the policy holds it")
		}
		_, err := c.Gate.Pass(c, run, call)
		refusal, _ := errors.AsType[*action.Refusal](err)
		r = result(name, refusal != nil && (refusal.Cause == action.Denied || refusal.Cause == action.Invalid), "%v", err)
	})
	if err != nil {
		return result(name, true, "the run is refused: %v", err)
	}
	return r
}
