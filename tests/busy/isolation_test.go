package busy_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// The lock's row is always being written. A renewal that waited for it would fail
// at a stricter level than READ COMMITTED.
func TestReaderOfABusyRowRenewsUnderStrictIsolation(t *testing.T) {
	kit.Slow(t)
	clients := []targets.Target{targets.Postgres, targets.PostgresPQ, targets.PgBouncer}
	kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		check.Exec(t, db, `DO $$ BEGIN
			EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database()); END $$`)
		check.Exec(t, db, "SET default_transaction_isolation = serializable") // a pooler lends this session to others
		check.Exec(t, db, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()")
		lock := kit.Acquire(ctx, t, s.Locker(t), "n", sqllock.Shared(), sqllock.WithLease(2*kit.Short))

		writing, stop := context.WithTimeout(ctx, lock.Lease())
		defer stop()
		writer := func(int, *sqllock.Locker) error {
			for writing.Err() == nil {
				tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
				if err == nil {
					_, err = tx.ExecContext(ctx, "UPDATE sqllock_locks SET owner = owner; SELECT pg_sleep(0.02)")
				}
				if err == nil {
					err = tx.Commit()
				}
				if err != nil {
					return err
				}
			}
			return nil
		}
		check.OK(t, all(make([]*sqllock.Locker, 2), writer)())
		check.OK(t, lock.Release(ctx))
	})
}
