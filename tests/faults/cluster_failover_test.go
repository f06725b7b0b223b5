//go:build linux

package faults_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/targets"
)

const failoverName = "failover"

// neighbours returns new names that a Redis Cluster keeps beside failoverName.
func neighbours() (next func() string) {
	group, i := func(name string) byte { return byte(crc32.ChecksumIEEE([]byte(name))) }, 0
	return func() string {
		for {
			i++
			if name := fmt.Sprint(failoverName, i); group(name) == group(failoverName) {
				return name
			}
		}
	}
}

// TestFailover times each mishap of each cluster, one at a time, and shows
// that a lock with the cluster's lease outlasts them all.
func TestFailover(t *testing.T) {
	if !*clusters {
		t.Skip("it runs with -clusters")
	}
	for _, name := range slices.Sorted(maps.Keys(clusterKinds)) {
		t.Run(name, func(t *testing.T) {
			c := clusterKinds[name].start(t)
			c.outlast(t, c.asSite(t).backend(t, setUps[name].backends[0]))
		})
	}
}

func (c *cluster) outlast(t *testing.T, b *backend) {
	ctx, cancel := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer cancel()
	locker := func() *sqllock.Locker { return b.store.Locker(t, sqllock.WithLease(c.lease)) }
	holder, waiter, prober, names := locker(), locker(), locker(), neighbours()
	held := persist(check.Context(t), t, holder, func() string { return failoverName })
	if held == nil {
		t.Fatal("no grant before any mishap")
	}
	observer, queued := whenQueued()
	next := make(chan *sqllock.Lock, 1)
	waiting.Go(func() { next <- persist(ctx, t, waiter, func() string { return failoverName }, observer) })
	check.Receive(t, "the waiter to be told busy", queued)

	var struck time.Time
	for _, m := range mishaps {
		struck = c.measure(t, m, func(ctx context.Context) bool { return persist(ctx, t, prober, names) != nil })
		if held.Err() != nil || len(next) > 0 {
			t.Fatalf("%s: the holder has %v, and %d waiters have a grant", m.name, held.Err(), len(next))
		}
	}
	// After this, only a renewal on the last leader can explain that the lock stands.
	if within(c.lease-time.Since(struck), next) {
		t.Fatalf("the waiter has a grant, and the holder %v", held.Err())
	}
	c.settle(t)
	if b.db != nil {
		check.OK(t, guard(ctx, held, b.db))
	}
	check.OK(t, held.Release(ctx))
	if token := check.Receive(t, "the waiter's grant", next).Token(); token <= held.Token() {
		t.Errorf("after token %d the waiter got %d", held.Token(), token)
	}
}

// measure logs how long acquire takes after a mishap, with the connections that
// it had before. The old leader stays away until then.
func (c *cluster) measure(t *testing.T, m mishap, acquire func(context.Context) bool) (struck time.Time) {
	old := c.settle(t)
	ctx, cancel := context.WithCancel(check.Context(t))
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	if !acquire(ctx) {
		t.Fatal("no grant from a whole cluster")
	}
	defer m.strike(t, c, old)()
	struck, granted := time.Now(), make(chan time.Duration, 1)
	asking.Go(func() {
		if acquire(ctx) {
			granted <- time.Since(struck)
		}
	})
	c.successor(t, old)
	elected := time.Since(struck)
	t.Logf("%s: a new leader after %.1f s, the next grant after %.1f s", m.name, elected.Seconds(), check.Receive(t, "a grant", granted).Seconds())
	return struck
}

// persist acquires as a caller does who tries again while the store is
// unavailable. It returns nil once ctx has ended.
func persist(ctx context.Context, t *testing.T, l *sqllock.Locker, name func() string, opts ...sqllock.Option) *sqllock.Lock {
	for ; ; time.Sleep(50 * time.Millisecond) {
		lock, err := l.Acquire(ctx, name(), opts...)
		if err == nil || ctx.Err() != nil {
			return lock
		}
		if !errors.Is(err, sqllock.ErrUnavailable) {
			t.Errorf("during a failover: %v", err)
		}
	}
}

func guard(ctx context.Context, lock *sqllock.Lock, db *sql.DB) error {
	return lock.InTx(ctx, db, nil, func(context.Context, *sql.Tx) error { return nil })
}

// TestPromotionWithLag shows what an asynchronous standby forgets, and what
// holds all the same.
func TestPromotionWithLag(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	b, ctx := p.site().backend(t, targets.Postgres), check.Context(t)
	take := func(name string) *sqllock.Lock {
		lock, err := b.store.Locker(t).TryAcquire(ctx, name, forever)
		check.OK(t, err)
		return lock
	}
	check.OK(t, take("known").Release(ctx))
	kept := take("kept")
	p.lag()
	var forgotten []*sqllock.Lock
	for _, name := range []string{"known", "new"} {
		for range 5 {
			check.OK(t, take(name).Release(ctx))
		}
		forgotten = append(forgotten, take(name))
	}
	p.promote(0)

	check.OK(t, guard(ctx, kept, b.db))
	for _, first := range forgotten {
		second := take(first.Name())
		check.OK(t, first.Err()) // two believe that they hold
		check.Is(t, guard(ctx, first, b.db), sqllock.ErrLost)
		check.OK(t, guard(ctx, second, b.db))
		if second.Token() <= first.Token() {
			t.Errorf("token %d of %q follows %d", second.Token(), first.Name(), first.Token())
		}
	}
}

// TestNoGrantWithoutTheStandby has a primary that is cut off from its synchronous
// standby. Its commits wait, but other sessions may come to see them, and one
// that is cancelled reports success. Neither may pass for a grant or a renewal.
func TestNoGrantWithoutTheStandby(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	var backends []*backend
	for _, target := range []targets.Target{targets.Postgres, targets.PostgresPQ} {
		backends = append(backends, p.site().backend(t, target))
	}
	admin, ctx := backends[0].db, check.Context(t)
	check.Exec(t, admin, "ALTER SYSTEM SET synchronous_standby_names = '*'")
	check.Exec(t, admin, "SELECT pg_reload_conf()")
	check.Eventually(t, "a synchronous standby", func() bool {
		return check.Number(t, admin, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1
	})
	const lease = 6 * time.Second
	var held []*sqllock.Lock
	for _, b := range backends {
		lock, err := b.store.Locker(t).Acquire(ctx, "held", sqllock.WithLease(lease))
		check.OK(t, err)
		held = append(held, lock)
	}
	p.lag()
	cut := time.Now()

	var clients sync.WaitGroup
	trying, stop := context.WithTimeout(ctx, lease)
	defer stop()
	for _, b := range backends {
		for _, d := range []time.Duration{time.Second, lease} {
			l := b.store.Locker(t, sqllock.WithLease(d))
			clients.Go(func() {
				for ; trying.Err() == nil; time.Sleep(50 * time.Millisecond) {
					if _, err := l.Acquire(trying, d.String()); err == nil {
						t.Errorf("%s: a grant of %v that no standby has", b.store.Name, d)
						return
					}
				}
			})
		}
	}
	// The connections break too, so that every request is repeated.
	for ; trying.Err() == nil; time.Sleep(lease / 4) {
		p.door.Reset()
	}
	clients.Wait()
	time.Sleep(lease - time.Since(cut))
	for i, lock := range held {
		if lock.Err() == nil {
			t.Errorf("%s: a renewal that no standby has", backends[i].store.Name)
		}
	}
}

// whenQueued returns an option for a call, and a channel that is closed when
// the store has told that call that the name is busy.
func whenQueued() (sqllock.Option, <-chan struct{}) {
	queued := make(chan struct{})
	signal := sync.OnceFunc(func() { close(queued) })
	return sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventBusy {
			signal()
		}
	}), queued
}
