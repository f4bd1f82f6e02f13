package node

// doorParts are the tool and model doors.
type doorParts struct{}

// wireDoors sets Gate.Tools and API.Catalog, and mounts the doors on n.Doors.
func (n *Node) wireDoors() {}
