package operations_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// Each spelling must reach the very database in which the name is held.
func TestURLsAsPeoplePasteThem(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		kit.Acquire(ctx, t, s.Locker(t, kit.LongLease), "n")
		user, asUser := newUser(t, s)
		grantUse(t, s, user)
		const password = "p@ss w#rd%:"
		u, err := url.Parse(asUser.URL)
		check.OK(t, err)
		login, place := user+":"+password+"@", u.Host+u.Path
		asOptions := "?user=" + user + "&password=" + url.PathEscape(password)
		change, spellings := "ALTER USER %s IDENTIFIED BY '%s'", []string{
			`"mysql://` + login + place + `"`, "MySQL+PyMySQL://" + login + place + "?charset=utf8mb4", login + "tcp(" + u.Host + ")" + u.Path,
			"jdbc:mysql://" + place + asOptions + "&useSSL=false&serverTimezone=UTC", "mysql://" + login + place + "?ssl-mode=PREFERRED",
		}
		if s.IsPostgres() {
			change, spellings = "ALTER USER %s PASSWORD '%s'", []string{
				fmt.Sprintf("host=%s port=%s dbname=%s user=%s password='%s'", u.Hostname(), u.Port(), u.Path[1:], user, password),
				" 'postgres://" + login + place + "'\n", "postgresql+psycopg2://" + login + place, "jdbc:postgresql://" + place + asOptions + "&ssl=false",
				"postgres://" + login + place + "?pool_max_conns=4&sslmode=disable", "postgres://" + login + place + "?schema=public&pgbouncer=true",
			}
		}
		check.OK(t, s.Exec(fmt.Sprintf(change, user, password)))
		for _, typed := range spellings {
			run(t, 75, "sqllock", "run", "-n", "n", "--url", typed, "--", "true")
		}
		check.Contains(t, on(t, s.With("no_such_option", "1"), 69, "list"), "no_such_option", "leave it out")
		run(t, 0, under(s, "true", "--wait", "30", "--lease", "1d", "other")...)
	})
}

func TestTheLocalFileMustBeAskedFor(t *testing.T) {
	t.Parallel()
	home := "XDG_STATE_HOME=" + t.TempDir()
	file := filepath.Join(strings.TrimPrefix(home, "XDG_STATE_HOME="), "sqllock", "locks.db")
	for _, words := range []string{"run n -- true", "doctor", "migrate up", "migrate down", "migrate version", "list", "show n", "revoke n", "history", "kill n 1", "tick n"} {
		check.Contains(t, run(t, 64, append([]string{home, "sqllock"}, strings.Fields(words)...)...), "SQLLOCK_URL", "--local")
	}
	_, err := os.Stat(file)
	check.Is(t, err, os.ErrNotExist)

	check.Equal(t, "output", run(t, 0, home, "SQLLOCK_URL=", "sqllock", "run", "--local", "demo", "--", "echo", "hello"), "hello\n")
	check.Contains(t, run(t, 0, home, "sqllock", "doctor", "--local"), file+" on this host")
	check.Contains(t, run(t, 0, home, "sqllock", "--local", "migrate", "version", "--json"), file)
	run(t, 64, home, "sqllock", "list", "--local", "--url", "sqlite://"+file)
	// A service has no HOME, and must not get a file of its own.
	check.Contains(t, run(t, 64, "HOME=", "XDG_STATE_HOME=", "sqllock", "list", "--local"), "HOME")
}

func TestCommandsTakeASchema(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		user, _ := newUser(t, s) // for a name of its own
		schema := `A"b; --` + user
		create, drop := "CREATE DATABASE `"+schema+"`", "DROP DATABASE `"+schema+"`"
		if s.IsPostgres() {
			quoted := `"` + strings.ReplaceAll(schema, `"`, `""`) + `"`
			create, drop = "CREATE SCHEMA "+quoted, "DROP SCHEMA "+quoted+" CASCADE"
		}
		in := func(want int, words ...string) string {
			return run(t, want, append([]string{"SQLLOCK_URL=" + s.URL, "SQLLOCK_SCHEMA=" + schema}, words...)...)
		}
		if output, code := start(t, "sqllock", "migrate", "up", "--url", s.URL, "--schema", schema).Rest(t); code == 0 || !strings.Contains(output, user) {
			t.Errorf("a missing schema gives %d: %s", code, output)
		}
		check.OK(t, s.Exec(create))
		t.Cleanup(func() { check.OK(t, s.Exec(drop)) })
		check.Equal(t, "version", in(0, "sqllock", "migrate", "version"), "0\n")
		in(0, "sqllock-reaper", "--migrate", "--once")
		in(0, "sqllock", "migrate", "up")
		check.Contains(t, in(0, "sqllock", "doctor"), user)

		for _, strategy := range []string{"", "row", "advisory"} {
			s := s
			s.Strategy = strategy
			lock := kit.Acquire(ctx, t, s.Locker(t, sqllock.WithSchema(schema), kit.LongLease), "n")
			run(t, 0, under(s, "true", "-n", "n")...)
			run(t, 75, under(s, "true", "-n", "n", "--schema", schema)...)
			check.Contains(t, in(0, "sqllock", "show", "n", "--json"), `"state": "held"`)
			check.Equal(t, "in the usual schema", show(t, s, "n").State, "free")
			check.OK(t, lock.Release(ctx))
		}

		l := s.Locker(t, sqllock.WithSchema(schema), kit.LongLease)
		_, session := guard(ctx, t, s, kit.Acquire(ctx, t, l, "n"))
		in(75, "sqllock", "migrate", "down")
		check.Contains(t, in(75, "sqllock", "revoke", "--force", "n"), "session "+session)
		check.Contains(t, in(0, "sqllock", "list"), "blocked")
		check.Contains(t, on(t, s, 0, "list", "--json"), "[]")
		check.Contains(t, run(t, 0, "sqllock-reaper", "--once", "--url", s.URL, "--schema", schema), "blocked by a guard")
		in(0, "sqllock", "kill", "n", session)
		check.Contains(t, in(0, "sqllock", "migrate", "down"), "dropped")
		kit.Free(ctx, t, s.Locker(t), "n")
	})
}
