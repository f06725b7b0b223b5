package sqllock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

func TestLockedErrorIsUpToDate(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.ctx, w.b, "job", sqllock.WithOwner("ann"), sqllock.WithoutRenewal())
		_, err := w.a.Acquire(w.ctx, "job", sqllock.WithMaxWait(5100*time.Millisecond))
		want := sqllock.LockedError{Name: "job", Owner: "ann", Left: 24900 * time.Millisecond}
		var locked *sqllock.LockedError
		if !errors.As(err, &locked) || locked.Error() != want.Error() {
			w.Errorf("%v has %v, want %v", err, locked, &want)
		}
		if !errors.As(err, new(*driver.Busy)) {
			w.Errorf("%v hides the driver's answer", err)
		}
	})
}

// starved never gets a connection, and says so when its caller gives up.
type starved struct{ full }

func (starved) Acquire(ctx context.Context, _ driver.Request) (driver.Grant, error) {
	<-ctx.Done()
	return driver.Grant{}, fmt.Errorf("%w: the pool is exhausted", ctx.Err())
}

func TestMissedDeadlineNamesTheObstacle(t *testing.T) {
	inWorld(t, func(w *world) {
		w.take(w.ctx, w.b, "job", sqllock.WithOwner("ann"))
		for l, want := range map[*sqllock.Locker]string{w.a: `held by "ann"`, w.locker(starved{w.store()}): "the pool is exhausted"} {
			ctx, cancel := context.WithTimeout(w.ctx, time.Second)
			_, err := l.Acquire(ctx, "job")
			cancel()
			w.is(err, context.DeadlineExceeded)
			if !strings.Contains(err.Error(), want) || errors.Is(err, sqllock.ErrLocked) || errors.Is(err, sqllock.ErrUnavailable) {
				w.Errorf("got %v, want the deadline alone, and the words %q", err, want)
			}
		}
	})
}

func TestReentrySaysThatItKeepsTheLease(t *testing.T) {
	inWorld(t, func(w *world) {
		log := new(logbook)
		l := w.locker(w.store(), sqllock.Reentrant(), log.option())
		outer := w.take(w.ctx, l, "job", sqllock.WithLease(time.Minute))
		w.take(outer.Context(), l, "job")
		w.take(outer.Context(), l, "job", sqllock.WithLease(time.Minute))
		w.logged(log, "WithLease", 0)
		for range 2 {
			w.take(outer.Context(), l, "job", sqllock.WithLease(time.Hour))
		}
		w.logged(log, "WithLease", 1)
	})
}

func TestEventKindsPrintAsWords(t *testing.T) {
	if got := fmt.Sprint(sqllock.EventNotAcquired, sqllock.EventLost, sqllock.EventKind(99)); got != "not acquired lost EventKind(99)" {
		t.Error(got)
	}
}

func TestSchemas(t *testing.T) {
	inWorld(t, func(w *world) {
		one, two := sqllock.WithSchema("one"), sqllock.WithSchema("two")
		l := w.locker(w.store(), one)
		w.take(w.ctx, l, "job", one)
		w.refused(w.ctx, w.locker(w.store(), one), "job", sqllock.ErrLocked)
		w.take(w.ctx, w.locker(w.store(), two), "job")
		w.refused(w.ctx, l, "other", sqllock.ErrInvalidArgument, two)
		w.refused(w.ctx, w.b, "other", sqllock.ErrInvalidArgument, two)
		w.refused(w.ctx, w.locker(w.link, one), "other", errors.ErrUnsupported)
		w.refused(w.ctx, w.locker(w.store(), sqllock.WithSchema("a\x00")), "other", sqllock.ErrInvalidArgument)
	})
}

// forgetful grants everything, and stores nothing.
type forgetful struct{}

func (forgetful) Acquire(_ context.Context, req driver.Request) (driver.Grant, error) {
	return req.Grant(1), nil
}

func (forgetful) Renew(_ context.Context, grants []driver.Grant) []error {
	return make([]error, len(grants))
}

func (forgetful) Release(context.Context, driver.Grant) error { return nil }

func TestMemoryOfAHeldLock(t *testing.T) {
	const locks, budget = 20_000, 880 // bytes, which leaves the driver the rest of 1 KB
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	inWorld(t, func(w *world) {
		l, held := w.locker(forgetful{}), make([]*sqllock.Lock, locks)
		before := heap()
		for i := range locks {
			held[i] = w.take(w.ctx, l, fmt.Sprint("order:", i), sqllock.WithLease(time.Hour))
		}
		// The runtime may keep an attempt's stopped timer, and its context, until it was due.
		time.Sleep(time.Minute)
		each := (heap() - before) / locks
		runtime.KeepAlive(held)
		w.Logf("%d bytes", each)
		if each > budget {
			w.Errorf("a held lock takes %d bytes in the Locker, and may take %d", each, budget)
		}
	})
}
