package cli

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/node"
)

func (a *app) serveCommands() []*cobra.Command {
	grant := &cobra.Command{
		Use: "grant AGENT", GroupID: running, Args: cobra.ExactArgs(1),
		Short:   "Accept a mandate for an agent that runs elsewhere, and print its token",
		Long:    "Grant prints the run's id and token as JSON. The agent presents the token to `writ serve`.\nwrit does not sandbox such an agent, so its receipt says \"not isolated\".",
		Example: "  writ grant helper --scene channel=support",
	}
	scene := sceneFlags(grant)
	grant.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request := api.Grant{Agent: args[0]}
		if request.Scene, err = scene(); err != nil {
			return err
		}
		client, err := a.ready(cmd.Context())
		if err != nil {
			return err
		}
		granted, err := api.StartRun.Call(cmd.Context(), client, request)
		if err != nil {
			return err
		}
		return printJSON(a, granted)
	}
	return []*cobra.Command{a.serveCommand(), grant, a.consoleCommand()}
}

func (a *app) serveCommand() *cobra.Command {
	var (
		serving                            node.Serving
		listen, metrics, format, verbosity string
		certFile, keyFile                  string
	)
	cmd := &cobra.Command{
		Use: "serve", GroupID: running, Args: cobra.NoArgs,
		Short:   "Serve the doors to agents that run elsewhere, and the API and console to people",
		Example: "  writ serve\n  writ serve --listen :7400 --tls-cert cert.pem --tls-key key.pem",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if a.remote() != "" {
				return usagef("serve runs a node here; leave out --server")
			}
			if certFile != "" {
				if serving.TLS, err = node.LoadCertificate(certFile, keyFile); err != nil {
					return usagef("--tls-cert and --tls-key: %v", err)
				}
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends it at once
			if _, err := a.readyAsApplied(ctx); err != nil {
				return err
			}
			if err := a.startLog(format, verbosity); err != nil {
				return err
			}
			a.warn(a.node.Gate.Policy().Config.Resolve(a.node.Vault))
			if serving.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", listen); err == nil && metrics != "" {
				serving.Metrics, err = new(net.ListenConfig).Listen(ctx, "tcp", metrics)
			}
			if err != nil {
				return err
			}
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(400) // the live heap is a few MiB, so the default would collect many times a second
			}
			debug.FreeOSMemory() // what loading the policy left behind
			a.notef("listening on %s", serving.URL())
			a.offerConsole(ctx, serving)
			return a.node.Serve(ctx, serving)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", defaultListen, "the `address` to listen on")
	flags.StringVar(&certFile, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`, which is read again when it changes")
	flags.StringVar(&keyFile, "tls-key", "", "the PEM `file` of that certificate's private key")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	flags.BoolVar(&serving.TrustAdmins, "trust-admins", false, "let an admin who signs in apply a config that changes this machine's programs, files and secrets")
	flags.StringVar(&metrics, "metrics-listen", "", "also serve /metrics, /healthz and /readyz on this `address`")
	flags.IntVar(&serving.MaxConnections, "max-connections", 4096, "the most connections at once")
	flags.DurationVar(&serving.Drain, "drain", 30*time.Second, "how long calls in flight get to finish after SIGTERM")
	flags.StringVar(&format, "log", "text", "the log's `format`: text or json")
	flags.StringVar(&verbosity, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	return cmd
}

// startLog sends the log to standard error, with known secrets redacted.
func (a *app) startLog(format, verbosity string) error {
	var level slog.Level
	options := &slog.HandlerOptions{Level: &level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if kind := attr.Value.Kind(); kind == slog.KindString || kind == slog.KindAny {
			attr.Value = slog.StringValue(a.node.Vault.Redact(attr.Value.String()))
		}
		return attr
	}}
	switch {
	case level.UnmarshalText([]byte(verbosity)) != nil:
		return usagef("--log-level takes debug, info, warn or error")
	case format == "json":
		slog.SetDefault(slog.New(slog.NewJSONHandler(a.stderr, options)))
	case format == "text":
		slog.SetDefault(slog.New(slog.NewTextHandler(a.stderr, options)))
	default:
		return usagef("--log takes text or json")
	}
	return nil
}
