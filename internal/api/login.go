package api

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/writ/writ/internal/account"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
)

// LoginCallback is where the provider sends the browser of someone who runs `writ login`.
const LoginCallback = "/api/v1/login/callback"

// A Login asks to sign in.
type Login struct {
	Port int `json:"port,omitzero" doc:"The port of 127.0.0.1 at whose /callback the browser is to end. Leave out to sign in by device code."`
}

// A Prompt says what the person must do to sign in.
type Prompt struct {
	URL      string    `json:"url" doc:"The page to open."`
	UserCode string    `json:"user_code,omitzero" doc:"The code to enter there."`
	Interval int       `json:"interval,omitzero" doc:"The seconds to wait between tries at finishing."`
	Attempt  string    `json:"attempt" doc:"What finishing takes. Show it to nobody."`
	Expires  time.Time `json:"expires"`
}

// BeginLogin starts a sign-in. writ is the provider's client, so the person's tokens never leave the node.
var BeginLogin = define("POST /login", Anyone, "Start a sign-in, by browser or by device code.", func(c *call, l Login) (p Prompt, err error) {
	switch {
	case l.Port == 0:
		d, attempt, err := c.Accounts.BeginDevice(c)
		return Prompt{d.URL, d.UserCode, int(d.Interval.Seconds()), attempt, d.Expires}, err
	case l.Port < 0 || l.Port > 65535:
		return p, fmt.Errorf("%w: %d is no port", ErrInvalid, l.Port)
	}
	attempt := identity.NewAttempt(c.baseURL + LoginCallback)
	attempt.State += "." + strconv.Itoa(l.Port)
	p.URL, p.Attempt, err = c.Accounts.BeginWith(c, attempt)
	p.Expires = time.Now().Add(account.AttemptLifetime)
	return p, err
})

// serveLoginCallback hands the provider's answer on to the terminal on the browser's own machine. So the
// provider knows one redirect URI, and a link that someone else began gives them nothing.
func serveLoginCallback(w http.ResponseWriter, r *http.Request) {
	_, suffix, _ := strings.Cut(r.URL.Query().Get("state"), ".")
	port, err := strconv.ParseUint(suffix, 10, 16)
	if err != nil {
		Fail(w, fmt.Errorf("%w: this is where a sign-in ends; start one with `writ login`", ErrInvalid))
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, fmt.Sprintf("http://127.0.0.1:%d/callback?%s", port, r.URL.Query().Encode()), http.StatusSeeOther)
}

// A LoginAnswer finishes a sign-in.
type LoginAnswer struct {
	Attempt string `json:"attempt" doc:"The prompt's attempt."`
	Query   string `json:"query,omitzero" doc:"The query that the browser came back with."`
}

// A Session is a person's token for this API, or word that they are not done yet.
type Session struct {
	Pending  bool      `json:"pending,omitzero" doc:"The person has not entered the code yet. Try again after the interval."`
	SlowDown bool      `json:"slow_down,omitzero" doc:"Add five seconds to the interval."`
	Name     string    `json:"name,omitzero"`
	Token    string    `json:"token,omitzero"`
	Expires  time.Time `json:"expires,omitzero"`
}

// FinishLogin ends a sign-in.
var FinishLogin = define("POST /login/finish", Anyone, "Finish a sign-in, and return its token.", func(c *call, in LoginAnswer) (Session, error) {
	answer, err := url.ParseQuery(in.Query)
	if err != nil {
		return Session{}, fmt.Errorf("%w: the query is malformed", ErrInvalid)
	}
	s, err := c.Accounts.Finish(c, in.Attempt, answer)
	if identity.Denied(err, "authorization_pending", "slow_down") {
		return Session{Pending: true, SlowDown: identity.Denied(err, "slow_down")}, nil
	}
	return Session{Name: s.Actor.Name, Token: s.Token.Reveal(), Expires: s.Expires}, err
})

// Logout ends the caller's sign-in.
var Logout = define("POST /logout", Member, "End the caller's sign-in and the runs that it started, and erase their tokens.", func(c *call, _ None) (None, error) {
	if c.actor.Method != identity.OIDC {
		return None{}, fmt.Errorf("%w: %s did not sign in", gate.ErrConflict, c.actor.Name)
	}
	return None{}, c.Accounts.SignOut(c, c.actor)
})
