package config

// Credential says whose credential calls to one of the server's tools carry, and its scope.
func (s Server) Credential(ToolSettings) string {
	switch {
	case s.Auth.Bearer != "":
		return "shared bearer token"
	case len(s.Auth.Headers) > 0:
		return "shared headers"
	case len(s.Env) > 0:
		return "the server's own environment"
	default:
		return "none"
	}
}
