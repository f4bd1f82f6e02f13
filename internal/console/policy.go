package console

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
)

func listVersions(v *visit) error {
	versions, err := ask(v, api.Versions, v.paging())
	if err != nil {
		return err
	}
	return show(v, "versions", versions)
}

func showVersion(v *visit) error {
	version, err := ask(v, api.ShowVersion, api.VersionQuery{Version: v.r.PathValue("version"), Seq: v.number("seq")})
	if err != nil {
		return err
	}
	return show(v, "version", struct {
		api.Version
		RulePage api.Page[config.Rule]
	}{version, slice(v, version.Rules, 2*pageSize)})
}

// An explainPage is the form as it was filled in, and the answer to it.
type explainPage struct {
	Agent, Tool, Arguments, Scene, As string
	Untrusted, Private                bool

	Agents  []api.Post
	Answer  *api.Explanation
	Problem string
}

// Needs words the approvals that the call would take.
func (p explainPage) Needs() (needs []string) {
	for _, n := range p.Answer.Needs {
		needs = append(needs, n.Who("the run's person", max(n.Count, 1)))
	}
	return needs
}

func (p explainPage) question() (api.Question, error) {
	q := api.Question{Agent: p.Agent, Tool: p.Tool, As: p.As, Scene: map[string]string{}}
	q.Arguments = jsontext.Value(cmp.Or(strings.TrimSpace(p.Arguments), "{}"))
	if _, err := rawjson.Parse(q.Arguments); err != nil {
		return q, fmt.Errorf(`%w: the arguments must be a JSON object, such as {"amount": 5}: %w`, api.ErrInvalid, err)
	}
	for line := range strings.Lines(p.Scene) {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if _, twice := q.Scene[key]; key != "" && value != "" && !twice {
			q.Scene[key] = value
		} else if strings.TrimSpace(line) != "" {
			return q, fmt.Errorf("%w: the scene takes one KEY=VALUE a line, each key once, and not %q", api.ErrInvalid, strings.TrimSpace(line))
		}
	}
	if p.Untrusted {
		q.Labels = append(q.Labels, action.Untrusted)
	}
	if p.Private {
		q.Labels = append(q.Labels, action.Private)
	}
	return q, nil
}

func showQuestion(v *visit) error {
	return show(v, "explain", explainPage{Agent: v.query("agent"), Tool: v.query("tool"), Agents: v.agents()})
}

func explain(v *visit) error {
	word := func(name string) string { return strings.TrimSpace(v.field(name)) }
	page := explainPage{Agent: word("agent"), Tool: word("tool"), Arguments: v.text("arguments"), Scene: v.text("scene"), As: word("as"),
		Untrusted: v.field("untrusted") != "", Private: v.field("private") != "", Agents: v.agents()}
	q, err := page.question()
	var answer api.Explanation
	if err == nil {
		answer, err = ask(v, api.Explain, q)
	}
	if err != nil {
		page.Problem = v.describe(err)
		return render(v, api.Status(err), "explain", page)
	}
	page.Answer = &answer
	return render(v, http.StatusOK, "explain", page)
}
