package table_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/targets"
)

func TestWaitersAndHoldersShareASmallPool(t *testing.T) {
	each(t, engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		for _, size := range []int{1, 5} {
			db := s.DB(t)
			db.SetMaxOpenConns(size)
			var group errgroup.Group
			for range 50 {
				group.Go(func() error {
					return targets.LockerOn(t, sqllock.Table(db)).Do(ctx, "n", func(ctx context.Context, _ *sqllock.Lock) error {
						return db.QueryRowContext(ctx, "SELECT 1").Scan(new(int))
					})
				})
			}
			check.OK(t, group.Wait())
			check.Eventually(t, "every connection to come back", func() bool { return db.Stats().InUse == 0 })
		}
	})
}

func TestBusyApplicationCannotStarveRenewal(t *testing.T) {
	each(t, engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		db.SetMaxOpenConns(4)
		lock, err := sqllock.Acquire(ctx, db, "n", sqllock.WithLease(2*short))
		check.OK(t, err)
		hogging, stop := context.WithCancel(ctx)
		var hogs errgroup.Group
		for range 20 {
			hogs.Go(func() error {
				conn, err := db.Conn(hogging)
				if err != nil {
					return nil // it never got one
				}
				<-hogging.Done()
				return conn.Close()
			})
		}
		_, err = s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(3*short))
		check.Is(t, err, sqllock.ErrLocked)
		check.OK(t, lock.Release(ctx))
		stop()
		check.OK(t, hogs.Wait())
	})
}

func TestAllLockersUseThreeConnections(t *testing.T) {
	each(t, networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		db.SetMaxIdleConns(100) // so that the pool keeps all that were ever in use at once
		acquire(ctx, t, s.Locker(t), "busy")
		var group errgroup.Group
		for i := range 20 {
			l := targets.LockerOn(t, sqllock.Table(db), sqllock.WithLease(2*short))
			pending(ctx, t, l, "busy")
			for j := range 20 {
				group.Go(func() error {
					_, err := l.Acquire(ctx, fmt.Sprint(i, " ", j))
					return err
				})
			}
		}
		check.OK(t, group.Wait())
		_, err := s.Locker(t).Acquire(ctx, "0 0", sqllock.WithMaxWait(short)) // a round of renewals
		check.Is(t, err, sqllock.ErrLocked)
		if open := db.Stats().OpenConnections; open > 3 {
			t.Errorf("%d connections are open", open)
		}
	})
}

func TestBlockedRowHoldsUpNoOtherName(t *testing.T) {
	each(t, networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t)
		var names []string
		for i := range 20 {
			names = append(names, fmt.Sprint("n", i))
			check.OK(t, acquire(ctx, t, l, names[i]).Release(ctx))
		}
		tx := check.Begin(t, s.DB(t), sql.LevelDefault)
		check.OK(t, tx.QueryRow("SELECT 1 FROM sqllock_locks WHERE name = 'n0' FOR UPDATE").Scan(new(int)))
		blocked := pending(ctx, t, l, names[0])
		set, err := l.AcquireAll(ctx, names[1:])
		check.OK(t, err)
		check.OK(t, set.Release(ctx))
		check.Equal(t, "grants of the blocked name", len(blocked), 0)
		check.OK(t, tx.Rollback())
		granted(t, blocked)
	})
}

func TestUncontendedPairIsTwoRoundTrips(t *testing.T) {
	clients := []targets.Target{targets.Postgres, targets.PostgresPQ, targets.PgBouncer, targets.MySQL, targets.MariaDB}
	each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		l := proxied.Locker(t, longLease)
		acquire(ctx, t, l, "other") // keeps the connection, which a pool might otherwise check
		pair := func() int64 {
			before := network.Requests()
			check.OK(t, acquire(ctx, t, l, "n").Release(ctx))
			return network.Requests() - before
		}
		for range 5 {
			pair()
		}
		check.Equal(t, "requests", pair(), 2)
	})
}

func TestOneCallFunctionsShareALockerThatGoesIdle(t *testing.T) {
	each(t, engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		check.OK(t, sqllock.Do(ctx, db, "n", func(inside context.Context, outer *sqllock.Lock) error {
			_, err := sqllock.TryAcquire(ctx, db, "n")
			check.Is(t, err, sqllock.ErrLocked)
			_, err = sqllock.Acquire(ctx, db, "n", sqllock.WithMaxWait(50*time.Millisecond))
			check.Is(t, err, sqllock.ErrLocked)
			inner, err := sqllock.Acquire(inside, db, "n", sqllock.Reentrant())
			check.OK(t, err)
			check.Equal(t, "the inner token", inner.Token(), outer.Token())
			return inner.Release(ctx)
		}))
		check.Eventually(t, "every connection to come back", func() bool { return db.Stats().InUse == 0 })
	})
}
