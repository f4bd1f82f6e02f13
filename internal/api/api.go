// Package api is what people can do. Each [Op] has its permission check, and the
// CLI, the console and the HTTP API all go through it, locally or on a remote node.
package api

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/store"
)

// A Service carries out operations on this node.
type Service struct {
	Gate     *gate.Gate
	Accounts *account.Accounts
	// Catalog asks a server for its tools, on a person's behalf.
	Catalog func(ctx context.Context, actor identity.Actor, c *config.Config, server string) (policy.Catalog, error)
	// TrustAdmins lets an admin who signed in apply any config. Otherwise see [config.Config.ReachesBeyond].
	TrustAdmins bool
	// Reconnect drops the connection to a server, so that the next call makes a new one.
	Reconnect func(c *config.Config, server string)
	// Vet, if not nil, finds the problems of a config that only the file system shows.
	// No server is started from a config that has any.
	Vet func(*config.Config) config.Problems
	// Detach runs an agent or a workflow on this node, and returns the run's id without waiting for its end.
	Detach func(context.Context, gate.Application) (string, error)
	// Resolver, if not nil, gives explain the same view of paths that the doors have.
	Resolver func(*config.Config, ...config.Grants) func(path string) (string, error)
}

// A Client is a person and the node that they act through: Service, or else Remote.
type Client struct {
	Service *Service
	Actor   identity.Actor
	Remote  *Remote
	// baseURL is where a caller over HTTP reached the node.
	baseURL string
}

// Access is the least that an operation asks of its caller. Operations on runs
// and requests also check the caller's part in each.
type Access string

// The levels of access.
const (
	Anyone  Access = "anyone"  // even a stranger
	Member  Access = "member"  // anyone who is identified
	Auditor Access = "auditor" // or an admin
	Admin   Access = "admin"
	// Operator is an admin, and Inspector an auditor, who is not confined to a tenant.
	// What they see or do reaches all tenants.
	Operator  Access = "operator"
	Inspector Access = "inspector"
)

// refusal is the answer to someone who lacks the access.
func (a Access) refusal() error {
	who := "the role " + string(a)
	switch a {
	case Member:
		who = "a person"
	case Operator:
		who = "an admin of all tenants"
	case Inspector:
		who = "an auditor of all tenants"
	default:
	}
	return fmt.Errorf("%w: it takes %s", gate.ErrForbidden, who)
}

// An Endpoint describes an operation to the HTTP API and its OpenAPI description.
type Endpoint struct {
	Method, Path, Summary string
	Access                Access
	In, Out               reflect.Type

	serve func(ctx context.Context, c Client, input []byte) ([]byte, error)
}

var endpoints []*Endpoint

// Endpoints lists every operation.
func Endpoints() []*Endpoint { return endpoints }

// An Op is one operation.
type Op[In, Out any] struct {
	*Endpoint
	do func(*call, In) (Out, error)
}

// None is the input or output of an operation that has none.
type None struct{}

func define[In, Out any](route string, access Access, summary string, do func(*call, In) (Out, error)) Op[In, Out] {
	method, path, _ := strings.Cut(route, " ")
	op := Op[In, Out]{&Endpoint{Method: method, Path: "/api/v1" + path, Summary: summary, Access: access, In: reflect.TypeFor[In](), Out: reflect.TypeFor[Out]()}, do}
	op.serve = op.serveJSON
	endpoints = append(endpoints, op.Endpoint)
	return op
}

// Call carries the operation out as the client's person.
func (op Op[In, Out]) Call(ctx context.Context, client Client, in In) (out Out, err error) {
	if client.Remote != nil {
		return op.callRemote(ctx, client.Remote, in)
	}
	c, err := client.Service.begin(ctx, client.Actor)
	if err != nil {
		return out, err
	}
	c.baseURL = client.baseURL
	if c.actor.Method == identity.Service && !op.OpenToKeys() {
		return out, fmt.Errorf("%w: a service key only starts its agent, and follows the runs that it started", gate.ErrForbidden)
	}
	if !c.has(op.Access) {
		return out, op.Access.refusal()
	}
	return op.do(c, in)
}

// A call is one operation under way.
type call struct {
	*Service
	context.Context
	store.Reader
	actor   identity.Actor
	roles   []string
	bench   policy.Bench
	baseURL string
}

func (s *Service) begin(ctx context.Context, actor identity.Actor) (*call, error) {
	bench, err := s.Gate.Refresh(ctx)
	c := &call{Service: s, Context: ctx, Reader: s.Gate.Store.Read(ctx), actor: actor, bench: bench}
	switch {
	case actor.Method == identity.Service: // its runs have its owner's roles, and it has none
	case bench.Policy != nil:
		c.roles = bench.Policy.Roles(actor)
	case actor.Method == identity.OS:
		c.roles = []string{config.Admin}
	}
	return c, err
}

func (c *call) has(access Access) bool {
	admin := slices.Contains(c.roles, config.Admin)
	auditor := admin || slices.Contains(c.roles, config.Auditor)
	switch access {
	case Anyone:
		return true
	case Member:
		return c.actor.Name != ""
	case Auditor:
		return auditor
	case Admin:
		return admin
	case Inspector:
		return auditor && c.actor.Tenant == ""
	default:
		return admin && c.actor.Tenant == ""
	}
}

// policy returns the current policy.
func (c *call) policy() (*policy.Policy, error) {
	if c.bench.Policy == nil {
		return nil, gate.ErrNoPolicy
	}
	return c.bench.Policy, nil
}

func (c *call) inTenant(tenant string) bool { return c.actor.Tenant == "" || c.actor.Tenant == tenant }

// reaches reports whether something of a person's is the caller's own, or theirs by a role.
func (c *call) reaches(access Access, owner identity.Actor, tenant string) bool {
	if c.actor.Method == identity.Service {
		return owner.Via == c.actor.Via
	}
	return c.inTenant(tenant) && (c.has(access) || c.actor.Is(owner))
}

// run finds a run by its id or the start of it. One that the caller may not see is not found.
func (c *call) run(id string, access Access) (store.Run, error) {
	notFound := fmt.Errorf("run %q %w; `writ runs` lists them", id, store.ErrNotFound)
	run, err := c.Run(id)
	if errors.Is(err, store.ErrNotFound) && len(id) >= store.MinPrefix {
		if runs, _ := c.Runs(store.RunFilter{Prefix: id, Limit: 2}); len(runs) == 1 {
			run, err = runs[0], nil
		}
	}
	switch owner, tenant := run.Mandate.Terms().Actor, run.Mandate.Scene("tenant"); {
	case err != nil:
		return run, err
	case !c.reaches(Auditor, owner, tenant):
		return store.Run{}, notFound
	case !c.reaches(access, owner, tenant):
		return store.Run{}, fmt.Errorf("%w: only %s or an admin may do that to %s", gate.ErrForbidden, owner.Name, run.ID())
	}
	return run, nil
}

func (c *call) seesRun(id string) bool {
	_, err := c.run(id, Auditor)
	return err == nil
}

// A Page is part of a list. Next, if it is not zero, is the cursor for the rest.
type Page[T any] struct {
	Items []T   `json:"items"`
	Next  int64 `json:"next,omitzero"`
}

// Paging asks for part of a list.
type Paging struct {
	Cursor int64 `json:"cursor,omitzero" doc:"The next of the page before."`
	Limit  int   `json:"limit,omitzero" doc:"How many at most: 100 by default, and no more than 1000."`
}

func (p Paging) size() int {
	if p.Limit <= 0 {
		return 100
	}
	return min(p.Limit, 1000)
}

// visible pages a table, keeping only the records that the caller may see.
func visible[T any](c *call, table store.Table[T], q store.Query, paging Paging, may func(*T) bool) (page Page[*T], err error) {
	for q.Cursor, q.Limit = paging.Cursor, paging.size(); ; q.Cursor = page.Next {
		var records []*T
		if records, page.Next, err = table.Page(c.Reader, q); err != nil {
			return page, err
		}
		page.Items = append(page.Items, slices.DeleteFunc(records, func(r *T) bool { return !may(r) })...)
		if page.Next == 0 || len(page.Items) > 0 {
			return page, nil
		}
	}
}
