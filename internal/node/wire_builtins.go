package node

// builtinParts are the sandbox and writ's own tools.
type builtinParts struct{}

// wireBuiltins registers writ's own tools, and sets API.Vet and API.Resolver.
func (n *Node) wireBuiltins() {}
