package busy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("name ", i)
	}
	return names
}

// noDeadlock fails the test if the server has logged a deadlock in the store's database.
func noDeadlock(t *testing.T, s targets.Store) {
	t.Helper()
	db := s.DB(t)
	if s.IsPostgres() {
		check.Equal(t, "deadlocks", check.Number(t, db, "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"), 0)
		return
	}
	var database, status string
	check.OK(t, db.QueryRow("SELECT DATABASE()").Scan(&database))
	check.OK(t, db.QueryRow("SHOW ENGINE INNODB STATUS").Scan(new(string), new(string), &status))
	_, latest, _ := strings.Cut(status, "LATEST DETECTED DEADLOCK")
	if latest, _, _ = strings.Cut(latest, "\nTRANSACTIONS\n"); strings.Contains(latest, database) {
		t.Errorf("the server logged a deadlock: %s", latest)
	}
}

func TestManyPermitsOutlastChurn(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		each, limit := size(10, 45), sqllock.WithLimit(1000)
		holders := lockers(ctx, t, s, 20, 0, sqllock.WithLease(3*time.Second))
		locks := make([]*sqllock.Lock, each*len(holders))
		check.OK(t, all(holders, func(i int, l *sqllock.Locker) (err error) {
			for j := 0; j < each && err == nil; j++ {
				locks[i*each+j], err = l.Acquire(ctx, "n", limit)
			}
			return err
		})())
		for range 3 {
			churn(ctx, t, s, limit)
		}
		outlast(t, locks[0], time.Duration(size(1, 5)))
		for _, lock := range locks {
			check.OK(t, lock.Err())
		}
		noDeadlock(t, s)
	})
}

func TestOwnTrafficCostsADistantHolderNothing(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, _ := distant(ctx, t, s, 250*time.Millisecond)
		lock := kit.Acquire(ctx, t, l, "n", sqllock.WithLease(3*time.Second))
		var group errgroup.Group
		running, stop := context.WithCancel(ctx)
		defer stop()
		for _, name := range numbered(100) {
			group.Go(func() (err error) {
				for running.Err() == nil && err == nil {
					err = l.Do(ctx, name, func(context.Context, *sqllock.Lock) error { return nil }, sqllock.WithLimit(3))
				}
				return err
			})
		}
		outlast(t, lock, time.Duration(size(3, 10)))
		stop()
		check.OK(t, group.Wait())
	})
}

// A pool that keeps nothing idle gives most renewals a new connection. At this
// distance a renewal has no time to ask for the session first.
func TestNewConnectionsCostADistantHolderNothing(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		s, network := s.Proxied(t)
		db := s.DB(t)
		db.SetMaxIdleConns(0)
		lock := kit.Acquire(ctx, t, targets.LockerOn(t, sqllock.Table(db)), "n", sqllock.WithLease(3*time.Second))
		network.Latency(340 * time.Millisecond)
		defer network.Latency(0)
		outlast(t, lock, 3)
	})
}

func TestWaitsForManyNamesCostLittleAndKeepTheirTurn(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		names := numbered(size(600, 10_000))
		holder, late := s.Locker(t, kit.LongLease), s.Locker(t, kit.LongLease)
		early, network := distant(ctx, t, s, 0, kit.LongLease)
		var group errgroup.Group
		// It returns once the Locker has a row for every name.
		ask := func(l *sqllock.Locker, fn func(i int, lock *sqllock.Lock) error) {
			var placed sync.WaitGroup
			for i, name := range names {
				placed.Add(1)
				done := sync.OnceFunc(placed.Done)
				group.Go(func() error {
					lock, err := l.Acquire(ctx, name, sqllock.WithObserver(func(context.Context, sqllock.Event) { done() }))
					if done(); err != nil {
						return err
					}
					return fn(i, lock)
				})
			}
			placed.Wait()
		}
		held, tokens := make([]*sqllock.Lock, len(names)), make([][2]int64, len(names))
		ask(holder, func(i int, lock *sqllock.Lock) error { held[i] = lock; return nil })
		check.OK(t, group.Wait())
		ask(early, func(i int, lock *sqllock.Lock) error { tokens[i][0] = lock.Token(); return lock.Release(ctx) })

		// A slow machine only lowers this rate.
		time.Sleep(2 * time.Second)
		before, start := network.Bytes(), time.Now()
		time.Sleep(time.Duration(size(2, 15)) * time.Second)
		rate := float64(network.Bytes()-before) / time.Since(start).Seconds()
		t.Logf("%.0f bytes a second for %d names", rate, len(names))
		if rate > 100_000 {
			t.Errorf("waiting for %d names sends %.0f bytes a second", len(names), rate)
		}
		check.OK(t, kit.Free(ctx, t, early, "free").Release(ctx))

		ask(late, func(i int, lock *sqllock.Lock) error { tokens[i][1] = lock.Token(); return lock.Release(ctx) })
		for _, lock := range held {
			group.Go(func() error { return lock.Release(ctx) })
		}
		check.OK(t, group.Wait())
		jumped := 0
		for _, pair := range tokens {
			if pair[1] < pair[0] {
				jumped++
			}
		}
		check.Equal(t, "names that the latecomer got first", jumped, 0)
		noDeadlock(t, s)
	})
}

func TestReadersAndWritersTakeTurnsInOrder(t *testing.T) {
	inTurn(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		crowd, rounds := lockers(ctx, t, proxied, 8, 0), size(20, 300)
		var (
			inside          sync.RWMutex
			mu              sync.Mutex
			highest, writer int64 // tokens
		)
		section := func(writes bool) func(context.Context, *sqllock.Lock) error {
			return func(_ context.Context, lock *sqllock.Lock) error {
				enter, leave := inside.TryRLock, inside.RUnlock
				if writes {
					enter, leave = inside.TryLock, inside.Unlock
				}
				if !enter() {
					return fmt.Errorf("the token %d holds beside one that conflicts", lock.Token())
				}
				defer leave()
				time.Sleep(time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				if lock.Token() < writer || writes && lock.Token() < highest {
					return fmt.Errorf("the token %d was overtaken", lock.Token())
				}
				if highest = max(highest, lock.Token()); writes {
					writer = highest
				}
				return nil
			}
		}
		before := network.Requests()
		check.OK(t, all(append(crowd, crowd...), func(_ int, l *sqllock.Locker) (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				if rand.N(4) == 0 {
					err = l.Do(ctx, "n", section(true))
				} else {
					err = l.Do(ctx, "n", section(false), sqllock.Shared())
				}
			}
			return err
		})())
		each := float64(network.Requests()-before) / float64(2*len(crowd)*rounds)
		t.Logf("%.1f round trips for each grant", each)
		if each > 15 {
			t.Errorf("a grant took %.1f round trips", each)
		}
		noDeadlock(t, s)
	})
}

func TestCrowdThatTakesAnyNameNeedsAFewRoundTripsEach(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		crowd, names := lockers(ctx, t, proxied, 20, 0, kit.LongLease), numbered(size(100, 1000))
		var (
			group errgroup.Group
			taken sync.Map
		)
		before := network.Requests()
		for i := range names {
			group.Go(func() error {
				lock, err := crowd[i%len(crowd)].AcquireAny(ctx, names)
				if err != nil {
					return err
				}
				if _, twice := taken.LoadOrStore(lock.Name(), lock); twice {
					return fmt.Errorf("%q has two holders", lock.Name())
				}
				return nil
			})
		}
		check.OK(t, group.Wait())
		each := float64(network.Requests()-before) / float64(len(names))
		t.Logf("%.1f round trips for each grant", each)
		if each > 5 {
			t.Errorf("a grant took %.1f round trips", each)
		}
		noDeadlock(t, s)
	})
}

// The copies are what a crash leaves that undoes their releases.
func TestThousandsOfOrphansGoSoon(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		lock, db := kit.Acquire(ctx, t, s.Locker(t), "n"), s.DB(t)
		check.Exec(t, db, `INSERT INTO sqllock_locks SELECT (jsonb_populate_record(l, jsonb_build_object('name', 'n' || i, 'id', md5(i::text)))).*
			FROM sqllock_locks l, generate_series(1, 12000) i`)
		check.Eventually(t, "the orphans to go", func() bool {
			time.Sleep(200 * time.Millisecond)
			return check.Number(t, db, "SELECT count(*) FROM sqllock_locks") == 1
		})
		check.OK(t, lock.Err())
	})
}
