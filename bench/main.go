// Command bench measures writ beside a bare Go reverse proxy and any running
// peers, and times writ's other features. Run it from the repository's root, on Linux:
//
//	go run ./bench
//
// It talks only to loopback, and prints Markdown tables.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

type options struct {
	rounds             int
	round, soak        time.Duration
	events             int
	upstream, database string
	peers              []*target
}

func main() {
	log.SetFlags(0)
	var o options
	serve := flag.String("serve", "", "only serve, on -listen: upstream, for peers to be put in front of, or proxy")
	listen := flag.String("listen", "127.0.0.1:0", "the address for -serve")
	only := flag.String("only", "calls,features,large,pages", "the parts to run: calls, features, large, pages, soak")
	flag.IntVar(&o.rounds, "rounds", 7, "interleaved rounds; the median is reported")
	flag.DurationVar(&o.round, "round", time.Second, "measured time in each round")
	flag.DurationVar(&o.soak, "soak", 10*time.Minute, "how long the soak runs")
	flag.IntVar(&o.events, "events", 1_000_000, "events in the large store")
	flag.StringVar(&o.upstream, "upstream", "", "the URL of a running `bench -serve upstream`")
	flag.StringVar(&o.database, "database", "", "an empty PostgreSQL database, to measure beside SQLite")
	flag.Func("peer", "a running MCP gateway, as name=N,url=U,pid=P[,token=T][,tool=T]; may be repeated", func(text string) error {
		peer, err := parsePeer(text)
		o.peers = append(o.peers, peer)
		return err
	})
	flag.Parse()
	if *serve != "" {
		log.Fatal(serveHelper(*serve, *listen, o.upstream))
	}
	if err := run(o, strings.Split(*only, ",")); err != nil {
		log.Fatal(err)
	}
}

func parsePeer(text string) (*target, error) {
	fields := map[string]string{"tool": "echo"}
	for pair := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(pair, "=")
		fields[key] = value
	}
	pid, err := strconv.Atoi(fields["pid"])
	if err != nil {
		return nil, errors.New("pid must be a number")
	}
	return &target{name: fields["name"], mcp: fields["url"], pid: pid, tokens: []string{fields["token"]}, tool: fields["tool"]}, onLoopback(fields["url"])
}

func onLoopback(address string) error {
	if u, err := url.Parse(address); err != nil || !net.ParseIP(u.Hostname()).IsLoopback() {
		return fmt.Errorf("%q is not a URL on loopback", address)
	}
	return nil
}

func run(o options, parts []string) (err error) {
	r, err := newRig(o)
	defer r.close()
	if err != nil {
		return err
	}
	defer func() { // the parts give up by must
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	for _, part := range []struct {
		name string
		run  func()
	}{{"calls", r.calls}, {"features", r.features}, {"large", r.large}, {"pages", r.pages}, {"soak", r.soakTest}} {
		if slices.Contains(parts, part.name) {
			part.run()
		}
	}
	return nil
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func median[T float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func row(cells ...string) { fmt.Fprintf(os.Stdout, "| %s |\n", strings.Join(cells, " | ")) }

func table(columns ...string) {
	fmt.Println()
	row(columns...)
	fmt.Println("|---" + strings.Repeat("|--:", len(columns)-1) + "|")
}
