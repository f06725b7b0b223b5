package operations_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/targets"
)

// fenced returns the lines of the first block of code in a section of the runbook.
func fenced(t *testing.T, heading string) []string {
	t.Helper()
	isFence := func(line string) bool { return strings.HasPrefix(line, "```") }
	lines := manual.Section(t, "docs/runbook.md", heading)
	lines = lines[slices.IndexFunc(lines, isFence)+1:]
	return lines[:slices.IndexFunc(lines, isFence)]
}

// on runs sqllock on a store.
func on(t *testing.T, s targets.Store, want int, words ...string) string {
	t.Helper()
	return run(t, want, append([]string{"SQLLOCK_URL=" + s.URL, "sqllock"}, words...)...)
}

var shownSession = regexp.MustCompile(`(?m)^(?:guard|row lock|advisory lock) +(?:perhaps )?session (\d+)`)

// follow does what a section of the runbook says, and returns the output. The
// last command must exit with want, and the others with 0.
func follow(t *testing.T, s targets.Store, heading, name string, want int) (output string) {
	t.Helper()
	lines := fenced(t, heading)
	for i, line := range lines {
		words := []string{"SQLLOCK_URL=" + s.URL}
		for _, word := range strings.Fields(line) {
			switch word {
			case `"$NAME"`:
				word = name
			case `"$SESSION"`:
				match := shownSession.FindStringSubmatch(output)
				if match == nil {
					t.Fatalf("no session in:\n%s", output)
				}
				word = match[1]
			}
			words = append(words, word)
		}
		code := 0
		if i == len(lines)-1 {
			code = want
		}
		output += run(t, code, words...)
	}
	return output
}

// stuck has what a command line, SQL or a server's view of its locks might trip on.
const stuck = `Order: 'é"\%_ 42`

const guardSection = "A guard that has outlived its lock"

// sessionOf returns the server's id for the session of a transaction.
func sessionOf(t *testing.T, s targets.Store, tx *sql.Tx) (id string) {
	t.Helper()
	query := "SELECT CONNECTION_ID()"
	if s.IsPostgres() {
		query = "SELECT pg_backend_pid()"
	}
	check.OK(t, tx.QueryRow(query).Scan(&id))
	return id
}

// guard opens a transaction that has written, and guards it.
func guard(ctx context.Context, t *testing.T, s targets.Store, lock *sqllock.Lock) (tx *sql.Tx, session string) {
	t.Helper()
	db := s.DB(t)
	check.Exec(t, db, "CREATE TABLE IF NOT EXISTS work (n int)")
	tx = check.Begin(t, db, sql.LevelReadCommitted)
	_, err := tx.ExecContext(ctx, "INSERT INTO work VALUES (1)")
	check.OK(t, err)
	check.OK(t, lock.Guard(ctx, tx))
	return tx, sessionOf(t, s, tx)
}

type shown struct {
	State    string
	Holders  []struct{ Owner string }
	Sessions []struct {
		Kind, User, Client, End, Unknown string
		ID                               json.Number
		Blocks                           bool
		Age                              *float64 `json:"age_seconds"`
	}
	Waiters []struct {
		Owner  string
		Waited *float64 `json:"wait_seconds"`
	}
	LastTick time.Time `json:"last_tick"`
	Deadlock []string
}

func show(t *testing.T, s targets.Store, name string) (n shown) {
	t.Helper()
	check.OK(t, json.Unmarshal([]byte(on(t, s, 0, "show", name, "--json")), &n))
	return n
}

func TestRunbookForAHolderThatDoesNotLetGo(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		p := holding(t, s, "--owner", "web-1", "--lease", "9s", stuck)
		check.Contains(t, follow(t, s, "A holder that does not let go", stuck, 0), "asked web-1 (token ", "is free")
		kit.Free(ctx, t, s.Locker(t), stuck)
		_, code := p.Rest(t)
		check.Equal(t, "the holder's exit code", code, 70)
	})
}

func TestRunbookForAHolderThatCannotAnswer(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		for _, mode := range [][]string{{}, {"-s"}, {"--limit", "2"}} {
			name := stuck + strings.Join(mode, "")
			p := holding(t, s, append(mode, "--owner", "web-1", "--lease", "1h", name)...)
			p.Signal(syscall.SIGKILL)
			p.Rest(t)
			check.Contains(t, on(t, s, 75, "revoke", name, "--wait", "100ms"), "still held by web-1")
			check.Contains(t, follow(t, s, "A holder that cannot answer", name, 0), "took the lock from web-1", "is free")
			kit.Free(ctx, t, s.Locker(t), name)
		}
	})
}

func TestRunbookForAGuard(t *testing.T) {
	t.Parallel()
	for mode, opts := range map[string][]sqllock.Option{"exclusive": nil, "shared": {sqllock.Shared()}, "permit": {sqllock.WithLimit(1)}} {
		t.Run(mode, func(t *testing.T) {
			kit.Each(t, append(slices.Clone(kit.Networked), targets.PgBouncer), func(t *testing.T, ctx context.Context, s targets.Store) {
				l := s.Locker(t, kit.LongLease)
				lock := kit.Acquire(ctx, t, l, stuck, opts...)
				tx, session := guard(ctx, t, s, lock)
				bystander, _ := guard(ctx, t, s, kit.Acquire(ctx, t, l, "other", opts...))
				check.Equal(t, "the state under a live holder", show(t, s, stuck).State, "held")
				check.OK(t, lock.Release(ctx))

				_, err := l.TryAcquire(ctx, stuck)
				check.Says(t, err, "guarded is still open")
				check.Contains(t, on(t, s, 75, "run", "-n", stuck, "--", "true"), "guarded is still open", "sqllock show")
				listed := on(t, s, 0, "list")
				check.Contains(t, listed, "session "+session+" ")
				check.Equal(t, "blocked names in\n"+listed, strings.Count(listed, "blocked"), 1)
				check.Contains(t, on(t, s, 75, "revoke", "--force", stuck), "guard of session "+session+" (user ")
				check.Contains(t, on(t, s, 75, "migrate", "down"), "--force")
				log := run(t, 0, "sqllock-reaper", "--once", "--url", s.URL)
				check.Equal(t, "blocked names in\n"+log, strings.Count(log, "blocked by a guard"), 1)
				n := show(t, s, stuck)
				if n.State != "blocked" || len(n.Sessions) == 0 {
					t.Fatalf("got %+v", n)
				}
				for _, b := range n.Sessions {
					if b.ID.String() != session || !b.Blocks || b.User == "" || b.Client == "" || b.Age == nil || !strings.Contains(b.End, session) {
						t.Errorf("got %+v, want session %s", b, session)
					}
				}

				check.Contains(t, on(t, s, 64, "kill", stuck, sessionOf(t, s, bystander)), "left alone")
				check.Contains(t, follow(t, s, guardSection, stuck, 0), "ended session "+session, "is free")
				kit.Free(ctx, t, l, stuck)
				if tx.Commit() == nil {
					t.Error("the guarded transaction committed after the next grant")
				}
				check.OK(t, bystander.Commit())
			})
		})
	}
}

// The holder is frozen inside its transaction, so forcing it out leaves its guard.
func TestRunbookForSeveralGuardsOfLiveHolders(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease)
		_, first := guard(ctx, t, s, kit.Acquire(ctx, t, l, stuck, sqllock.Shared()))
		_, second := guard(ctx, t, s, kit.Acquire(ctx, t, l, stuck, sqllock.Shared()))
		writer := kit.Pending(ctx, t, s.Locker(t, sqllock.WithOwner("writer")), stuck)
		kit.Queued(ctx, t, l, stuck, 1)
		check.Contains(t, follow(t, s, "A holder that cannot answer", stuck, 75), "session "+first, "session "+second)
		check.Contains(t, follow(t, s, guardSection, stuck, 75), "waiter 1", "writer (waited ", "still blocked")
		follow(t, s, guardSection, stuck, 0)
		kit.Granted(t, writer)
	})
}

func TestRunbookForALockOfTheServer(t *testing.T) {
	var all []targets.Target
	for _, target := range kit.Networked {
		all = append(all, target.Using("row"), target.Using("advisory"))
	}
	kit.Each(t, all, func(t *testing.T, ctx context.Context, s targets.Store) {
		lock := kit.Acquire(ctx, t, s.Locker(t, kit.ShortLease), stuck)
		check.Equal(t, "the state", show(t, s, stuck).State, "held")
		check.Equal(t, "the state of another name", show(t, s, "other").State, "free")
		check.Contains(t, on(t, s, 75, "revoke", "--force", stuck), s.Strategy+" lock of session ")
		if s.Strategy == "row" {
			on(t, s, 75, "migrate", "down")
		}
		check.Contains(t, follow(t, s, "A lock of the server", stuck, 0), s.Strategy+" lock ", "is free")
		kit.Free(ctx, t, s.Locker(t), stuck)
		check.Receive(t, "the holder to learn of it", lock.Context().Done())
	})
}

func TestRunbookForATransactionLock(t *testing.T) {
	kit.Each(t, append(slices.Clone(kit.Networked), targets.PgBouncer), func(t *testing.T, ctx context.Context, s targets.Store) {
		// With one connection, the first transaction has to create the row itself.
		kinds := map[string][]sqllock.Option{"new row": nil, "old row": nil}
		if s.IsPostgres() {
			kinds["advisory"] = []sqllock.Option{sqllock.WithAdvisory()}
		}
		check.OK(t, kit.Acquire(ctx, t, targets.LockerOn(t, sqllock.Rows(s.DB(t))), "old row").Release(ctx))
		for name, opts := range kinds {
			db := s.DB(t)
			db.SetMaxOpenConns(1)
			tx := check.Begin(t, db, sql.LevelDefault)
			check.OK(t, sqllock.LockTx(ctx, db, tx, name, opts...))
			session := sessionOf(t, s, tx)
			check.Equal(t, "the state of another name", show(t, s, "other").State, "free")
			if s.IsPostgres() && opts == nil {
				on(t, s, 75, "migrate", "down")
			}
			check.Contains(t, follow(t, s, "A lock of the server", name, 0), "ended session "+session)
			db = s.DB(t)
			tx = check.Begin(t, db, sql.LevelDefault)
			check.OK(t, sqllock.TryLockTx(ctx, db, tx, name, opts...))
			check.OK(t, tx.Commit())
		}
	})
}

func TestRunbookForATick(t *testing.T) {
	kit.Each(t, slices.DeleteFunc(slices.Clone(targets.Backends), func(b targets.Target) bool { return b.Strategy != "" }),
		func(t *testing.T, ctx context.Context, s targets.Store) {
			name, l, tick := fmt.Sprint(stuck, time.Now().UnixNano()), s.Locker(t), time.Now().Truncate(time.Second)
			runs := func() bool {
				ran, err := l.Once(ctx, name, tick, func(context.Context, *sqllock.Lock) error { return nil })
				check.OK(t, err)
				return ran
			}
			check.Equal(t, "before any run", on(t, s, 0, "tick", name), "none\n")
			check.Equal(t, "the first run", runs(), true)
			check.Equal(t, "the second run", runs(), false)
			check.Equal(t, "the tick of show", show(t, s, name).LastTick.Equal(tick), true)
			text := tick.UTC().Format(time.RFC3339)
			check.Equal(t, "output", follow(t, s, "A tick in the way", name, 0), text+"\nreset; the last tick was "+text+"\n")
			check.Equal(t, "the run after the reset", runs(), true)
		})
}

func TestRunbookForTablesThatGrow(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, _ context.Context, s targets.Store) {
		check.OK(t, s.Seed("n", 7))
		check.Contains(t, follow(t, s, "The tables grow", "", 0), "deleted=7")
	})
}

// Each privilege of the runbook is named while it is missing, and is enough.
func TestRunbookPrivileges(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		admin := s.DB(t)
		user, oncall := newUser(t, s)
		app, asApp := newUser(t, s)
		grantUse(t, s, user)
		check.Exec(t, admin, "CREATE TABLE work (n int)")
		grantUse(t, s, app)
		lock := kit.Acquire(ctx, t, asApp.Locker(t, kit.LongLease), stuck)
		tx := check.Begin(t, asApp.DB(t), sql.LevelDefault)
		_, err := tx.ExecContext(ctx, "INSERT INTO work VALUES (1)")
		check.OK(t, err)
		check.OK(t, lock.Guard(ctx, tx))
		check.OK(t, lock.Release(ctx))
		session := sessionOf(t, s, tx)

		see, end, onAll := []string{"PROCESS ON *.*"}, "CONNECTION ADMIN", " ON *.*"
		switch s.Target {
		case targets.Postgres:
			see, end, onAll = []string{"pg_read_all_stats"}, "pg_signal_backend", ""
		case targets.MySQL:
			see, end = append(see, "SELECT ON performance_schema.*"), "CONNECTION_ADMIN"
		}
		page := strings.Join(manual.Section(t, "docs/runbook.md", "Privileges"), "\n")
		check.Contains(t, on(t, oncall, 75, "revoke", "--force", stuck), "still blocked")
		for _, privilege := range see {
			word := strings.Fields(privilege)[0]
			check.Contains(t, page, word)
			check.Contains(t, on(t, oncall, 0, "show", stuck), "blocked", word)
			check.Exec(t, admin, "GRANT "+privilege+" TO "+user)
		}
		if b := show(t, oncall, stuck).Sessions[0]; b.Unknown != "" || b.User != app || b.Client == "" {
			t.Errorf("got %+v", b)
		}
		check.Contains(t, page, end)
		check.Contains(t, on(t, oncall, 69, "kill", stuck, session), end)
		check.Exec(t, admin, "GRANT "+end+onAll+" TO "+user)
		follow(t, oncall, guardSection, stuck, 0)
	})
}
