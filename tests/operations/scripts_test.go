package operations_test

import (
	"context"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// The programs that come with each server: its client, and what dumps a database.
var serverTools = map[targets.Target][2]string{
	targets.Postgres: {"psql", "pg_dump"}, targets.MySQL: {"mysql", "mysqldump"},
	targets.MariaDB: {"mariadb", "mariadb-dump"}, targets.SQLite: {"sqlite3", "sqlite3"},
}

// serverTool runs one of those on a store, and returns what it prints.
func serverTool(t *testing.T, s targets.Store, program, input string, flags ...string) string {
	t.Helper()
	if cache, _ := os.UserCacheDir(); s.Target == targets.MySQL { // MariaDB has programs of the same names
		program = filepath.Join(cache, "sqllock-tests/mysql-client-8.4/bin", program)
	}
	path, err := servers.Find(program)
	servers.Need(t, err)
	u, err := url.Parse(s.URL)
	check.OK(t, err)
	cmd := exec.Command(path)
	switch {
	case s.IsPostgres():
		cmd.Args = append(append(cmd.Args, flags...), s.URL)
	case s.Target == targets.SQLite:
		cmd.Args = append(append(cmd.Args, "-bail", u.Path), flags...)
	default:
		host, port, err := net.SplitHostPort(u.Host)
		check.OK(t, err)
		password, _ := u.User.Password()
		cmd.Env = append(os.Environ(), "MYSQL_PWD="+password)
		cmd.Args = append(append(append(cmd.Args, "--no-defaults", "--protocol=tcp", "-h"+host, "-P"+port, "-u"+u.User.Username()), flags...), u.Path[1:])
	}
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", program, err, &complaints)
	}
	return string(output)
}

// pipe gives a script to the server's client.
func pipe(t *testing.T, s targets.Store, script string) {
	t.Helper()
	var flags []string
	if s.IsPostgres() {
		flags = []string{"-X", "-v", "ON_ERROR_STOP=1"}
	}
	serverTool(t, s, serverTools[s.Target][0], script, flags...)
}

func TestPrintedSQLIsEnough(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		script := run(t, 0, "sqllock", "migrate", "print", "--url", s.URL)
		if s.Target == targets.MariaDB {
			script = "SET sql_mode = 'ORACLE,EMPTY_STRING_IS_NULL', NAMES latin1;\n" + script
		}
		pipe(t, s, script)
		lock := kit.Acquire(ctx, t, s.Locker(t), "held")
		pipe(t, s, script)
		check.OK(t, s.Migrate())
		isCurrent(ctx, t, s)
		kit.Busy(ctx, t, s.Locker(t), "held")
		check.OK(t, lock.Release(ctx))
	})
}

// goose runs each statement, or each text between its two marks, in one transaction.
func TestPrintedForGoose(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		up, down, _ := strings.Cut(run(t, 0, "sqllock", "migrate", "print", "--goose", "--url", s.URL), "-- +goose Down\n")
		db := s.DB(t)
		apply := func(half string) {
			tx := check.Begin(t, db, 0)
			for _, statement := range regexp.MustCompile(`(?ms)^-- \+goose StatementBegin$.*?^-- \+goose StatementEnd$|^[^-\n].*?;$`).FindAllString(half, -1) {
				_, err := tx.ExecContext(ctx, strings.TrimSuffix(statement, "\n-- +goose StatementEnd"))
				check.OK(t, err)
			}
			check.OK(t, tx.Commit())
		}
		apply(up)
		check.OK(t, kit.Free(ctx, t, s.Locker(t), "n").Release(ctx))
		apply(down)
		_, err := s.Locker(t).TryAcquire(ctx, "n")
		check.Is(t, err, sqllock.ErrNotMigrated)
	})
}

func TestDumpAndRestore(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, tick := s.Locker(t), time.Now()
		once := func(l *sqllock.Locker) bool {
			ran, err := l.Once(ctx, "job 😀", tick, func(context.Context, *sqllock.Lock) error { return nil })
			check.OK(t, err)
			return ran
		}
		once(l)
		lock := kit.Free(ctx, t, l, "held")
		handle, err := lock.Detach(ctx, time.Hour)
		check.OK(t, err)

		// A dump that is not whole lacks the routines.
		type dump struct {
			whole bool
			flags []string
		}
		for _, d := range map[targets.Target][]dump{
			targets.Postgres: {{true, nil}, {true, []string{"--exclude-table-data=sqllock_tokens"}}, {false, []string{"--table=sqllock_*"}}},
			targets.MySQL:    {{true, []string{"--routines", "--set-gtid-purged=OFF"}}, {false, []string{"--set-gtid-purged=OFF"}}},
			targets.MariaDB:  {{true, []string{"--routines"}}, {false, nil}},
			targets.SQLite:   {{true, []string{".dump"}}},
		}[s.Target] {
			restored := s.Empty(t)
			pipe(t, restored, serverTool(t, s, serverTools[s.Target][1], "", d.flags...))
			l := restored.Locker(t)
			if !d.whole {
				_, err := l.TryAcquire(ctx, "held")
				check.Is(t, err, sqllock.ErrNotMigrated)
				check.OK(t, migrations.Up(ctx, restored.DB(t)))
			}
			kit.Busy(ctx, t, l, "held")
			check.Equal(t, "the tick ran again", once(l), false)
			resumed, err := l.Resume(ctx, handle)
			check.OK(t, err)
			check.Equal(t, "the token rose", resumed.Token() > lock.Token(), true)
			check.OK(t, resumed.Release(ctx))
		}
	})
}
