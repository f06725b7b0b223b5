package table_test

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/targets"
)

// Each client asks again as soon as it has released, and must wait for all the
// others. The first hold outlasts the life of a place that is not kept up.
func TestContendersTakeTurns(t *testing.T) {
	each(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store) {
		const clients = 8
		var lockers []*sqllock.Locker
		for i := range clients {
			lockers = append(lockers, s.Locker(t, sqllock.WithOwner(fmt.Sprint(i))))
		}
		lock, waits := acquire(ctx, t, lockers[0], "n"), make([]<-chan *sqllock.Lock, clients)
		var line []sqllock.Waiter
		for i := 1; i < clients; i++ {
			waits[i] = pending(ctx, t, lockers[i], "n")
			line = queued(ctx, t, lockers[0], "n", i)
		}
		_, err := s.Locker(t).Acquire(ctx, "n", sqllock.WithMaxWait(4*time.Second))
		check.Is(t, err, sqllock.ErrLocked)
		if later := queued(ctx, t, lockers[0], "n", clients-1); !slices.Equal(later, line) {
			t.Fatalf("the queue was %v, and is %v", line, later)
		}

		for turn := range 3 * clients {
			holder, next := turn%clients, (turn+1)%clients
			check.OK(t, lock.Release(ctx))
			waits[holder] = pending(ctx, t, lockers[holder], "n")
			lock = granted(t, waits[next])
			queued(ctx, t, lockers[next], "n", clients-1)
		}
	})
}

func TestWaiterThatLosesEveryRaceForItsRowIsToldBusy(t *testing.T) {
	each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		acquire(ctx, t, s.Locker(t, longLease), "n")
		proxied, network := s.Proxied(t)
		l, db := proxied.Locker(t, longLease), s.DB(t)
		acquire(ctx, t, l, "connected")

		// The row changes between each of the waiter's reads and its write.
		network.Delay(100 * time.Millisecond)
		defer network.Delay(0)
		result := make(chan error, 1)
		go func() {
			_, err := l.Acquire(ctx, "n", sqllock.WithMaxWait(time.Second))
			result <- err
		}()
		for len(result) == 0 {
			check.Exec(t, db, "UPDATE sqllock_locks SET version = version - 1 WHERE name = 'n' AND pg_sleep(0.01) IS NOT NULL")
		}
		check.Is(t, <-result, sqllock.ErrLocked)
	})
}

var waiter = child.Define("waiter", func(s targets.Store) error {
	client, err := s.Connect()
	if err == nil {
		_, err = sqllock.Acquire(context.Background(), client.DB, "n", longLease)
	}
	return err
})

func TestKilledWaiterDoesNotBlockTheQueue(t *testing.T) {
	each(t, engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		a := s.Locker(t, longLease)
		lock := acquire(ctx, t, a, "n")
		first := waiter.Start(t, s)
		queued(ctx, t, a, "n", 1)
		second := pending(ctx, t, s.Locker(t, longLease), "n")
		queued(ctx, t, a, "n", 2)
		first.Signal(syscall.SIGKILL)
		first.Rest(t)
		check.OK(t, lock.Release(ctx))
		granted(t, second)
	})
}

func TestManyWaitersOfOneLockerAreOneToTheServer(t *testing.T) {
	each(t, networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		a, b := s.Locker(t), proxied.Locker(t)
		acquire(ctx, t, a, "n")
		for range 1000 {
			pending(ctx, t, b, "n")
		}
		_, err := b.Acquire(ctx, "n", sqllock.WithMaxWait(time.Second))
		check.Is(t, err, sqllock.ErrLocked)
		queued(ctx, t, a, "n", 1)
		if n := network.Requests(); n >= 1000 {
			t.Errorf("1,000 waiters sent %d requests", n)
		}
	})
}

const listeners = "FROM pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN sqllock'"

func TestLostWakeUpOnlyDelays(t *testing.T) {
	each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, a, b := s.DB(t), s.Locker(t, longLease), s.Locker(t, longLease)
		await := func(name string) (*sqllock.Lock, <-chan *sqllock.Lock) {
			lock, next := acquire(ctx, t, a, name), pending(ctx, t, b, name)
			queued(ctx, t, a, name, 1)
			check.Eventually(t, "a listener", func() bool { return check.Number(t, db, "SELECT count(*) "+listeners) == 1 })
			return lock, next
		}
		_, next := await("unannounced")
		check.Exec(t, db, "UPDATE sqllock_locks SET holder = NULL, version = 1")
		granted(t, next)

		lock, next := await("cut")
		check.Exec(t, db, "SELECT pg_terminate_backend(pid) "+listeners)
		check.OK(t, lock.Release(ctx))
		granted(t, next)
	})
}

func TestOnlyAContendedReleaseNotifies(t *testing.T) {
	each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		conn, err := pgx.Connect(ctx, s.URL)
		check.OK(t, err)
		defer func() { _ = conn.Close(ctx) }()
		_, err = conn.Exec(ctx, "LISTEN sqllock")
		check.OK(t, err)
		heard := func() (n int) { // up to a marker
			check.OK(t, s.Exec("NOTIFY sqllock, 'marker'"))
			for ; ; n++ {
				notification, err := conn.WaitForNotification(ctx)
				check.OK(t, err)
				if notification.Payload == "marker" {
					return n
				}
			}
		}

		a := s.Locker(t)
		check.OK(t, acquire(ctx, t, a, "n").Release(ctx))
		lock, next := acquire(ctx, t, a, "n"), pending(ctx, t, s.Locker(t), "n")
		queued(ctx, t, a, "n", 1)
		check.Equal(t, "notifications before the hand-off", heard(), 0)
		check.OK(t, lock.Release(ctx))
		granted(t, next)
		check.Equal(t, "notifications of the hand-off", heard(), 1)
	})
}
