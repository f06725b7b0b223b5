package setups_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// retryable ends the test unless err asks for a retry, and claims no loss.
func retryable(t *testing.T, err error) {
	t.Helper()
	check.Is(t, err, sqllock.ErrUnavailable)
	if errors.Is(err, sqllock.ErrLost) {
		t.Fatalf("got %v for a lock that is held", err)
	}
}

func TestGuardNoticesAnImplicitCommit(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		check.Exec(t, db, "CREATE TABLE work (n int)")
		lock := kit.Free(ctx, t, s.Locker(t), "n")
		tx := check.Begin(t, db, sql.LevelDefault)
		check.OK(t, lock.Guard(ctx, tx))
		_, err := tx.Exec("TRUNCATE work")
		check.OK(t, err)
		refused(t, lock.Guard(ctx, tx), "implicit commit")
		check.OK(t, lock.Err())
	})
}

func TestGuardTellsAFailureToSerializeFromALoss(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		check.Exec(t, db, "CREATE TABLE work (n int)")
		lock := kit.Free(ctx, t, s.Locker(t), "n")
		first, second := check.Begin(t, db, sql.LevelSerializable), check.Begin(t, db, sql.LevelSerializable)
		for _, tx := range []*sql.Tx{first, second} { // each misses the other's row
			_, err := tx.Exec("INSERT INTO work SELECT count(*) FROM work")
			check.OK(t, err)
		}
		check.OK(t, first.Commit())
		retryable(t, lock.Guard(ctx, second))
		check.OK(t, lock.Err())
	})
}

func TestGuardNamesAReadOnlyTransaction(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		lock := kit.Free(ctx, t, s.Locker(t), "n")
		err := lock.InTx(ctx, s.DB(t), &sql.TxOptions{ReadOnly: true}, func(context.Context, *sql.Tx) error { return nil })
		refused(t, err, "the transaction is read-only")
	})
}

func TestGuardUnderSnapshotIsolation(t *testing.T) {
	kit.Each(t, []targets.Target{targets.MariaDB}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, l := s.With("innodb_snapshot_isolation", "ON").DB(t), s.Locker(t, kit.LongLease)
		check.Exec(t, db, "CREATE TABLE work (n int)")
		snapshot := func() *sql.Tx {
			tx := check.Begin(t, db, sql.LevelRepeatableRead)
			check.OK(t, tx.QueryRow("SELECT count(*) FROM work").Scan(new(int)))
			return tx
		}
		early := snapshot()
		lock := kit.Free(ctx, t, l, "n")
		retryable(t, lock.Guard(ctx, early))

		again, late := snapshot(), snapshot()
		check.OK(t, lock.Guard(ctx, again))
		check.OK(t, again.Commit())
		check.Exec(t, db, "UPDATE sqllock_locks SET expires_at = since, heartbeat = NULL")
		kit.Free(ctx, t, s.Locker(t), "n")
		check.Is(t, lock.Guard(ctx, late), sqllock.ErrLost)
	})
}

// Under these two settings the server fails a statement that meets a row written since its snapshot.
func TestReaderKeepsItsLockUnderSnapshotIsolation(t *testing.T) {
	kit.Each(t, []targets.Target{targets.MariaDB}, func(t *testing.T, ctx context.Context, plain targets.Store) {
		s := with(plain, "innodb_snapshot_isolation=ON", "tx_isolation='SERIALIZABLE'")
		reader := kit.Free(ctx, t, s.Locker(t, sqllock.WithLease(2*kit.Short)), "n", sqllock.Shared())
		kit.Free(ctx, t, plain.Locker(t, sqllock.WithLease(3*kit.Short), sqllock.WithoutRenewal()), "clock")
		over := kit.Pending(ctx, t, plain.Locker(t), "clock")
		others := []*sqllock.Locker{s.Locker(t), s.Locker(t)}
		for len(over) == 0 {
			var group errgroup.Group
			for _, l := range others {
				group.Go(func() error { return l.Do(ctx, "n", nothing, sqllock.Shared()) })
			}
			check.OK(t, group.Wait())
		}
		check.OK(t, reader.InTx(ctx, s.DB(t), nil, func(context.Context, *sql.Tx) error { return nil }))
		check.OK(t, reader.Release(ctx))
	})
}
