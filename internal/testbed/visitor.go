package testbed

import (
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"
)

// A Visitor uses the console as a browser without scripts would.
type Visitor struct {
	*http.Client
	T   testing.TB
	URL string
}

// Stranger returns a visitor who has not signed in.
func (s *Server) Stranger(t testing.TB) *Visitor {
	jar, _ := cookiejar.New(nil) // it fails only on options
	return &Visitor{&http.Client{Jar: jar}, t, s.URL}
}

// Link returns a one-time link from `writ console`.
func (p *Project) Link(s *Server, flags ...string) string {
	p.T.Helper()
	return strings.TrimSpace(p.Run(append([]string{"console", "--url", s.URL}, flags...)...))
}

// Visit signs in to a server's console by a link.
func (p *Project) Visit(s *Server, flags ...string) *Visitor {
	p.T.Helper()
	v := s.Stranger(p.T)
	v.Sees(strings.TrimPrefix(p.Link(s, flags...), s.URL), "Sign out")
	return v
}

// Send makes a request, and follows redirects. headers are names and values in turn.
func (v *Visitor) Send(method, path string, form url.Values, headers ...string) Response {
	v.T.Helper()
	req, err := http.NewRequestWithContext(v.T.Context(), method, v.URL+path, strings.NewReader(form.Encode()))
	if err != nil {
		v.T.Fatal(err)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := v.Do(req)
	if err != nil {
		v.T.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // a test sees that it is cut short
	return Response{resp.StatusCode, resp.Header, string(body)}
}

// Load gets a page.
func (v *Visitor) Load(path string) Response {
	v.T.Helper()
	return v.Send(http.MethodGet, path, nil)
}

// Sees loads a page, whose words must match the patterns.
func (v *Visitor) Sees(path string, patterns ...string) {
	v.T.Helper()
	page := v.Load(path)
	if page.Status != http.StatusOK {
		v.T.Fatalf("%s: HTTP %d %s", path, page.Status, page.Words())
	}
	Match(v.T, page.Words(), patterns...)
}

// Submit posts a form with the session's token. fields are names and values in turn.
func (v *Visitor) Submit(path string, fields ...string) Response {
	v.T.Helper()
	form := url.Values{"token": {v.Load("/explain").Field("token")}}
	for i := 0; i < len(fields); i += 2 {
		form.Add(fields[i], fields[i+1])
	}
	return v.Send(http.MethodPost, path, form)
}

// Field returns the value of a page's first field of that name, or "".
func (r Response) Field(name string) string {
	if match := regexp.MustCompile(`name="` + name + `" value="([^"]*)"`).FindStringSubmatch(r.Body); match != nil {
		return html.UnescapeString(match[1])
	}
	return ""
}

// Words returns a page's text, on one line.
func (r Response) Words() string {
	text := regexp.MustCompile(`</?(bdi|code|mark|time)\b[^>]*>`).ReplaceAllString(r.Body, "")
	text = regexp.MustCompile(`<[^>]*>`).ReplaceAllString(text, " ")
	return html.UnescapeString(strings.Join(strings.Fields(text), " "))
}
