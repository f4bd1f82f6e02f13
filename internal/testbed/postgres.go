package testbed

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// A Postgres is a real PostgreSQL server on loopback.
type Postgres struct {
	bin, dir  string
	port      int
	databases atomic.Int64
}

func postgresBin(t testing.TB) string {
	t.Helper()
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path)
	}
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(debian) == 0 {
		Skip(t, "needs PostgreSQL's initdb on the PATH")
	}
	return filepath.Dir(debian[len(debian)-1])
}

// nobody is who runs the server when the tests run as root, which PostgreSQL refuses.
const nobody = 65534

func startPostgres(bin string) (*Postgres, error) {
	dir, err := os.MkdirTemp("", "writ-pg-")
	if err == nil && os.Getuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	if err != nil {
		return nil, err
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	pg := &Postgres{bin: bin, dir: dir, port: l.Addr().(*net.TCPAddr).Port}
	_ = l.Close()
	if err := pg.run("initdb", "-D", dir, "-U", "writ", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"); err != nil {
		return nil, err
	}
	return pg, pg.control("start")
}

func (pg *Postgres) run(program string, args ...string) error {
	cmd := exec.Command(filepath.Join(pg.bin, program), args...)
	if cmd.Dir = pg.dir; os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

func (pg *Postgres) control(verb string) error {
	return pg.run("pg_ctl", verb, "-w", "-m", "immediate", "-D", pg.dir, "-l", filepath.Join(pg.dir, "log"),
		"-o", "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200 -p "+strconv.Itoa(pg.port))
}

func (pg *Postgres) remove() {
	_ = pg.control("stop")
	_ = os.RemoveAll(pg.dir)
}

// Restart crashes the server and starts it again.
func (pg *Postgres) Restart() error { return pg.control("restart") }

// Database makes an empty database, and returns its URL.
func (pg *Postgres) Database(t testing.TB) string {
	t.Helper()
	url := func(name string) string {
		return fmt.Sprintf("postgres://writ@127.0.0.1:%d/%s?sslmode=disable", pg.port, name)
	}
	name := fmt.Sprintf("writ%d", pg.databases.Add(1))
	conn, err := pgx.Connect(context.Background(), url("postgres"))
	if err == nil {
		_, err = conn.Exec(context.Background(), "CREATE DATABASE "+name)
		_ = conn.Close(context.Background())
	}
	if err != nil {
		t.Fatal(err)
	}
	return url(name)
}

// OwnPostgres starts a server for one test, which may restart it.
func OwnPostgres(t testing.TB) *Postgres {
	t.Helper()
	pg, err := startPostgres(postgresBin(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pg.remove)
	return pg
}

var shared struct {
	sync.Once
	pg  *Postgres
	err error
}

// Database returns the URL of an empty database on a server that the package's tests share. They must use [Main].
func Database(t testing.TB) string {
	t.Helper()
	bin := postgresBin(t)
	shared.Do(func() {
		if shared.pg, shared.err = startPostgres(bin); shared.err == nil {
			atExit(shared.pg.remove)
		}
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.pg.Database(t)
}

// Engines runs a test on SQLite and on PostgreSQL. database is "" for SQLite.
func Engines(t *testing.T, test func(t *testing.T, database string)) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, "")
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, Database(t))
	})
}
