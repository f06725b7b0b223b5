package adoption_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/memlock"
	"github.com/locks/locks/sqllock/pgxlock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/targets"
)

func TestPgxInTx(t *testing.T) {
	kit.Each(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		pool, other := pgxPool(t, s), s.Locker(t)
		l := pgxlock.New(pool, kit.LongLease, sqllock.WithLogger(slog.New(slog.DiscardHandler)))
		defer func() { _ = l.Close(ctx) }() // its locks are lost
		check.OK(t, s.Exec("CREATE TABLE payments (n int)"))
		set, err := l.AcquireAll(ctx, []string{"a", "b"})
		check.OK(t, err)

		for name, held := range map[string]pgxlock.Held{"n": kit.Free(ctx, t, l, "n"), "b": set} {
			pay := func(then func(context.Context) error) error {
				return pgxlock.InTx(ctx, held, pool, pgx.TxOptions{}, func(ctx context.Context, tx pgx.Tx) error {
					_, err := tx.Exec(ctx, "INSERT INTO payments VALUES (1)")
					check.OK(t, err)
					return then(ctx)
				})
			}
			check.OK(t, pay(func(ctx context.Context) error {
				_, err := l.TryAcquire(ctx, name)
				check.Is(t, err, sqllock.ErrAlreadyHeld)
				return nil
			}))
			declined := errors.New("declined")
			check.Is(t, pay(func(context.Context) error { return declined }), declined)
			check.Is(t, pay(func(context.Context) error {
				check.OK(t, other.ForceRelease(ctx, name))
				kit.Free(ctx, t, other, name)
				return nil
			}), sqllock.ErrLost)

			check.Receive(t, "the loss", held.Context().Done())
			check.Is(t, pay(func(context.Context) error { t.Error("the function ran without its lock"); return nil }), sqllock.ErrLost)
		}
		check.Equal(t, "payments", check.Number(t, s.DB(t), "SELECT count(*) FROM payments"), 2)

		unguarded := kit.Free(ctx, t, targets.LockerOn(t, memlock.New()), "n")
		check.Is(t, pgxlock.InTx(ctx, unguarded, pool, pgx.TxOptions{}, func(context.Context, pgx.Tx) error {
			t.Error("the function ran with no guard to come")
			return nil
		}), errors.ErrUnsupported)
	})
}

func TestPgxGuardOfASet(t *testing.T) {
	kit.Each(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		pool, other := pgxPool(t, s), s.Locker(t)
		l := pgxlock.New(pool, kit.LongLease, sqllock.WithLogger(slog.New(slog.DiscardHandler)))
		defer func() { _ = l.Close(ctx) }() // its locks are lost
		set, err := l.AcquireAll(ctx, []string{"a", "b"})
		check.OK(t, err)
		check.OK(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			check.OK(t, pgxlock.GuardSet(ctx, set, tx))
			for _, name := range []string{"a", "b"} {
				check.OK(t, other.ForceRelease(ctx, name))
				kit.Busy(ctx, t, other, name)
			}
			return nil
		}))
		kit.Free(ctx, t, other, "b")
		check.Is(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return pgxlock.GuardSet(ctx, set, tx) }), sqllock.ErrLost)
	})
}

// A *sql.DB that no Close ends leaves a goroutine, which fails the package.
func TestPgxLockersInSchemas(t *testing.T) {
	kit.Each(t, direct, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("CREATE SCHEMA apart"))
		check.OK(t, migrations.InSchema("apart").Up(ctx, s.DB(t)))
		pool, apart := pgxPool(t, s), sqllock.WithSchema("apart")
		public, first, last := pgxlock.New(pool), pgxlock.New(pool, apart), pgxlock.New(pool, apart)
		kit.Free(ctx, t, public, "n")
		kit.Free(ctx, t, first, "n")
		kit.Busy(ctx, t, last, "n")
		check.OK(t, errors.Join(public.Close(ctx), first.Close(ctx)))

		lock := kit.Free(ctx, t, last, "n")
		check.OK(t, pgxlock.InTx(ctx, lock, pool, pgx.TxOptions{}, func(context.Context, pgx.Tx) error { return nil }))
		check.OK(t, last.Close(ctx))
		check.Eventually(t, "every connection to come back", func() bool { return pool.Stat().AcquiredConns() == 0 })
	})
}

// noExpiry is the one lifetime for which GORM's cache starts no goroutine that runs for good.
const noExpiry = 10 * 365 * 24 * time.Hour

func TestGORMGuardsWithNoCast(t *testing.T) {
	for name, prepare := range map[string]bool{"plain": false, "PrepareStmt": true} {
		t.Run(name, func(t *testing.T) {
			kit.Each(t, targets.Networked(targets.SQL), func(t *testing.T, ctx context.Context, s targets.Store) {
				// GORM writes no statement here, so one dialect serves every server.
				db := s.DB(t)
				orm, err := gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: db}), &gorm.Config{PrepareStmt: prepare, PrepareStmtTTL: noExpiry})
				check.OK(t, err)
				l := targets.LockerOn(t, sqllock.Table(db))
				guards(ctx, t, s, l, func(lock *sqllock.Lock, open func()) error {
					return orm.Transaction(func(tx *gorm.DB) error {
						err := lock.GuardWith(ctx, sqllock.AsTx(tx.Statement.ConnPool))
						if err == nil {
							open()
						}
						return err
					})
				})

				outside := sqllock.AsTx(orm.Statement.ConnPool)
				check.Is(t, kit.Free(ctx, t, l, "other").GuardWith(ctx, outside), sqllock.ErrInvalidArgument)
				check.Is(t, sqllock.LockTxWith(ctx, db, outside, "n"), sqllock.ErrInvalidArgument) // at once, though the name is held
				check.OK(t, orm.Transaction(func(tx *gorm.DB) error {
					check.OK(t, sqllock.LockTxWith(ctx, db, sqllock.AsTx(tx.Statement.ConnPool), "row"))
					check.Is(t, orm.Transaction(func(tx *gorm.DB) error {
						return sqllock.TryLockTxWith(ctx, db, sqllock.AsTx(tx.Statement.ConnPool), "row")
					}), sqllock.ErrLocked)
					return nil
				}))
				if cache, ok := orm.ConnPool.(*gorm.PreparedStmtDB); ok {
					check.Equal(t, "statements in GORM's cache", len(cache.Stmts.Keys()), 0)
				}
			})
		})
	}
}

func TestExamplesOfPgxlock(t *testing.T) {
	kit.Slow(t)
	output := shell(t, manual.Root, "go test -vet off -count 1 -v ./sqllock/pgxlock", "SQLLOCK_EXAMPLE_URL="+targets.Postgres.Empty(t).URL)
	check.Contains(t, output, "--- PASS: ExampleInTx", "--- PASS: ExampleGuardSet")
}
