// Package upgrade_test opens what earlier versions stored. The files in testdata
// were written by those versions' own code, and their times then made relative.
package upgrade_test

import (
	"context"
	"database/sql"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) { kit.Main(m) }

const (
	// tokenAhead is that of the free name "ahead": the year 2100.
	tokenAhead = 4102444800000000
	// lease is that of every live hold in the fixtures.
	lease = 10 * time.Minute
)

var lastTick = time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)

// ticksOn checks that lastTick is on record for a name, to the microsecond.
func ticksOn(ctx context.Context, t *testing.T, l *sqllock.Locker, name string) {
	for _, tick := range []time.Time{lastTick, lastTick.Add(time.Microsecond)} {
		ran, err := l.Once(ctx, name, tick, func(context.Context, *sqllock.Lock) error { return nil })
		check.OK(t, err)
		check.Equal(t, "the tick ran", ran, tick.After(lastTick))
	}
}

// old is a database as an earlier version left it. Its names start with the
// format that holds them.
type old struct {
	targets.Store
	text    string
	formats []string
	handles []string
	loaded  time.Time
}

// ups returns the name of a store's migrations, and their texts.
func ups(t *testing.T, s targets.Store) (dialect string, texts []string) {
	dialect, files := "mysql", migrations.MySQL()
	if s.IsPostgres() {
		dialect, files = "postgres", migrations.Postgres()
	} else if s.Target == targets.SQLite {
		dialect, files = "sqlite", migrations.SQLite()
	}
	names, err := fs.Glob(files, "*.up.sql")
	check.OK(t, err)
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		check.OK(t, err)
		texts = append(texts, string(text))
	}
	return dialect, texts
}

// load fills an empty store. Released migrations never change, so they make the tables.
func load(t *testing.T, s targets.Store, version string) old {
	dialect, statements := ups(t, s)
	text, err := os.ReadFile("testdata/" + version + "-" + dialect + ".sql")
	check.OK(t, err)
	o := old{Store: s, text: string(text), formats: []string{"1/"}, loaded: time.Now()}
	if strings.Contains(o.text, "'2/") {
		o.formats = append(o.formats, "2/")
	}
	for _, m := range regexp.MustCompile(`-- handle (\S+)`).FindAllStringSubmatch(o.text, -1) {
		o.handles = append(o.handles, m[1])
	}
	count, err := strconv.Atoi(regexp.MustCompile(`dirty\) VALUES\n\((\d)`).FindStringSubmatch(o.text)[1])
	check.OK(t, err)
	statements = append(statements[:count], "CREATE TABLE sqllock_schema_migrations (version bigint NOT NULL PRIMARY KEY, dirty boolean NOT NULL)")

	// <time n> and <micros n> are n milliseconds from now.
	filled := regexp.MustCompile(`<\w+ -?\d+>`).ReplaceAllStringFunc(o.text, func(field string) string {
		kind, number, _ := strings.Cut(strings.Trim(field, "<>"), " ")
		millis, _ := strconv.Atoi(number) // it is digits
		switch at := o.loaded.Add(time.Duration(millis) * time.Millisecond).UTC(); {
		case kind == "micros":
			return strconv.FormatInt(at.UnixMicro(), 10)
		case s.IsPostgres():
			return at.Format("'2006-01-02 15:04:05.000000Z07'")
		default:
			return at.Format("'2006-01-02 15:04:05.000000'")
		}
	})
	check.OK(t, s.Exec(append(statements, strings.Split(strings.TrimSuffix(filled, ";\n"), ";\n")...)...))
	return o
}

// holds checks who holds what, and changes nothing.
func (o old) holds(ctx context.Context, t *testing.T) {
	t.Helper()
	var want, got []string
	for _, format := range o.formats {
		names := []string{"exclusive 0", "readers shared", "readers shared", "permits 3", "permits 3", "revoked 0 revoked", "revoked readers shared revoked"}
		if len(o.handles) > 0 {
			names = append(names, "kept 0", "detached exclusive 0", "detached reader shared", "detached permit 2")
		}
		for _, name := range names {
			want = append(want, format+name)
		}
	}
	infos, err := o.Locker(t).List(ctx, "")
	check.OK(t, err)
	for _, info := range infos {
		line := fmt.Sprint(info.Name, " ", info.Limit)
		if info.Shared {
			line = info.Name + " shared"
		}
		if info.Revoked {
			line += " revoked"
		}
		got = append(got, line)
		if info.Owner != "Zoë" || len(info.Waiters) > 0 || !strings.Contains(o.text, strconv.FormatInt(info.Token, 10)) ||
			info.ExpiresAt.Sub(o.loaded.Add(lease)).Abs() > 15*time.Second || info.AcquiredAt.Sub(o.loaded).Abs() > 15*time.Second {
			t.Errorf("carried over as %+v", info)
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	check.Equal(t, "the holders", strings.Join(got, "\n"), strings.Join(want, "\n"))
}

// whole checks all that must have come through a migration.
func (o old) whole(ctx context.Context, t *testing.T) {
	o.holds(ctx, t)
	l := o.Locker(t, kit.LongLease)
	above := func(lock *sqllock.Lock) {
		t.Helper()
		if lock.Token() <= tokenAhead {
			t.Errorf("%q has the token %d, which is not above every old one", lock.Name(), lock.Token())
		}
	}
	above(kit.Free(ctx, t, l, "ahead"))
	for _, format := range o.formats {
		for _, name := range []string{"exclusive", "readers", "permits", "revoked", "revoked readers"} {
			kit.Busy(ctx, t, l, format+name)
		}
		for _, name := range []string{"free", "crashed", "forced"} {
			above(kit.Free(ctx, t, l, format+name))
		}
		above(kit.Free(ctx, t, l, format+"readers", sqllock.Shared()))
		above(kit.Free(ctx, t, l, format+"permits", sqllock.WithLimit(3)))
		kit.Busy(ctx, t, l, format+"permits", sqllock.WithLimit(3))
		ticksOn(ctx, t, l, format+"tick 😀")
	}
	db := o.DB(t)
	for _, handle := range o.handles {
		lock, err := l.Resume(ctx, handle)
		check.OK(t, err)
		above(lock)
		check.OK(t, lock.InTx(ctx, db, nil, func(context.Context, *sql.Tx) error { return nil }))
		check.OK(t, lock.Release(ctx))
		kit.Free(ctx, t, l, lock.Name())
	}
	if o.Target != targets.SQLite {
		check.Equal(t, "rows of row locks", check.Number(t, db, "SELECT count(*) FROM sqllock_rows"), 1)
		check.Equal(t, "that of a name nobody holds", check.Number(t, db, "SELECT count(*) FROM sqllock_rows WHERE name = 'row'"), 1)
	}
	closed(t, db)
	for _, table := range []string{"guards", "waiters", "holders", "locks_old", "locks_new"} {
		if _, err := db.Exec("SELECT 1 FROM sqllock_" + table); err == nil {
			t.Errorf("sqllock_%s is left", table)
		}
	}
}

// oldGrant has the columns that every grant of an earlier version writes.
func oldGrant(name string) string {
	return "INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version) " +
		"SELECT '" + name + "', holder, owner, token, acquired_at, expires_at, version FROM sqllock_locks WHERE name = '1/exclusive'"
}

// closed checks that a process of an earlier version could not be granted a name.
func closed(t *testing.T, db *sql.DB) {
	t.Helper()
	if _, err := db.Exec(oldGrant("slipped")); err == nil {
		t.Error("an earlier version can still write a grant")
	}
}

func TestEarlierVersionsMigrateWhole(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"0.1.0", "0.2.0"} {
		t.Run(version, func(t *testing.T) {
			kit.EachEmpty(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
				o := load(t, s, version)
				_, err := s.Locker(t).TryAcquire(ctx, "1/exclusive")
				check.Is(t, err, sqllock.ErrNotMigrated)
				check.OK(t, s.Migrate())
				o.whole(ctx, t)
			})
		})
	}
}

// The version is lost, or lowered by the Up of an earlier program, which also makes its tables again.
func TestEveryFileCanRunAgain(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		o := load(t, s, "0.2.0")
		check.OK(t, s.Migrate())
		l := s.Locker(t, kit.LongLease)
		held := kit.Free(ctx, t, l, "today")
		next := kit.Pending(ctx, t, s.Locker(t), "today")
		kit.Queued(ctx, t, l, "today", 1)

		_, texts := ups(t, s)
		db := s.DB(t)
		for _, text := range texts {
			check.Exec(t, db, text)
			check.Exec(t, db, text)
			closed(t, db)
		}
		check.OK(t, s.Exec("DELETE FROM sqllock_schema_migrations"))
		check.OK(t, s.Migrate())

		check.OK(t, held.Release(ctx))
		lock := kit.Granted(t, next)
		check.Equal(t, "the token rose", lock.Token() > held.Token(), true)
		check.OK(t, lock.Release(ctx))
		o.whole(ctx, t)
	})
}

func TestCarriedHoldEndsWithItsLease(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		load(t, s, "0.1.0")
		check.OK(t, s.Migrate())
		check.OK(t, s.Exec("UPDATE sqllock_locks SET expires_at = since"))
		for _, name := range []string{"1/exclusive", "1/readers", "1/permits", "1/revoked"} {
			kit.Acquire(ctx, t, s.Locker(t), name)
		}
	})
}

// blocked waits until a session of the store's database waits for a table.
func blocked(t *testing.T, s targets.Store) {
	query := "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE '%metadata lock%'"
	if s.IsPostgres() {
		query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
	}
	db := s.DB(t)
	check.Eventually(t, "the migration to wait", func() bool { return check.Number(t, db, query) > 0 })
}

func TestMigrationWaitsForGuardsAndGrants(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{"guard": "SELECT holder FROM sqllock_guards WHERE name = '1/permits' AND place = 1 FOR UPDATE", "grant": oldGrant("late")} {
		t.Run(name, func(t *testing.T) {
			kit.EachEmpty(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
				load(t, s, "0.2.0")
				tx := check.Begin(t, s.DB(t), sql.LevelDefault)
				_, err := tx.Exec(statement)
				check.OK(t, err)
				done := make(chan error, 1)
				go func() { done <- s.Migrate() }()
				blocked(t, s)
				_, err = s.Locker(t).TryAcquire(ctx, "1/exclusive")
				check.Is(t, err, sqllock.ErrNotMigrated)
				check.OK(t, tx.Commit())
				check.OK(t, check.Receive(t, "the migration", done))
				if name == "grant" {
					kit.Busy(ctx, t, s.Locker(t), "late")
				}
			})
		})
	}
}

// Another tool's transaction may have a snapshot from before the last grant.
func TestPostgresRefusesToCopyFromASnapshot(t *testing.T) {
	kit.EachEmpty(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		o, strict := load(t, s, "0.2.0"), s.With("default_transaction_isolation", "serializable")
		_, texts := ups(t, s)
		check.Says(t, strict.Exec(texts[5]), "READ COMMITTED")
		check.OK(t, strict.Migrate())
		o.whole(ctx, t)
	})
}

// On InnoDB each statement of the migration's procedure commits by itself. It is
// stopped after each of them, as by a kill. The other servers take one transaction.
func TestMigrationThatIsKilledMidway(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	_, texts := ups(t, targets.Store{Target: targets.MySQL})
	procedure := texts[5]
	for _, step := range regexp.MustCompile(`(?ms)^ +(ALTER|DROP|INSERT|DELETE|RENAME) .*?;`).FindAllStringIndex(procedure, -1) {
		t.Run(strconv.Itoa(strings.Count(procedure[:step[0]], "\n")+1), func(t *testing.T) {
			kit.EachEmpty(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
				o := load(t, s, "0.2.0")
				check.OK(t, s.Exec(procedure[:step[1]]+" KILL CONNECTION CONNECTION_ID();"+procedure[step[1]:], "UPDATE sqllock_schema_migrations SET version = 7, dirty = true"))
				if s.Exec(texts[6]) == nil {
					t.Fatal("the migration was not killed")
				}
				check.OK(t, s.Exec(texts[7]))
				check.OK(t, s.Exec(texts[:5]...)) // as the Up of an earlier version may
				closed(t, s.DB(t))
				_, err := s.Locker(t).TryAcquire(ctx, "1/exclusive")
				check.Is(t, err, sqllock.ErrNotMigrated)
				check.OK(t, s.Migrate())
				o.whole(ctx, t)
			})
		})
	}
}
