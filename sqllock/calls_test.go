package sqllock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/memlock"
)

func TestBadOptions(t *testing.T) {
	inWorld(t, func(w *world) {
		for want, opts := range map[string][]sqllock.Option{
			"99ms":               {sqllock.WithLease(99 * time.Millisecond)},
			"25h":                {sqllock.WithLease(25 * time.Hour)},
			"limit is 0":         {sqllock.WithLimit(0)},
			"limit is 1001":      {sqllock.WithLimit(1001)},
			"exclude each other": {sqllock.Shared(), sqllock.WithLimit(2)},
			"WithMaxWait":        {sqllock.WithMaxWait(time.Second)},
			"WithAdvisory":       {sqllock.WithAdvisory()},
			"256 bytes":          {sqllock.WithOwner(strings.Repeat("x", 256))},
			"logger is nil":      {sqllock.WithLogger(nil)},
		} {
			if _, err := w.a.TryAcquire(w.ctx, "job", opts...); !errors.Is(err, sqllock.ErrInvalidArgument) || !strings.Contains(err.Error(), want) {
				w.Errorf("got %v, want a refusal with %q", err, want)
			}
		}
		w.refused(w.ctx, sqllock.New(nil), "job", sqllock.ErrInvalidArgument)
		w.refused(w.ctx, sqllock.New(memlock.New(), sqllock.WithLease(0)), "job", sqllock.ErrInvalidArgument)
		w.is(w.a.Do(w.ctx, "job", nil), sqllock.ErrInvalidArgument)

		names := make([]string, 1001)
		for i := range names {
			names[i] = fmt.Sprint(i)
		}
		_, err := w.a.AcquireAll(w.ctx, names)
		w.is(err, sqllock.ErrInvalidArgument)
		if calls := w.link.acquires.Load(); calls != 0 {
			w.Errorf("bad input reached the store %d times", calls)
		}
		_, err = w.a.AcquireAll(w.ctx, names[1:])
		w.is(err, nil)
	})
}

func TestReentry(t *testing.T) {
	inWorld(t, func(w *world) {
		again := sqllock.Reentrant()
		reader := w.take(w.ctx, w.a, "shared", sqllock.Shared())
		w.refused(reader.Context(), w.a, "shared", sqllock.ErrAlreadyHeld, again)
		permit := w.take(w.ctx, w.a, "permit", sqllock.WithLimit(2))
		w.refused(permit.Context(), w.a, "permit", sqllock.ErrAlreadyHeld, again, sqllock.WithLimit(2))

		outer := w.take(w.ctx, w.b, "job")
		_, err := w.b.Once(outer.Context(), "job", time.Now(), func(context.Context, *sqllock.Lock) error { return nil }, again)
		w.is(err, sqllock.ErrAlreadyHeld)
		w.refused(outer.Context(), w.a, "job", sqllock.ErrLocked, again) // another Locker
		w.refused(w.ctx, w.b, "job", sqllock.ErrLocked, again)           // another context

		inside := context.WithoutCancel(outer.Context())
		w.is(outer.Release(w.ctx), nil)
		second := w.take(inside, w.b, "job", again, sqllock.WithoutRenewal())
		if second.Token() <= outer.Token() {
			w.Error("a released lock was entered")
		}
		<-second.Context().Done()
		w.refused(context.WithoutCancel(second.Context()), w.b, "job", sqllock.ErrLost, again)
	})
}

func TestDoReportsOnlyALossDuringTheCallback(t *testing.T) {
	inWorld(t, func(w *world) {
		failure := errors.New("failure")
		err := w.a.Do(w.ctx, "job", func(ctx context.Context, _ *sqllock.Lock) error {
			w.is(w.b.Revoke(ctx, "job"), nil)
			<-ctx.Done()
			w.refused(w.ctx, w.b, "job", sqllock.ErrLocked)
			return failure
		})
		w.is(err, failure)
		w.is(err, sqllock.ErrLost)

		w.is(w.a.Do(w.ctx, "job", func(context.Context, *sqllock.Lock) error {
			w.link.down.Store(true)
			return nil
		}), nil)
	})
}

func TestLeadOutlastsAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		ctx, cancel := context.WithCancel(w.ctx)
		defer cancel()
		terms := 0
		err := w.a.Lead(ctx, "leader", func(ctx context.Context, _ *sqllock.Lock) error {
			if terms++; terms == 1 {
				w.link.down.Store(true)
				time.AfterFunc(time.Hour, func() { w.link.down.Store(false) })
			} else {
				cancel()
			}
			<-ctx.Done()
			return ctx.Err()
		})
		w.is(err, context.Canceled)
		if terms != 2 {
			w.Errorf("led %d times", terms)
		}
	})
}

func TestSetEndsWithAnyOfItsLocks(t *testing.T) {
	inWorld(t, func(w *world) {
		set, err := w.a.AcquireAll(w.ctx, []string{"b", "a"})
		w.is(err, nil)
		w.refused(set.Context(), w.a, "b", sqllock.ErrAlreadyHeld)
		w.is(w.b.Revoke(w.ctx, "b"), nil)
		<-set.Context().Done()
		w.is(context.Cause(set.Context()), sqllock.ErrLost)
		w.is(set.Release(w.ctx), sqllock.ErrLost)
		w.take(w.ctx, w.b, "a")
	})
}

func TestCloseEndsWaitsAndHolds(t *testing.T) {
	inWorld(t, func(w *world) {
		held := w.take(w.ctx, w.a, "mine")
		w.take(w.ctx, w.b, "theirs")
		waited := make(chan error)
		go func() {
			_, err := w.a.Acquire(w.ctx, "theirs")
			waited <- err
		}()
		synctest.Wait()
		w.is(w.a.Close(w.ctx), nil)
		w.is(<-waited, sqllock.ErrClosed)
		w.is(held.Err(), sqllock.ErrReleased)
		w.refused(w.ctx, w.a, "other", sqllock.ErrClosed)
		if infos, _ := w.b.List(w.ctx, ""); len(infos) != 1 || len(infos[0].Waiters) != 0 {
			w.Errorf("Close left %+v", infos)
		}
	})
}

func TestOwnNameThroughAnotherLocker(t *testing.T) {
	inWorld(t, func(w *world) {
		inside, other := w.take(w.ctx, w.b, "job").Context(), w.locker(w.store())
		w.refused(inside, other, "job", sqllock.ErrAlreadyHeld)
		w.refused(inside, other, "job", sqllock.ErrAlreadyHeld, sqllock.Reentrant())
		_, err := other.AcquireAll(inside, []string{"a", "job"})
		w.is(err, sqllock.ErrAlreadyHeld)
		w.take(inside, w.locker(w.store(), sqllock.WithSchema("other")), "job")
	})
}

func TestLeadOutlastsAnyFailureOfAStoreThatHasAnswered(t *testing.T) {
	inWorld(t, func(w *world) {
		from, log := time.Now(), new(logbook)
		l := w.locker(&combined{full: w.store(), see: func(_ driver.Request, err error) error {
			if since := time.Since(from); since >= 0 && since < time.Hour {
				return driver.ErrNotMigrated
			}
			return err
		}}, log.option())
		done := func(context.Context, *sqllock.Lock) error { return nil }
		w.is(l.Lead(w.ctx, "leader", done), sqllock.ErrNotMigrated)

		from = time.Now().Add(time.Second)
		w.take(w.ctx, w.b, "leader", sqllock.WithoutRenewal())
		w.is(l.Lead(w.ctx, "leader", done), nil)
		if !strings.Contains(log.String(), "migrations.Up") {
			w.Errorf("the log has %q", log)
		}
	})
}

// slowToRelease takes a second over each release.
type slowToRelease struct{ driver.Driver }

func (d slowToRelease) Release(ctx context.Context, g driver.Grant) error {
	time.Sleep(time.Second)
	return errors.Join(ctx.Err(), d.Driver.Release(ctx, g))
}

func TestCloseLetsGoWithAnEndedContext(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.locker(slowToRelease{w.store()})
		ctx, cancel := context.WithCancel(w.ctx)
		w.take(ctx, l, "held")
		go func() {
			_ = l.Lead(ctx, "led", func(ctx context.Context, _ *sqllock.Lock) error {
				<-ctx.Done()
				time.Sleep(time.Second)
				return nil
			})
		}()
		synctest.Wait()
		cancel()
		w.is(l.Close(ctx), nil)
		w.take(w.ctx, w.b, "held")
		w.take(w.ctx, w.b, "led")

		// A callback that closes its own Locker does not wait for itself.
		start := time.Now()
		w.is(w.a.Do(w.ctx, "job", func(ctx context.Context, _ *sqllock.Lock) error { return w.a.Close(ctx) }), context.Canceled)
		w.took(start, 0)
	})
}
