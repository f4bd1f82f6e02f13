package file

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

var (
	errNotFile = errors.New("it is not a regular file")
	errBinary  = errors.New("it is not text")
	errFull    = errors.New("the answer is full")
)

// openText opens a regular file as UTF-8, or as what its byte order mark says.
func (j *job) openText(name string, use func(text *bufio.Reader, start []byte) error) error {
	f, err := j.view.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, errNotFile)
	}
	text := bufio.NewReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)))
	start, _ := text.Peek(512) // an error comes again
	return use(text, start)
}

func lines(text io.Reader) *bufio.Scanner {
	s := bufio.NewScanner(text)
	s.Buffer(nil, maxFile)
	s.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		n, _, err := bufio.ScanLines(data, atEOF)
		if n == 0 {
			return 0, nil, err
		}
		return n, data[:n], err // with its ending, which an edit must match
	})
	return s
}

func (j *job) read(ctx context.Context) (result action.Result, err error) {
	err = j.openText(j.path, func(text *bufio.Reader, start []byte) error {
		if kind := http.DetectContentType(start); slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
			return image(text, kind, &result)
		} else if bytes.IndexByte(start, 0) >= 0 {
			return errBinary
		}
		var out strings.Builder
		s, first := lines(text), max(1, int(j.Offset))
		for n := 1; ctx.Err() == nil && s.Scan(); n++ {
			if n < first {
				continue
			} else if n > first && out.Len()+len(s.Bytes()) > maxAnswer || j.Limit > 0 && n >= first+int(j.Limit) {
				fmt.Fprintf(&out, "[there is more; call again with offset %d]", n)
				break
			}
			if len(s.Bytes()) > maxAnswer { // redacted first, since half of a secret would not be known
				line := j.Vault.Redact(s.Text())
				fmt.Fprintf(&out, "%s\n[line %d is cut short; it has %d bytes]\n", line[:min(len(line), maxAnswer)], n, len(s.Bytes()))
			} else {
				out.Write(s.Bytes())
			}
		}
		result = action.Text(action.OK, strings.ToValidUTF8(out.String(), "\uFFFD"))
		return cmp.Or(s.Err(), ctx.Err())
	})
	if errors.Is(err, bufio.ErrTooLong) {
		err = errors.New("it has a line over 8 MiB")
	}
	return result, err
}

func image(from io.Reader, kind string, result *action.Result) error {
	data, err := io.ReadAll(io.LimitReader(from, maxFile+1))
	if len(data) > maxFile {
		return errTooLarge
	}
	*result = action.Result{Outcome: action.OK, Body: fmt.Appendf(nil, `{"content":[{"type":"image","mimeType":%q,"data":%s}]}`, kind, rawjson.Marshal(data))}
	return err
}

// A finder looks through a folder for one call, and gathers its answer.
type finder struct {
	*job
	// least is the strictest verdict that may still be shown.
	least action.Verdict
	out   strings.Builder
}

// walk visits what may be shown under a folder, in order, and follows no link. visit says whether to enter a folder.
func (f *finder) walk(ctx context.Context, rel string, place policy.Place, visit func(rel string, e fs.DirEntry) (enter bool, err error)) error {
	dir, err := f.view.Open(path.Join(f.path, rel))
	if err != nil {
		return err
	}
	entries, err := dir.ReadDir(-1)
	if err = cmp.Or(err, dir.Close(), ctx.Err()); err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, e := range entries {
		inner, name := place.Enter(e.Name()), path.Join(rel, e.Name())
		if e.IsDir() && f.view.IsAlias(path.Join(f.path, name)) { // its files are judged under their own names
			continue
		}
		if e.IsDir() && inner.Listing() < f.least || !e.IsDir() && inner.Verdict(config.Read) < f.least {
			continue
		}
		enter, err := visit(name, e)
		if err == nil && enter && e.IsDir() {
			err = f.walk(ctx, name, inner, visit)
		}
		if errors.Is(err, errFull) || ctx.Err() != nil { // one file that cannot be read spoils nothing
			return cmp.Or(ctx.Err(), err)
		}
	}
	return nil
}

// readable asks the whole policy, since a rule may have a condition on what file_read reads.
func (f *finder) readable(name string) bool {
	a := action.Action{Tool: policy.FileRead, Args: rawjson.Object{}.With("path", rawjson.Quote(strings.ToValidUTF8(name, "\uFFFD"))).Bytes()}
	return f.run.Judge().Decide(a, policy.Situation{Now: time.Now()}).Verdict >= f.least
}

func (f *finder) add(line string) error {
	if f.out.Len() > maxAnswer {
		return errFull
	}
	f.out.WriteString(display.Line(strings.ReplaceAll(line, "\t", "    ")) + "\n")
	return nil
}

func (f *finder) answer(err error, nothing string) (action.Result, error) {
	if errors.Is(err, errFull) {
		f.out.WriteString("[there is more; narrow the path or the pattern]")
		err = nil
	}
	return action.Text(action.OK, cmp.Or(f.out.String(), nothing)), err
}

func (j *job) finder(glob string) (*finder, error) {
	if !doublestar.ValidatePattern(glob) {
		return nil, errors.New("the glob is not valid")
	}
	return &finder{job: j, least: max(action.Ask, j.view.Place(j.path).Listing())}, nil
}

func (j *job) list(ctx context.Context) (action.Result, error) {
	glob := cmp.Or(j.Pattern, "*")
	f, err := j.finder(glob)
	if err != nil {
		return action.Result{}, err
	}
	err = f.walk(ctx, "", j.view.Place(j.path), func(rel string, e fs.DirEntry) (enter bool, err error) {
		switch {
		case !doublestar.MatchUnvalidated(glob, rel):
		case e.IsDir():
			err = f.add(rel + "/")
		case f.readable(path.Join(j.path, rel)):
			err = f.add(rel)
		}
		return e.Name() != ".git" && (strings.Contains(glob, "**") || strings.Count(rel, "/") < strings.Count(glob, "/")), err
	})
	return f.answer(err, "[nothing]")
}

func (j *job) search(ctx context.Context) (action.Result, error) {
	pattern, err := regexp.Compile(j.Pattern)
	if err != nil {
		return action.Result{}, err
	}
	glob := cmp.Or(j.Glob, "**")
	if !strings.Contains(glob, "/") {
		glob = "**/" + glob
	}
	f, err := j.finder(glob)
	if err != nil {
		return action.Result{}, err
	}
	if err = f.grep(ctx, j.path, pattern); errors.Is(err, errNotFile) {
		err = f.walk(ctx, "", j.view.Place(j.path), func(rel string, e fs.DirEntry) (enter bool, err error) {
			if e.Type().IsRegular() && doublestar.MatchUnvalidated(glob, rel) {
				err = f.grep(ctx, path.Join(j.path, rel), pattern)
			}
			return e.Name() != ".git", err
		})
	}
	return f.answer(err, "[no match]")
}

func (f *finder) grep(ctx context.Context, name string, pattern *regexp.Regexp) error {
	return f.openText(name, func(text *bufio.Reader, start []byte) error {
		if bytes.IndexByte(start, 0) >= 0 {
			return errBinary
		}
		s, judged := lines(text), false
		for n := 1; ctx.Err() == nil && s.Scan(); n++ {
			// Redacted first, or matching would spell a secret out.
			line := strings.TrimRight(f.Vault.Redact(s.Text()), "\r\n")
			if !pattern.MatchString(line) {
				continue
			} else if !judged && (f.view.Place(name).Verdict(config.Read) < f.least || !f.readable(name)) {
				return nil
			}
			judged = true
			if err := f.add(fmt.Sprintf("%s:%d:%s", strings.TrimPrefix(name, policy.Workspace+"/"), n, display.Clip(line, 500))); err != nil {
				return err
			}
		}
		return cmp.Or(s.Err(), ctx.Err())
	})
}
