package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/writ/writ/internal/api"
)

//go:embed pages static
var files embed.FS

// templates holds each page, joined to the layout, from when it is first shown.
var templates sync.Map

func templateOf(page string) (*template.Template, error) {
	if t, ok := templates.Load(page); ok {
		return t.(*template.Template), nil
	}
	t, err := template.New("layout.html").Funcs(functions()).ParseFS(files, "pages/layout.html", "pages/parts.html", "pages/"+page+".html")
	if err == nil {
		templates.Store(page, t)
	}
	return t, err
}

// A frame is what every page is given. Page is its own part.
type frame[T any] struct {
	api.Outlook
	Page   T
	Token  string
	Notice notice
	url    *url.URL
}

// In reports whether the page is at or under one of the paths.
func (f frame[T]) In(paths ...string) bool {
	for _, path := range paths {
		if f.url.Path == path || strings.HasPrefix(f.url.Path, path+"/") {
			return true
		}
	}
	return false
}

// Here returns the page's own address.
func (f frame[T]) Here() string { return f.url.RequestURI() }

// Query returns a part of the page's query.
func (f frame[T]) Query(name string) string { return f.url.Query().Get(name) }

// A pager links to the rest of a list, and back to its start.
type pager struct{ First, Next string }

// Pager returns the links of a list that goes on at the cursor next, or ends if that is zero.
func (f frame[T]) Pager(next int64) (p pager) {
	query := f.url.Query()
	if query.Has("cursor") {
		query.Del("cursor")
		p.First = f.url.EscapedPath() + "?" + query.Encode()
	}
	if next != 0 {
		query.Set("cursor", fmt.Sprint(next))
		p.Next = f.url.EscapedPath() + "?" + query.Encode()
	}
	return p
}

// show answers with a page.
func show[T any](v *visit, page string, data T) error { return render(v, http.StatusOK, page, data) }

func render[T any](v *visit, status int, page string, data T) error {
	t, err := templateOf(page)
	if err != nil {
		return err
	}
	f := frame[T]{Outlook: v.outlook, Page: data, Notice: v.takeNotice(), url: v.r.URL}
	if v.session != nil {
		f.Token = v.formToken()
	}
	var html strings.Builder
	if err := t.Execute(&html, f); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = v.w.Write(reveal(html.String()))
	return nil
}

// staticVersion changes with any static file, so that browsers may keep them for good.
var staticVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(files, "static/*") // the pattern is well formed, and the files are embedded
	for _, name := range names {
		content, _ := files.ReadFile(name)
		sum.Write(content)
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil))
})

func serveStatic(w http.ResponseWriter, r *http.Request) {
	content, err := files.ReadFile("static/" + r.PathValue("name"))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	if r.URL.Query().Get("v") == staticVersion() {
		w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	}
	http.ServeContent(w, r, r.PathValue("name"), time.Time{}, bytes.NewReader(content))
}
