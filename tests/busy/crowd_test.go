package busy_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

var pooled = append(kit.Networked, targets.PgBouncer)

// crowd returns Lockers on pools of one: 1,000 at most through PgBouncer, and
// elsewhere as many as the server has connections for.
func crowd(ctx context.Context, t *testing.T, s targets.Store, direct int, opts ...sqllock.Option) []*sqllock.Locker {
	if s.Kind == servers.PgBouncer {
		direct = 1000
	}
	return lockers(ctx, t, s, size(40, direct), 1, opts...)
}

// all runs fn for each Locker, side by side.
func all(crowd []*sqllock.Locker, fn func(int, *sqllock.Locker) error) (wait func() error) {
	var group errgroup.Group
	for i, l := range crowd {
		group.Go(func() error { return fn(i, l) })
	}
	return group.Wait
}

// exclusively returns a critical section that fails if it is entered twice at once.
func exclusively(fn func()) func(context.Context, *sqllock.Lock) error {
	var inside sync.Mutex
	return func(context.Context, *sqllock.Lock) error {
		if !inside.TryLock() {
			return errors.New("the name has two holders")
		}
		defer inside.Unlock()
		fn()
		return nil
	}
}

func TestCrowdTakesTurns(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		const rounds = 6
		crowd, first := lockers(ctx, t, s, size(30, 200), 0), s.Locker(t)
		lock := kit.Acquire(ctx, t, first, "n")
		var grants atomic.Int64
		turns, section := make([]int, len(crowd)), exclusively(func() { grants.Add(1) })
		wait := all(crowd, func(i int, l *sqllock.Locker) (err error) {
			for ; err == nil && grants.Load() < int64(rounds*len(crowd)); turns[i]++ {
				err = l.Do(ctx, "n", section)
			}
			return err
		})
		kit.Queued(ctx, t, first, "n", len(crowd))
		check.OK(t, lock.Release(ctx))
		check.OK(t, wait())
		if least, most := slices.Min(turns), slices.Max(turns); most-least > 2 {
			t.Errorf("one Locker had %d turns, and another %d", least, most)
		}
	})
}

func TestWaitersCostTheHolderNothingAndAreAllServed(t *testing.T) {
	inTurn(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		crowd, first := crowd(ctx, t, s, 200), s.Locker(t)
		lock := kit.Acquire(ctx, t, first, "n", sqllock.WithLease(time.Duration(size(3, 30))*time.Second))
		section := exclusively(func() {})
		wait := all(crowd, func(_ int, l *sqllock.Locker) error { return l.Do(ctx, "n", section) })
		kit.Queued(ctx, t, first, "n", len(crowd))
		outlast(t, lock, 1)
		check.OK(t, lock.Release(ctx))
		check.OK(t, wait())
	})
}

func TestEveryReaderKeepsItsLock(t *testing.T) {
	inTurn(t, pooled, func(t *testing.T, ctx context.Context, s targets.Store) {
		crowd := crowd(ctx, t, s, 500, sqllock.WithLease(time.Duration(size(4, 30))*time.Second))
		locks := make([]*sqllock.Lock, len(crowd))
		check.OK(t, all(crowd, func(i int, l *sqllock.Locker) (err error) {
			locks[i], err = l.Acquire(ctx, "n", sqllock.Shared())
			return err
		})())
		outlast(t, locks[0], 1)
		kit.Busy(ctx, t, crowd[0], "n")
		check.OK(t, all(crowd, func(i int, _ *sqllock.Locker) error { return locks[i].Release(ctx) })())
		kit.Free(ctx, t, crowd[0], "n")
	})
}

// Half of the crowd holds while the other half waits, and then they change places.
func TestEveryPermitIsUsed(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		crowd := crowd(ctx, t, s, 200)
		limit := len(crowd) / 2
		var inside atomic.Int64
		entered, leave := make(chan struct{}, len(crowd)), make(chan struct{}, len(crowd))
		wait := all(crowd, func(_ int, l *sqllock.Locker) error {
			return l.Do(ctx, "n", func(ctx context.Context, _ *sqllock.Lock) error {
				defer inside.Add(-1)
				if n := inside.Add(1); n > int64(limit) {
					return fmt.Errorf("%d hold %d permits", n, limit)
				}
				entered <- struct{}{}
				select {
				case <-leave:
				case <-ctx.Done():
				}
				return nil
			}, sqllock.WithLimit(limit))
		})
		for _, waiting := range []int{limit, 0} {
			for range limit {
				check.Receive(t, "a permit", entered)
			}
			kit.Queued(ctx, t, crowd[0], "n", waiting)
			for range limit {
				leave <- struct{}{}
			}
		}
		check.OK(t, wait())
	})
}

func TestAReaderCostsTheSameAmongMany(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, network := distant(ctx, t, s, 0, kit.LongLease)
		requests := func(readers int) int64 {
			before := network.Requests()
			for range readers {
				kit.Free(ctx, t, l, "n", sqllock.Shared())
			}
			return network.Requests() - before
		}
		first := requests(20)
		requests(size(160, 1000))
		if last := min(requests(20), requests(20), requests(20)); last > first { // the pool may open a connection meanwhile
			t.Errorf("the first readers sent %d requests, and the last %d", first, last)
		}
	})
}

func TestWaitersOutlastARestart(t *testing.T) {
	kit.Slow(t)
	for _, target := range kit.Networked {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			server := servers.Private(t, target.Kind)
			s, _, err := target.CreateOn(server)
			check.OK(t, err)
			check.OK(t, s.Migrate())
			ctx := check.Context(t)
			crowd, first := lockers(ctx, t, s, size(20, 200), 0, kit.LongLease), s.Locker(t, kit.LongLease)
			lock := kit.Acquire(ctx, t, first, "n")
			told := make(chan struct{}, len(crowd))
			section := exclusively(func() {})
			wait := all(crowd, func(_ int, l *sqllock.Locker) error {
				return l.Do(ctx, "n", section, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
					if e.Kind == sqllock.EventBusy {
						told <- struct{}{}
					}
				}))
			})
			for range crowd {
				check.Receive(t, "a waiter", told)
			}
			server.Stop()
			check.OK(t, server.Start())
			kit.Queued(ctx, t, first, "n", len(crowd))
			check.OK(t, lock.Release(ctx))
			check.OK(t, wait())
		})
	}
}
