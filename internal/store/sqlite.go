package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // registers the driver
)

// SQLiteFile is the database's name in the state folder.
const SQLiteFile = "writ.db"

func openSQLite(ctx context.Context, dir string) (*engine, error) {
	path, err := filepath.Abs(filepath.Join(dir, SQLiteFile))
	if err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(path+"-turn", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("opening the store: %w", err)
	}
	turn := turnstile{lock}
	// In WAL mode, only synchronous=FULL syncs every commit, and on macOS only with fullfsync.
	pragmas := url.Values{"_pragma": {fmt.Sprintf("busy_timeout(%d)", lockTimeout.Milliseconds()),
		"synchronous(FULL)", "fullfsync(1)", "secure_delete(1)", "wal_autocheckpoint(4000)", "journal_size_limit(16777216)"}}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: pragmas.Encode()}).String())
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	db.SetMaxOpenConns(9)
	db.SetMaxIdleConns(4)
	e := &engine{db: db, release: lock.Close, translate: func(q string) string { return q }, clean: func(args []any) []any { return args }}
	e.connect = func(ctx context.Context) (session, error) {
		conn, err := db.Conn(ctx)
		return &sqliteSession{conn, turn, map[string]*sql.Stmt{}}, err
	}
	// SQLite would make the file readable by all, and gives its journals the same mode.
	if f, err := os.OpenFile(path+".new", os.O_CREATE|os.O_WRONLY, 0o600); err == nil && f.Close() == nil {
		_ = os.Link(f.Name(), path) // fails if the database exists, which is as well
		_ = os.Remove(f.Name())
	}
	if err = useWAL(ctx, db, turn); err == nil {
		err = e.migrate(ctx, goose.DialectSQLite3, func() (func(), error) { return turn.leave, turn.enter() })
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening %s: %w", path, err), e.close())
	}
	return e, nil
}

// useWAL sets the journal mode, which is the file's own. A copy made by VACUUM INTO has lost it,
// and would have readers hold up writes, and commits that a power cut can undo.
func useWAL(ctx context.Context, db *sql.DB, turn turnstile) error {
	var mode string
	if err := db.QueryRowContext(ctx, `PRAGMA journal_mode`).Scan(&mode); err == nil && mode == "wal" {
		return nil
	}
	if err := turn.enter(); err != nil {
		return err
	}
	defer turn.leave()
	err := db.QueryRowContext(ctx, `PRAGMA journal_mode = WAL`).Scan(&mode)
	if err == nil && mode != "wal" {
		err = errors.New("its file system does not allow a write-ahead log; name a local folder with --state")
	}
	return err
}

// A turnstile makes processes take turns at SQLite's write lock. SQLite's own
// waiters only poll, so a busy server could starve `writ stop`. A waiter stands
// in the turnstile, and the server cannot begin again until it is through.
type turnstile struct{ file *os.File }

func (t turnstile) enter() error {
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(500 * time.Microsecond) {
		err := syscall.Flock(int(t.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR) {
			return err
		} else if time.Now().After(deadline) {
			return errors.New("another writ process holds the database and does not let go")
		}
	}
}

func (t turnstile) leave() { _ = syscall.Flock(int(t.file.Fd()), syscall.LOCK_UN) }

type sqliteSession struct {
	conn     *sql.Conn
	turn     turnstile
	prepared map[string]*sql.Stmt
}

func (s *sqliteSession) prepare(query string) (stmt *sql.Stmt, err error) {
	if stmt = s.prepared[query]; stmt == nil {
		if stmt, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.prepared[query] = stmt
		}
	}
	return stmt, err
}

func (s *sqliteSession) begin() error {
	if err := s.turn.enter(); err != nil {
		return err
	}
	defer s.turn.leave()
	return s.exec(`BEGIN IMMEDIATE`)
}

func (s *sqliteSession) exec(query string, args ...any) error {
	stmt, err := s.prepare(query)
	if err == nil {
		_, err = stmt.Exec(args...)
	}
	return err
}

func (s *sqliteSession) query(query string, args []any, each func(scanner) error) error {
	stmt, err := s.prepare(query)
	if err != nil {
		return err
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return err
	}
	return eachRow(rows, each)
}

func (s *sqliteSession) commit() error   { return s.exec(`COMMIT`) }
func (s *sqliteSession) rollback() error { return s.exec(`ROLLBACK`) }

func (s *sqliteSession) close() {
	_ = s.rollback() // there may be no transaction
	for _, stmt := range s.prepared {
		_ = stmt.Close()
	}
	_ = s.conn.Close()
}
