package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

func openPostgres(ctx context.Context, address string) (*engine, error) {
	cfg, err := pgx.ParseConfig(address)
	if err != nil { // which may quote the password
		return nil, errors.New("--database must be a PostgreSQL URL, such as postgres://writ@db.example.com/writ")
	}
	if cfg.ConnectTimeout == 0 {
		cfg.ConnectTimeout = lockTimeout
	}
	cfg.RuntimeParams["application_name"] = "writ"
	cfg.RuntimeParams["client_encoding"] = "UTF8"
	db := stdlib.OpenDB(*cfg)
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(4)
	e := &engine{db: db, translate: toPostgres, clean: cleanText, release: func() error { return nil }}
	e.snapshot = &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}
	e.connect = func(ctx context.Context) (session, error) { return connectPostgres(ctx, cfg) }
	if err = db.PingContext(ctx); err == nil {
		err = e.migrate(ctx, goose.DialectPostgres, func() (func(), error) {
			conn, err := pgx.ConnectConfig(ctx, cfg)
			if err != nil {
				return nil, err
			}
			unlock := func() { _ = conn.Close(ctx) } // the lock ends with the session
			if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock(hashtext('writ migrations'))`); err != nil {
				unlock()
				return nil, err
			}
			return unlock, nil
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the database: %w", err), e.close())
	}
	return e, nil
}

var (
	postgresWords = strings.NewReplacer(" INTEGER", " BIGINT", " BLOB", " BYTEA", " WITHOUT ROWID", "", "instr(", "strpos(", "/* lock */", "FOR UPDATE")
	translations  sync.Map
)

func toPostgres(query string) string {
	if done, ok := translations.Load(query); ok {
		return done.(string)
	}
	parts := strings.Split(postgresWords.Replace(query), "?")
	for i := range len(parts) - 1 {
		parts[i] += "$" + strconv.Itoa(i+1)
	}
	done := strings.Join(parts, "")
	translations.Store(query, done)
	return done
}

// cleanText replaces what PostgreSQL cannot hold in text, so that one caller's
// odd id cannot fail a transaction that others share.
func cleanText(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			if clean := strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD"); clean != text {
				args[i] = clean
			}
		}
	}
	return args
}

// A postgresSession queues statements, and sends them with the next query or the
// commit. A transaction that finds all it needs cached takes two round trips.
type postgresSession struct {
	conn  *pgx.Conn
	batch *pgx.Batch
}

func connectPostgres(ctx context.Context, cfg *pgx.ConnConfig) (session, error) {
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	s := &postgresSession{conn, new(pgx.Batch)}
	// A paused node must lose the head well within the others' leases, and a commit
	// must be on disk even if the server's default says otherwise.
	_, err = conn.Exec(ctx, fmt.Sprintf(`SET idle_in_transaction_session_timeout = %d; SET lock_timeout = %d;
		SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`,
		(Lease/3).Milliseconds(), lockTimeout.Milliseconds()))
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// Under READ COMMITTED, each statement after the head's lock sees every earlier commit.
func (s *postgresSession) begin() error { return s.exec(`BEGIN ISOLATION LEVEL READ COMMITTED`) }

func (s *postgresSession) exec(query string, args ...any) error {
	s.batch.Queue(toPostgres(query), cleanText(args)...)
	return nil
}

func (s *postgresSession) query(query string, args []any, each func(scanner) error) error {
	s.batch.Queue(toPostgres(query), cleanText(args)...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := each(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
	return s.send()
}

func (s *postgresSession) send() error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*lockTimeout)
	defer cancel()
	batch := s.batch
	s.batch = new(pgx.Batch)
	return s.conn.SendBatch(ctx, batch).Close()
}

func (s *postgresSession) commit() error {
	s.batch.Queue(`COMMIT`)
	return s.send()
}

func (s *postgresSession) rollback() error {
	s.batch = new(pgx.Batch)
	s.batch.Queue(`ROLLBACK`)
	return s.send()
}

func (s *postgresSession) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.conn.Close(ctx)
}
