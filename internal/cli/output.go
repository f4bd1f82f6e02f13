package cli

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/rawjson"
)

// printf writes to standard output. Whatever came from outside stays text.
func (a *app) printf(format string, args ...any) {
	fmt.Fprint(a.stdout, display.Block(fmt.Sprintf(format, args...)))
}

// notef writes a line to standard error.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, display.Block(fmt.Sprintf(format, args...)))
}

func (a *app) warn(warnings config.Problems) {
	for _, w := range warnings {
		a.notef("warning: %s", w)
	}
}

// printJSON writes each value on a line of its own.
func printJSON[T any](a *app, values ...T) error {
	out := bufio.NewWriter(a.stdout)
	for _, v := range values {
		fmt.Fprintf(out, "%s\n", rawjson.Marshal(v))
	}
	return out.Flush()
}

// show prints a value as JSON if that was asked for, and otherwise calls text.
func show[T any](a *app, value T, text func()) error {
	if a.json {
		return printJSON(a, value)
	}
	text()
	return nil
}

// printTable prints items as JSON Lines, or as columns. With none, it says empty on standard error.
func printTable[T any](a *app, items []T, empty, header string, cells func(T) []string) error {
	if a.json {
		return printJSON(a, items...)
	}
	if len(items) == 0 {
		a.notef("%s", empty)
		return nil
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		row := cells(item)
		for i, cell := range row {
			row[i] = display.Line(cell)
		}
		fmt.Fprintln(w, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	return w.Flush()
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

func indented(value jsontext.Value) string {
	text := value.Clone()
	_ = text.Indent(jsontext.WithIndent("  ")) // on failure it stays as it was
	return string(text)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// interactive reports whether there is a person to ask.
func (a *app) interactive() bool { return isTerminal(a.stdin) && isTerminal(a.stderr) && !a.json }

// confirm asks a question at the terminal. Anything but yes is no.
func (a *app) confirm(question string) bool {
	fmt.Fprintf(a.stderr, "%s [y/N] ", question)
	answer, _ := bufio.NewReader(a.stdin).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// progress returns what shows how far a long command is, on a terminal, and what clears that line.
func (a *app) progress(what string) (report func(done, total int64), erase func()) {
	if !isTerminal(a.stderr) {
		return nil, func() {}
	}
	last := time.Now()
	return func(done, total int64) {
		if time.Since(last) > 200*time.Millisecond && total > 0 {
			last = time.Now()
			fmt.Fprintf(a.stderr, "\r%s %d%%", what, min(done*100/total, 100))
		}
	}, func() { fmt.Fprint(a.stderr, "\r\x1b[K") }
}

// asText reads UTF-8, or what a byte order mark says.
func asText(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// readText reads a small text file, however it was saved.
func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, err = io.ReadAll(asText(bytes.NewReader(data)))
	}
	if err != nil {
		return "", usagef("%v", err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}

// jsonObject checks an argument that must be a JSON object.
func jsonObject(what, text string) (jsontext.Value, error) {
	if _, err := rawjson.Parse([]byte(text)); err != nil {
		return nil, usagef(`%s must be a JSON object, such as '{"amount": 5}': %v`, what, err)
	}
	return jsontext.Value(text), nil
}
