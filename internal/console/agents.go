package console

import (
	"fmt"
	"net/url"
	"slices"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/api"
)

// A rung is one level of autonomy, as it stands to an agent's.
type rung struct {
	Level           action.Autonomy
	Meaning         string
	Reached, Active bool
}

func ladder(level action.Autonomy) []rung {
	rungs := []rung{
		{Level: action.Shadowed, Meaning: "Changes are recorded, and not run."},
		{Level: action.Suggest, Meaning: "Changes are left as proposals."},
		{Level: action.Supervised, Meaning: "Every change waits for approval."},
		{Level: action.Limited, Meaning: "Destructive and critical actions wait for approval."},
		{Level: action.Trusted, Meaning: "Only critical actions wait for approval."},
	}
	for i := range rungs {
		rungs[i].Reached, rungs[i].Active = i <= level.Rank(), i == level.Rank()
	}
	return rungs
}

func (v *visit) stopped(agent string) bool {
	return v.outlook.StoppedAll || slices.Contains(v.outlook.StoppedAgents, agent)
}

func listAgents(v *visit) error {
	roster, err := ask(v, api.Roster, api.None{})
	if err != nil {
		return err
	}
	type agent struct {
		api.Post
		Ladder  []rung
		Stopped bool
	}
	var agents []agent
	for _, post := range roster.Items {
		agents = append(agents, agent{post, ladder(post.Level), v.stopped(post.Agent)})
	}
	return show(v, "agents", slice(v, agents, pageSize))
}

func showAgent(v *visit) error {
	name := v.r.PathValue("agent")
	found, err := ask(v, api.Autonomy, api.AgentsQuery{Agent: name})
	if err != nil {
		return err
	}
	var page struct {
		api.Standing
		Ladder  []rung
		Stopped bool
		Runs    api.Page[api.Run]
	}
	page.Standing, page.Ladder, page.Stopped = found.Items[0], ladder(found.Items[0].Level), v.stopped(name)
	if page.Runs, err = ask(v, api.Runs, api.RunsQuery{Agent: name, Paging: api.Paging{Limit: 5}}); err != nil {
		return err
	}
	return show(v, "agent", page)
}

func moveCeiling(op api.Op[api.Step, api.Standing]) func(*visit) error {
	return func(v *visit) error {
		name := v.r.PathValue("agent")
		standing, err := ask(v, op, api.Step{Agent: name, Reason: v.text("reason")})
		return v.conclude("/agents/"+url.PathEscape(name), fmt.Sprintf("The ceiling is now %s, and the autonomy in force is %s.", standing.Ceiling, standing.Level), err)
	}
}
