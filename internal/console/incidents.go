package console

import (
	"fmt"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/gate"
)

func listIncidents(v *visit) (err error) {
	var page struct {
		All       bool
		Incidents api.Page[*gate.Incident]
		Doubts    api.Page[*gate.Doubt]
	}
	page.All = v.query("show") == "all"
	if page.Incidents, err = ask(v, api.Incidents, api.IncidentsQuery{All: page.All, Paging: v.paging()}); err != nil {
		return err
	}
	if page.Doubts, err = ask(v, api.Doubts, api.Paging{Limit: pageSize}); err != nil {
		return err
	}
	return show(v, "incidents", page)
}

func reportIncident(v *visit) error {
	_, err := ask(v, api.OpenIncident, api.Report{Message: v.text("message"), Run: v.field("run")})
	return v.conclude("/incidents", "The incident is open.", err)
}

func closeIncident(v *visit) error {
	_, err := ask(v, api.CloseIncident, api.Closing{ID: v.id(), Message: v.text("message")})
	return v.conclude("/incidents", "The incident is closed.", err)
}

// A doubtForm asks what came of an action whose outcome is unknown.
type doubtForm struct{ Action, Tool, Token, Back string }

// Doubt returns that form, for this page.
func (f frame[T]) Doubt(action, tool string) doubtForm {
	return doubtForm{action, tool, f.Token, f.Here()}
}

func resolve(v *visit) error {
	happened := v.field("happened")
	if happened != "true" && happened != "false" {
		return fmt.Errorf("%w: say whether it happened", api.ErrInvalid)
	}
	_, err := ask(v, api.Resolve, api.Finding{ID: v.id(), Happened: happened == "true", Message: v.text("message")})
	return v.conclude(v.field("back"), "Resolved. The same call is no longer blocked.", err)
}
