package test

import (
	"fmt"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/openapi"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

// A describedAPI holds every request and answer against the description that the node serves.
type describedAPI struct {
	t        *testing.T
	node     *testbed.Server
	tokens   map[string]string // by security scheme
	document openapi.Document
	schemas  *jsonschema.Compiler
	called   map[string]bool
}

func newDescribedAPI(t *testing.T, node *testbed.Server) *describedAPI {
	d := &describedAPI{t: t, node: node, tokens: map[string]string{}, schemas: jsonschema.NewCompiler(), called: map[string]bool{}}
	text := node.Request(t, "", "GET "+openapi.Path, "").Body
	// Clients should bear with new members. Here, one that is not described is a fault.
	strict, err := jsonschema.UnmarshalJSON(strings.NewReader(strings.ReplaceAll(text, `"properties":{`, `"additionalProperties":false,"properties":{`)))
	if err == nil {
		err = json.Unmarshal([]byte(text), &d.document)
	}
	if err == nil {
		err = d.schemas.AddResource("urn:openapi", strict)
	}
	if err != nil {
		t.Fatal(err)
	}
	d.schemas.AssertFormat()
	return d
}

func (d *describedAPI) conforms(route, part, body string) {
	d.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	pointer := fmt.Sprintf("urn:openapi#/paths/%s/%s/%s/content/application~1json/schema", url.PathEscape(strings.ReplaceAll(path, "/", "~1")), strings.ToLower(method), part)
	schema, err := d.schemas.Compile(pointer)
	var value any
	if err == nil {
		value, err = jsonschema.UnmarshalJSON(strings.NewReader(body))
	}
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		d.t.Errorf("%s, %s: %v\n%.2000s", route, part, err, body)
	}
}

// try calls an operation as described. parameters are names and values in turn.
func (d *describedAPI) try(route, body string, parameters ...string) testbed.Response {
	d.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	op, query := d.document.Paths[path][strings.ToLower(method)], url.Values{}
	if op == nil {
		d.t.Fatalf("%s is not described", route)
	}
	for pair := range slices.Chunk(parameters, 2) {
		switch i := slices.IndexFunc(op.Parameters, func(p openapi.Parameter) bool { return p.Name == pair[0] }); {
		case i < 0:
			d.t.Fatalf("%s has no parameter %s", route, pair[0])
		case op.Parameters[i].In == "path":
			path = strings.Replace(path, "{"+pair[0]+"}", pair[1], 1)
		default:
			query.Set(pair[0], pair[1])
		}
	}
	var token string
	for _, requirement := range op.Security {
		token = d.tokens[config.Names(requirement)[0]]
	}
	resp := d.node.Request(d.t, token, method+" "+path+"?"+query.Encode(), body)
	if d.called[route] = true; resp.Status == 200 {
		d.conforms(route, "responses/200", resp.Body)
	} else {
		d.conforms(route, "responses/default", resp.Body)
	}
	return resp
}

// call is try for a call that must succeed.
func (d *describedAPI) call(route, body string, parameters ...string) rawjson.Object {
	d.t.Helper()
	if body != "" {
		d.conforms(route, "requestBody", body)
	}
	resp := d.try(route, body, parameters...)
	answer, err := rawjson.Parse([]byte(resp.Body))
	if resp.Status != 200 || err != nil {
		d.t.Fatalf("%s: %v", route, resp)
	}
	return answer
}

func TestTheOpenAPIDescriptionIsTrue(t *testing.T) {
	t.Parallel()
	mock := mockmcp.New("look", "pay", "drop")
	server := httptest.NewServer(mock)
	t.Cleanup(server.Close)
	p := testbed.New(t, `version: 1
approvals: {hold: 0s}
servers: {up: {url: "`+server.URL+`", trust: internal, tools: {look: {risk: read}, pay: {risk: critical}, drop: {risk: write}}}}
tools: {own: {risk: write}}
agents:
  clerk: {tools: ["up_*", own], subscribe: [news], files: [{operations: [write], paths: ["/workspace/*.txt"]}], limits: {calls: 50, usd: 1.5}}
  junior: {tools: ["up_*"], autonomy: suggest}
rules: [{name: large, tools: [up_pay], when: args.amount > 5, effect: ask, approval: {expires: 1h}}]
limits: [{name: daily, tools: [up_pay], per: agent, window: day, sum: args.amount, max: 100}]
`)
	d := newDescribedAPI(t, p.Serve())
	d.tokens["person"] = strings.TrimSpace(p.Read("../state/api-token"))
	const get, post = "GET /api/v1", "POST /api/v1"
	start := func(agent string) *testbed.Agent {
		granted := d.call(post+"/runs", `{"agent":"`+agent+`","scene":{"task":"t"}}`)
		return &testbed.Agent{T: t, URL: d.node.URL, Grant: testbed.Grant{Run: granted.String("run"), Token: granted.String("token")}}
	}
	first := func(list rawjson.Object, member string) string {
		var items []map[string]any
		if err := json.Unmarshal(list.Get("items"), &items); err != nil || len(items) == 0 {
			t.Fatalf("no items in %s", list.Bytes())
		}
		return fmt.Sprint(items[0][member])
	}

	clerk, junior := start("clerk"), start("junior")
	d.tokens["run"] = clerk.Token
	action := d.call("POST /v1/actions", `{"tool":"own","arguments":{"n":1}}`).String("id")
	d.call("POST /v1/actions/{id}", `{"outcome":"ok","result":[1]}`, "id", action)
	d.try("POST /v1/actions", `{"tool":"nothing"}`)

	clerk.Call("file_write", `{"path":"a.txt","content":"x"}`)
	first(d.call(get+"/blame", "", "path", "a.txt"), "allowed_by")
	clerk.Call("up_pay", `{"amount":9}`)
	request := first(d.call(get+"/approvals", "", "state", "waiting", "limit", "1"), "id")
	d.call(get+"/approvals/{id}", "", "id", request)
	d.call(post+"/approvals/{id}", `{"decision":"edit","version":1,"arguments":{"amount":8}}`, "id", request)
	clerk.Call("up_pay", `{"amount":9}`)
	junior.Call("up_pay", `{"amount":1}`)
	proposal := first(d.call(get+"/approvals", ""), "id")
	d.call(post+"/approvals/{id}", `{"decision":"approve"}`, "id", proposal)
	d.call(post+"/approvals/{id}/carry-out", "", "id", proposal)
	clerk.Call("up_drop", `{}`)
	d.call(post+"/unknowns/{id}", `{"happened":true}`, "id", first(d.call(get+"/unknowns", ""), "action"))
	d.call(post+"/topics/{topic}", `{"text":"hello"}`, "topic", "news")

	d.call(post+"/runs/{id}/finish", `{"failed":true}`, "id", junior.Run)
	d.call(post+"/stop", `{"agent":"clerk"}`)
	d.call(get+"/whoami", "")
	d.call(post+"/resume", `{"agent":"clerk"}`)
	for _, part := range []string{"", "/tree", "/budget", "/undo", "/export"} {
		d.call(get+"/runs/{id}"+part, "", "id", clerk.Run)
	}
	d.call(post+"/runs/{id}/undo", "", "id", clerk.Run)
	d.call(post+"/runs/{id}/mark", `{"accepted":true}`, "id", clerk.Run)
	incident := d.call(post+"/incidents", `{"message":"wrong","run":"`+clerk.Run+`"}`).String("id")
	d.call(post+"/incidents/{id}/close", `{"message":"seen"}`, "id", incident)
	d.call(get+"/incidents", "", "all", "true")
	d.call(post+"/agents/{agent}/promote", `{"reason":"seen"}`, "agent", "clerk")
	d.call(post+"/agents/{agent}/demote", "", "agent", "clerk")
	d.call(get+"/agents/{agent}/learn", "", "agent", "clerk", "since", "2020-01-01T00:00:00Z")
	d.call(post+"/explain", `{"agent":"clerk","tool":"up_pay","arguments":{"amount":9}}`)
	d.call(post+"/servers/{server}/test", "", "server", "up")

	mock.SetTools("look", "pay", "drop", "new")
	d.call(post+"/tools/accept", `{"seen":"`+d.call(get+"/tools", "").String("seen")+`"}`)
	p.Write("writ.yaml", strings.Replace(p.Read("writ.yaml"), "max: 100", "max: 200", 1))
	loaded, err := config.Load(filepath.Join(p.Dir, "writ.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/policy/check", "/policy/plan", "/policy"} {
		d.call(post+path, string(rawjson.Marshal(api.Draft{Config: loaded})))
	}
	d.call(post+"/policy/test", string(rawjson.Marshal(api.Suite{Config: loaded, TestFile: api.TestFile{Tests: []api.TestCase{{Agent: "clerk", Tool: "up_none"}}}})))
	d.call(get+"/policy/versions/{version}", "", "version", first(d.call(get+"/policy/versions", ""), "version"))
	for _, route := range []string{get + "/runs", get + "/agents", get + "/policy/agents", get + "/overview", get + "/events", get + "/evidence",
		get + "/ledger/key", post + "/ledger/checkpoint", post + "/ledger/verify", post + "/tools/greet"} {
		d.call(route, "")
	}

	// The rest need a sandbox or a provider to succeed. They must still be there, and answer as described.
	for path, methods := range d.document.Paths {
		for method, op := range methods {
			route := strings.ToUpper(method) + " " + path
			if resp := d.node.Request(t, "", route, ""); (resp.Status == 401 && strings.Contains(resp.Body, "token")) != (len(op.Security) > 0) {
				t.Errorf("%s, with no credential: %v", route, resp)
			}
			if !d.called[route] {
				if resp := d.try(route, ""); resp.Status >= 500 || strings.Contains(resp.Body, "no operation") {
					t.Errorf("%s: %v", route, resp)
				}
			}
		}
	}
	for _, e := range api.Endpoints() {
		if !d.called[e.Method+" "+e.Path] {
			t.Errorf("%s %s is not described", e.Method, e.Path)
		}
	}
	testbed.Match(t, d.node.Request(t, "", "DELETE /api/v1/runs", "").String(), `^HTTP 404 .*openapi.json`)
}
