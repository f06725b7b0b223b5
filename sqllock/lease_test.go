package sqllock_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/locks/locks/sqllock"
)

func TestHolderGivesUpFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		// The deadline counts from the request, however late its answer is.
		start := time.Now()
		w.link.delay.Store(int64(4 * time.Second))
		lock := w.take(w.ctx, w.a, "job")
		w.link.silent.Store(true)
		<-lock.Context().Done()
		w.took(start, 27*time.Second)
		w.is(context.Cause(lock.Context()), sqllock.ErrLost)
		w.refused(w.ctx, w.b, "job", sqllock.ErrLocked)

		start = time.Now()
		w.is(lock.Release(w.ctx), sqllock.ErrLost)
		w.took(start, time.Second)
	})
}

func TestOutageOfUnderHalfALeaseLosesNothing(t *testing.T) {
	for _, silent := range []bool{false, true} {
		for phase := time.Duration(0); phase <= 10*time.Second; phase += 499 * time.Millisecond {
			inWorld(t, func(w *world) {
				lock := w.take(w.ctx, w.a, "job")
				time.Sleep(phase)
				w.link.down.Store(true)
				w.link.silent.Store(silent)
				time.Sleep(15*time.Second - time.Millisecond)
				w.link.down.Store(false)
				w.link.silent.Store(false)
				time.Sleep(time.Minute)
				if err := lock.Err(); err != nil {
					w.Errorf("silent %v, from %v: %v", silent, phase, err)
				}
			})
		}
	}
}

func TestLateGrantIsNotHandedOut(t *testing.T) {
	inWorld(t, func(w *world) {
		w.link.delay.Store(int64(2 * time.Second))
		w.refused(w.ctx, w.a, "job", sqllock.ErrUnavailable, sqllock.WithLease(3*time.Second))
		w.take(w.ctx, w.b, "job")
	})
}

func TestCancelledAttemptIsSettled(t *testing.T) {
	inWorld(t, func(w *world) {
		w.link.delay.Store(int64(time.Second))
		ctx, cancel := context.WithTimeout(w.ctx, time.Millisecond)
		defer cancel()
		w.refused(ctx, w.a, "job", context.DeadlineExceeded)
		w.take(w.ctx, w.b, "job")
	})
}

func TestFailedReleaseGoesOn(t *testing.T) {
	inWorld(t, func(w *world) {
		lock := w.take(w.ctx, w.a, "job")
		w.link.down.Store(true)
		w.is(lock.Release(w.ctx), sqllock.ErrUnavailable)
		w.link.down.Store(false)
		time.Sleep(time.Second)
		w.take(w.ctx, w.b, "job")
	})
}

func TestRenewalsAreBatched(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 900 {
			w.take(w.ctx, w.a, fmt.Sprint(i))
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		if calls := w.link.renewals.Load(); calls != 6 {
			w.Errorf("six rounds took %d calls", calls)
		}
		w.refused(w.ctx, w.b, "899", sqllock.ErrLocked)
	})
}

func TestWaitersOfOneLockerCostWhatOneDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		holder := w.take(w.ctx, w.b, "job")
		var wg sync.WaitGroup
		next := 0
		for i := range 1000 {
			wg.Go(func() {
				w.is(w.a.Do(w.ctx, "job", func(context.Context, *sqllock.Lock) error {
					if next++; next != i+1 {
						w.Errorf("waiter %d was served as number %d", i+1, next)
					}
					return nil
				}), nil)
			})
			synctest.Wait()
		}
		time.Sleep(10 * time.Second)
		if calls := w.link.acquires.Load(); calls > 25 {
			w.Errorf("the store was asked %d times in 10 s", calls)
		}
		w.is(holder.Release(w.ctx), nil)
		wg.Wait()
	})
}

func TestMaxWaitBoundsTheWaitAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		wait := sqllock.WithMaxWait(200 * time.Millisecond)
		w.is(w.a.Do(w.ctx, "job", func(ctx context.Context, _ *sqllock.Lock) error {
			start := time.Now()
			_, err := w.b.Acquire(w.ctx, "job", wait)
			w.is(err, sqllock.ErrLocked)
			w.took(start, 200*time.Millisecond)
			time.Sleep(time.Hour)
			return ctx.Err()
		}, wait), nil)
	})
}
