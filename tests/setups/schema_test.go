package setups_test

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/migrations"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestSessionStateMovesNoLock(t *testing.T) {
	kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		tenant := newSchema(t, s, "tenant")
		check.OK(t, migrations.InSchema(tenant).Up(ctx, s.DB(t)))
		db := single(t, s)
		table := targets.LockerOn(t, sqllock.Table(db))
		mine := kit.Free(ctx, t, table, "mine")
		kit.Free(ctx, t, s.Locker(t), "n")
		kit.Free(ctx, t, targets.LockerOn(t, sqllock.Rows(s.DB(t))), "row")

		check.Exec(t, db, use(s, tenant))
		kit.Busy(ctx, t, table, "n")
		db.SetMaxOpenConns(2) // a row lock may not take the only one
		kit.Busy(ctx, t, targets.LockerOn(t, sqllock.Rows(db)), "row")
		db.SetMaxOpenConns(1)
		tx := check.Begin(t, db, sql.LevelDefault)
		check.Is(t, sqllock.TryLockTx(ctx, db, tx, "row"), sqllock.ErrLocked)
		check.OK(t, mine.Guard(ctx, tx))
		check.OK(t, tx.Rollback())
		check.OK(t, mine.Release(ctx))

		check.OK(t, s.Seed("old", 1))
		swept, err := reaper.New(db, quiet).Sweep(ctx)
		check.OK(t, err)
		check.Equal(t, "rows reaped", swept.Deleted, 1)
	})
}

// The pool's first use finds a search path that was left on its connection.
func TestLeftSearchPathGivesNoSecondHolder(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		left := func(schema string) *sql.DB {
			db := s.DB(t)
			check.Exec(t, db, use(s, schema))
			return db
		}
		tenant, empty := newTenant(ctx, t, s), newSchema(t, s, "empty")
		for name, strategy := range map[string]func(*sql.DB) driver.Driver{"table": sqllock.Table, "rows": sqllock.Rows} {
			kit.Free(ctx, t, targets.LockerOn(t, strategy(s.DB(t))), name)
			_, err := targets.LockerOn(t, strategy(left(tenant))).TryAcquire(ctx, name)
			refused(t, err, "WithSchema")
			kit.Busy(ctx, t, targets.LockerOn(t, strategy(left(empty))), name)
			kit.Free(ctx, t, targets.LockerOn(t, strategy(left(tenant)), sqllock.WithSchema(tenant)), name)
		}
		kit.Free(ctx, t, targets.LockerOn(t, sqllock.Advisory(s.DB(t))), "n")
		kit.Busy(ctx, t, targets.LockerOn(t, sqllock.Advisory(left(tenant))), "n")

		refused(t, migrations.Up(ctx, left(tenant)), "InSchema")
		refused(t, migrations.Down(ctx, left(empty)), "InSchema")
		check.OK(t, migrations.Up(ctx, left(empty)))
		check.Equal(t, "tables in the empty schema", tablesIn(t, s, empty), 0)
	})
}

func TestSchemaChosenOnConnectingIsKept(t *testing.T) {
	kit.EachEmpty(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		own := newSchema(t, s, "own")
		db := single(t, s)
		check.Exec(t, db, use(s, own)) // as a connect hook does
		check.OK(t, migrations.Up(ctx, db))
		kit.Free(ctx, t, targets.LockerOn(t, sqllock.Table(db)), "n")
		check.Equal(t, "locks there", check.Number(t, s.DB(t), "SELECT count(*) FROM "+own+".sqllock_locks"), 1)
	})
}

func TestMissingTablesSettleNothing(t *testing.T) {
	kit.EachEmpty(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		tenant := newSchema(t, s, "tenant")
		early := s.With("search_path", tenant+",public").Locker(t)
		check.Is(t, early.Do(ctx, "n", nothing), sqllock.ErrNotMigrated)
		check.OK(t, s.Migrate())
		kit.Free(ctx, t, s.Locker(t), "n")
		kit.Busy(ctx, t, early, "n")
	})
}

func TestMigrationsMakeNoShadowTable(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("DROP TABLE sqllock_schema_migrations")) // another tool made the tables
		tenant := newSchema(t, s, "tenant")
		both, all := s.With("search_path", tenant+",public"), tablesIn(t, s, "public")
		kit.Free(ctx, t, both.Locker(t), "n")
		check.OK(t, both.Migrate())
		check.Equal(t, "tables of the tenant", tablesIn(t, s, tenant), 0)
		kit.Busy(ctx, t, both.Locker(t), "n")

		// Down stays in its schema, even when that has nothing left to drop.
		db := both.DB(t)
		check.OK(t, migrations.InSchema(tenant).Up(ctx, db))
		warns(t, commands.Doctor(t, both.URL), "search path")
		check.OK(t, migrations.Down(ctx, db))
		check.OK(t, migrations.Down(ctx, db))
		check.OK(t, migrations.InSchema(tenant).Down(ctx, both.DB(t)))
		check.Equal(t, "tables of the tenant", tablesIn(t, s, tenant), 0)
		check.Equal(t, "tables of public", tablesIn(t, s, "public"), all)
	})
}

func TestDownLeavesTheSchemaBehindItsOwn(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		tenant := newSchema(t, s, "tenant")
		both, all := s.With("search_path", tenant+",public"), tablesIn(t, s, "public")
		check.OK(t, migrations.InSchema(tenant).Up(ctx, s.DB(t)))
		check.OK(t, migrations.Down(ctx, both.DB(t)))
		refused(t, migrations.Down(ctx, both.DB(t)), "InSchema") // as when the command is run twice

		check.OK(t, s.Exec("DROP TABLE sqllock_schema_migrations, "+tenant+".sqllock_schema_migrations")) // another tool made the tables
		refused(t, migrations.Down(ctx, both.DB(t)), "InSchema")
		check.Equal(t, "tables of public", tablesIn(t, s, "public"), all)

		check.OK(t, both.Migrate())
		check.OK(t, migrations.Down(ctx, both.DB(t)))
		check.Equal(t, "tables of public, once Up has taken them over", tablesIn(t, s, "public"), 0)
	})
}

// The names of the two schemas differ only in case.
func TestTwoSchemasShareThreeConnectionsAndNoLock(t *testing.T) {
	kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		lower := newSchema(t, s, "tenant")
		schemas := []string{lower, createSchema(t, s, strings.ToUpper(lower))}
		db, other := s.DB(t), s.DB(t)
		if s.Target == targets.MySQL { // which takes the procedures of the one for those of the other
			check.OK(t, migrations.InSchema(lower).Up(ctx, other))
			refused(t, migrations.InSchema(schemas[1]).Up(ctx, other), "only in case")
			schemas[1] = newSchema(t, s, "other")
		}
		db.SetMaxIdleConns(100) // so that the pool keeps every connection that it ever needed
		var held []*sqllock.Lock
		for _, schema := range schemas {
			check.OK(t, migrations.InSchema(schema).Up(ctx, other))
			lock, err := sqllock.TryAcquire(ctx, other, "n", sqllock.WithSchema(schema))
			check.OK(t, err)
			held = append(held, lock)
		}
		_, err := sqllock.TryAcquire(ctx, db, "n", sqllock.WithSchema(lower))
		check.Is(t, err, sqllock.ErrLocked)

		var crowd errgroup.Group
		for _, schema := range schemas {
			l := targets.LockerOn(t, sqllock.Table(db), sqllock.WithSchema(schema))
			crowd.Go(func() error { return l.Do(ctx, "n", nothing) })
			kit.Queued(ctx, t, l, "n", 1)
			for i := range 40 {
				crowd.Go(func() error { return l.Do(ctx, strconv.Itoa(i%20), nothing) })
			}
		}
		for _, lock := range held {
			check.OK(t, lock.Release(ctx))
		}
		check.OK(t, crowd.Wait())
		if n := db.Stats().OpenConnections; n > 3 {
			t.Errorf("the pool has %d connections", n)
		}
	})
}

func TestDoctorAgreesInASchema(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		schema := newSchema(t, s, `A"b; --`)
		fails := func() bool {
			return slices.ContainsFunc(commands.Doctor(t, s.URL, "--schema", schema), func(f doctor.Finding) bool { return f.Level == doctor.Fail })
		}
		check.Equal(t, "the doctor fails a schema without tables", fails(), true)
		check.OK(t, migrations.InSchema(schema).Up(ctx, s.DB(t)))
		check.OK(t, s.Exec("ALTER TABLE sqllock_locks DROP COLUMN state")) // of the default schema
		check.Equal(t, "the doctor fails a sound schema", fails(), false)
	})
}

func TestTemporaryTableHidesNoLock(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.PostgresPQ, targets.SQLite}, func(t *testing.T, ctx context.Context, s targets.Store) {
		kit.Free(ctx, t, s.Locker(t), "n")
		db := single(t, s)
		check.Exec(t, db, "CREATE TEMP TABLE sqllock_locks AS SELECT * FROM sqllock_locks WHERE false")
		kit.Busy(ctx, t, targets.LockerOn(t, sqllock.Table(db)), "n")
	})
}

func TestSchemaMustExist(t *testing.T) {
	kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		check.Says(t, migrations.InSchema("nowhere").Up(ctx, db), `schema "nowhere" does not exist`)
		_, err := reaper.New(db, quiet, reaper.WithSchema("nowhere")).Sweep(ctx)
		check.Is(t, err, sqllock.ErrNotMigrated)
		check.Is(t, migrations.InSchema("a\x00b").Up(ctx, db), sqllock.ErrInvalidArgument)
		check.Is(t, reaper.New(db, quiet, reaper.WithSchema("\xff")).Run(ctx), sqllock.ErrInvalidArgument)
	})
}

// In sjis, the second byte of チ is that of a backtick.
func TestDatabaseThatTheCharacterSetCannotQuoteIsRefused(t *testing.T) {
	kit.Each(t, []targets.Target{targets.MySQL, targets.MariaDB}, func(t *testing.T, ctx context.Context, s targets.Store) {
		schema := newSchema(t, s, "チ")
		check.OK(t, migrations.InSchema(schema).Up(ctx, s.DB(t)))
		refused(t, s.With("charset", "sjis").Locker(t, sqllock.WithSchema(schema)).Do(ctx, "n", nothing), "charset=utf8mb4")
	})
}
