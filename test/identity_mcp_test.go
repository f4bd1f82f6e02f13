package test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
)

const whoamiCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shop_whoami","arguments":{}}}`

func TestARealMCPClientSignsItsPersonIn(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	o.Write("writ.yaml", o.config+"url: "+o.server.URL+"\n")
	o.Run("apply")
	o.server.Request(t, o.op.Token("ada"), "GET /api/v1/whoami", "") // an operation reads the latest policy
	back := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.RawQuery) }))
	defer back.Close()
	signIn, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		PreregisteredClient: &oauthex.ClientCredentials{ClientID: "desktop"}, RedirectURL: back.URL + "/back",
		AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			_, query := o.op.Browse(http.DefaultClient, args.URL, "lee")
			answer, err := url.ParseQuery(query)
			return &auth.AuthorizationResult{Code: answer.Get("code"), State: answer.Get("state"), Iss: answer.Get("iss")}, err
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "desktop", Version: "1"}, nil).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: o.server.URL + "/agents/helper/mcp", OAuthHandler: signIn}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "shop_whoami"})
	if err != nil {
		t.Fatal(err)
	}
	testbed.Match(t, result.Content[0].(*mcp.TextContent).Text, "^you are lee")
	testbed.Match(t, o.Run("runs"), "helper .*lee@example.com")
}

func TestAnMCPClientsMandate(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1s")
	nodes := []*testbed.Server{o.server, o.Serve()}
	call := func(node int, token, agent string) string {
		return nodes[node].Request(t, token, "POST /agents/"+agent+"/mcp", whoamiCall).String()
	}
	token := o.op.Token("dana")
	var calls sync.WaitGroup
	for i := range 6 {
		calls.Go(func() {
			if got := call(i%2, token, "helper"); !strings.Contains(got, "you are dana") {
				t.Error(got)
			}
		})
	}
	calls.Wait()
	runs := testbed.Lines[api.Run](o.Project, "runs")
	if len(runs) != 1 || runs[0].Actor != "dana@example.com" || slices.Contains(o.shop.Seen(), token) {
		t.Fatalf("want one run of dana's on both nodes, and her token kept from the server; got %+v", runs)
	}
	testbed.Match(t, call(0, o.op.Token("ada", "shop"), "helper"), "HTTP 401 .*audience")
	testbed.Match(t, call(0, token, "other"), "not among other's tools")

	// A new token is no way round a stop. Only the person's word is.
	o.Run("stop", runs[0].ID)
	testbed.Eventually(t, "the node has heard", func() bool { return strings.Contains(call(1, o.op.Token("dana"), "helper"), "HTTP 403") })
	testbed.Match(t, call(1, o.op.Token("dana"), "helper"), "writ retry "+runs[0].ID)
	testbed.Match(t, call(1, o.op.TokenFrom("registered-anew", "dana"), "helper"), "writ retry "+runs[0].ID)
	testbed.Match(t, o.server.Request(t, o.op.Token("ada"), "POST /api/v1/runs/"+runs[0].ID+"/retry", "").String(), "HTTP 403 .*only dana")
	testbed.Match(t, o.server.Request(t, token, "POST /api/v1/runs/"+runs[0].ID+"/retry", "").String(), "HTTP 200")
	testbed.Match(t, call(1, token, "helper"), "you are dana")

	o.op.Put(idp.Person{Name: "dana"})
	testbed.Eventually(t, "dana has lost the agent", func() bool { return strings.Contains(call(0, token, "helper"), "may not start helper") })
}

func TestAnMCPClientFindsWhereToSignIn(t *testing.T) {
	t.Parallel()
	o := newOffice(t, "1h")
	r := o.server.Request(t, "", "POST /agents/helper/mcp", whoamiCall)
	challenges, err := oauthex.ParseWWWAuthenticate(r.Header.Values("WWW-Authenticate"))
	if r.Status != http.StatusUnauthorized || err != nil || len(challenges) != 1 {
		t.Fatalf("%v, %v, %v", r, challenges, err)
	}
	testbed.Match(t, challenges[0].Params["scope"], "^openid email")
	resource := o.server.URL + "/agents/helper/mcp"
	metadata, err := oauthex.GetProtectedResourceMetadata(t.Context(), challenges[0].Params["resource_metadata"], resource, http.DefaultClient)
	if err != nil || !slices.Equal(metadata.AuthorizationServers, []string{o.op.URL}) {
		t.Fatalf("%+v, %v", metadata, err)
	}

	// A token for the resource itself counts once the config says what that is, and nowhere else.
	const public = "https://writ.example.com"
	o.Write("writ.yaml", o.config+"url: "+public+"\n")
	o.Run("apply")
	testbed.Eventually(t, "the node goes by its public name", func() bool {
		r := o.server.Request(t, "", "GET /.well-known/oauth-protected-resource/agents/helper/mcp", "", "Host", "writ.example.com")
		return json.Unmarshal([]byte(r.Body), metadata) == nil && metadata.Resource == public+"/agents/helper/mcp"
	})
	token := o.op.Token("dana", metadata.Resource)
	testbed.Match(t, o.server.Request(t, token, "POST /agents/helper/mcp", whoamiCall).String(), "you are dana")
	testbed.Match(t, o.server.Request(t, token, "POST /agents/other/mcp", whoamiCall).String(), "HTTP 401")
	testbed.Match(t, o.server.Request(t, token, "GET /api/v1/runs", "").String(), "HTTP 401")
}
