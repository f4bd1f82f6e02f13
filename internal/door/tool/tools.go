package tool

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

// listTools gives the accepted definitions of the run's tools, less those that a
// server has changed since. A server that cannot be reached keeps its tools in
// the list, and a call to one says what is wrong.
func (x *exchange) listTools(ctx context.Context) (listed [][]byte) {
	judge := x.run.Judge()
	tools := slices.DeleteFunc(judge.Tools(), func(t *policy.Tool) bool {
		return t.Local || x.run.Beyond(t.Door) || x.server != "" && t.Server != x.server
	})
	live := map[string]*map[string]string{}
	var asking sync.WaitGroup
	for _, t := range tools {
		if t.Server != "" && live[t.Server] == nil {
			versions := new(map[string]string)
			live[t.Server] = versions
			asking.Go(func() {
				if link, _, err := x.link(ctx, x.run, t.Server); err == nil {
					*versions, _ = link.Versions(ctx)
				}
			})
		}
	}
	asking.Wait()
	for _, t := range tools {
		if versions := live[t.Server]; versions != nil && *versions != nil && (*versions)[t.Remote] != t.Version {
			continue
		}
		name := t.Name
		if x.server != "" {
			name = t.Remote
		}
		listed = append(listed, judge.Listing(t, name))
	}
	return listed
}

func (x *exchange) listing(list mcp.List, items [][]byte) []byte {
	return x.cacheable(rawjson.Object{}.With(list.Member, array(items)))
}

func array(items [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
}

// toolNamed returns the registry's name for what the client calls name, and the tool if there is one.
func (x *exchange) toolNamed(name string) (string, *policy.Tool) {
	p := x.gate.Policy()
	if x.server == "" {
		return name, p.Tool(name)
	}
	is := func(t *policy.Tool) bool { return t != nil && t.Server == x.server && t.Remote == name }
	if t := p.Tool(x.server + "_" + name); is(t) {
		return t.Name, t
	} else if i := slices.IndexFunc(p.Tools(), is); i >= 0 {
		return p.Tools()[i].Name, p.Tools()[i]
	} else if name == policy.ApprovalWait { // a pending answer sends the agent to it
		return name, nil
	}
	return x.server + "/" + name, nil // no tool has such a name, so the gate refuses it, on the record
}

func (x *exchange) callTool(ctx context.Context) ([]byte, error) {
	if x.Params.String("name") == "" {
		return nil, invalid("tools/call needs the tool's name")
	}
	name, t := x.toolNamed(x.Params.String("name"))
	if t != nil && x.modern {
		if err := x.checkMirror(t.Definition); err != nil && x.run.Judge().Offers(action.Action{Door: t.Door, Tool: name}) {
			return nil, err
		}
	}
	args := x.Params.Get("arguments")
	if args.Kind() == 'n' {
		args = nil
	}
	return x.converse(ctx, name, func(ctx context.Context) ([]byte, error) {
		result, err := x.gate.CallTool(ctx, x.run, name, args)
		if err != nil {
			result = action.Text(action.Refused, err.Error())
		}
		if result.Outcome == action.OK && result.Notice == "" && !x.modern {
			return result.Body, nil
		}
		body, failure := unwrap(result)
		// Other errors are for the model to read, and some clients hide a JSON-RPC error from it.
		if failure != nil && (failure.Code == mcp.MissingCapability || failure.Code == mcp.URLRequired) {
			return nil, failure
		}
		return x.final(withNotice(body, result.Notice)), nil
	})
}

// unwrap returns a result's body, and apart from it the server's JSON-RPC error, if that is what it answered.
func unwrap(result action.Result) (body rawjson.Object, failure *mcp.Error) {
	body, err := rawjson.ParseReply(result.Body)
	if err != nil { // redacting made two keys alike
		body, _ = rawjson.ParseReply(action.Text(action.Failed, "executed, but the result cannot be shown: "+err.Error()).Body)
	}
	if raw := body.Get(errorKey); raw != nil && result.Outcome != action.OK && json.Unmarshal(raw, &failure) == nil {
		return body.Without(errorKey), failure
	}
	return body, nil
}

// withNotice puts what writ has to tell the model ahead of the tool's own content.
func withNotice(body rawjson.Object, notice string) rawjson.Object {
	if notice == "" {
		return body
	}
	blocks := [][]byte{rawjson.Object{}.With("type", rawjson.Quote("text")).With("text", rawjson.Quote(notice)).Bytes()}
	if content := body.Get("content"); content.Kind() == '[' {
		if rest := bytes.TrimSpace(content[1 : len(content)-1]); len(rest) > 0 {
			blocks = append(blocks, rest)
		}
	}
	return body.With("content", array(blocks))
}
