package node

import (
	"github.com/writ/writ/internal/door/actions"
	"github.com/writ/writ/internal/door/model"
	"github.com/writ/writ/internal/door/tool"
	"github.com/writ/writ/internal/upstream"
)

// doorParts are the tool and model doors.
type doorParts struct {
	Servers *upstream.Pool
	Tools   *tool.Door
}

// wireDoors sets Gate.Tools and API.Catalog, and mounts the doors on n.Doors.
func (n *Node) wireDoors() {
	n.Servers = upstream.New(n.Vault, n.Options.Dir)
	n.Servers.TurnedDown = n.Accounts.Forget
	n.closers = append(n.closers, n.Servers.Close)
	n.Tools = tool.New(n.Gate, n.Servers)
	n.Gate.Tools, n.Tools.Credential, n.API.Catalog = n.Tools, n.credential, n.catalog

	reported := actions.New(n.Gate)
	n.Doors.Handle("/mcp", n.Tools)
	n.Doors.Handle("/mcp/{server...}", n.Tools)
	n.Doors.Handle(actions.Path, reported)
	n.Doors.Handle(actions.Path+"/{id}", reported)
	n.Doors.Handle("/v1/{path...}", model.New(n.Gate))
}
