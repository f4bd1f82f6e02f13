package gate

import (
	"slices"

	"github.com/writ/writ/internal/identity"
)

// A request is tagged with all whom it may concern, so that an inbox reads only
// its own. Tags narrow a search, and permit nothing.

func personTags(a identity.Actor) []string {
	if a.Subject == "" {
		return []string{"name " + a.Key()}
	}
	return []string{"name " + a.Key(), "subject " + a.Subject}
}

func roleTag(role, tenant string) string { return "role " + role + " in " + tenant }
func tenantTag(tenant string) string     { return "tenant " + tenant }

func (r *Request) audience() []string {
	tags := personTags(r.Actor)
	if r.Tenant != "" {
		tags = append(tags, tenantTag(r.Tenant))
	}
	for _, v := range r.Votes {
		tags = append(tags, personTags(v.By)...)
	}
	for _, n := range r.Needs {
		if n.Role != "" {
			tags = append(tags, roleTag(n.Role, ""), roleTag(n.Role, r.Tenant))
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

// Concerns returns the tags of the requests that a person made, voted on or has the
// role for, and of their whole tenant if they audit it. It is not for those who see everything.
func Concerns(by identity.Actor, roles []string, audits bool) []string {
	tags := personTags(by)
	if audits {
		tags = append(tags, tenantTag(by.Tenant))
	}
	for _, role := range roles {
		tags = append(tags, roleTag(role, by.Tenant))
	}
	return tags
}
