package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/node"
	"github.com/writ/writ/internal/store"
)

// A visitor is signed in to a console.
type visitor struct {
	*http.Client
	url string
}

func (p *project) visit(url string, flags ...string) visitor {
	v := visitor{&http.Client{Jar: must(cookiejar.New(nil))}, url}
	link := strings.TrimSpace(string(p.run(append([]string{"console", "--url", url}, flags...)...)))
	v.time(strings.TrimPrefix(link, url))
	return v
}

// time loads a page to its end.
func (v visitor) time(path string) time.Duration {
	start := time.Now()
	resp, err := v.Get(v.url + path)
	check(err)
	defer resp.Body.Close()
	must(io.Copy(io.Discard, resp.Body))
	if resp.StatusCode != http.StatusOK || resp.Request.URL.Path == "/signin" {
		panic(fmt.Errorf("%s answered %s at %s", path, resp.Status, resp.Request.URL.Path))
	}
	return time.Since(start)
}

func (v visitor) report(name, path string) {
	first, times := v.time(path), make([]time.Duration, 21)
	for i := range times {
		times[i] = v.time(path)
	}
	row(name, milliseconds(first), milliseconds(median(times)), milliseconds(slices.Max(times)))
}

// longRun makes a run of so many calls.
func longRun(n *node.Node, calls int) string {
	ctx := context.Background()
	client := api.Client{Service: n.API, Actor: identity.Local()}
	run := must(n.Gate.Run(ctx, must(api.StartRun.Call(ctx, client, api.Grant{Agent: "caller"})).Run))
	for i := range calls {
		must(n.Gate.CallTool(ctx, run, "up_echo", fmt.Appendf(nil, `{"message":"call %d"}`, i)))
	}
	return run.Run()
}

// pages times the console on a large store with 1,000 tools, over HTTP.
func (r *rig) pages() {
	p := r.newProject(1000, 100)
	n, runs := p.fill(r.events)
	run := runs[len(runs)/2].Run()
	request := must(gate.Approvals().Latest(n.Store.Read(context.Background()), store.Query{Run: run})).ID
	long := longRun(n, 1000)
	p.write("writ.yaml", strings.Replace(string(must(os.ReadFile(filepath.Join(p.dir, "writ.yaml")))), "DROP", "TRUNCATE", 1))
	p.run("apply")
	version := must(n.Gate.Refresh(context.Background())).Policy.Version
	check(n.Close())
	url, _ := p.start(p.command("serve", "--listen", "127.0.0.1:0"))
	admin, outsider := p.visit(url), p.visit(url, "--as", "outsider")

	table(fmt.Sprint("Page, on ", r.events, " events"), "First", "Median", "Slowest")
	for _, page := range [][2]string{
		{"Overview, 30 days", "/?span=month"}, {"Inbox", "/approvals"}, {"Inbox, history", "/approvals?show=all"}, {"The inbox's count", "/frame"},
		{"A request", "/approvals/" + request}, {"Its editor", "/approvals/" + request + "/edit"},
		{"Runs", "/runs"}, {"Runs, filtered to none", "/runs?agent=caller&status=failed"}, {"A run", "/runs/" + run}, {"Its undo", "/runs/" + run + "/undo"},
		{"A run of 1,000 calls", "/runs/" + long},
		{"Incidents", "/incidents"}, {"Agents", "/agents"}, {"An agent", "/agents/caller"}, {"Tools", "/tools"}, {"Tools, changes", "/tools/changes"},
		{"Policy", "/policy"}, {"A version", "/policy/" + version}, {"Explain", "/explain"},
	} {
		admin.report(page[0], page[1])
	}
	outsider.report("Inbox, for someone who may see none", "/approvals")
	outsider.report("Its history", "/approvals?show=all")
}
