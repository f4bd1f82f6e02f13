package cli

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/ledger"
)

func (a *app) investigateCommand() *cobra.Command {
	var (
		query         api.EventsQuery
		since, until  string
		follow, asCSV bool
		limit         int
	)
	cmd := &cobra.Command{
		Use: "investigate", GroupID: proving, Args: cobra.NoArgs,
		Short:   "Search the ledger by time, run, task, person, agent, tool and outcome",
		Example: "  writ investigate --tool shop_refund --since 24h\n  writ investigate --outcome refused --follow\n  writ investigate --person dana@example.com --csv > dana.csv",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if query.Since, err = parseTime("--since", since); err != nil {
				return err
			}
			if query.Until, err = parseTime("--until", until); err != nil {
				return err
			}
			out := newEventWriter(a.stdout, a.json, asCSV)
			write := func(lines []jsontext.Value) error {
				limit -= min(limit, len(lines))
				return out.write(lines, &query.Cursor)
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			for limited := limit > 0; ; {
				if err := pages(cmd, a, api.Events, &query, &query.Paging, limit, write); err != nil {
					return err
				}
				if !follow && out.written == 0 && !a.json && !asCSV {
					a.notef("No event matches.")
				}
				if !follow || limited && limit == 0 {
					return nil
				}
				select {
				case <-ctx.Done():
					return nil
				case <-time.After(200 * time.Millisecond):
				}
			}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&since, "since", "", "from this `time` on: 2027-01-31, 2027-01-31T09:00:00Z, or so long ago, such as 24h")
	flags.StringVar(&until, "until", "", "before this `time`")
	flags.StringVar(&query.Run, "run", "", "in this `run`")
	flags.StringVar(&query.Task, "task", "", "in runs with this task `name`")
	flags.StringVar(&query.Person, "person", "", "on the authority of the person of this `name`")
	flags.StringVar(&query.Agent, "agent", "", "by this `agent`")
	flags.StringVar(&query.Tool, "tool", "", "with this `tool` or model")
	flags.StringVar(&query.Outcome, "outcome", "", "with this `outcome`, such as ok, failed, refused or unknown")
	flags.StringVar((*string)(&query.Type), "type", "", "of this event `type`, such as approval.decided")
	flags.IntVar(&limit, "limit", 0, "list at most this many")
	flags.BoolVar(&query.Newest, "newest", false, "list the latest first")
	flags.BoolVarP(&follow, "follow", "f", false, "go on printing events as they are written")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("newest", "follow")
	return cmd
}

// parseTime reads a moment, in local time unless it says, or a duration before now.
func parseTime(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if ago, err := config.ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339Nano, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usagef("%s takes a date (2027-01-31), a time (2027-01-31T09:00:00Z) or a duration (24h), and not %q", flag, text)
}

// An eventWriter prints events as they come, so that a long listing needs no memory.
type eventWriter struct {
	out     *bufio.Writer
	print   func(e ledger.Event, line []byte) error
	written int
}

func newEventWriter(w io.Writer, asJSON, asCSV bool) *eventWriter {
	out := bufio.NewWriter(w)
	switch {
	case asCSV:
		table := csv.NewWriter(out) // which writes straight into out
		_ = table.Write(strings.Fields("seq time type run task action actor agent door tool verdict rule reason outcome credential approval input_tokens output_tokens usd"))
		return &eventWriter{out: out, print: func(e ledger.Event, _ []byte) error { return table.Write(csvRow(e)) }}
	case asJSON:
		return &eventWriter{out: out, print: func(_ ledger.Event, line []byte) error {
			_, err := fmt.Fprintf(out, "%s\n", line)
			return err
		}}
	}
	return &eventWriter{out: out, print: func(e ledger.Event, _ []byte) error {
		what := strings.Join(strings.Fields(strings.Join([]string{e.Actor, e.Agent, e.Tool, cmp.Or(e.Outcome, e.Verdict)}, " ")), " ")
		if why := strings.Trim(e.Rule+": "+cmp.Or(e.Reason, e.Note), ": "); why != "" {
			what += " (" + why + ")"
		}
		_, err := fmt.Fprintln(out, display.Line(fmt.Sprintf("%6d  %s  %-16s  %-18s  %s", e.Seq, clock(e.Time), e.Type, e.Run, what)))
		return err
	}}
}

// write prints lines, and moves the cursor to the last of them.
func (w *eventWriter) write(lines []jsontext.Value, cursor *int64) error {
	w.written += len(lines)
	for _, line := range lines {
		e, err := ledger.Parse(line)
		if err == nil {
			err = w.print(e, line)
		}
		if *cursor = e.Seq; err != nil {
			return err
		}
	}
	return w.out.Flush()
}

func csvRow(e ledger.Event) []string {
	row := []string{strconv.FormatInt(e.Seq, 10), e.Time.Format(time.RFC3339Nano), string(e.Type), e.Run, e.Task, e.Action, e.Actor, e.Agent,
		string(e.Door), e.Tool, e.Verdict, e.Rule, e.Reason, e.Outcome, e.Credential, e.Approval, "", "", ""}
	if u := e.Usage; u != nil {
		copy(row[len(row)-3:], []string{strconv.FormatInt(u.Input, 10), strconv.FormatInt(u.Output, 10)})
		if u.USD != nil {
			row[len(row)-1] = u.USD.String()
		}
	}
	for i, cell := range row {
		// A spreadsheet would run a cell that starts like a formula.
		if row[i] = display.Line(cell); strings.IndexAny(strings.TrimSpace(row[i]), "=+-@＝＋－＠") == 0 {
			row[i] = "'" + row[i]
		}
	}
	return row
}
