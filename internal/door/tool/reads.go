package tool

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/upstream"
)

// serversFor lists the mounted servers on which the run may read object, or anything at that door if it is "".
func (x *exchange) serversFor(door action.Door, object string) []string {
	judge := x.run.Judge()
	return slices.DeleteFunc(config.Names(judge.Policy().Config.Servers), func(server string) bool {
		return x.server != "" && server != x.server || !judge.Offers(action.Action{Door: door, Tool: server, Object: object})
	})
}

// read takes a read of a server's resources or prompts through the gate.
func (x *exchange) read(ctx context.Context, a action.Action, do func(context.Context, upstream.Link, rawjson.Object) (rawjson.Object, error)) (rawjson.Object, error) {
	var link upstream.Link
	result, err := x.gate.Pass(ctx, x.run, &gate.Call{Action: a,
		Ready: func(ctx context.Context, _ *policy.Decision) (whose string, err error) {
			if link, whose, err = x.link(ctx, x.run, a.Tool); err == nil {
				err = link.Connect(ctx)
			}
			return whose, err
		},
		Do: func(ctx context.Context, d gate.Dispatch) action.Result {
			ctx, cancel := context.WithTimeout(ctx, x.gate.Policy().Config.Servers[a.Tool].Timeout.Time())
			defer cancel()
			params, _ := rawjson.Parse(d.Args) // the policy has parsed them
			return resultOf(ctx)(do(ctx, link, params))
		}})
	if err != nil {
		return rawjson.Object{}, err
	}
	body, failure := unwrap(result)
	switch {
	case result.Outcome == action.OK:
		return body, nil
	case failure == nil:
		failure = &mcp.Error{Code: mcp.InternalError, Message: action.TextOf(result.Body)}
	case x.modern && failure.Code == mcp.ResourceNotFound:
		failure.Code = mcp.InvalidParams
	}
	return body, failure
}

// forward is a read that sends the agent's own request on. pin is the member that
// the grant was matched against, so it is sent as value or not at all.
func (x *exchange) forward(ctx context.Context, a action.Action, pin string, value []byte, mark func(rawjson.Object) []byte) ([]byte, error) {
	a.Args = x.Params.Without("_meta").Without("requestState").Without("inputResponses").With(pin, value).Bytes()
	return x.converse(ctx, "", func(ctx context.Context) ([]byte, error) {
		result, err := x.read(ctx, a, func(ctx context.Context, link upstream.Link, params rawjson.Object) (rawjson.Object, error) {
			if !bytes.Equal(params.Get(pin), value) {
				return rawjson.Object{}, errors.New("a filter masked its " + pin)
			}
			r := upstream.Request{Method: x.Method, Params: params, Run: x.run.Run()}
			peerOf(ctx).attach(&r, a, a.Tool)
			return link.Call(ctx, r)
		})
		return mark(result), err
	})
}

// An entry is one item of a server's list, with the name that grants know it by.
type entry struct {
	rawjson.Object
	object string
}

func entries(server string, list mcp.List, items []jsontext.Value) (found []entry) {
	var names []string
	for _, raw := range items {
		if item, err := rawjson.ParseReply(raw); err == nil {
			found, names = append(found, entry{item, cmp.Or(item.String("uri"), item.String("uriTemplate"))}), append(names, item.String("name"))
		}
	}
	if list == mcp.Prompts {
		for i, name := range policy.ExposedNames(server, names) {
			found[i].object = name
		}
	}
	return slices.DeleteFunc(found, func(e entry) bool { return e.object == "" })
}

// listReads joins the servers' lists of resources or prompts. One that fails costs only its own.
func (x *exchange) listReads(ctx context.Context, door action.Door, list mcp.List) ([]byte, error) {
	servers := x.serversFor(door, "")
	lists, errs := make([][][]byte, len(servers)), make([]error, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { lists[i], errs[i] = x.listOne(ctx, door, list, server) })
	}
	if asking.Wait(); x.server != "" && len(errs) > 0 && errs[0] != nil {
		return nil, errs[0]
	}
	return x.listing(list, slices.Concat(lists...)), nil
}

func (x *exchange) listOne(ctx context.Context, door action.Door, list mcp.List, server string) (granted [][]byte, _ error) {
	a := action.Action{Door: door, Tool: server, Args: rawjson.Marshal(map[string]string{"list": list.Member})}
	result, err := x.read(ctx, a, func(ctx context.Context, link upstream.Link, _ rawjson.Object) (rawjson.Object, error) {
		items, err := link.List(ctx, list)
		var raw [][]byte
		for _, item := range items {
			raw = append(raw, item)
		}
		return rawjson.Object{}.With(list.Member, array(raw)), err
	})
	var items []jsontext.Value
	if err == nil {
		err = json.Unmarshal(result.Get(list.Member), &items, jsontext.AllowInvalidUTF8(true))
	}
	for _, e := range entries(server, list, items) {
		if a.Object = e.object; !x.run.Judge().Offers(a) {
			continue
		}
		if list == mcp.Prompts && x.server == "" {
			e.Object = e.With("name", rawjson.Quote(e.object))
		}
		granted = append(granted, e.Bytes())
	}
	return granted, err
}

// catalogue returns a server's list for routing. Nothing of it is shown to the agent.
func (x *exchange) catalogue(ctx context.Context, server string, list mcp.List) []entry {
	link, _, err := x.link(ctx, x.run, server)
	if err != nil {
		return nil
	}
	items, _ := link.List(ctx, list) // the read that follows reports a failure
	return entries(server, list, items)
}

// promptNamed returns the action of reading a prompt, and the server's own name for it.
func (x *exchange) promptNamed(ctx context.Context, name string) (a action.Action, remote []byte, err error) {
	if name == "" {
		return a, nil, invalid("the request needs the prompt's name")
	}
	a = action.Action{Door: action.Prompt, Tool: x.server, Object: name}
	for server := range x.gate.Policy().Config.Servers {
		if rest, ok := strings.CutPrefix(name, server+"_"); ok && x.server == "" { // no server's name starts another's
			a.Tool, remote = server, rawjson.Quote(rest)
		}
	}
	if x.server != "" {
		a.Object, remote = policy.ExposedNames(x.server, []string{name})[0], rawjson.Quote(name)
	}
	if a.Tool == "" {
		return a, empty, nil
	}
	if slices.Contains(x.serversFor(action.Prompt, ""), a.Tool) {
		for _, e := range x.catalogue(ctx, a.Tool, mcp.Prompts) {
			if x.server == "" && e.object == name || x.server != "" && e.String("name") == name {
				a.Object, remote = e.object, e.Get("name")
			}
		}
	}
	return a, remote, nil
}

// resourceAt returns the action of reading a URI, on the server that has it.
func (x *exchange) resourceAt(ctx context.Context, uri string) (action.Action, error) {
	a := action.Action{Door: action.Resource, Tool: x.server, Object: uri}
	if uri == "" {
		return a, invalid("the request needs the resource's uri")
	}
	servers := x.serversFor(action.Resource, uri)
	if len(servers) <= 1 { // with none, the gate refuses
		a.Tool = cmp.Or(append(servers, x.server)...)
		return a, nil
	}
	for _, list := range []mcp.List{mcp.Resources, mcp.Templates} {
		for _, a.Tool = range servers {
			if slices.ContainsFunc(x.catalogue(ctx, a.Tool, list), func(e entry) bool {
				prefix, _, template := strings.Cut(e.object, "{")
				return e.object == uri || template && strings.HasPrefix(uri, prefix)
			}) {
				return a, nil
			}
		}
	}
	return a, invalid("no server lists this resource; read it through /mcp/SERVER")
}

func (x *exchange) getPrompt(ctx context.Context) ([]byte, error) {
	a, remote, err := x.promptNamed(ctx, x.Params.String("name"))
	if err != nil {
		return nil, err
	}
	return x.forward(ctx, a, "name", remote, x.final)
}

func (x *exchange) readResource(ctx context.Context) ([]byte, error) {
	a, err := x.resourceAt(ctx, x.Params.String("uri"))
	if err != nil {
		return nil, err
	}
	return x.forward(ctx, a, "uri", x.Params.Get("uri"), x.cacheable)
}

// complete is a read of the prompt or resource that it completes.
func (x *exchange) complete(ctx context.Context) ([]byte, error) {
	given, err := x.Params.Object("ref")
	if err != nil {
		return nil, invalid("%v", err)
	}
	var a action.Action
	ref := rawjson.Object{}.With("type", rawjson.Quote(given.String("type")))
	switch given.String("type") {
	case "ref/prompt":
		var remote []byte
		a, remote, err = x.promptNamed(ctx, given.String("name"))
		ref = ref.With("name", remote)
	case "ref/resource":
		a, err = x.resourceAt(ctx, given.String("uri"))
		ref = ref.With("uri", given.Get("uri"))
	default:
		err = invalid("ref.type must be ref/prompt or ref/resource")
	}
	if err != nil {
		return nil, err
	}
	return x.forward(ctx, a, "ref", ref.Bytes(), x.final)
}

// watch has a server announce changes to a resource, and returns where.
func (x *exchange) watch(ctx context.Context, uri string) (resource, error) {
	a, err := x.resourceAt(ctx, uri)
	watched := resource{server: a.Tool, uri: uri}
	if err == nil {
		a.Args = rawjson.Marshal(map[string]string{"subscribe": uri})
		_, err = x.read(ctx, a, func(ctx context.Context, link upstream.Link, _ rawjson.Object) (rawjson.Object, error) {
			watched.holder = link.Holder()
			return rawjson.Object{}, link.Subscribe(ctx, uri)
		})
	}
	return watched, err
}
