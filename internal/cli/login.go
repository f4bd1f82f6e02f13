package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/identity"
)

func (a *app) accountCommands() []*cobra.Command {
	whoami := &cobra.Command{
		Use: "whoami", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "Say who you are to writ, and which roles you have",
		Example: "  writ whoami --server https://writ.example.com",
		RunE: func(cmd *cobra.Command, _ []string) error {
			o, err := call(cmd, a, api.Whoami, api.None{})
			if err != nil {
				return err
			}
			return show(a, o, func() {
				a.printf("%s (%s)\n", o.Actor.Name, o.Actor.How())
				for _, line := range [][2]string{{"roles", strings.Join(o.Roles, ", ")}, {"groups", strings.Join(o.Actor.Groups, ", ")}, {"tenant", o.Actor.Tenant}} {
					if line[1] != "" {
						a.printf("%s: %s\n", line[0], line[1])
					}
				}
			})
		},
	}
	logout := &cobra.Command{
		Use: "logout", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "End your sign-in at a node, and the runs that it started",
		Example: "  writ logout --server https://writ.example.com",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.logout(cmd.Context()) },
	}
	return []*cobra.Command{a.loginCommand(), logout, whoami, a.keysCommand()}
}

func (a *app) loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "login", GroupID: settingUp, Args: cobra.NoArgs,
		Short: "Sign in to a node with your own account",
		Long: "Login signs you in at the node's identity provider. The node keeps your tokens; this machine keeps only a token\n" +
			"for that node, in your state folder. It opens a browser where there is one, and otherwise shows a code to enter elsewhere.",
		Example: "  export WRIT_SERVER=https://writ.example.com\n  writ login",
	}
	device := cmd.Flags().Bool("device", false, "show a code to enter on any device")
	browser := cmd.Flags().Bool("browser", false, "sign in with a browser on this machine")
	cmd.MarkFlagsMutuallyExclusive("device", "browser")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := a.remoteClient("login")
		if err != nil {
			return err
		}
		signIn := a.loginByDevice
		if *browser || !*device && opener() != "" {
			signIn = a.loginByBrowser
		}
		session, err := signIn(cmd.Context(), client)
		if err == nil {
			err = saveSession(client.Remote.URL, session.Token)
		}
		if err != nil {
			return err
		}
		session.Token = ""
		return show(a, session, func() { a.printf("signed in to %s as %s\n", client.Remote.URL, session.Name) })
	}
	return cmd
}

// opener returns the program that opens a link in this machine's browser, or "".
func opener() string {
	switch {
	case os.Getenv("BROWSER") != "":
		return os.Getenv("BROWSER")
	case os.Getenv("SSH_CONNECTION") != "":
		return ""
	case runtime.GOOS == "darwin":
		return "open"
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "":
		return "xdg-open"
	}
	return ""
}

var errTooSlow = errors.New("the sign-in was not finished in time; run `writ login` again")

func (a *app) loginByDevice(ctx context.Context, client api.Client) (api.Session, error) {
	prompt, err := api.BeginLogin.Call(ctx, client, api.Login{})
	if err != nil {
		return api.Session{}, err
	}
	a.notef("Open %s\nand check or enter the code %s", prompt.URL, prompt.UserCode)
	for interval := time.Duration(max(prompt.Interval, 1)) * time.Second; time.Now().Before(prompt.Expires); {
		time.Sleep(interval)
		session, err := api.FinishLogin.Call(ctx, client, api.LoginAnswer{Attempt: prompt.Attempt})
		switch status := api.Status(err); {
		case session.SlowDown || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
			interval += 5 * time.Second
		case !session.Pending:
			return session, err
		}
	}
	return api.Session{}, errTooSlow
}

func (a *app) loginByBrowser(ctx context.Context, client api.Client) (api.Session, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return api.Session{}, err
	}
	defer listener.Close()
	prompt, err := api.BeginLogin.Call(ctx, client, api.Login{Port: listener.Addr().(*net.TCPAddr).Port})
	if err != nil {
		return api.Session{}, err
	}
	link, err := url.Parse(prompt.URL)
	if err != nil || !identity.Confidential(prompt.URL) { // the opener would start whatever handles another scheme
		return api.Session{}, errors.New("the node sent a link that is not https")
	}
	answers := make(chan string, 1)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("state") != link.Query().Get("state") {
			http.NotFound(w, r)
			return
		}
		select {
		case answers <- r.URL.RawQuery:
		default:
		}
		fmt.Fprintln(w, "You can close this page. The terminal says how the sign-in went.")
	})}
	go func() { _ = server.Serve(listener) }()
	a.notef("Open %s", prompt.URL)
	if program := opener(); program != "" {
		_ = exec.Command(program, prompt.URL).Start() // the link is there to be opened by hand
	}
	select {
	case query := <-answers:
		closing, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = server.Shutdown(closing) // only so that the page gets out
		return api.FinishLogin.Call(ctx, client, api.LoginAnswer{Attempt: prompt.Attempt, Query: query})
	case <-time.After(time.Until(prompt.Expires)):
		return api.Session{}, errTooSlow
	}
}

func (a *app) logout(ctx context.Context) error {
	client, err := a.remoteClient("logout")
	if err != nil {
		return err
	}
	// A sign-in that has ended by itself is as good as ended now.
	if _, err := api.Logout.Call(ctx, client, api.None{}); err != nil && api.Status(err) != http.StatusUnauthorized {
		return err
	}
	if err := forgetSession(client.Remote.URL); err != nil {
		return err
	}
	a.notef("signed out of %s", client.Remote.URL)
	return nil
}
