package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pressly/goose/v3"
)

// lockTimeout is how long a write waits for the head before the action is refused.
const lockTimeout = 10 * time.Second

//go:embed migrations/*.sql
var migrations embed.FS

// An engine is all that differs between the two databases. Statements are
// written once, for SQLite, and translated.
type engine struct {
	db *sql.DB
	// translate rewrites a statement, and clean its arguments, for this database.
	translate func(query string) string
	clean     func(args []any) []any
	// connect opens the one connection through which this node writes.
	connect func(ctx context.Context) (session, error)
	release func() error
	// snapshot begins a transaction that reads one moment.
	snapshot *sql.TxOptions
}

// A session writes. After an error it must be closed, which rolls back.
type session interface {
	// begin starts a transaction that holds the write lock no later than its first read of the head.
	begin() error
	// exec may only queue the statement. Its error then comes from the next query or commit.
	exec(query string, args ...any) error
	query(query string, args []any, each func(scanner) error) error
	commit() error
	rollback() error
	close()
}

type scanner interface{ Scan(into ...any) error }

func openEngine(ctx context.Context, o Options) (*engine, error) {
	if o.Database != "" {
		return openPostgres(ctx, o.Database)
	}
	return openSQLite(ctx, o.Dir)
}

func (e *engine) close() error { return errors.Join(e.db.Close(), e.release()) }

func (e *engine) query(ctx context.Context, query string, args []any, each func(scanner) error) error {
	rows, err := e.db.QueryContext(ctx, e.translate(query), e.clean(args)...)
	if err != nil {
		return err
	}
	return eachRow(rows, each)
}

func eachRow(rows *sql.Rows, each func(scanner) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// migrate brings the schema up to date. lock keeps out nodes that start at the same moment.
func (e *engine) migrate(ctx context.Context, dialect goose.Dialect, lock func() (unlock func(), err error)) error {
	files, err := fs.Glob(migrations, "migrations/*.sql")
	if err != nil {
		return err
	}
	var version int
	// An error here is a new store, or one that the next step reports too.
	_ = e.db.QueryRowContext(ctx, `SELECT max(version_id) FROM `+goose.DefaultTablename).Scan(&version)
	if version == len(files) {
		return nil
	} else if version > len(files) {
		return fmt.Errorf("the store has format %d, and this writ knows %d; upgrade writ", version, len(files))
	}
	var steps []*goose.Migration
	for i, file := range files {
		steps = append(steps, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			text, err := migrations.ReadFile(file)
			if err == nil {
				_, err = tx.ExecContext(ctx, e.translate(string(text)))
			}
			return err
		}}, nil))
	}
	unlock, err := lock()
	if err != nil {
		return err
	}
	defer unlock()
	provider, err := goose.NewProvider(dialect, e.db, nil, goose.WithGoMigrations(steps...), goose.WithDisableGlobalRegistry(true))
	if err == nil {
		_, err = provider.Up(ctx)
	}
	return err
}
