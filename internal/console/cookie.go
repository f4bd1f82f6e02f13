package console

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/store"
)

// digest is keyed by the store's key, so every node of the store computes the same.
func digest(s *store.Store, purpose, text string) string {
	return s.Key().Digester("console " + purpose)([]byte(text))
}

// cookie returns a cookie without a value. Ports of one host share cookies, so the name differs by store.
func (v *visit) cookie(kind string) *http.Cookie {
	c := &http.Cookie{Name: "writ-" + kind + "-" + digest(v.store(), "cookies", "")[:8], Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if c.Secure = v.r.TLS != nil || strings.HasPrefix(v.BaseURL(v.r), "https://"); c.Secure {
		c.Name = "__Host-" + c.Name // which a sibling domain cannot set
	}
	return c
}

func (v *visit) store() *store.Store { return v.API.Gate.Store }

// putCookie seals a value into a cookie, which only this store's nodes can read or make.
func putCookie[T any](v *visit, kind string, value T, lifetime time.Duration) {
	c := v.cookie(kind)
	c.Value = base64.RawURLEncoding.EncodeToString(v.store().Key().Seal("console "+kind, rawjson.Marshal(value)))
	c.MaxAge = int(lifetime.Seconds())
	http.SetCookie(v.w, c)
}

func getCookie[T any](v *visit, kind string) (value T, ok bool) {
	c, err := v.r.Cookie(v.cookie(kind).Name)
	if err != nil {
		return value, false
	}
	sealed, _ := base64.RawURLEncoding.DecodeString(c.Value) // what is not ours does not open
	text, err := v.store().Key().Open("console "+kind, sealed)
	ok = err == nil && json.Unmarshal(text, &value) == nil
	return value, ok
}

func (v *visit) dropCookie(kind string) {
	c := v.cookie(kind)
	c.MaxAge = -1
	http.SetCookie(v.w, c)
}

// A notice tells the next page what came of a form.
type notice struct {
	Text   string `json:"text"`
	Failed bool   `json:"failed,omitzero"`
}

// conclude ends a form: it sends the person to a page that says what was done, or else err.
func (v *visit) conclude(to, done string, err error) error {
	const fitsCookie = 450 // characters of up to six bytes each in JSON
	n := notice{Text: done}
	if err != nil {
		n = notice{Text: v.describe(err), Failed: true}
	}
	n.Text = display.Clip(n.Text, fitsCookie)
	putCookie(v, "notice", n, time.Minute)
	http.Redirect(v.w, v.r, ownPath(to), http.StatusSeeOther)
	return nil
}

func (v *visit) takeNotice() notice {
	if v.r.Header.Get(refreshHeader) != "" { // nobody would see it
		return notice{}
	}
	n, ok := getCookie[notice](v, "notice")
	if ok {
		v.dropCookie("notice")
	}
	return n
}

// ownPath returns an address if it is one of the console's own, and "/" otherwise.
func ownPath(address string) string {
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(address, "/") || strings.HasPrefix(address, "//") || strings.Contains(u.Path, `\`) {
		return "/"
	}
	return u.RequestURI()
}
