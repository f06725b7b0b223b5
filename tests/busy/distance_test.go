package busy_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

const far = 30 * time.Millisecond

var modes = map[string][]sqllock.Option{
	"exclusive": nil,
	"shared":    {sqllock.Shared()},
	"permits":   {sqllock.WithLimit(churners + 1)},
}

func TestDistantHolderKeepsItsLock(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, _ := distant(ctx, t, s, far)
		for name, mode := range modes {
			t.Run(name, func(t *testing.T) {
				lock := kit.Acquire(ctx, t, l, "n", append([]sqllock.Option{kit.ShortLease}, mode...)...)
				// Behind an exclusive holder, they join the queue and leave it.
				answers := churn(ctx, t, s, append([]sqllock.Option{sqllock.WithMaxWait(5 * time.Millisecond)}, mode...)...)
				before := answers.Load()
				outlast(t, lock, 1)
				check.OK(t, lock.Release(ctx))
				if answers.Load() == before {
					t.Error("the others were not answered meanwhile")
				}
			})
		}
	})
}

func TestDistantWaiterIsOvertakenOnlyOnItsWay(t *testing.T) {
	inTurn(t, append(kit.Networked, targets.PgBouncer), func(t *testing.T, ctx context.Context, s targets.Store) {
		var (
			grants    = churn(ctx, t, s)
			whenTold  atomic.Int64
			overtaken int64
		)
		l, network := distant(ctx, t, s, 0, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
			if e.Kind == sqllock.EventBusy {
				whenTold.Store(grants.Load())
			}
		}))
		for _, roundTrip := range []time.Duration{5 * time.Millisecond, far, far} {
			network.Latency(roundTrip)
			whenTold.Store(0)
			lock := kit.Acquire(ctx, t, l, "n")
			if told := whenTold.Load(); told > 0 {
				overtaken = max(overtaken, grants.Load()-told)
			}
			check.OK(t, lock.Release(ctx))
		}
		// Each of the others may have been ahead of it, and may have read the queue just before it came.
		if overtaken > 2*churners {
			t.Errorf("%d grants went to %d others while it stood in the queue", overtaken, churners)
		}
	})
}

func TestCallsOnABusyNameTakeAFewRoundTrips(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		l := lockers(ctx, t, proxied, 1, 1, kit.LongLease)[0] // a larger pool opens a connection in the background, which would be counted
		check.OK(t, l.Do(ctx, "warm", func(context.Context, *sqllock.Lock) error { return nil }))
		network.Latency(far)
		defer network.Latency(0)
		few := func(t *testing.T, what string, call func() error) {
			before := network.Requests()
			check.OK(t, call())
			if n := network.Requests() - before; n > 4 { // a read and a write, which may meet the row locked
				t.Errorf("%s took %d round trips", what, n)
			}
		}
		for name, mode := range modes {
			t.Run(name, func(t *testing.T) {
				lock := kit.Acquire(ctx, t, s.Locker(t, kit.ShortLease), "n", mode...)
				churn(ctx, t, s, append([]sqllock.Option{sqllock.WithMaxWait(5 * time.Millisecond)}, mode...)...)
				few(t, "Revoke", func() error { return l.Revoke(ctx, "n") })
				check.Receive(t, "the loss", lock.Context().Done())
				check.Is(t, lock.Release(ctx), sqllock.ErrLost)

				lock = kit.Acquire(ctx, t, s.Locker(t, kit.LongLease), "n", mode...)
				few(t, "ForceRelease", func() error { return l.ForceRelease(ctx, "n") })
				check.Is(t, lock.Release(ctx), sqllock.ErrLost)
			})
		}
		t.Run("tick", func(t *testing.T) {
			var before int64
			ran, err := l.Once(ctx, "n", time.Now(), func(context.Context, *sqllock.Lock) error {
				churn(ctx, t, s, sqllock.WithMaxWait(5*time.Millisecond))
				before = network.Requests()
				return nil
			})
			check.OK(t, err)
			if n := network.Requests() - before; !ran || n > 4 {
				t.Errorf("it ran: %v; the record and the release took %d round trips", ran, n)
			}
		})
	})
}

func TestShortestLeaseIsRenewed(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, append(kit.Networked, targets.PostgresPQ), func(t *testing.T, ctx context.Context, s targets.Store) {
		const roundTrip = 1200 * time.Millisecond // long beside a loaded machine's delays
		l, _ := distant(ctx, t, s, roundTrip)
		outlast(t, kit.Free(ctx, t, l, "reused", sqllock.WithLease(roundTrip*11/4)), 2)
	})
}
