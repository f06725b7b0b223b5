package sessions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/pgxlock"
	"github.com/locks/locks/tests/internal/targets"
)

// home is the schema that the pool's connections start in.
func (b bench) home() string {
	if b.IsPostgres() {
		return "public"
	}
	u, err := url.Parse(b.URL)
	b.must(err)
	return u.Path[1:]
}

// tenant makes another schema with the tables. It returns its name, which is
// awkward, and the statement that moves a session there.
func (b bench) tenant() (name, use string) {
	name = b.home() + "A\"`b; --"
	if b.IsPostgres() {
		quoted := pgx.Identifier{name}.Sanitize()
		b.must(b.Exec("CREATE SCHEMA " + quoted))
		use = "SET search_path = " + quoted
	} else {
		quoted := "`" + strings.ReplaceAll(name, "`", "``") + "`"
		b.must(b.Exec("CREATE DATABASE " + quoted))
		b.Cleanup(func() { _ = b.Exec("DROP DATABASE " + quoted) })
		use = "USE " + quoted
	}
	b.must(migrations.InSchema(name).Up(b.ctx, b.pool(0)))
	return name, use
}

func (b bench) lockerIn(d driver.Driver, schema string) *sqllock.Locker {
	return targets.LockerOn(b.T, d, sqllock.WithLease(longLease), sqllock.WithSchema(schema))
}

func TestSchemasShareNoLock(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		tenant, _ := b.tenant()
		db := b.pool(0)
		d := b.driver(db)
		b.take(b.lockerOn(d), "job")
		b.take(b.lockerIn(d, tenant), "job")
		if n := db.Stats().InUse; b.Strategy == "advisory" && n != 1 {
			b.Errorf("two schemas keep %d connections", n)
		}
		for _, d := range []driver.Driver{d, b.driver(b.pool(0))} {
			b.busy(b.lockerIn(d, tenant), "job")
			b.busy(b.lockerIn(d, b.home()), "job") // to name the usual schema changes nothing
		}
	})
}

func TestMissingSchemaFailsNoOtherCall(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		d := b.driver(b.pool(0))
		missing, sound := b.lockerIn(d, "no_such_schema"), b.lockerOn(d)
		for i := range 3 {
			refused := make(chan error)
			go func() {
				_, err := missing.TryAcquire(b.ctx, "job")
				refused <- err
			}()
			b.take(sound, fmt.Sprint("job", i))
			if err := <-refused; err == nil || !strings.Contains(err.Error(), "no_such_schema") {
				b.Fatalf("got %v, want an error that names the schema", err)
			}
		}
		b.busy(b.client(), "job0")
	})
}

// move leaves every idle connection of db in another schema.
func (b bench) move(db *sql.DB, use string) {
	for range 4 {
		conn, err := db.Conn(b.ctx)
		b.must(err)
		defer func() { _ = conn.Close() }()
		b.exec(conn, use)
	}
}

func TestSessionStateMovesNoLock(t *testing.T) {
	t.Parallel()
	test := func(b bench) {
		_, use := b.tenant()
		db := b.pool(4)
		l := b.locker(db)
		b.must(b.take(l, "job").Release(b.ctx))
		b.move(db, use)
		b.take(b.client(), "job")
		b.busy(l, "job")
		b.busy(b.locker(db), "job")
		if b.IsPostgres() || b.Strategy == "rows" {
			b.is(sqllock.TryLockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job", b.how()), sqllock.ErrLocked)
		}
	}
	on(t, "rows", direct, test)
	on(t, "advisory", direct, test)
}

func TestLockTxInASchema(t *testing.T) {
	t.Parallel()
	inTx(t, func(b bench) {
		tenant, _ := b.tenant()
		db := b.pool(0)
		try := func(opts ...sqllock.Option) error {
			return sqllock.TryLockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job", append(opts, b.how())...)
		}
		b.must(try(sqllock.WithSchema(tenant)))
		b.is(try(sqllock.WithSchema(tenant)), sqllock.ErrLocked)
		b.must(try())
		if b.Strategy == "rows" || b.Kind == targets.Postgres.Kind {
			b.busy(b.lockerIn(b.driver(db), tenant), "job")
		}
	})
}

// The two pools have one address, and differ only in their connect hooks.
func TestPgxLockTxStaysInItsLoginsSchema(t *testing.T) {
	t.Parallel()
	on(t, "rows", []targets.Target{targets.Postgres}, func(b bench) {
		tenant, use := b.tenant()
		pool := func(hook string) *pgxpool.Pool {
			config, err := pgxpool.ParseConfig(b.URL)
			b.must(err)
			config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
				_, err := conn.Exec(ctx, hook)
				return err
			}
			pool, err := pgxpool.NewWithConfig(b.ctx, config)
			b.must(err)
			b.Cleanup(pool.Close)
			return pool
		}
		try := func(pool *pgxpool.Pool, first string, opts ...sqllock.Option) error {
			tx, err := pool.Begin(b.ctx)
			b.must(err)
			b.Cleanup(func() { _ = tx.Rollback(context.Background()) })
			_, err = tx.Exec(b.ctx, first)
			b.must(err)
			return pgxlock.TryLockTx(b.ctx, tx, "job", opts...)
		}
		const nothing = "SELECT 1"
		plain, hooked := pool(nothing), pool(use)
		b.says(try(hooked, nothing), errors.ErrUnsupported, "WithSchema")
		b.must(try(plain, nothing))
		b.is(try(plain, use), sqllock.ErrLocked)
		b.is(try(hooked, nothing), sqllock.ErrLocked)
		b.must(try(hooked, nothing, sqllock.WithSchema(tenant)))
		b.is(try(plain, nothing, sqllock.WithSchema(tenant)), sqllock.ErrLocked)
	})
}

// This is the formula in the manual.
func TestOtherLanguagesCanTakeALockInASchema(t *testing.T) {
	t.Parallel()
	on(t, "advisory", []targets.Target{targets.Postgres}, func(b bench) {
		b.must(b.Exec("CREATE SCHEMA tenant"))
		b.take(b.lockerIn(b.driver(b.pool(0)), "tenant"), "order:42")
		taken := b.text(b.pool(0), `SELECT pg_try_advisory_lock(('x' || left(encode(sha256(
			convert_to('tenant', 'UTF8') || '\x00'::bytea || convert_to('order:42', 'UTF8')), 'hex'), 16))::bit(64)::bigint)`)
		if taken != "false" {
			b.Errorf("taking the held key in SQL gave %s", taken)
		}
	})
}
