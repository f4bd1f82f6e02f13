package account

import (
	"time"

	"github.com/writ/writ/internal/mandate"
)

// clientBasis is that of the runs of MCP clients that sign in.
var clientBasis = mandate.Basis{Ground: mandate.Command, Of: "mcp sign-in"}

// shown is what is known of an access token that a caller showed.
type shown struct {
	// Resources are the audiences, beside writ's own, that it may have had.
	Resources []string  `json:"resources,omitzero"`
	Issued    time.Time `json:"issued,omitzero"`
}
