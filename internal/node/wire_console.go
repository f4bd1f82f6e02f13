package node

import (
	"context"
	"net/http"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/console"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/openapi"
)

// mountConsole serves the API's description, and the console on every path that nothing else has.
func (p *people) mountConsole(mux *http.ServeMux) {
	mux.Handle("GET "+openapi.Path, openapi.Handler())
	mux.HandleFunc("/api/", func(w http.ResponseWriter, _ *http.Request) {
		api.Fail(w, &api.Error{Status: http.StatusNotFound, Message: "there is no operation with that method and path; " + openapi.Path + " lists them"})
	})
	mux.Handle("/", console.New(console.Config{API: p.API, BaseURL: p.baseURL}))
}

// ConsoleLink returns an address under baseURL that signs one browser in as actor.
func (n *Node) ConsoleLink(ctx context.Context, baseURL string, actor identity.Actor) (string, error) {
	return console.Link(ctx, n.Store, baseURL, actor)
}

// Local reports whether people sign in by a one-time link: only this machine can reach the node, and there is no identity.
func (n *Node) Local(s Serving) bool { return s.loopback() && n.Gate.Policy().Config.Identity == nil }
