package main

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// A target is a gateway under load. Its connections take its tokens in turn.
type target struct {
	name, mcp, chat, tool string
	tokens                []string
	pid                   int
}

// A load is closed-loop: each connection sends its next call when it has the last one's reply.
type load struct {
	name        string
	kind        string // tool, chat or stream
	size, conns int
	// tool, if not "", is called in place of the target's own.
	tool string
}

// A sample is one round of one load on one target.
type sample struct {
	cpu, p50  time.Duration
	perSecond float64
}

// A caller is one connection.
type caller struct {
	client http.Client
	header http.Header
	reply  bytes.Buffer
}

func (t *target) connect(i int) *caller {
	c := &caller{client: http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: time.Minute}, header: http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Authorization": {"Bearer " + t.tokens[i%len(t.tokens)]}}}
	session := must(c.post(t.mcp, `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}`))
	if c.header.Set("Mcp-Protocol-Version", "2025-06-18"); session != "" {
		c.header.Set("Mcp-Session-Id", session)
	}
	must(c.post(t.mcp, `{"jsonrpc":"2.0","method":"notifications/initialized"}`))
	return c
}

func (c *caller) post(url, body string) (session string, err error) {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header = c.header
	resp, err := c.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	c.reply.Reset()
	if _, err = c.reply.ReadFrom(resp.Body); err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %.300s", resp.Status, &c.reply)
	}
	return resp.Header.Get("Mcp-Session-Id"), err
}

func toolCall(tool, args string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `","arguments":` + args + `}}`
}

// call makes one call, and checks that the reply is its own.
func (c *caller) call(t *target, l load, text string) error {
	url, body := t.mcp, toolCall(cmp.Or(l.tool, t.tool), `{"message":"`+text+`"}`)
	if l.kind != "tool" {
		url, body = t.chat, `{"model":"echo","stream":`+strconv.FormatBool(l.kind == "stream")+`,"messages":[{"role":"user","content":"`+text+`"}]}`
	}
	if _, err := c.post(url, body); err != nil {
		return err
	}
	got := c.reply.Bytes()
	if l.kind == "stream" && bytes.HasSuffix(got, []byte("[DONE]\n\n")) {
		pieces := bytes.Split(got, []byte(`"content":"`))[1:]
		for i, piece := range pieces {
			pieces[i], _, _ = bytes.Cut(piece, []byte(`"`))
		}
		got = bytes.Join(pieces, nil)
	}
	if !bytes.Contains(got, []byte(text)) {
		return fmt.Errorf("%s did not echo: %.300s", t.name, &c.reply)
	}
	return nil
}

// measure runs a load after a short warm-up. Any wrong reply ends the benchmark.
func (t *target) measure(l load, d time.Duration) sample {
	callers := make([]*caller, l.conns)
	for i := range callers {
		callers[i] = t.connect(i)
		defer callers[i].client.CloseIdleConnections()
	}
	filler := strings.Repeat("pack my box with five dozen liquor jugs ", l.size/40+1)
	drive := func(d time.Duration) []time.Duration {
		latencies, errs := make([][]time.Duration, l.conns), make([]error, l.conns)
		var calling sync.WaitGroup
		deadline := time.Now().Add(d)
		for i, c := range callers {
			calling.Go(func() {
				for start := time.Now(); errs[i] == nil && start.Before(deadline); start = time.Now() {
					errs[i] = c.call(t, l, (strconv.FormatInt(start.UnixNano(), 36) + filler)[:l.size])
					latencies[i] = append(latencies[i], time.Since(start))
				}
			})
		}
		calling.Wait()
		check(cmp.Or(errs...))
		return slices.Concat(latencies...)
	}
	drive(300 * time.Millisecond)
	cpu, start := t.cpu(), time.Now()
	latencies := drive(d)
	return sample{(t.cpu() - cpu) / time.Duration(len(latencies)), median(latencies), float64(len(latencies)) / time.Since(start).Seconds()}
}

func (t *target) proc(name string) string {
	return string(must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", t.pid, name))))
}

// cpu is the process's user and system time, which Linux counts in hundredths of a second.
func (t *target) cpu() time.Duration {
	stat := t.proc("stat")
	fields := strings.Fields(stat[strings.LastIndex(stat, ")"):])
	return time.Duration(must(strconv.Atoi(fields[12]))+must(strconv.Atoi(fields[13]))) * 10 * time.Millisecond
}

// memory gives a line of the process's status, such as VmRSS, in MiB.
func (t *target) memory(name string) string {
	return fmt.Sprintf("%d MiB", must(strconv.Atoi(regexp.MustCompile(name + `:\s+(\d+)`).FindStringSubmatch(t.proc("status"))[1]))/1024)
}

// compare measures each load on each target in interleaved rounds. Ratios are to the first target.
func (r *rig) compare(loads []load, targets ...*target) {
	columns := []string{"CPU a call (calls a second), or p50"}
	for _, t := range targets {
		columns = append(columns, t.name)
	}
	table(columns...)
	for _, l := range loads {
		costs, rates := make([][]time.Duration, len(targets)), make([][]float64, len(targets))
		for range r.rounds {
			for i, t := range targets {
				if t.chat != "" || l.kind == "tool" && l.tool == "" {
					s := t.measure(l, r.round)
					if l.conns == 1 {
						s.cpu = s.p50
					}
					costs[i], rates[i] = append(costs[i], s.cpu), append(rates[i], s.perSecond)
				}
			}
		}
		cells := []string{l.name}
		for i := range targets {
			cell := ""
			if costs[i] != nil {
				cell = fmt.Sprintf("%d µs (%.0f), %.2f×", median(costs[i]).Microseconds(), median(rates[i]), ratio(costs[i], costs[0]))
			}
			cells = append(cells, cell)
		}
		row(cells...)
	}
}

// ratio compares round with round, since a shared machine's speed drifts between them.
func ratio(costs, base []time.Duration) float64 {
	ratios := make([]float64, len(costs))
	for round := range costs {
		ratios[round] = float64(costs[round]) / float64(base[round])
	}
	return median(ratios)
}

var smallCall = load{name: "Tool call, 200 B", kind: "tool", size: 200, conns: 64}

func (r *rig) calls() {
	project := r.newProject(98, 100)
	writ := project.serve("writ")
	idle := writ.memory("VmRSS") + ", of which " + writ.memory("RssFile") + " are pages of the binary,"
	writ.measure(smallCall, r.round)
	busy, disk := writ.memory("VmHWM"), project.bytesPerCall()
	targets := append([]*target{r.bareProxy(), writ}, r.peers...)
	if r.database != "" {
		p := r.newProject(98, 100)
		p.database = r.database
		targets = append(targets, p.serve("writ on PostgreSQL"))
	}
	r.compare([]load{
		smallCall,
		{"Tool call that writes, 200 B", "tool", 200, 64, "up_t0"},
		{"Chat, 200 B", "chat", 200, 64, ""},
		{"Streamed chat, 200 B", "stream", 200, 64, ""},
		{"Tool call, 64 KiB", "tool", 64 << 10, 64, ""},
		{"Chat, 64 KiB", "chat", 64 << 10, 64, ""},
		{"Tool call, one connection, p50", "tool", 200, 1, ""},
	}, targets...)
	fmt.Printf("\nMemory: %s idle, at most %s at 64 connections and 200 B, and %s in all.\n", idle, busy, writ.memory("VmHWM"))
	fmt.Printf("Disk: %d bytes for each such call.\n", disk)
}

func (p *project) bytesPerCall() int64 {
	events := must(strconv.ParseInt(string(must(rawjson.Parse(p.run("audit", "verify", "--json"))).Get("events")), 10, 64))
	return must(os.Stat(filepath.Join(p.state, store.SQLiteFile))).Size() / (events / 2)
}

func (r *rig) soakTest() {
	writ := r.newProject(98, 100).serve("writ")
	table("After", "Memory", "Descriptors", "Calls a second")
	for i := 1; i <= 10; i++ {
		s := writ.measure(smallCall, r.soak/10)
		row((r.soak / 10 * time.Duration(i)).String(), writ.memory("VmRSS"), strconv.Itoa(len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", writ.pid))))), fmt.Sprintf("%.0f", s.perSecond))
	}
}
