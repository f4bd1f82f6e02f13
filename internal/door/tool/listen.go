package tool

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/rawjson"
)

// maxSessions bounds what one run can have a node remember.
const maxSessions = 1000

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// preferences are what a legacy client has asked for, for the rest of its session.
type preferences struct {
	level    atomic.Pointer[string]
	watching registry[resource, bool]
}

// A resource is watched on one holder's connection: the same URI may be another thing for another person.
type resource struct{ server, holder, uri string }

// preferences returns the session's, or nil if it has set none.
func (x *exchange) preferences() *preferences {
	if sessions := x.sessions.get(x.run.Run()); sessions != nil {
		return sessions.get(x.session)
	}
	return nil
}

func (x *exchange) remember() (*preferences, error) {
	fresh := new(registry[string, *preferences])
	sessions := x.sessions.add(x.run.Run(), fresh)
	if d, run := x.Door, x.run; sessions == fresh {
		context.AfterFunc(run.Context(), func() { d.sessions.remove(run.Run(), fresh) })
	}
	if sessions.len() >= maxSessions && sessions.get(x.session) == nil {
		return nil, invalid("this run has %d sessions open; end some with DELETE", maxSessions)
	}
	return sessions.add(x.session, new(preferences)), nil
}

func (x *exchange) forget() {
	if sessions := x.sessions.get(x.run.Run()); sessions != nil {
		sessions.remove(x.session, x.preferences())
	}
}

func (x *exchange) logLevel() string {
	if x.modern {
		return x.meta.String(mcp.MetaLogLevel)
	}
	if p := x.preferences(); p != nil && p.level.Load() != nil {
		return *p.level.Load()
	}
	return ""
}

func (x *exchange) setLevel() error {
	level := x.Params.String("level")
	if !slices.Contains(logLevels, level) {
		return invalid("level must be one of %v", logLevels)
	}
	p, err := x.remember()
	if err == nil {
		p.level.Store(&level)
	}
	return err
}

func (x *exchange) setSubscription(ctx context.Context, on bool) error {
	p, err := x.remember()
	if err != nil {
		return err
	}
	uri := x.Params.String("uri")
	for r := range p.watching.snapshot() {
		if r.uri == uri {
			p.watching.remove(r, true)
		}
	}
	if !on {
		return nil
	}
	r, err := x.watch(ctx, uri)
	if err == nil {
		p.watching.add(r, true)
	}
	return err
}

// A listener is an open stream of notifications.
type listener struct{ news chan news }

// news is a change on one server, or in the policy if server is "".
type news struct {
	method string
	resource
}

func (d *Door) publish(n news) {
	for l := range d.listeners.snapshot() {
		select {
		case l.news <- n:
		default: // a client that does not read holds nobody up
		}
	}
}

func (d *Door) announce(server, holder string, m mcp.Message) {
	d.publish(news{m.Method, resource{server, holder, m.Params.String("uri")}})
}

func (d *Door) followPolicy(e ledger.Event) {
	if e.Type == ledger.PolicyApplied && d.gate.Policy() != nil {
		d.pool.Retain(d.gate.Policy().Config)
		for _, list := range []mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources} {
			d.publish(news{method: list.Changed})
		}
	}
}

// A filter is what a modern client listens for.
type filter struct {
	Tools     bool     `json:"toolsListChanged,omitzero"`
	Prompts   bool     `json:"promptsListChanged,omitzero"`
	Resources bool     `json:"resourcesListChanged,omitzero"`
	URIs      []string `json:"resourceSubscriptions,omitempty"`
}

// listen serves subscriptions/listen.
func (x *exchange) listen(ctx context.Context) ([]byte, error) {
	var wanted filter
	if err := json.Unmarshal(x.Params.Get("notifications"), &wanted); err != nil {
		return nil, invalid("notifications must say what to listen for")
	}
	watching := new(preferences)
	wanted.URIs = slices.DeleteFunc(wanted.URIs, func(uri string) bool {
		r, err := x.watch(ctx, uri)
		if err == nil {
			watching.watching.add(r, true)
		}
		return err != nil
	})
	tag := rawjson.Object{}.With("_meta", rawjson.Object{}.With(mcp.MetaSubscription, x.ID).Bytes())
	first := mcp.Request(nil, "notifications/subscriptions/acknowledged", tag.With("notifications", rawjson.Marshal(wanted)).Bytes())
	x.relayNews(ctx, first, wanted, tag, func() *preferences { return watching })
	return x.final(tag), nil
}

// listenToAll serves a legacy client's standing stream.
func (x *exchange) listenToAll(ctx context.Context) {
	x.relayNews(ctx, nil, filter{Tools: true, Prompts: true, Resources: true}, rawjson.Object{}, x.preferences)
}

// relayNews sends first, and then the changes that concern the run, until ctx or the run ends.
func (x *exchange) relayNews(ctx context.Context, first []byte, wanted filter, params rawjson.Object, subscribed func() *preferences) {
	l := &listener{make(chan news, 64)}
	x.listeners.add(l, true)
	defer x.listeners.remove(l, true)
	x.out.send(first)
	for {
		select {
		case <-ctx.Done():
			return
		case <-x.run.Context().Done():
			return
		case <-x.closing:
			return
		case <-time.After(heartbeat):
			x.out.send(nil)
		case n := <-l.news:
			if p := subscribed(); n.method == mcp.ResourceUpdated && p != nil && p.watching.get(n.resource) && x.sees(action.Resource, n) {
				x.out.send(mcp.Request(nil, n.method, params.With("uri", rawjson.Quote(n.uri)).Bytes()))
			} else if x.wants(wanted, n) {
				x.out.send(mcp.Request(nil, n.method, params.Bytes()))
			}
		}
	}
}

func (x *exchange) wants(f filter, n news) bool {
	switch n.method {
	case mcp.Tools.Changed:
		return f.Tools && (n.server == "" || x.server == "" || n.server == x.server)
	case mcp.Prompts.Changed:
		return f.Prompts && x.sees(action.Prompt, n)
	default:
		return n.method == mcp.Resources.Changed && f.Resources && x.sees(action.Resource, n)
	}
}

func (x *exchange) sees(door action.Door, n news) bool {
	servers := x.serversFor(door, n.uri)
	return n.server == "" && len(servers) > 0 || slices.Contains(servers, n.server)
}
