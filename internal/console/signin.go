package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/store"
)

// linkLifetime is how long a one-time link waits to be opened.
const linkLifetime = time.Hour

// Link returns an address that signs one browser in as actor, once, at any node of the store.
func Link(ctx context.Context, s *store.Store, baseURL string, actor identity.Actor) (string, error) {
	code, err := keep(ctx, s, links, &session{Actor: actor, Expires: time.Now().Add(linkLifetime)})
	return baseURL + "/signin/link?code=" + code, err
}

// claim uses a link up. A wrong code costs no write.
func (v *visit) claim(code string) (link *session, err error) {
	id := digest(v.store(), links.Kind, code)
	if _, err := links.Get(v.store().Read(v.r.Context()), id); err != nil {
		return nil, err
	}
	err = v.store().Write(v.r.Context(), func(tx *store.Tx) (err error) {
		if link, err = links.Get(tx.Reader, id); err == nil {
			links.Delete(tx, id)
		}
		return err
	})
	return link, err
}

func followLink(v *visit) error {
	if v.r.Method == http.MethodHead { // whatever only checks the link must not use it up
		return nil
	}
	link, err := v.claim(v.query("code"))
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && time.Now().After(link.Expires):
		if _, err := v.findSession(); err == nil { // they have opened it before
			http.Redirect(v.w, v.r, "/", http.StatusSeeOther)
			return nil
		}
		return v.conclude("/signin", "", errors.New("that link has been used, or has expired"))
	case err != nil:
		return err
	}
	return v.startSession(&session{Actor: link.Actor}, "/")
}

func (v *visit) sendToSignIn() {
	if v.r.Method == http.MethodPost {
		from, _ := url.Parse(v.r.Referer())
		if from == nil {
			from = new(url.URL)
		}
		_ = v.conclude(signInPath(from), "", errors.New("your sign-in has ended, so nothing was done"))
		return
	}
	http.Redirect(v.w, v.r, signInPath(v.r.URL), http.StatusSeeOther)
}

func signInPath(next *url.URL) string { return "/signin?next=" + url.QueryEscape(next.RequestURI()) }

// issuer returns the provider's URL, or "" if the policy has no identity.
func (v *visit) issuer() string {
	if id := v.API.Gate.Policy().Config.Identity; id != nil {
		return id.Issuer
	}
	return ""
}

func showSignIn(v *visit) error {
	next := ownPath(v.query("next"))
	if _, err := v.findSession(); err == nil { // such as in another tab
		http.Redirect(v.w, v.r, next, http.StatusSeeOther)
		return nil
	}
	issuer, err := url.Parse(v.issuer())
	if err != nil {
		return err
	}
	// It starts where the provider will send the browser back to, or the attempt's cookie would not be there.
	start := v.BaseURL(v.r) + "/signin/start?next=" + url.QueryEscape(next)
	return show(v, "signin", struct{ Provider, Start string }{issuer.Hostname(), start})
}

// An attempt is a sign-in that is under way at the provider. The browser keeps it, so any node can finish it.
type attempt struct {
	Sealed string `json:"sealed"`
	Next   string `json:"next"`
}

func startSignIn(v *visit) error {
	address, sealed, err := v.API.Accounts.Begin(v.r.Context(), v.BaseURL(v.r)+"/signin/callback")
	if err != nil {
		return v.conclude("/signin?next="+url.QueryEscape(v.query("next")), "", err)
	}
	putCookie(v, "attempt", attempt{sealed, v.query("next")}, account.AttemptLifetime)
	http.Redirect(v.w, v.r, address, http.StatusSeeOther)
	return nil
}

func finishSignIn(v *visit) error {
	begun, _ := getCookie[attempt](v, "attempt") // Finish refuses an empty one
	v.dropCookie("attempt")
	signIn, err := v.API.Accounts.Finish(v.r.Context(), begun.Sealed, v.r.URL.Query())
	if err != nil {
		return v.conclude("/signin?next="+url.QueryEscape(begun.Next), "", err)
	}
	return v.startSession(&session{SignIn: v.store().Key().Seal(signInContext, []byte(signIn.Token.Reveal()))}, begun.Next)
}
