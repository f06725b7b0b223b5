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
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// Each client asks again as soon as it has released, and must wait for all the
// others. The first hold outlasts the life of a place that is not kept up.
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

func TestWaiterThatLosesEveryRaceForItsRowIsToldBusy(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("DROP TABLE sqllock_waiters, sqllock_holders")) // only a swap races
		kit.Acquire(ctx, t, s.Locker(t, kit.LongLease), "n")
		proxied, network := s.Proxied(t)
		l, db := proxied.Locker(t, kit.LongLease), s.DB(t)
		kit.Acquire(ctx, t, l, "connected")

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
		_, err = sqllock.Acquire(context.Background(), client.DB, "n", kit.LongLease)
	}
	return err
})

func TestKilledWaiterDoesNotBlockTheQueue(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		a := s.Locker(t, kit.LongLease)
		lock := kit.Acquire(ctx, t, a, "n")
		first := waiter.Start(t, s)
		kit.Queued(ctx, t, a, "n", 1)
		second := kit.Pending(ctx, t, s.Locker(t, kit.LongLease), "n")
		kit.Queued(ctx, t, a, "n", 2)
		first.Signal(syscall.SIGKILL)
		first.Rest(t)
		check.OK(t, lock.Release(ctx))
		kit.Granted(t, second)
	})
}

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

// listeners are the sessions that wait for a notification or a bell.
const listeners = `FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND query ~ 'LISTEN sqllock|advisory'`

func TestLostWakeUpOnlyDelays(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, a, b := s.DB(t), s.Locker(t, kit.LongLease), s.Locker(t, kit.LongLease)
		await := func(name string) (*sqllock.Lock, <-chan *sqllock.Lock) {
			lock, next := kit.Acquire(ctx, t, a, name), kit.Pending(ctx, t, b, name)
			kit.Queued(ctx, t, a, name, 1)
			check.Eventually(t, "a listener", func() bool { return check.Number(t, db, "SELECT count(*) "+listeners) > 0 })
			return lock, next
		}
		_, next := await("unannounced")
		check.Exec(t, db, "UPDATE sqllock_locks SET holder = NULL, version = 1")
		kit.Granted(t, next)

		lock, next := await("cut")
		check.Exec(t, db, "SELECT pg_terminate_backend(pid) "+listeners)
		check.OK(t, lock.Release(ctx))
		kit.Granted(t, next)
	})
}

func TestOnlyAContendedReleaseNotifies(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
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
		check.OK(t, kit.Acquire(ctx, t, a, "n").Release(ctx))
		lock, next := kit.Acquire(ctx, t, a, "n"), kit.Pending(ctx, t, s.Locker(t), "n")
		kit.Queued(ctx, t, a, "n", 1)
		check.Equal(t, "notifications before the hand-off", heard(), 0)
		check.OK(t, lock.Release(ctx))
		kit.Granted(t, next)
		check.Equal(t, "notifications of the hand-off", heard(), 1)
	})
}
