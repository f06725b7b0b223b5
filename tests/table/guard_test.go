package table_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func guard(ctx context.Context, t *testing.T, s targets.Store, lock *sqllock.Lock) *sql.Tx {
	t.Helper()
	tx := check.Begin(t, s.DB(t), sql.LevelDefault)
	check.OK(t, lock.Guard(ctx, tx))
	return tx
}

func TestQueuedSuccessorWaitsForTheGuard(t *testing.T) {
	t.Parallel()
	var exclusive sqllock.Option
	reader, permit := sqllock.Shared(), sqllock.WithLimit(1)
	for name, c := range map[string]struct {
		first, second sqllock.Option
		end           string
	}{
		"released":         {exclusive, exclusive, "release"},
		"expired":          {exclusive, exclusive, "expire"},
		"forced":           {exclusive, exclusive, "force"},
		"reader released":  {reader, exclusive, "release"},
		"reader expired":   {reader, exclusive, "expire"},
		"writer to reader": {exclusive, reader, "release"},
		"permit to permit": {permit, permit, "release"},
		"permit to writer": {permit, exclusive, "release"},
	} {
		t.Run(name, func(t *testing.T) {
			kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
				successorWaits(ctx, t, s, c.first, c.second, c.end)
			})
		})
	}
}

func successorWaits(ctx context.Context, t *testing.T, s targets.Store, first, second sqllock.Option, end string) {
	a, opts := s.Locker(t), []sqllock.Option{first}
	if s.Target == targets.SQLite { // where a guard holds up every other write
		end = "expire"
	}
	if end == "expire" {
		opts = append(opts, sqllock.WithLease(2*kit.Short), sqllock.WithoutRenewal())
	}
	lock := kit.Acquire(ctx, t, a, "n", opts...)
	successor := kit.Pending(ctx, t, s.Locker(t), "n", second)
	kit.Queued(ctx, t, a, "n", 1)
	tx := guard(ctx, t, s, lock)
	switch end {
	case "release":
		check.OK(t, lock.Release(ctx))
	case "force":
		check.OK(t, a.ForceRelease(ctx, "n"))
	default:
		check.Receive(t, "the lease to end", lock.Context().Done())
	}

	// A third client's wait gives the successor time to go wrong.
	_, err := s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(time.Second))
	check.Is(t, err, sqllock.ErrLocked)
	if len(successor) > 0 {
		t.Fatal("the successor started while the guarded transaction was open")
	}
	check.OK(t, tx.Commit())
	kit.Granted(t, successor)
}

func TestFreeNameWaitsForTheGuard(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		a := s.Locker(t)
		check.OK(t, kit.Acquire(ctx, t, a, "n").Release(ctx))
		lock := kit.Acquire(ctx, t, a, "n")
		tx := guard(ctx, t, s, lock)
		check.OK(t, lock.Release(ctx))
		kit.Busy(ctx, t, a, "n")
		kit.Busy(ctx, t, s.Locker(t), "n")
		check.OK(t, tx.Commit())
		kit.Free(ctx, t, a, "n")
	})
}

// The holder still believes in its lock here, so only the server can refuse it.
func TestGuardFailsAfterATakeoverAtEveryIsolationLevel(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, b := s.DB(t), s.Locker(t)
		check.Exec(t, db, "CREATE TABLE other (n int)")
		for _, level := range kit.Levels {
			name := level.String()
			lock := kit.Acquire(ctx, t, s.Locker(t), name, kit.LongLease)
			tx := check.Begin(t, db, level)
			check.OK(t, tx.QueryRow("SELECT count(*) FROM other").Scan(new(int))) // fixes the snapshot
			check.Exec(t, db, "UPDATE sqllock_locks SET expires_at = since, heartbeat = NULL WHERE name = '"+name+"'")
			kit.Free(ctx, t, b, name)
			check.Is(t, lock.Guard(ctx, tx), sqllock.ErrLost)
			check.OK(t, tx.Rollback())
			check.Receive(t, "the holder to be told", lock.Context().Done())
		}
	})
}

func TestGuardHoldsUpNeitherRenewalNorNeighbours(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		a, b := s.Locker(t), s.Locker(t)
		check.OK(t, kit.Acquire(ctx, t, b, "m1").Release(ctx))
		lock := kit.Acquire(ctx, t, a, "m2", kit.ShortLease)
		tx := guard(ctx, t, s, lock)
		for _, neighbour := range []string{"m1", "m1z", "m2a", "m3"} {
			kit.Free(ctx, t, b, neighbour)
		}
		_, err := b.Acquire(ctx, "m2", sqllock.WithMaxWait(kit.Short+kit.Short/2))
		check.Is(t, err, sqllock.ErrLocked)
		check.OK(t, lock.Err())
		check.OK(t, tx.Commit())
	})
}

func TestGuardsOfCompatibleHoldersOverlap(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		for name, mode := range map[string]sqllock.Option{"readers": sqllock.Shared(), "permits": sqllock.WithLimit(3)} {
			for range 3 {
				guard(ctx, t, s, kit.Free(ctx, t, s.Locker(t), name, mode))
			}
		}
	})
}

func TestInTxCommitsOnlyUnderTheLock(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, l := s.DB(t), s.Locker(t, kit.LongLease)
		check.Exec(t, db, "CREATE TABLE work (n int)")
		lock := kit.Acquire(ctx, t, l, "n")
		insert := func(outcome error) error {
			return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO work VALUES (1)")
				return errors.Join(err, outcome)
			})
		}
		check.OK(t, insert(nil))
		check.Is(t, insert(sql.ErrNoRows), sql.ErrNoRows)
		check.OK(t, l.ForceRelease(ctx, "n"))
		check.Is(t, insert(nil), sqllock.ErrLost)
		check.Equal(t, "rows", check.Number(t, db, "SELECT count(*) FROM work"), 1)
	})
}
