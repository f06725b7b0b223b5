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

func (w *world) detach(lock *sqllock.Lock, keep time.Duration) string {
	w.Helper()
	handle, err := lock.Detach(w.ctx, keep)
	w.is(err, nil)
	return handle
}

// freeAfter waits for name, which must become free d after start.
func (w *world) freeAfter(name string, start time.Time, d time.Duration) {
	w.Helper()
	lock, err := w.b.Acquire(w.ctx, name)
	w.is(err, nil)
	if got := time.Since(start); got < d || got > d+10*time.Millisecond {
		w.Errorf("%q was free after %v, want %v", name, got, d)
	}
	w.is(lock.Release(w.ctx), nil)
}

func TestBadHandlesChangeNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		handle := w.detach(w.take(w.ctx, w.b, "job"), time.Hour)
		bad := []string{"", "job", handle + "A", strings.Replace(handle, "1.", "2.", 1), strings.Repeat(handle, 1000)}
		for i := range handle {
			bad = append(bad, handle[:i], handle[:i]+string(handle[i]^1)+handle[i+1:])
		}
		for _, h := range bad {
			_, err := w.b.Resume(w.ctx, h)
			w.is(err, sqllock.ErrInvalidArgument)
			if strings.Contains(err.Error(), handle[10:30]) {
				w.Fatalf("%q shows the handle", err)
			}
		}
		_, err := w.locker(memlock.New()).Resume(w.ctx, handle)
		w.is(err, sqllock.ErrLost)
		_, err = w.locker(w.store(), sqllock.WithSchema("other")).Resume(w.ctx, handle)
		w.is(err, sqllock.ErrLost)
		_, err = w.a.Resume(w.ctx, handle)
		w.is(err, errors.ErrUnsupported)
		_, err = w.b.Resume(w.ctx, " "+handle+"\r\n")
		w.is(err, nil)
	})
}

// A worker must be able to resume what an earlier version detached.
func TestHandleFormatIsKept(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.store().Acquire(w.ctx, driver.Request{Name: "job", ID: "abc", Lease: time.Hour})
		w.is(err, nil)
		_, err = w.b.Resume(w.ctx, "sqllock1.eyJuIjoiam9iIiwiaSI6IllXSmoiLCJ0Ijoxfdxtgcg")
		w.is(err, nil)
	})
}

func TestRefusedDetachKeepsTheLock(t *testing.T) {
	inWorld(t, func(w *world) {
		lock := w.take(w.ctx, w.b, "job")
		cancelled, cancel := context.WithCancel(w.ctx)
		cancel()
		refuse := func(ctx context.Context, keep time.Duration, want error) {
			w.Helper()
			_, err := lock.Detach(ctx, keep)
			w.is(err, want)
		}
		refuse(w.ctx, 0, sqllock.ErrInvalidArgument)
		refuse(w.ctx, 25*time.Hour, sqllock.ErrInvalidArgument)
		inner := w.take(lock.Context(), w.b, "job", sqllock.Reentrant())
		refuse(w.ctx, time.Hour, sqllock.ErrInvalidArgument)
		w.is(inner.Release(w.ctx), nil)
		refuse(cancelled, time.Hour, nil)
		refuse(w.ctx, time.Hour, sqllock.ErrReleased)
	})
}

func TestDetachInsideDo(t *testing.T) {
	inWorld(t, func(w *world) {
		start := time.Now()
		w.is(w.b.Do(w.ctx, "job", func(ctx context.Context, lock *sqllock.Lock) error {
			_, err := lock.Detach(ctx, time.Hour)
			return err
		}), nil)
		w.freeAfter("job", start, time.Hour)
	})
}

// unreliable loses the replies to so many calls of Detach and Resume, and is slow
// to pass renewals on.
type unreliable struct {
	full
	losses int
}

func (d *unreliable) reply(ctx context.Context, err error) error {
	if d.losses == 0 {
		return err
	}
	d.losses--
	<-ctx.Done()
	return ctx.Err()
}

func (d *unreliable) Detach(ctx context.Context, g driver.Grant, keep time.Duration) error {
	return d.reply(ctx, d.full.Detach(ctx, g, keep))
}

func (d *unreliable) Resume(ctx context.Context, from driver.Grant, req driver.Request) (driver.Grant, error) {
	g, err := d.full.Resume(ctx, from, req)
	return g, d.reply(ctx, err)
}

func (d *unreliable) Renew(ctx context.Context, grants []driver.Grant) []error {
	time.Sleep(time.Second)
	return d.full.Renew(ctx, grants)
}

func TestLostRepliesOfAHandOver(t *testing.T) {
	inWorld(t, func(w *world) {
		d := &unreliable{full: w.store(), losses: 1}
		l := w.locker(d)
		handle := w.detach(w.take(w.ctx, l, "job"), time.Hour)
		d.losses = 1
		lock, err := l.Resume(w.ctx, handle, sqllock.WithLease(5*time.Second), sqllock.WithMaxWait(0))
		w.is(err, nil)
		handle = w.detach(lock, time.Hour)

		// A call that must give up leaves the name free, not taken by nobody.
		d.losses = 100
		_, err = l.Resume(w.ctx, handle)
		w.is(err, sqllock.ErrUnavailable)
		w.is(w.take(w.ctx, w.b, "job").Release(w.ctx), nil)
		_, err = w.take(w.ctx, l, "job").Detach(w.ctx, time.Hour)
		w.is(err, sqllock.ErrUnavailable)
		synctest.Wait()
		w.take(w.ctx, w.b, "job")
	})
}

func TestRenewalUnderWayDoesNotProlongADetachedLock(t *testing.T) {
	inWorld(t, func(w *world) {
		lock := w.take(w.ctx, w.locker(&unreliable{full: w.store()}), "job")
		time.Sleep(10500 * time.Millisecond)
		w.detach(lock, 2*time.Second)
		w.freeAfter("job", time.Now(), 2*time.Second)
	})
}

// session is a store whose grants are always renewed, as those of Rows are.
type session struct{ driver.Driver }

func (d session) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	req.Fixed = false
	return d.Driver.Acquire(ctx, req)
}

func TestExtend(t *testing.T) {
	inWorld(t, func(w *world) {
		fixed := sqllock.WithoutRenewal()
		for i, l := range []*sqllock.Locker{w.b, w.locker(session{w.link})} {
			lock := w.take(w.ctx, l, fmt.Sprint(i), fixed)
			time.Sleep(20 * time.Second)
			start := time.Now()
			w.is(lock.Extend(w.ctx, 90*time.Second), nil)
			w.is(lock.Extend(w.ctx, time.Second), nil)
			<-lock.Context().Done()
			w.took(start, 90*time.Second)
			w.is(lock.Extend(w.ctx, time.Hour), sqllock.ErrLost)
			w.freeAfter(lock.Name(), start, 100*time.Second)
		}
		w.is(w.take(w.ctx, w.b, "renewed").Extend(w.ctx, time.Hour), sqllock.ErrInvalidArgument)
		w.is(w.take(w.ctx, w.b, "zero", fixed).Extend(w.ctx, 0), sqllock.ErrInvalidArgument)
		w.is(w.take(w.ctx, w.a, "outside", fixed).Extend(w.ctx, time.Hour), errors.ErrUnsupported)

		// An extension does not spare a session its heartbeats.
		lock, start := w.take(w.ctx, w.locker(session{w.link}), "cut off", fixed), time.Now()
		w.is(lock.Extend(w.ctx, time.Hour), nil)
		w.link.down.Store(true)
		<-lock.Context().Done()
		w.took(start, 27*time.Second)
	})
}

func TestMinHold(t *testing.T) {
	inWorld(t, func(w *world) {
		l := w.locker(w.store(), sqllock.WithMinHold(time.Minute))
		for job, want := range map[time.Duration]time.Duration{0: time.Minute, 45 * time.Second: time.Minute, time.Hour: time.Hour} {
			start := time.Now()
			w.is(l.Do(w.ctx, "job", func(context.Context, *sqllock.Lock) error { time.Sleep(job); return nil }), nil)
			w.took(start, job)
			w.freeAfter("job", start, want)
		}

		// What was taken on the way to a failure is not kept.
		w.take(w.ctx, w.b, "z")
		_, err := l.AcquireAll(w.ctx, []string{"a", "z"}, sqllock.WithMaxWait(0))
		w.is(err, sqllock.ErrLocked)
		w.take(w.ctx, w.b, "a")
		w.refused(w.ctx, w.a, "job", errors.ErrUnsupported, sqllock.WithMinHold(time.Second))
		w.refused(w.ctx, w.b, "job", sqllock.ErrInvalidArgument, sqllock.WithMinHold(-time.Second))
	})
}
