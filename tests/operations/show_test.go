package operations_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

var listedNames = flag.Int("listed", 40_000, "the held names of TestListStreams")

// newUser returns a user without privileges, and the store as that user.
func newUser(t *testing.T, s targets.Store) (string, targets.Store) {
	t.Helper()
	user := "u_" + strings.ToLower(rand.Text()[:10])
	create, drop := "CREATE USER "+user+" IDENTIFIED BY 'secret'", "DROP USER "+user
	if s.IsPostgres() {
		create, drop = "CREATE USER "+user+" PASSWORD 'secret'", "DROP OWNED BY "+user+"; "+drop
	}
	check.OK(t, s.Exec(create))
	t.Cleanup(func() { check.OK(t, s.Exec(drop)) })
	return user, s.As(user, "secret")
}

func grantOnTables(t *testing.T, s targets.Store, privileges, user string) {
	t.Helper()
	database, _, _ := strings.Cut(path.Base(s.URL), "?")
	tables := database + ".*"
	if s.IsPostgres() {
		tables = "ALL TABLES IN SCHEMA public"
	}
	check.OK(t, s.Exec("GRANT "+privileges+" ON "+tables+" TO "+user))
}

// grantUse gives what an application needs.
func grantUse(t *testing.T, s targets.Store, user string) {
	t.Helper()
	if !s.IsPostgres() {
		grantOnTables(t, s, "SELECT, INSERT, UPDATE, DELETE, EXECUTE", user)
		return
	}
	grantOnTables(t, s, "SELECT, INSERT, UPDATE, DELETE", user)
	check.OK(t, s.Exec("GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO "+user))
}

func TestShowFitsOneScreen(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease)
		kit.Acquire(ctx, t, l, "n", sqllock.WithOwner("web-1\x1b[2J"))
		for i := range 12 {
			kit.Pending(ctx, t, s.Locker(t, sqllock.WithOwner(fmt.Sprint("w", i)), kit.LongLease), "n")
			kit.Queued(ctx, t, l, "n", i+1)
		}
		screen := on(t, s, 0, "show", "n")
		check.Contains(t, screen, `"web-1\x1b[2J" (exclusive, token `, "w0 (waited ", "w9 (waited ", "and 2 more", "last tick")
		check.Equal(t, "lines", strings.Count(screen, "\n"), 15)
		n := show(t, s, "n")
		check.Equal(t, "waiters", len(n.Waiters), 12)
		for i, w := range n.Waiters {
			if w.Owner != fmt.Sprint("w", i) || i > 0 && *w.Waited > *n.Waiters[i-1].Waited {
				t.Errorf("waiter %d is %s, after %v s", i, w.Owner, *w.Waited)
			}
		}
	})
}

// A dead holder stands ahead of its waiter until that deletes it.
func TestListHasNamesThatAreOnlyWaitedFor(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, _ context.Context, s targets.Store) {
		check.OK(t, s.Seed("n", 2))
		check.OK(t, s.Exec("UPDATE sqllock_locks SET name = 'n0', position = 2, state = 'waiting', owner = 'frozen', expires_at = "+s.Time(time.Now().Add(time.Hour))+" WHERE name = 'n1'"))
		check.Contains(t, on(t, s, 0, "list", "--json"), `"name": "n0"`, `"mode": "none"`, `"owner": "frozen"`, `"blocked": false`)
	})
}

// The rows are made by hand, since live waiters would end the deadlock.
func TestShowMarksADeadlock(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, _ context.Context, s targets.Store) {
		seedHeld(t, s, 7)
		wait := func(row, name, under string) {
			check.OK(t, s.Exec(fmt.Sprintf(`UPDATE sqllock_locks SET name = '%s', position = 1%s, token = 1%[2]s, state = 'waiting', under = '[{"name":"%s","token":1}]' WHERE name = 'n%[2]s'`, name, row, under)))
		}
		wait("4", "n1", "n0")
		wait("5", "n2", "n1")
		check.Equal(t, "the deadlock of a chain", len(show(t, s, "n2").Deadlock), 0)
		wait("6", "n0", "n2")
		check.Equal(t, "the deadlock", fmt.Sprint(show(t, s, "n1").Deadlock), "[n1 n2 n0]")
		check.Contains(t, on(t, s, 0, "show", "n0"), "deadlock", `the holder of "n0" waits for "n1"`, `the holder of "n2" waits for "n0"`)
		check.Equal(t, "the deadlock of another name", len(show(t, s, "n3").Deadlock), 0)
	})
}

func TestRevokeTakesOnlyTheGivenToken(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.MariaDB, targets.SQLite, onRedis}, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, name := s.Locker(t, kit.LongLease), rand.Text()
		old := kit.Acquire(ctx, t, l, name)
		check.OK(t, old.Release(ctx))
		lock := kit.Acquire(ctx, t, l, name)
		check.Contains(t, on(t, s, 70, "revoke", "--force", "--token", fmt.Sprint(old.Token()), name), "nothing was done")
		on(t, s, 64, "revoke", "--force", "--token", "0", name)
		kit.Busy(ctx, t, s.Locker(t), name)
		check.Contains(t, on(t, s, 0, "revoke", "--force", "--token", fmt.Sprint(lock.Token()), name), "is free")
		if s.IsSQL() {
			first, second := kit.Acquire(ctx, t, l, "doc", sqllock.Shared()), kit.Acquire(ctx, t, l, "doc", sqllock.Shared())
			output := on(t, s, 0, "revoke", "--force", "--token", fmt.Sprint(second.Token()), "doc")
			check.Equal(t, "holders in "+output, strings.Count(output, "took the lock"), 1)
			check.OK(t, first.Release(ctx))
			check.Is(t, second.Release(ctx), sqllock.ErrForcedOut)
		}
	})
}

func TestListWatches(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		p := start(t, "sqllock", "list", "--watch", "--json", "--interval", "100ms", "--url", proxied.URL)
		lineWith(t, p, "[]")
		network.Refuse(true)
		network.Reset()
		lineWith(t, p, "unavailable")
		network.Refuse(false)
		kit.Acquire(ctx, t, s.Locker(t), "later")
		lineWith(t, p, "later")
	})
}

func TestListWaitsForAWriterOfSQLite(t *testing.T) {
	kit.Each(t, []targets.Target{targets.SQLite}, func(t *testing.T, ctx context.Context, s targets.Store) {
		p := start(t, "sqllock", "list", "--watch", "--json", "--interval", "100ms", "--url", s.URL)
		p.Expect(t, "[]")
		writer := s.DB(t)
		writer.SetMaxOpenConns(1)
		check.Exec(t, writer, "PRAGMA busy_timeout = 10000; BEGIN EXCLUSIVE")
		time.Sleep(time.Second) // the length of the write, in which several lists are due
		check.Exec(t, writer, "COMMIT")
		kit.Acquire(ctx, t, s.Locker(t), "later")
		for line := "[]"; line != "["; line = check.Receive(t, "a list", p.Lines) {
			if line != "[]" {
				t.Fatalf("got %q", line)
			}
		}
	})
}

func TestListNeedsOnlySelect(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		user, reader := newUser(t, s)
		grantOnTables(t, s, "SELECT", user)
		l := s.Locker(t, kit.LongLease)
		kit.Acquire(ctx, t, l, "held")
		lock := kit.Acquire(ctx, t, l, "stuck")
		guard(ctx, t, s, lock)
		check.OK(t, lock.Release(ctx))
		check.Contains(t, on(t, reader, 0, "list"), "held ", "blocked")
		on(t, reader, 0, "history")
		check.Contains(t, on(t, reader, 0, "show", "stuck"), "grant it")
	})
}

func TestHiddenLocksStopNeitherListNorSweep(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		user, as := newUser(t, s)
		grantOnTables(t, s, "ALL", user)
		check.OK(t, s.Exec("REVOKE SELECT ON pg_locks FROM PUBLIC")) // in this database only
		check.OK(t, s.Seed("crashed", 2))
		kit.Acquire(ctx, t, s.Locker(t, kit.LongLease), "held")
		check.Contains(t, on(t, as, 0, "list"), "held ")
		check.Contains(t, run(t, 0, "sqllock-reaper", "--once", "--url", as.URL), "deleted=2")
	})
}

// seedHeld adds n names that are held for a year.
func seedHeld(t *testing.T, s targets.Store, n int) {
	t.Helper()
	check.OK(t, s.Seed("n", n))
	check.OK(t, s.Exec("UPDATE sqllock_locks SET expires_at = "+s.Time(time.Now().AddDate(1, 0, 0))))
}

func TestListKeepsItsOrderAcrossPages(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		const held = 6000
		seedHeld(t, s, held)
		l, blocked := s.Locker(t, kit.LongLease), []string{"a", "n2797x", "n5x", "z"} // the second is between two pages
		for _, name := range blocked {
			lock := kit.Acquire(ctx, t, l, name)
			guard(ctx, t, s, lock)
			check.OK(t, lock.Release(ctx))
		}
		output, err := command(t, "sqllock", "list", "--json", "--url", s.URL).Output()
		check.OK(t, err)
		var entries []struct {
			Name    string
			Blocked bool
		}
		check.OK(t, json.Unmarshal(output, &entries))
		check.Equal(t, "names", len(entries), held+len(blocked))
		var found []string
		for i, e := range entries {
			if i > 0 && e.Name <= entries[i-1].Name {
				t.Fatalf("%q comes after %q", e.Name, entries[i-1].Name)
			}
			if e.Blocked {
				found = append(found, e.Name)
			}
		}
		check.Equal(t, "blocked", fmt.Sprint(found), fmt.Sprint(blocked))
	})
}

// The list's peak memory is read at its start and near its end, while it waits
// for this test to take its output.
func TestListStreams(t *testing.T) {
	needsProc(t)
	kit.Slow(t)
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, _ context.Context, s targets.Store) {
		seedHeld(t, s, *listedNames)
		for _, format := range []string{"--json=false", "--json"} {
			cmd := command(t, "sqllock", "list", format, "--url", s.URL)
			p := child.Start(t, cmd)
			var peaks []int
			seen := 0
			for line := range p.Lines {
				if !strings.Contains(line, "old-host:1") {
					continue
				}
				seen++
				if seen == 5000 || seen == *listedNames-5000 {
					status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
					check.OK(t, err)
					peaks = append(peaks, number(t, regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1])>>10)
				}
			}
			check.OK(t, p.Wait())
			check.Equal(t, "names", seen, *listedNames)
			t.Logf("%s: the peak went from %d MB to %d MB", format, peaks[0], peaks[1])
			if peaks[0] > 100 || peaks[1] > peaks[0]+15 {
				t.Error("the list does not stream")
			}
		}
	})
}

func TestBusyNamesAreNotCalledBlocked(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, db := s.Locker(t, kit.LongLease), s.DB(t)
		working, stop := context.WithCancel(ctx)
		var workers sync.WaitGroup
		defer workers.Wait()
		defer stop()
		for name, opts := range map[string][]sqllock.Option{"exclusive": nil, "permit": {sqllock.WithLimit(1)}} {
			workers.Go(func() {
				for working.Err() == nil {
					err := l.Do(ctx, name, func(ctx context.Context, lock *sqllock.Lock) error {
						return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
							work := "SELECT SLEEP(0.1)"
							if s.IsPostgres() {
								work = "SELECT pg_sleep(0.1)"
							}
							_, err := tx.ExecContext(ctx, work)
							return err
						})
					}, opts...)
					if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		for range 6 {
			if output := on(t, s, 0, "list") + on(t, s, 0, "show", "permit") + on(t, s, 0, "show", "exclusive"); strings.Contains(output, "blocked") {
				t.Fatal(output)
			}
		}
	})
}

func TestRevokeWaitsForAGuardToEnd(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease, sqllock.WithOwner("web-1"))
		tx, _ := guard(ctx, t, s, kit.Acquire(ctx, t, l, "n"))
		p := start(t, "sqllock", "revoke", "--wait", "--force", "n", "--url", s.URL)
		lineWith(t, p, "took the lock from web-1")
		on(t, s, 75, "revoke", "-w", "300ms", "n")
		check.OK(t, tx.Commit())
		output, code := p.Rest(t)
		check.Equal(t, "exit code", code, 0)
		check.Contains(t, output, `"n" is free`)
		check.Contains(t, on(t, s, 0, "revoke", "n"), "had no holder")
	})
}

func TestRevokeWaitsForAHolderThatCameAfterItsRead(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		l, name := s.Locker(t, kit.LongLease), rand.Text()
		first, read := kit.Acquire(ctx, t, l, name), network.HoldReply(proxy.Containing(name))
		p := start(t, "sqllock", "revoke", "--wait=300ms", name, "--url", proxied.URL)
		check.Receive(t, "the read of the holders", read.Caught)
		check.OK(t, first.Release(ctx))
		kit.Acquire(ctx, t, l, name)
		read.Deliver()
		output, code := p.Rest(t)
		check.Equal(t, "exit code after "+output, code, 75)
	})
}

// Someone has edited the row by hand, and not committed.
func TestRevokeNamesWhoHasLockedTheRow(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		kit.Acquire(ctx, t, s.Locker(t, sqllock.WithLease(check.LongLease), sqllock.WithoutRenewal()), "n")
		tx := check.Begin(t, s.DB(t), sql.LevelDefault)
		_, err := tx.ExecContext(ctx, "UPDATE sqllock_locks SET owner = 'me' WHERE name = 'n'")
		check.OK(t, err)
		session := sessionOf(t, s, tx)
		check.Contains(t, on(t, s, 75, "revoke", "--force", "n"), "session "+session)
		on(t, s, 0, "kill", "n", session)
		on(t, s, 0, "revoke", "--force", "n")
		kit.Free(ctx, t, s.Locker(t), "n")
	})
}

func TestShowSeesTheWriteLockOfSQLite(t *testing.T) {
	kit.Each(t, []targets.Target{targets.SQLite}, func(t *testing.T, ctx context.Context, s targets.Store) {
		tx := check.Begin(t, s.DB(t), sql.LevelDefault)
		_, err := tx.ExecContext(ctx, "CREATE TABLE work (n int)")
		check.OK(t, err)
		check.Contains(t, on(t, s, 0, "show", "n"), "blocked", "the whole file")
		check.Contains(t, on(t, s, 75, "revoke", "--force", "n"), "the whole file")
		check.OK(t, tx.Rollback())
		check.Equal(t, "the state", show(t, s, "n").State, "free")
	})
}

func TestMigrateDownSparesHoldersAndTicks(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease)
		for _, opts := range [][]sqllock.Option{nil, {sqllock.Shared()}, {sqllock.WithLimit(2)}} {
			lock := kit.Acquire(ctx, t, l, "order:1", opts...)
			check.Contains(t, on(t, s, 75, "migrate", "down"), `"order:1"`, "--force")
			check.OK(t, lock.Release(ctx))
		}
		check.Contains(t, on(t, s, 0, "migrate", "down"), "dropped")
		check.Contains(t, on(t, s, 0, "migrate", "down"), "no migration is on record")
		on(t, s, 0, "migrate", "up")
		run(t, 0, under(s, "true", "--once-per", "1d", "report")...)
		check.Contains(t, on(t, s, 75, "migrate", "down"), `"report"`, "ticks", "--force")
		check.OK(t, s.Exec("DROP TABLE sqllock_ticks"))
		check.Contains(t, on(t, s, 75, "migrate", "down"), "not up to date", "--force")
		check.Contains(t, on(t, s, 0, "migrate", "down", "--force"), "dropped")
	})
}
