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
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

func TestWaitersAndHoldersShareASmallPool(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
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
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		db.SetMaxOpenConns(4)
		lock, err := sqllock.Acquire(ctx, db, "n", sqllock.WithLease(2*kit.Short))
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
		_, err = s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(3*kit.Short))
		check.Is(t, err, sqllock.ErrLocked)
		check.OK(t, lock.Release(ctx))
		stop()
		check.OK(t, hogs.Wait())
	})
}

func TestAllLockersUseThreeConnections(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		db.SetMaxIdleConns(100) // so that the pool keeps all that were ever in use at once
		kit.Acquire(ctx, t, s.Locker(t), "busy")
		var group errgroup.Group
		for i := range 20 {
			l := targets.LockerOn(t, sqllock.Table(db), sqllock.WithLease(2*kit.Short))
			kit.Pending(ctx, t, l, "busy")
			for j := range 20 {
				group.Go(func() error {
					_, err := l.Acquire(ctx, fmt.Sprint(i, " ", j))
					return err
				})
			}
		}
		check.OK(t, group.Wait())
		_, err := s.Locker(t).Acquire(ctx, "0 0", sqllock.WithMaxWait(kit.Short)) // a round of renewals
		check.Is(t, err, sqllock.ErrLocked)
		if open := db.Stats().OpenConnections; open > 3 {
			t.Errorf("%d connections are open", open)
		}
	})
}

func TestBlockedRowHoldsUpNoOtherName(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, b := s.Locker(t, kit.LongLease), s.Locker(t)
		blocked := kit.Free(ctx, t, l, "n0")
		tx := check.Begin(t, s.DB(t), sql.LevelReadCommitted)
		check.OK(t, tx.QueryRow("SELECT 1 FROM sqllock_locks WHERE name = 'n0' FOR UPDATE").Scan(new(int)))
		var group errgroup.Group
		for i := 1; i < 20; i++ {
			lock := kit.Free(ctx, t, l, fmt.Sprint("n", i))
			group.Go(func() error { return lock.Release(ctx) })
		}
		check.Is(t, blocked.Release(ctx), sqllock.ErrUnavailable)
		check.OK(t, group.Wait())
		kit.Busy(ctx, t, b, "n0")
		check.OK(t, tx.Rollback())
		kit.Acquire(ctx, t, b, "n0")
	})
}

func TestSlowRenewalTakesThreeConnectionsAtMost(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		db := proxied.DB(t)
		db.SetMaxIdleConns(20)
		var idle []*sql.Tx
		for range 20 {
			idle = append(idle, check.Begin(t, db, sql.LevelDefault))
		}
		for _, tx := range idle {
			check.OK(t, tx.Rollback())
		}
		lock := kit.Free(ctx, t, targets.LockerOn(t, sqllock.Table(db)), "n", sqllock.WithLease(2*kit.Short))
		network.Latency(40 * time.Millisecond)
		slow := network.HoldReply(proxy.Containing("sqllock_beat"))
		defer slow.Deliver()
		most := 0
		for start := time.Now(); time.Since(start) < lock.Lease(); time.Sleep(2 * time.Millisecond) {
			most = max(most, db.Stats().InUse)
		}
		check.Receive(t, "the slow renewal", slow.Caught)
		check.OK(t, lock.Err())
		if open := db.Stats().OpenConnections; most > 3 || open < 17 {
			t.Errorf("%d connections were in use at once, and %d of 20 are left", most, open)
		}
	})
}

// The server cannot answer meanwhile, so a Close that waited for the other's call would not end.
func TestCloseWaitsForNoOtherLocker(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		db, a := proxied.DB(t), s.Locker(t, kit.LongLease)
		b := targets.LockerOn(t, sqllock.Table(db), kit.LongLease)
		lock, next := goingRound(ctx, t, a, b, "n")
		request := targets.LockerOn(t, sqllock.Table(db))
		check.OK(t, kit.Free(ctx, t, request, "other").Release(ctx))

		call := network.HoldReply(nil)
		check.Receive(t, "a call of the waiter", call.Caught)
		soon, cancel := context.WithTimeout(ctx, kit.Short)
		defer cancel()
		check.OK(t, request.Close(soon))
		call.Deliver()
		check.OK(t, lock.Release(ctx))
		kit.Granted(t, next)
	})
}

func TestOneCallFunctionsShareALockerThatGoesIdle(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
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

func TestBlockedInsertHoldsUpNoOtherName(t *testing.T) {
	for _, table := range []string{"sqllock_locks", "sqllock_rows"} {
		t.Run(table, func(t *testing.T) {
			kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
				far, network := s.Proxied(t)
				l := far.Locker(t)
				held := kit.Acquire(ctx, t, l, "a", sqllock.WithLease(2*kit.Short))
				network.Latency(40 * time.Millisecond) // so that a stall is noticed late
				kit.Acquire(ctx, t, l, "c")            // where the gap ends
				network.Latency(0)
				tx := check.Begin(t, s.DB(t), sql.LevelRepeatableRead)
				check.Is(t, tx.QueryRow("SELECT 1 FROM "+table+" WHERE name = 'b' FOR UPDATE").Scan(new(int)), sql.ErrNoRows)
				var blocked []<-chan *sqllock.Lock
				for i := range 8 {
					blocked = append(blocked, kit.Pending(ctx, t, l, fmt.Sprint("b", i)))
				}

				// None waits as long as a blocked statement does, so each would run out of time behind one.
				const firstBatch = 3 // so many fit in its 2 s, if they share it with the blocked names
				var slow, calls int
				for start := time.Now(); time.Since(start) < held.Lease() && slow <= firstBatch; calls++ {
					brief, cancel := context.WithTimeout(ctx, 900*time.Millisecond)
					lock, err := l.Acquire(brief, fmt.Sprint("d", calls))
					cancel()
					if err != nil {
						slow, start = slow+1, time.Now()
						continue
					}
					check.OK(t, lock.Release(ctx))
				}
				if slow > firstBatch {
					t.Errorf("%d of %d calls for other names were held up", slow, calls)
				}
				check.OK(t, held.Err())
				check.OK(t, tx.Rollback())
				for _, lock := range blocked {
					kit.Granted(t, lock)
				}
			})
		})
	}
}

// The names of a gap take turns for a while after its lock has gone, which must not make them look busy.
func TestFreeNamesInAGapThatWasLockedAreNotBusy(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		far, network := s.Proxied(t)
		l := far.Locker(t, kit.LongLease)
		kit.Acquire(ctx, t, l, "a")
		kit.Acquire(ctx, t, l, "c")
		tx := check.Begin(t, s.DB(t), sql.LevelRepeatableRead)
		check.Is(t, tx.QueryRow("SELECT 1 FROM sqllock_locks WHERE name = 'b' FOR UPDATE").Scan(new(int)), sql.ErrNoRows)
		kit.Busy(ctx, t, l, "b")
		check.OK(t, tx.Rollback())

		network.Latency(20 * time.Millisecond)
		defer network.Latency(0)
		var group errgroup.Group
		for i := range 200 {
			group.Go(func() error {
				_, err := l.TryAcquire(ctx, fmt.Sprint("b", i))
				return err
			})
		}
		check.OK(t, group.Wait())
	})
}

// An enqueue that is only slow looks like one in a locked gap.
func TestFreeNamesBesideASlowEnqueueAreNotBusy(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		far, network := s.Proxied(t)
		l := far.Locker(t, kit.LongLease)
		kit.Acquire(ctx, t, l, "a")
		slow := network.HoldReply(proxy.Containing("sqllock_enqueue"))
		first := kit.Pending(ctx, t, l, "b")
		check.Receive(t, "the enqueue", slow.Caught)
		defer time.AfterFunc(2800*time.Millisecond, slow.Deliver).Stop()
		for i, start := 0, time.Now(); time.Since(start) < time.Second; i++ {
			check.OK(t, kit.Free(ctx, t, l, fmt.Sprint("b", i)).Release(ctx))
		}
		kit.Granted(t, first)
	})
}
