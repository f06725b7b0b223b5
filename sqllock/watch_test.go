package sqllock_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// inspected counts the queries of watches, fails them while down, and always
// refuses the name "bad".
type inspected struct {
	full
	queries  atomic.Int64
	down     atomic.Bool
	refusing atomic.Bool // every name is bad
}

var errBadName = errors.New("the store cannot read this name")

func (d *inspected) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	d.queries.Add(1)
	switch {
	case d.down.Load():
		return nil, driver.ErrUnavailable
	case d.refusing.Load(), slices.Contains(names, "bad"):
		return nil, errBadName
	}
	return d.full.Holders(ctx, names)
}

// watch returns a function that checks the next thing that a watch yields.
func (w *world) watch(l *sqllock.Locker, name string) func(want error, owners ...string) {
	next, stop := iter.Pull2(l.Watch(w.ctx, name))
	w.Cleanup(stop)
	return func(want error, owners ...string) {
		w.Helper()
		infos, err, ok := next()
		w.is(err, want)
		if !ok || !slices.EqualFunc(infos, owners, func(i sqllock.Info, owner string) bool { return i.Owner == owner }) {
			w.Fatalf("got %+v, %v; want %q", infos, ok, owners)
		}
	}
}

func TestWatchesShareOneQuery(t *testing.T) {
	inWorld(t, func(w *world) {
		d := &inspected{full: w.store()}
		lockers := []*sqllock.Locker{w.locker(d), w.locker(d)}
		ctx, cancel := context.WithCancel(w.ctx)
		var wg sync.WaitGroup
		var yields atomic.Int64
		for i := range 200 {
			wg.Go(func() {
				for range lockers[i%2].Watch(ctx, fmt.Sprint(i%50)) {
					yields.Add(1)
				}
			})
		}
		time.Sleep(time.Second + time.Millisecond)
		if d.queries.Load() != 41 || yields.Load() != 200 {
			w.Errorf("a quiet second took %d queries and %d yields", d.queries.Load(), yields.Load())
		}
		cancel()
		wg.Wait()
		time.Sleep(time.Hour)
		if d.queries.Load() != 41 {
			w.Error("the queries outlived the watches")
		}
	})
}

func TestWatchSkipsToTheLatest(t *testing.T) {
	inWorld(t, func(w *world) {
		sees := w.watch(w.b, "leader")
		sees(nil)
		for _, owner := range []string{"ann", "bob"} {
			lock := w.take(w.ctx, w.a, "leader", sqllock.WithOwner(owner))
			time.Sleep(time.Second)
			w.is(lock.Release(w.ctx), nil)
		}
		w.take(w.ctx, w.a, "leader", sqllock.WithOwner("cy"))
		time.Sleep(time.Second)
		sees(nil, "cy")

		// Renewals are no change, and a revocation and an expiry are.
		start := time.Now()
		time.AfterFunc(time.Minute, func() { _ = w.b.Revoke(w.ctx, "leader") })
		sees(nil, "cy")
		if time.Since(start) < time.Minute {
			w.Error("the watch yielded without a change")
		}
		sees(nil)
		w.is(w.b.Close(w.ctx), nil) // from inside the loop
		sees(sqllock.ErrClosed)
	})
}

func TestWatchOutlastsOutages(t *testing.T) {
	inWorld(t, func(w *world) {
		d := &inspected{full: w.store()}
		l := w.locker(d)
		sees := w.watch(l, "leader")
		d.down.Store(true)
		sees(sqllock.ErrUnavailable)
		d.down.Store(false)
		sees(nil)

		d.down.Store(true)
		w.take(w.ctx, w.b, "leader", sqllock.WithOwner("ann"))
		time.AfterFunc(29*time.Second, func() { d.down.Store(false) })
		sees(nil, "ann")

		d.down.Store(true)
		time.AfterFunc(time.Hour, func() { d.down.Store(false) })
		sees(sqllock.ErrUnavailable)
		sees(nil, "ann")

		w.watch(l, "bad")(errBadName)
		w.is(w.b.ForceRelease(w.ctx, "leader"), nil)
		sees(nil)
		w.watch(l, "")(sqllock.ErrInvalidName)
		w.watch(w.a, "leader")(errors.ErrUnsupported)
	})
}

func TestAcquireAnyOfManyNames(t *testing.T) {
	inWorld(t, func(w *world) {
		var names []string
		var locks []*sqllock.Lock
		for i := range 40 {
			names = append(names, fmt.Sprint(i))
			locks = append(locks, w.take(w.ctx, w.b, names[i]))
		}
		l, start := w.locker(w.store(), sqllock.WithMinHold(time.Hour)), time.Now()
		_, err := l.AcquireAny(w.ctx, names, sqllock.WithMaxWait(time.Second))
		w.is(err, sqllock.ErrLocked)
		w.took(start, time.Second)
		_, err = w.b.AcquireAny(locks[0].Context(), []string{"0", "0"})
		w.is(err, sqllock.ErrAlreadyHeld)
		_, err = l.AcquireAny(w.ctx, nil)
		w.is(err, sqllock.ErrInvalidArgument)

		// Whether or not it is queued for the name that comes free.
		for _, lock := range locks[:20] {
			time.AfterFunc(time.Second, func() { _ = lock.Release(w.ctx) })
			got, err := l.AcquireAny(w.ctx, names)
			w.is(err, nil)
			if got.Name() != lock.Name() {
				w.Fatalf("got %q, want %q", got.Name(), lock.Name())
			}
		}

		// When many come free at once, it keeps one.
		for _, lock := range locks[20:] {
			time.AfterFunc(time.Second, func() { _ = lock.Release(w.ctx) })
		}
		_, err = l.AcquireAny(w.ctx, names[20:])
		w.is(err, nil)
		synctest.Wait()
		if infos, _ := w.b.List(w.ctx, ""); len(infos) != 21 {
			w.Errorf("%d names are held, want 21", len(infos))
		}
	})
}

func TestWatchOutlastsAnyFailureOfAStoreThatHasAnswered(t *testing.T) {
	inWorld(t, func(w *world) {
		d, log := &inspected{full: w.store()}, new(logbook)
		l := w.locker(d, log.option())
		sees := w.watch(l, "leader")
		sees(nil)
		w.watch(l, "other")(nil)
		d.refusing.Store(true)
		before := d.queries.Load()
		sees(sqllock.ErrUnavailable)
		if queries := d.queries.Load() - before; queries > 30*8 {
			w.Errorf("the outage took %d queries", queries)
		}
		w.take(w.ctx, w.b, "leader", sqllock.WithOwner("ann"))
		d.refusing.Store(false)
		sees(nil, "ann")
		w.logged(log, "name=leader", 1)
	})
}

func TestWantedEndsWithTheLock(t *testing.T) {
	inWorld(t, func(w *world) {
		w.is(w.take(w.ctx, w.b, "fixed", sqllock.WithoutRenewal()).Wanted(w.ctx), sqllock.ErrExpired)
		w.is(w.take(w.ctx, w.locker(&inspected{full: w.store()}), "no queue").Wanted(w.ctx), errors.ErrUnsupported)
	})
}
