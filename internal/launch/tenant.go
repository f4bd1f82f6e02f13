package launch

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/workspace"
)

// tenantView returns the files that a tenant's runs reach. Where people are confined to
// tenants, each has a workspace of its own, since what one's runs write is no other's to read.
func (m *Machine) tenantView(c *config.Config, tenant string, private []string, grants []config.Grants) *workspace.View {
	if m.Tenants == "" || tenant == "" || c.Identity == nil || c.Identity.TenantClaim == "" {
		return workspace.NewView(c, private, grants...)
	}
	dir := filepath.Join(m.Tenants, tenantFolder(tenant))
	_ = os.MkdirAll(dir, 0o700) // whatever then needs the folder fails, and names it
	return workspace.NewLentView(c, dir, private, grants...)
}

// tenantFolder gives any text a file name of its own, even where case is ignored.
func tenantFolder(tenant string) string {
	plain := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, strings.ToLower(tenant))
	return fmt.Sprintf("%.40s-%.12x", plain, sha256.Sum256([]byte(tenant)))
}
