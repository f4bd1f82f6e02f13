package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/identity"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

func (a *app) storeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "store", GroupID: settingUp, Args: cobra.NoArgs,
		Short:   "Back up, restore and move the store",
		Example: "  writ store backup /backups/monday",
		// Without this, a misspelt backup would print the help and exit 0.
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	add := func(use, example, short, long string, do func(ctx context.Context, own store.Options, arg string) error) {
		sub := &cobra.Command{Use: use, Short: short, Long: long, Example: "  writ store " + example, Args: cobra.ExactArgs(1)}
		sub.RunE = func(cmd *cobra.Command, args []string) error {
			own, err := a.storeOptions()
			if err != nil {
				return err
			} else if a.remote() != "" {
				return usagef("store commands work on the store itself; leave out --server")
			}
			return do(cmd.Context(), own, args[0])
		}
		cmd.AddCommand(sub)
	}
	add("backup FOLDER", "backup /backups/monday", "Copy the store and its key into a new folder, while nodes go on running",
		"The backup is itself a state folder, on SQLite, and is verified. It holds the key: keep it as you keep secrets.",
		func(ctx context.Context, own store.Options, dir string) error {
			return a.copyStore(ctx, own, store.Options{Dir: dir}, (*store.Store).CopyTo)
		})
	add("restore FOLDER", "restore /backups/monday --state /var/lib/writ", "Copy a backup and its key into this store, which must be empty",
		"What happened after the backup is not in it: limits are as they were, and runs that were stopped since are live.\n"+
			"So restore stops every agent. Look at `writ approvals` and `writ runs`, then `writ resume --all`.",
		func(ctx context.Context, own store.Options, dir string) error {
			if err := a.copyStore(ctx, store.Options{Dir: dir}, own, (*store.Store).CopyTo); err != nil {
				return err
			}
			n, err := a.open(ctx)
			if err == nil {
				_, err = n.Gate.Stop(ctx, identity.Local(), gate.Target{All: true})
			}
			if err == nil {
				a.notef("all agents are stopped until `writ resume --all`, since the backup may not know of later stops and approvals")
			}
			return err
		})
	add("move URL", "move postgres://writ@db.example.com/writ", "Move a SQLite store to an empty PostgreSQL database",
		"Afterwards the SQLite store refuses to open, so that the ledger cannot fork. Start nodes with --database URL.",
		func(ctx context.Context, own store.Options, url string) error {
			if own.Database != "" {
				return usagef("this store is on PostgreSQL already; use backup and restore")
			}
			return a.copyStore(ctx, own, store.Options{Dir: own.Dir, KeyFile: own.KeyFile, Database: url}, (*store.Store).MoveTo)
		})
	return cmd
}

type transfer func(from *store.Store, ctx context.Context, to *store.Store, progress func(done, total int64)) error

func (a *app) copyStore(ctx context.Context, from, to store.Options, move transfer) (err error) {
	if from.Database == "" && !exists(filepath.Join(from.Dir, store.SQLiteFile)) {
		return usagef("there is no store in %s", from.Dir)
	}
	source, err := store.Open(ctx, from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	if err := os.MkdirAll(to.Dir, 0o700); err != nil {
		return err
	}
	if err := secret.CopyKey(from.KeyPath(), to.KeyPath()); err != nil {
		return err
	}
	target, err := store.Open(ctx, to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	progress, done := a.progress("copying")
	err = move(source, ctx, target, progress)
	if done(); err != nil {
		return err
	}
	verified, err := target.Verify(ctx, source.PublicKey(), nil, nil)
	if err != nil {
		return fmt.Errorf("the copy was made, and %w", err)
	}
	a.printf("copied, and the ledger verified (%s)\n", display.Count(verified.Events, "event"))
	return nil
}
