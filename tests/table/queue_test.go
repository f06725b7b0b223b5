package table_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

// Each client asks again as soon as it has released, and must wait for all the
// others. The first hold outlasts the lease of a waiter that is not renewed.
func TestContendersTakeTurns(t *testing.T) {
	kit.Each(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store) {
		const clients = 8
		var lockers []*sqllock.Locker
		for i := range clients {
			lockers = append(lockers, s.Locker(t, sqllock.WithOwner(fmt.Sprint(i))))
		}
		lock, waits := kit.Acquire(ctx, t, lockers[0], "n"), make([]<-chan *sqllock.Lock, clients)
		var line []sqllock.Waiter
		for i := 1; i < clients; i++ {
			waits[i] = kit.Pending(ctx, t, lockers[i], "n")
			line = kit.Queued(ctx, t, lockers[0], "n", i)
		}
		_, err := s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(4*time.Second))
		check.Is(t, err, sqllock.ErrLocked)
		if later := kit.Queued(ctx, t, lockers[0], "n", clients-1); !slices.Equal(later, line) {
			t.Fatalf("the queue was %v, and is %v", line, later)
		}

		for turn := range 3 * clients {
			holder, next := turn%clients, (turn+1)%clients
			check.OK(t, lock.Release(ctx))
			waits[holder] = kit.Pending(ctx, t, lockers[holder], "n")
			lock = kit.Granted(t, waits[next])
			kit.Queued(ctx, t, lockers[next], "n", clients-1)
		}
	})
}

// waiter waits in each mode for the name of that mode, and for a set.
var waiter = child.Define("waiter", func(s targets.Store) error {
	client, err := s.Connect()
	if err != nil {
		return err
	}
	ctx, l := context.Background(), sqllock.New(sqllock.Table(client.DB), kit.LongLease)
	for name, mode := range modes {
		go func() { _, _ = l.Acquire(ctx, name, mode) }() // the parent sees whether it waits
	}
	_, err = l.AcquireAll(ctx, []string{"set", "the rest of the set"})
	return err
})

func TestManyWaitersOfOneLockerAreOneToTheServer(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		a, b := s.Locker(t), proxied.Locker(t)
		kit.Acquire(ctx, t, a, "n")
		for range 1000 {
			kit.Pending(ctx, t, b, "n")
		}
		_, err := b.Acquire(ctx, "n", sqllock.WithMaxWait(time.Second))
		check.Is(t, err, sqllock.ErrLocked)
		kit.Queued(ctx, t, a, "n", 1)
		if n := network.Requests(); n >= 1000 {
			t.Errorf("1,000 waiters sent %d requests", n)
		}
	})
}

// goingRound leaves a holding the name and b waiting, after b has just had a turn
// for which it waited. So b's next grant needs no write, and b may have a bell.
func goingRound(ctx context.Context, t *testing.T, a, b *sqllock.Locker, name string) (*sqllock.Lock, <-chan *sqllock.Lock) {
	t.Helper()
	lock, next := waitBehind(ctx, t, a, b, name)
	check.OK(t, lock.Release(ctx))
	check.OK(t, kit.Granted(t, next).Release(ctx))
	return waitBehind(ctx, t, a, b, name)
}

// waitBehind leaves a holding the name, and b waiting with the options.
func waitBehind(ctx context.Context, t *testing.T, a, b *sqllock.Locker, name string, opts ...sqllock.Option) (*sqllock.Lock, <-chan *sqllock.Lock) {
	t.Helper()
	lock := kit.Acquire(ctx, t, a, name)
	next := kit.Pending(ctx, t, b, name, opts...)
	kit.Queued(ctx, t, a, name, 1)
	return lock, next
}

// The goroutines of a Locker hand a name on without a look, but only past a row that is gone, and the only one ahead.
func TestOwnReleaseLetsNoWaiterPassARow(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		db := proxied.DB(t)
		db.SetMaxOpenConns(3) // too few for a bell
		a, b := s.Locker(t, kit.LongLease), targets.LockerOn(t, sqllock.Table(db), kit.LongLease)
		turn := func(name string) *sqllock.Lock {
			lock, next := waitBehind(ctx, t, a, b, name)
			check.OK(t, lock.Release(ctx))
			return kit.Granted(t, next)
		}
		waitsFor := func(what string, next <-chan *sqllock.Lock, end func() error) {
			select {
			case <-next:
				t.Fatalf("it holds behind %s", what)
			case <-time.After(200 * time.Millisecond):
			}
			check.OK(t, end())
			kit.Granted(t, next)
		}

		lock, rival := turn("n"), kit.Pending(ctx, t, a, "n")
		kit.Queued(ctx, t, a, "n", 1)
		enqueue := network.HoldReply(proxy.Containing("sqllock_enqueue"))
		next := kit.Pending(ctx, t, b, "n")
		check.Receive(t, "the enqueue", enqueue.Caught)
		check.OK(t, lock.Release(ctx))
		enqueue.Deliver()
		lock = kit.Granted(t, rival)
		waitsFor("a rival", next, func() error { return lock.Release(ctx) })

		lock = turn("guarded")
		tx := check.Begin(t, s.DB(t), sql.LevelReadCommitted)
		check.OK(t, lock.Guard(ctx, tx))
		check.OK(t, lock.Release(ctx))
		waitsFor("a guard", kit.Pending(ctx, t, b, "guarded"), tx.Commit)
	})
}

func TestLostWakeUpOnlyDelays(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		a, b := s.Locker(t, kit.LongLease), proxied.Locker(t, kit.LongLease)
		_, next := goingRound(ctx, t, a, b, "n")
		check.OK(t, a.ForceRelease(ctx, "n")) // which rings no bell
		check.OK(t, kit.Granted(t, next).Release(ctx))

		for _, cut := range []func(){network.Reset, network.Silence} {
			lock, next := goingRound(ctx, t, a, b, "n")
			cut()
			check.OK(t, lock.Release(ctx))
			check.OK(t, kit.Granted(t, next).Release(ctx))
		}
	})
}

// left returns how long the holders of a name last, at most, unless they are renewed.
func left(ctx context.Context, t *testing.T, l *sqllock.Locker, name string) (longest time.Duration) {
	t.Helper()
	infos, err := l.Holders(ctx, name)
	check.OK(t, err)
	for _, info := range infos {
		longest = max(longest, info.ExpiresAt.Sub(info.ListedAt))
	}
	return longest
}

func TestDeadWaiterLastsThreeSecondsAndLeavesNoEnding(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		a, b := s.Locker(t, kit.LongLease), s.Locker(t, kit.LongLease)
		set, err := a.AcquireAll(ctx, []string{"exclusive", "shared", "permit", "fixed", "set"})
		check.OK(t, err)
		dead := waiter.Start(t, s)
		for _, lock := range set.Locks() {
			kit.Queued(ctx, t, a, lock.Name(), 1)
		}
		dead.Signal(syscall.SIGKILL)
		dead.Rest(t)
		check.OK(t, set.Release(ctx))

		names := []string{"exclusive", "shared", "permit", "fixed", "set", "the rest of the set"}
		for _, name := range names {
			if d := left(ctx, t, a, name); d > 3*time.Second {
				t.Errorf("the dead waiter for %q lasts another %v", name, d)
			}
		}
		for _, name := range names {
			kit.Acquire(ctx, t, b, name)
		}
		check.Equal(t, "endings", check.Number(t, s.DB(t), "SELECT count(*) FROM sqllock_endings"), 0)
	})
}

func TestHolderThatWaitedHasItsFullLease(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		a, b := s.Locker(t), s.Locker(t, kit.LongLease)
		for name, mode := range modes {
			lock, next := waitBehind(ctx, t, a, b, name, mode)
			check.OK(t, lock.Release(ctx))
			kit.Granted(t, next)
			if d := left(ctx, t, a, name); d < check.LongLease/2 {
				t.Errorf("the holder of %q lasts only %v", name, d)
			}
		}
		// This grant is written only by its first renewal.
		lock, next := goingRound(ctx, t, a, b, "n")
		check.OK(t, lock.Release(ctx))
		lock = kit.Granted(t, next)
		check.Eventually(t, "the full lease", func() bool { return lock.Err() != nil || left(ctx, t, a, "n") > check.LongLease/2 })
		check.OK(t, lock.Err())
	})
}
