package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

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

func followLink(v *visit) error {
	var link *session
	err := v.store().Write(v.r.Context(), func(tx *store.Tx) (err error) {
		if link, err = links.Get(tx.Reader, digest(v.store(), links.Kind, v.query("code"))); err == nil {
			links.Delete(tx, link.ID)
		}
		return err
	})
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

func showSignIn(v *visit) error {
	var page struct{ Provider, Next string }
	return show(v, "signin", page)
}
