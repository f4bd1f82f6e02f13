package console

import (
	"fmt"
	"slices"
	"strings"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/display"
)

// listTools shows what the policy holds. Asking the servers can be slow, so the page fetches that afterwards.
func listTools(v *visit) error {
	registry, err := ask(v, api.Tools, api.ToolsQuery{Offline: true})
	if err != nil {
		return err
	}
	wanted := strings.ToLower(strings.TrimSpace(v.query("find")))
	found := slices.DeleteFunc(registry.Tools, func(t api.Tool) bool {
		return !strings.Contains(strings.ToLower(t.Name+" "+t.Description), wanted)
	})
	return show(v, "tools", struct {
		api.Page[api.Tool]
		Total, Servers int
	}{slice(v, found, pageSize), len(found), len(registry.Servers)})
}

func showToolChanges(v *visit) error {
	registry, err := ask(v, api.Tools, api.ToolsQuery{})
	if err != nil {
		return err
	}
	pending := slices.DeleteFunc(registry.Tools, func(t api.Tool) bool { return !t.Pending() })
	return show(v, "changes", struct {
		api.Registry
		api.Page[api.Tool]
	}{registry, slice(v, pending, pageSize)})
}

// acceptTools accepts only tools that the form names, and only as they were shown.
func acceptTools(v *visit) error {
	acceptance := api.Acceptance{Names: v.r.PostForm["name"], Seen: v.field("seen")}
	if acceptance.Seen == "" || len(acceptance.Names) == 0 {
		return fmt.Errorf("%w: the form does not say which changes were shown; load the page again", api.ErrInvalid)
	}
	checked, err := ask(v, api.AcceptTools, acceptance)
	done := fmt.Sprintf("Accepted %s as policy %s. Only runs that start from now on get the new definitions.",
		display.Count(len(acceptance.Names), "change"), display.Version(checked.Version))
	for _, warning := range checked.Warnings {
		done += "\nWarning: " + warning.Message
	}
	return v.conclude("/tools", done, err)
}
