package test

import (
	"bufio"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/writ/writ/internal/mcp"
	"github.com/writ/writ/internal/testbed"
	"github.com/writ/writ/internal/testbed/idp"
	"github.com/writ/writ/internal/testbed/mockmcp"
)

// watchResources subscribes to mock://a and mock://b, and returns a function that waits for the next update.
func watchResources(t *testing.T, a *testbed.Agent) (next func() string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	params := fmt.Sprintf(`{"_meta":{%q:%q,%q:{}},"notifications":{"resourceSubscriptions":["mock://a","mock://b"]}}`, mcp.MetaVersion, mcp.Modern, mcp.MetaCapabilities)
	resp, err := a.Open(ctx, "/mcp", string(mcp.Request([]byte("1"), mcp.Listen, []byte(params))), mcp.VersionHeader, mcp.Modern, "Mcp-Method", mcp.Listen)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	lines := bufio.NewScanner(resp.Body)
	return func() string {
		for lines.Scan() {
			if strings.Contains(lines.Text(), mcp.ResourceUpdated) {
				return lines.Text()
			}
		}
		return "the stream ended"
	}
}

func TestResourceUpdatesReachOnlyTheirOwnPersonAndOutliveASession(t *testing.T) {
	t.Parallel()
	mock := mockmcp.New("touch")
	o := &office{t: t, op: idp.Start(t, supporter("dana"), supporter("lee"))}
	o.op.Resource("shop")
	o.Project = testbed.New(t, fmt.Sprintf(`version: 1
%s
roles: {support: ["group:support"]}
servers:
  shop: {url: %q, trust: read-only, auth: {exchange: {audience: shop}}}
agents:
  helper: {roles: [support], tools: ["shop_*"], resources: [shop]}
`, o.op.Config(), serveMock(t, mock)))
	o.Env = []string{idp.Env}
	o.server = o.Serve()
	dana, lee := o.start(o.op.Token("dana"), "helper"), o.start(o.op.Token("lee"), "helper")
	danasNext, leesNext := watchResources(t, dana), watchResources(t, lee)

	mustContain(t, dana.Call("shop_touch", `{"uri":"mock://a"}`), "touched")
	mustContain(t, danasNext(), "mock://a")
	mustContain(t, lee.Call("shop_touch", `{"uri":"mock://b"}`), "touched")
	mustContain(t, leesNext(), "mock://b")

	mock.Restart()
	dana.Call("shop_touch", `{"uri":"mock://a"}`)
	testbed.Eventually(t, "the new session has subscribed", func() bool { return len(mock.Got("resources/subscribe")) == 6 })
}
