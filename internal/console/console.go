// Package console serves pages for approvers, auditors and admins. They are rendered
// on the server, and every page reads and acts only through the operations of
// package api, as the person who is signed in. So it has no permissions of its own to get wrong.
package console

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/rawjson"
)

// A Config is what a console needs of its node.
type Config struct {
	API *api.Service
	// BaseURL returns where people reach this node, with no slash at the end.
	BaseURL func(*http.Request) string
}

type console struct {
	Config
	changes changes
}

// pageSize is how many entries a list shows at once.
const pageSize = 50

// securityPolicy lets a page use only the console's own script, style and images, and lets no script write markup.
const securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// New returns the console of a node whose gate is started.
func New(config Config) http.Handler {
	c := &console{Config: config}
	c.API.Gate.Listen(c.changes.hear)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /static/{name}", serveStatic)
	for route, page := range map[string]func(*visit) error{
		"GET /signin":          showSignIn,
		"GET /signin/link":     followLink,
		"GET /signin/start":    startSignIn,
		"GET /signin/callback": finishSignIn,
		"/":                    func(*visit) error { return &api.Error{Status: http.StatusNotFound, Message: "There is no such page."} },
	} {
		mux.Handle(route, c.handle(page))
	}
	for route, page := range map[string]func(*visit) error{
		"GET /{$}":      showOverview,
		"POST /signout": signOut,
		"GET /live":     streamChanges,
		"GET /frame":    showFrame,

		"GET /approvals":            listApprovals,
		"GET /approvals/{id}":       showApproval,
		"POST /approvals/{id}":      decide,
		"GET /approvals/{id}/edit":  showEditor,
		"POST /approvals/{id}/edit": edit,

		"GET /runs":             listRuns,
		"GET /runs/{id}":        showRun,
		"GET /runs/{id}/export": exportRun,
		"POST /runs/{id}/retry": retry,
		"POST /runs/{id}/mark":  mark,
		"GET /runs/{id}/undo":   showUndo,
		"POST /runs/{id}/undo":  undo,
		"POST /stop":            stop,
		"POST /resume":          resume,

		"GET /incidents":             listIncidents,
		"POST /incidents":            reportIncident,
		"POST /incidents/{id}/close": closeIncident,
		"POST /unknowns/{id}":        resolve,

		"GET /agents":                  listAgents,
		"GET /agents/{agent}":          showAgent,
		"POST /agents/{agent}/promote": moveCeiling(api.Promote),
		"POST /agents/{agent}/demote":  moveCeiling(api.Demote),

		"GET /tools":         listTools,
		"GET /tools/changes": showToolChanges,
		"POST /tools/accept": acceptTools,

		"GET /policy":           listVersions,
		"GET /policy/{version}": showVersion,
		"GET /explain":          showQuestion,
		"POST /explain":         explain,
	} {
		mux.Handle(route, c.handle(signedIn(page)))
	}
	guarded := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", securityPolicy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Cache-Control", "no-store")
		guarded.ServeHTTP(w, r)
	})
}

// A visit is one request, and the person who made it once that is known.
type visit struct {
	*console
	w http.ResponseWriter
	r *http.Request

	session *session
	client  api.Client
	outlook api.Outlook
}

func (c *console) handle(page func(*visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{console: c, w: w, r: r}
		if err := page(v); err != nil {
			v.fail(err)
		}
	})
}

// signedIn lets only a person with a session through, and only with a form that came from one of its pages.
func signedIn(page func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		s, err := v.findSession()
		if err != nil {
			return err
		}
		v.client = api.Client{Service: v.API, Actor: s.Actor}
		if v.outlook, err = ask(v, api.Whoami, api.None{}); err != nil {
			return err
		}
		v.session = s
		if v.r.Method == http.MethodPost {
			v.r.Body = http.MaxBytesReader(v.w, v.r.Body, rawjson.MaxSize)
			if err := v.r.ParseForm(); err != nil {
				return fmt.Errorf("%w: the form cannot be read: %w", api.ErrInvalid, err)
			}
			if subtle.ConstantTimeCompare([]byte(v.field("token")), []byte(v.formToken())) != 1 {
				return fmt.Errorf("%w: that form is from an earlier sign-in, or from another site; load the page again", gate.ErrForbidden)
			}
		}
		return page(v)
	}
}

// ask carries out an operation as the visitor.
func ask[In, Out any](v *visit, op api.Op[In, Out], in In) (Out, error) {
	return op.Call(v.r.Context(), v.client, in)
}

// fail answers with what went wrong.
func (v *visit) fail(err error) {
	if errors.Is(err, api.ErrUnauthenticated) {
		v.sendToSignIn()
		return
	}
	status := api.Status(err)
	type problem struct {
		Status  int
		Message string
	}
	if render(v, status, "problem", problem{status, v.describe(err)}) != nil {
		http.Error(v.w, http.StatusText(status), status)
	}
}

// describe returns an error's text with known secrets redacted.
func (v *visit) describe(err error) string { return v.API.Gate.Vault.Redact(err.Error()) }

func (v *visit) id() string               { return v.r.PathValue("id") }
func (v *visit) query(name string) string { return v.r.URL.Query().Get(name) }
func (v *visit) field(name string) string { return v.r.PostForm.Get(name) }

// text is a field that may have several lines. Browsers send line breaks as CRLF.
func (v *visit) text(name string) string { return unixLines(v.field(name)) }

// number reads a part of the query that the console's own links set. Anything else counts as not given.
func (v *visit) number(name string) int64 {
	n, _ := strconv.ParseInt(v.query(name), 10, 64)
	return max(n, 0)
}

func (v *visit) paging() api.Paging { return api.Paging{Cursor: v.number("cursor"), Limit: pageSize} }

// slice returns the page of a list that is in memory. Its cursor is an offset.
func slice[T any](v *visit, items []T, size int) api.Page[T] {
	from := int(min(v.number("cursor"), int64(len(items))))
	if len(items) <= from+size {
		return api.Page[T]{Items: items[from:]}
	}
	return api.Page[T]{Items: items[from : from+size], Next: int64(from + size)}
}
