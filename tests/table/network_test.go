package table_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

// warmedUp returns a Locker whose one connection so far has taken "n", and goes
// through the proxy. Any that it opens later goes straight to the server.
func warmedUp(ctx context.Context, t *testing.T, s targets.Store) (*sqllock.Locker, *proxy.Proxy) {
	behind, first := s.Proxied(t)
	front, door := behind.Proxied(t)
	l := front.Locker(t, kit.LongLease)
	kit.Acquire(ctx, t, l, "keeps the connection")
	for range 3 {
		check.OK(t, kit.Acquire(ctx, t, l, "n").Release(ctx))
	}
	door.Redirect(s.Addr())
	return l, first
}

func TestLateAcquireRevivesNoHolder(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		a, network := warmedUp(ctx, t, s)
		network.BlackHole(true)
		lock := kit.Acquire(ctx, t, a, "n") // at its second try

		b, db := s.Locker(t), s.DB(t)
		check.OK(t, b.ForceRelease(ctx, "n"))
		check.OK(t, kit.Free(ctx, t, b, "n").Release(ctx))
		network.BlackHole(false)
		check.Eventually(t, "the first try to arrive", func() bool {
			return check.Number(t, db, "SELECT count(*) FROM sqllock_locks WHERE name = 'n'") == 1
		})
		check.Is(t, lock.Guard(ctx, check.Begin(t, db, sql.LevelDefault)), sqllock.ErrLost)
	})
}

func TestLongLeaseOnADeadConnectionCostsNoShortOne(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		elsewhere := check.Begin(t, s.Fresh(t).DB(t), sql.LevelDefault)
		a, network := warmedUp(ctx, t, s)
		long := kit.Acquire(ctx, t, a, "long")
		lock := kit.Acquire(ctx, t, a, "n", sqllock.WithLease(3*time.Second))
		network.BlackHole(true)
		defer network.BlackHole(false)
		// A guard on another database fails, and has its lock renewed at once.
		check.Is(t, long.Guard(ctx, elsewhere), sqllock.ErrLost)

		_, err := s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(lock.Lease()))
		check.Is(t, err, sqllock.ErrLocked)
		check.OK(t, lock.Err())
	})
}

func TestWriterOfTheSQLiteFileMakesNoNameBusy(t *testing.T) {
	kit.Each(t, []targets.Target{targets.SQLite}, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t)
		check.OK(t, kit.Acquire(ctx, t, l, "n").Release(ctx))
		tx := check.Begin(t, s.DB(t), sql.LevelDefault) // an immediate one
		time.AfterFunc(200*time.Millisecond, func() { _ = tx.Rollback() })
		kit.Free(ctx, t, l, "n")
	})
}

func TestLongWriteOfTheSQLiteFileCostsNoWaiterItsTurn(t *testing.T) {
	kit.Each(t, []targets.Target{targets.SQLite}, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease)
		lock := kit.Free(ctx, t, l, "n")
		first := kit.Pending(ctx, t, s.Locker(t, kit.LongLease), "n")
		kit.Queued(ctx, t, l, "n", 1)
		tx := check.Begin(t, s.DB(t), sql.LevelDefault)
		check.OK(t, lock.Guard(ctx, tx))
		kit.Queued(ctx, t, l, "n", 0) // no beat gets through
		check.OK(t, tx.Commit())
		kit.Queued(ctx, t, l, "n", 1)
		second := kit.Pending(ctx, t, s.Locker(t, kit.LongLease), "n")
		kit.Queued(ctx, t, l, "n", 2)
		check.OK(t, lock.Release(ctx))
		select {
		case lock = <-first:
			check.OK(t, lock.Release(ctx))
			kit.Granted(t, second)
		case <-second:
			t.Error("the later waiter came first")
			check.OK(t, l.ForceRelease(ctx, "n"))
			kit.Granted(t, first)
		}
	})
}
