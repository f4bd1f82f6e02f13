package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/policy"
	"github.com/writ/writ/internal/rawjson"
)

const (
	fetchTime     = time.Minute
	mostRedirects = 10
	maxPage       = 16 << 20
	maxAnswer     = 100 << 10
)

type fetchArguments struct {
	URL    string  `json:"url"`
	Offset float64 `json:"offset,omitzero"`
}

type redirectsKey struct{}

// Fetch returns a call to web_fetch. Each redirect is a call of its own, judged and recorded like the first.
func (d *Door) Fetch(run *gate.Run) *gate.Call {
	var args fetchArguments
	var u *url.URL
	var way *route
	return &gate.Call{
		Ready: func(ctx context.Context, decision *policy.Decision) (whose string, err error) {
			if err = json.Unmarshal(decision.Args, &args); err == nil {
				u, way, whose, err = d.route(ctx, run, args.URL)
			}
			return whose, err
		},
		Do: func(ctx context.Context, _ gate.Dispatch) action.Result {
			limited, cancel := context.WithTimeout(ctx, fetchTime)
			defer cancel()
			header := http.Header{"User-Agent": {"writ"}, "Accept": {"text/markdown, text/html;q=0.9, */*;q=0.8"}}
			resp, err := d.send(run, way, (&http.Request{Method: http.MethodGet, URL: u, Header: header}).WithContext(limited))
			if err != nil {
				return unreached(err)
			}
			defer resp.Body.Close()
			outcome, note := outcomeOf(resp)
			var result action.Result
			if to, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
				result = d.follow(ctx, run, fetchArguments{to.String(), args.Offset})
			} else if text, err := textOf(resp); err != nil {
				result = action.Text(action.Failed, fmt.Sprintf("%s: %v", note, err))
			} else if text = part(d.Gate.Vault.Redact(text), int(args.Offset)); outcome == action.OK {
				result = action.Text(outcome, text)
			} else {
				result = action.Text(outcome, note+"\n"+text)
			}
			result.Note = note
			return result
		},
	}
}

func (d *Door) follow(ctx context.Context, run *gate.Run, to fetchArguments) action.Result {
	followed, _ := ctx.Value(redirectsKey{}).(int)
	if followed >= mostRedirects {
		return action.Text(action.Failed, fmt.Sprintf("it redirects more than %d times", mostRedirects))
	}
	result, err := d.Gate.CallTool(context.WithValue(ctx, redirectsKey{}, followed+1), run, policy.WebFetch, rawjson.Marshal(to))
	if err != nil {
		return action.Text(action.Failed, fmt.Sprintf("it redirects to %s, which is %v", to.URL, err))
	}
	return action.Result{Outcome: result.Outcome, Body: result.Body}
}

// part returns the text from an offset, as far as one answer goes.
func part(text string, from int) string {
	from, to := min(from, len(text)), from+maxAnswer
	if to >= len(text) {
		return strings.ToValidUTF8(text[from:], "")
	}
	for !utf8.RuneStart(text[to]) && to > from {
		to--
	}
	return fmt.Sprintf("%s\n[there is more; call again with offset %d]", strings.ToValidUTF8(text[from:to], ""), to)
}

func textOf(resp *http.Response) (string, error) {
	page, err := io.ReadAll(io.LimitReader(resp.Body, maxPage+1))
	if err != nil {
		return "", err
	} else if len(page) > maxPage {
		return "", errors.New("the page is over 16 MiB")
	}
	kind, parameters, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	isHTML := strings.Contains(kind, "html")
	// Without a label or a byte order mark, the library would guess Windows-1252 from the first kilobyte alone.
	encoding, _, certain := charset.DetermineEncoding(page, resp.Header.Get("Content-Type"))
	if certain || parameters["charset"] == "" && isHTML && !utf8.Valid(page) {
		page, err = encoding.NewDecoder().Bytes(page)
	}
	switch text := strings.TrimPrefix(string(page), "\uFEFF"); {
	case err != nil || bytes.IndexByte(page, 0) >= 0 || kind == "application/pdf":
		return "", fmt.Errorf("it is %d bytes that are not text", len(page))
	case isHTML:
		return readable(text, resp.Request.URL), nil
	default:
		return text, nil
	}
}

var (
	unread     = []string{"script", "style", "svg", "template", "noscript"}
	blocks     = strings.Fields("p div br li tr dt dd h1 h2 h3 h4 h5 h6 pre title section article blockquote table ul ol hr")
	blankLines = regexp.MustCompile(`[ \t]*\n\s*\n`)
	spaces     = regexp.MustCompile(`\s+`)
)

// readable returns a page's text, with where its links lead.
func readable(page string, base *url.URL) string {
	var out strings.Builder
	var skipping, link string
	verbatim := false
	for tokens := html.NewTokenizer(strings.NewReader(page)); tokens.Next() != html.ErrorToken; {
		t := tokens.Token()
		switch starts := t.Type == html.StartTagToken; {
		case skipping != "":
			if t.Type == html.EndTagToken && t.Data == skipping {
				skipping = ""
			}
		case t.Type == html.TextToken && verbatim:
			out.WriteString(t.Data)
		case t.Type == html.TextToken:
			out.WriteString(spaces.ReplaceAllString(t.Data, " "))
		case t.Type == html.CommentToken:
		case starts && slices.Contains(unread, t.Data):
			skipping = t.Data
		case t.Data == "a" && starts:
			link = linkOf(t, base)
		case t.Data == "a":
			out.WriteString(link)
			link = ""
		case t.Data == "td" || t.Data == "th":
			out.WriteString(" ")
		case slices.Contains(blocks, t.Data):
			out.WriteString("\n")
			verbatim = t.Data == "pre" && starts || t.Data != "pre" && verbatim
		}
	}
	return strings.TrimSpace(blankLines.ReplaceAllString(out.String(), "\n\n"))
}

func linkOf(t html.Token, base *url.URL) string {
	for _, a := range t.Attr {
		if a.Key != "href" || strings.HasPrefix(a.Val, "#") {
			continue
		}
		// A long base must not multiply the page.
		if to, err := base.Parse(a.Val); err == nil && len(to.String()) < len(a.Val)+200 {
			return " (" + to.String() + ")"
		}
	}
	return ""
}
