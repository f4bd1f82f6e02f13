package config

import (
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
)

// Identity is an OpenID Connect provider.
type Identity struct {
	Issuer       string   `json:"issuer" required:"true" doc:"The provider's issuer URL."`
	Audience     string   `json:"audience" required:"true" doc:"The audience that tokens for writ carry."`
	ClientID     string   `json:"client_id,omitzero" doc:"writ's client at the provider. Sign-in and token exchange need it."`
	ClientSecret Password `json:"client_secret,omitzero" doc:"That client's secret, as a reference."`
	Scopes       []string `json:"scopes,omitempty" doc:"The scopes to ask for at sign-in, beside openid. The default is email and profile, and offline_access and groups where the provider has them."`
	NameClaim    string   `json:"name_claim,omitzero" doc:"The claim that names a person. People must not be able to set it. The default is the e-mail address, if it is verified."`
	GroupsClaim  string   `json:"groups_claim,omitzero" doc:"The claim that lists a person's groups, or a path such as realm_access.roles. The default is groups."`
	TenantClaim  string   `json:"tenant_claim,omitzero" doc:"The claim that confines a person to a tenant. Someone without it is refused."`
	AllTenants   []string `json:"all_tenants,omitempty" doc:"Those whom no tenant confines: names, or group:NAME."`
	Revalidate   Duration `json:"revalidate,omitzero" doc:"How often the provider is asked whether a sign-in that is in use still holds. The default is 1m."`
}

func (c *Config) checkIdentity(r *Report) {
	id := c.Identity
	if id == nil {
		return
	}
	checkConfidential(r, "identity.issuer", secret.Template(id.Issuer))
	if id.ClientSecret != "" && id.ClientID == "" {
		r.Add("identity.client_secret", "a secret needs its client_id")
	}
	if len(id.AllTenants) > 0 && id.TenantClaim == "" {
		r.Add("identity.all_tenants", "nobody is confined to a tenant without tenant_claim; set it, or remove this")
	}
}

// checkConfidential checks a URL that tokens are sent to.
func checkConfidential(r *Report, key Key, address secret.Template) {
	if address != "" && !identity.Confidential(string(address)) {
		r.Add(key, "expected a URL that starts with https://, or with http:// for this machine")
	}
}
