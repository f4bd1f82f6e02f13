package launch

import (
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/program"
)

// ServerCode lists the files and folders that [Machine.Vet] requires to be out of agents' reach.
func ServerCode(c *config.Config, s config.Server) []string {
	return codeOf(c, program.Spec{Command: s.Command, Dir: s.Dir})
}
