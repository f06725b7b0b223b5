package sqllock_test

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/memlock"
)

// pauseOnce stops the caller for longer than its lease, just after its first grant.
func (w *world) pauseOnce(l *sqllock.Locker) sqllock.Option {
	paused := false
	return sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventAcquired && !paused {
			paused = true
			sqllock.Suspend(l, time.Minute)
		}
	})
}

func TestNoCallbackStartsAfterItsLease(t *testing.T) {
	inWorld(t, func(w *world) {
		calls := 0
		count := func(ctx context.Context, lock *sqllock.Lock) error {
			calls++
			return errors.Join(ctx.Err(), lock.Err())
		}
		w.is(w.b.Do(w.ctx, "do", count, w.pauseOnce(w.b)), sqllock.ErrLost)
		if calls != 0 {
			w.Error("Do ran its callback")
		}
		w.is(w.b.Lead(w.ctx, "lead", count, w.pauseOnce(w.b)), nil)
		if calls != 1 {
			w.Errorf("Lead ran its callback %d times", calls)
		}
	})
}

// slowReader lets something happen between the reading of a tick and its use.
type slowReader struct {
	full
	meanwhile func()
}

func (d slowReader) LastTick(ctx context.Context, g driver.Grant) (tick, now time.Time, err error) {
	defer d.meanwhile()
	return d.full.LastTick(ctx, g)
}

func TestPausedOnceDoesNotRunTheTickAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		tick, runs := time.Now(), 0
		job := func(context.Context, *sqllock.Lock) error { runs++; return nil }
		paused := w.locker(slowReader{w.store(), func() {
			_, err := w.b.Once(w.ctx, "job", tick, job)
			w.is(err, nil)
		}})
		ran, err := paused.Once(w.ctx, "job", tick, job, sqllock.WithoutRenewal())
		w.is(err, sqllock.ErrLost)
		if ran || runs != 1 {
			w.Errorf("ran is %v, and the tick ran %d times", ran, runs)
		}
	})
}

func TestInTxDoesNotStartWithoutItsLock(t *testing.T) {
	ctx := t.Context()
	db, remove := openShop(ctx)
	defer remove()
	l := sqllock.New(sqllock.Table(db), quiet)
	defer func() { check(l.Close(ctx)) }()
	set, err := l.AcquireAll(ctx, []string{"a", "b"})
	check(err)
	never := func(context.Context, *sql.Tx) error { t.Error("the function ran"); return nil }

	w := &world{T: t}
	for _, notTx := range []sqllock.Querier{db, nil, (*sql.Tx)(nil), struct{ *sql.Tx }{}} {
		w.is(set.GuardWith(ctx, sqllock.AsTx(notTx)), sqllock.ErrInvalidArgument)
	}
	check(set.Locks()[1].Release(ctx))
	w.is(set.InTx(ctx, db, nil, never), sqllock.ErrLost)
	sqllock.Suspend(l, time.Minute)
	w.is(set.Locks()[0].InTx(ctx, db, nil, never), sqllock.ErrLost)

	unguarded := w.take(ctx, sqllock.New(memlock.New()), "a")
	w.is(unguarded.InTx(ctx, db, nil, never), errors.ErrUnsupported)
	check(unguarded.Release(ctx))
}

func TestWakingFromSuspend(t *testing.T) {
	inWorld(t, func(w *world) {
		asked, idle := w.take(w.ctx, w.a, "asked"), w.take(w.ctx, w.a, "idle")
		spared := w.take(w.ctx, w.a, "spared", sqllock.WithLease(100*time.Second))
		start := time.Now()
		sqllock.Suspend(w.a, 80*time.Second)
		w.is(asked.Err(), sqllock.ErrLost)
		<-idle.Context().Done()
		w.took(start, time.Second)
		// Its renewal would have come after its deadline.
		time.Sleep(time.Hour)
		w.is(spared.Err(), nil)
	})
}

// On the real clocks, of which a suspend stops one.
func TestSuspendIsSeenOnTheWallClock(t *testing.T) {
	w := &world{T: t}
	l := w.locker(memlock.New(), sqllock.WithLease(time.Hour))
	renewed, fixed := w.take(t.Context(), l, "renewed"), w.take(t.Context(), l, "fixed", sqllock.WithoutRenewal())
	sqllock.Suspend(l, time.Hour)
	w.is(renewed.Err(), sqllock.ErrLost)
	<-fixed.Context().Done()
}

func TestLeadGoesOnWhenALossCannotBeConfirmed(t *testing.T) {
	inWorld(t, func(w *world) {
		terms := 0
		w.is(w.a.Lead(w.ctx, "leader", func(context.Context, *sqllock.Lock) error {
			terms++
			if terms > 1 {
				return nil
			}
			w.link.down.Store(true)
			time.AfterFunc(time.Minute, func() { w.link.down.Store(false) })
			return sqllock.ErrLost // as from a guard
		}), nil)
	})
}

// earlyGrants says that each grant was made some time before it was asked for.
type earlyGrants struct {
	driver.Driver
	age time.Duration
}

func (d earlyGrants) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	g, err := d.Driver.Acquire(ctx, req)
	g.Age = d.age
	return g, err
}

func TestLeaseCountsFromAnEarlyGrant(t *testing.T) {
	inWorld(t, func(w *world) {
		start := time.Now()
		<-w.take(w.ctx, w.locker(earlyGrants{w.store(), 4 * time.Second}), "job", sqllock.WithoutRenewal()).Context().Done()
		w.took(start, 23*time.Second)
		w.refused(w.ctx, w.locker(earlyGrants{w.store(), 20 * time.Second}), "stale", sqllock.ErrUnavailable)
	})
}

// The store's lease has not moved, so only the Locker can cut the margin short.
func TestClockStepLeavesTheHolderItsMargin(t *testing.T) {
	for _, revoked := range []bool{false, true} {
		inWorld(t, func(w *world) {
			lock := w.take(w.ctx, w.a, "job", sqllock.WithLease(100*time.Second))
			if revoked { // a holder that was told early may be counting on the rest of its lease
				w.is(w.b.Revoke(w.ctx, "job"), nil)
				time.Sleep(50 * time.Second)
				w.is(lock.Err(), sqllock.ErrLost)
			}
			sqllock.Suspend(w.a, time.Hour)
			w.is(lock.Err(), sqllock.ErrLost)
			// By this "sqllock run" kills its command.
			if left, margin := lock.Left(); left+margin > 0 {
				w.Errorf("a command would be given %v", left)
			}
			time.Sleep(10*time.Second - time.Millisecond)
			w.refused(w.ctx, w.b, "job", sqllock.ErrLocked)
			time.Sleep(2 * time.Second)
			w.take(w.ctx, w.b, "job")
		})
	}
}

func TestShortExtensionGivesNothingBackEarly(t *testing.T) {
	inWorld(t, func(w *world) {
		lock := w.take(w.ctx, w.b, "job", sqllock.WithLease(100*time.Second), sqllock.WithoutRenewal())
		time.Sleep(89500 * time.Millisecond)
		w.is(lock.Extend(w.ctx, time.Second), nil)
		<-lock.Context().Done()
		time.Sleep(9 * time.Second)
		w.refused(w.ctx, w.a, "job", sqllock.ErrLocked)
		time.Sleep(2 * time.Second)
		w.take(w.ctx, w.a, "job")
	})
}

// extendingLink is a link over which a fixed lease can be extended.
type extendingLink struct{ *link }

func (k extendingLink) Extend(ctx context.Context, g driver.Grant, d time.Duration) error {
	if err := k.send(ctx); err != nil {
		return err
	}
	return k.store.(driver.Keeper).Extend(ctx, g, d)
}

func (k extendingLink) Keep(ctx context.Context, g driver.Grant, d time.Duration) error {
	return k.store.(driver.Keeper).Keep(ctx, g, d)
}

func TestExtendOutlivesTheLossOfAnotherLock(t *testing.T) {
	for _, silent := range []bool{false, true} {
		inWorld(t, func(w *world) {
			lock := w.take(w.ctx, w.locker(extendingLink{w.link}), "job", sqllock.WithoutRenewal())
			other := w.take(w.ctx, w.b, "other", sqllock.WithLease(time.Second), sqllock.WithoutRenewal())
			w.link.down.Store(true)
			w.link.silent.Store(silent)
			w.is(lock.Extend(other.Context(), time.Minute), context.Canceled)
			w.link.down.Store(false)
			w.link.silent.Store(false)
			w.is(lock.Err(), nil)
			w.is(lock.Extend(w.ctx, time.Minute), nil)
		})
	}
}

func TestLossThatOnlyTheReleaseFindsIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		for reason, takeAway := range map[error]func(context.Context, string, ...sqllock.Option) error{
			sqllock.ErrRevoked: w.b.Revoke, sqllock.ErrForcedOut: w.b.ForceRelease,
		} {
			fn := func(_ context.Context, lock *sqllock.Lock) error { return takeAway(w.ctx, lock.Name()) }
			w.is(w.b.Do(w.ctx, "job", fn), reason)
			w.is(w.b.Lead(w.ctx, "job", fn), reason)
			w.is(w.b.Balance(w.ctx, "group", []string{"job"}, fn), reason)
			_, err := w.b.Once(w.ctx, reason.Error(), time.Now(), fn)
			w.is(err, reason)
			w.is(w.b.Do(w.ctx, "job", func(ctx context.Context, lock *sqllock.Lock) error {
				w.is(fn(ctx, lock), nil)
				_ = lock.Release(ctx) // Do must say so all the same
				return nil
			}), reason)
			set, err := w.b.AcquireAll(w.ctx, []string{"a", "b"})
			w.is(err, nil)
			w.is(fn(w.ctx, set.Locks()[1]), nil)
			w.is(set.Release(w.ctx), reason)
		}
		w.is(w.b.Do(w.ctx, "job", func(ctx context.Context, lock *sqllock.Lock) error { return lock.Release(ctx) }), nil)
	})
}

func TestMaxHold(t *testing.T) {
	for limit, margin := range map[time.Duration]time.Duration{900 * time.Millisecond: 100 * time.Millisecond, time.Hour: 3 * time.Second} {
		inWorld(t, func(w *world) {
			log, start := new(logbook), time.Now()
			lock := w.take(w.ctx, w.a, "job", sqllock.WithMaxHold(limit), log.option())
			<-lock.Context().Done()
			w.took(start, limit)
			w.is(context.Cause(lock.Context()), sqllock.ErrExpired)
			w.freeAfter("job", start, limit+margin)
			w.logged(log, "WithMaxHold", 1)
			w.is(lock.Release(w.ctx), sqllock.ErrExpired)
		})
	}
	inWorld(t, func(w *world) {
		limit := sqllock.WithMaxHold(time.Minute)
		w.is(w.take(w.ctx, w.b, "fixed", limit, sqllock.WithoutRenewal()).Extend(w.ctx, time.Hour), sqllock.ErrInvalidArgument)
		w.refused(w.ctx, w.b, "job", sqllock.ErrInvalidArgument, limit, sqllock.WithMinHold(time.Hour))
		w.refused(w.ctx, w.b, "job", sqllock.ErrInvalidArgument, sqllock.WithMaxHold(0))
		w.is(w.take(w.ctx, w.b, "for ever", sqllock.WithMaxHold(math.MaxInt64)).Err(), nil)
	})
}

func TestForgottenLockIsLogged(t *testing.T) {
	w, log := &world{T: t, ctx: t.Context()}, new(logbook)
	l := w.locker(memlock.New(), log.option())
	kept := w.take(w.ctx, l, "kept")
	w.is(w.take(w.ctx, l, "released").Release(w.ctx), nil)
	_, err := w.take(w.ctx, l, "detached").Detach(w.ctx, time.Hour)
	w.is(err, nil)
	inside := w.take(w.ctx, l, "forgotten").Context()
	for start := time.Now(); log.String() == "" && time.Since(start) < time.Minute; {
		runtime.GC()
	}
	runtime.GC()
	w.logged(log, "name=forgotten", 1)
	w.logged(log, "garbage", 1)
	w.is(errors.Join(inside.Err(), kept.Release(w.ctx)), nil)
}
