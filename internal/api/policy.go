package api

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/policy"
)

// A Draft is a config that may become the policy.
type Draft struct {
	Config *config.Config `json:"config" doc:"The loaded writ.yaml, with its contracts."`
	// Offline keeps servers from being started or called.
	Offline bool `json:"offline,omitzero" doc:"Do not ask new servers for their tools."`
	// ToolsOnly says that this node will call no model, so it need not have their keys.
	ToolsOnly bool `json:"-"`
	// Over, if given, is the version that the draft was compared with.
	Over string `json:"over,omitzero" doc:"Apply only if this is still the current version."`
}

// Checked is a draft that has no errors.
type Checked struct {
	Version  string          `json:"version"`
	Current  string          `json:"current,omitzero"`
	Warnings config.Problems `json:"warnings"`
}

// Check compiles a draft against the servers' tools, and changes nothing.
var Check = define("POST /policy/check", Operator, "Check a config without applying it.", func(c *call, d Draft) (Checked, error) {
	_, checked, err := c.compile(d)
	return checked, err
})

// Apply makes a draft the current policy. Its author is authorised by the policy before it.
var Apply = define("POST /policy", Operator, "Apply a config. Live runs are narrowed by it, and never widened.", func(c *call, d Draft) (Checked, error) {
	next, checked, err := c.compile(d)
	if err != nil {
		return checked, err
	}
	if d.Over != "" && d.Over != checked.Current {
		return checked, fmt.Errorf("%w: the policy was changed meanwhile; try again", gate.ErrConflict)
	}
	return checked, c.Gate.Apply(c, c.actor, next, checked.Current)
})

// receive checks a config that a caller gave. One that came over HTTP takes the place of the node's own file.
func (c *call) receive(cfg *config.Config) error {
	if current := c.bench.Policy; current != nil {
		cfg.Rebase(current.Config)
	}
	if err := cfg.Validate(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

// compile joins a draft to the accepted tools, and to those of servers seen for the first time.
func (c *call) compile(d Draft) (*policy.Policy, Checked, error) {
	if err := c.receive(d.Config); err != nil {
		return nil, Checked{}, err
	}
	// Even a check starts servers and resolves secrets, so this comes first.
	if c.actor.Method == identity.OIDC && !c.TrustAdmins {
		if err := d.Config.ReachesBeyond(c.bench.Policy.Config).Err(); err != nil {
			return nil, Checked{}, fmt.Errorf("%w:\n%s", gate.ErrForbidden, err.Error())
		}
	}
	var checked Checked
	var problems config.Problems
	src := c.accepted(d.Config)
	if current := c.bench.Policy; current != nil {
		checked.Current = current.Version
	}
	if c.Vet != nil {
		problems = c.Vet(d.Config)
	}
	needed := *d.Config
	if d.ToolsOnly {
		needed.Models = nil
	}
	if problems = append(problems, needed.Resolve(c.Gate.Vault)...); len(problems) == 0 && !d.Offline {
		unseen := slices.DeleteFunc(config.Names(d.Config.Servers), func(server string) bool { _, seen := src.Catalogs[server]; return seen })
		live, failures := c.catalogs(d.Config, unseen)
		maps.Copy(src.Catalogs, live)
		report := config.Report{Config: d.Config}
		for server, err := range failures {
			report.Add(config.Key("servers").At(server), "it could not be reached, so its tools are left out until it can: %v", err)
		}
		checked.Warnings = report.Problems
	}
	next := policy.New(src)
	errs, warnings := next.Check()
	checked.Version, checked.Warnings = next.Version, append(checked.Warnings, warnings...).Sorted()
	return next, checked, append(problems, errs...).Err()
}

// catalogs asks servers for their tools, all at once.
func (c *call) catalogs(cfg *config.Config, servers []string) (live map[string]policy.Catalog, failures map[string]error) {
	live, failures = map[string]policy.Catalog{}, map[string]error{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, server := range servers {
		asking.Go(func() {
			catalog, err := c.Catalog(c, c.actor, cfg, server)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures[server] = fmt.Errorf("%s", c.Gate.Vault.Redact(err.Error()))
			} else {
				live[server] = catalog
			}
		})
	}
	asking.Wait()
	return live, failures
}

// accepted joins a config to the tools that have been accepted from its servers.
func (c *call) accepted(cfg *config.Config) policy.Source {
	src := policy.Source{Config: cfg, Catalogs: map[string]policy.Catalog{}}
	if current := c.bench.Policy; current != nil {
		maps.Copy(src.Catalogs, current.Catalogs)
		maps.DeleteFunc(src.Catalogs, func(server string, _ policy.Catalog) bool { return cfg.Servers[server].Trust == "" })
	}
	return src
}
