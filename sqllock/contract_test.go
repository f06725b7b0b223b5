package sqllock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// briefly makes brief grants, and answers each renewal as told.
type briefly struct {
	driver.Driver
	age    time.Duration
	answer func() error

	mu      sync.Mutex
	renewed []string
}

func (d *briefly) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	g, err := d.Driver.Acquire(ctx, req)
	if strings.HasPrefix(req.Name, "brief") {
		g.Brief, g.Age = 3*time.Second, d.age
	}
	return g, err
}

func (d *briefly) Renew(_ context.Context, grants []driver.Grant) []error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range grants {
		d.renewed = append(d.renewed, fmt.Sprint(g.Name, " at ", time.Now().UTC().Format("05.000")))
	}
	return slices.Repeat([]error{d.answer()}, len(grants))
}

func TestBriefGrantIsConfirmedOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		d := &briefly{Driver: w.store(), answer: func() error { return nil }}
		l := w.locker(d)
		w.take(w.ctx, l, "brief")
		w.take(w.ctx, l, "plain")
		for range 100 {
			lock := w.take(w.ctx, l, "brief and quick")
			time.Sleep(60 * time.Millisecond)
			w.is(lock.Release(w.ctx), nil)
		}
		time.Sleep(9 * time.Second)
		d.mu.Lock()
		defer d.mu.Unlock()
		if want := []string{"brief at 00.100", "plain at 10.000", "brief at 10.000"}; !slices.Equal(d.renewed, want) {
			w.Errorf("renewed %q, want %q", d.renewed, want)
		}
	})
}

func TestBriefGrantEndsWithItsBriefTerm(t *testing.T) {
	for _, kept := range []time.Duration{0, time.Minute} {
		inWorld(t, func(w *world) {
			start := time.Now()
			d := &briefly{Driver: w.store(), age: time.Second, answer: func() error {
				if time.Since(start) < kept {
					return driver.ErrBrief
				}
				return driver.ErrUnavailable
			}}
			lock := w.take(w.ctx, w.locker(d), "brief")
			if left, margin := lock.Left(); left != 1700*time.Millisecond || margin != 300*time.Millisecond {
				w.Errorf("%v and %v are left", left, margin)
			}
			<-lock.Context().Done()
			w.took(start, kept+1700*time.Millisecond)
			w.is(lock.Err(), sqllock.ErrExpired)
		})
	}
	inWorld(t, func(w *world) {
		w.refused(w.ctx, w.locker(&briefly{Driver: w.store(), age: 2 * time.Second}), "brief and stale", sqllock.ErrUnavailable)
	})
}

// combined is a store that combines, and lets a test see and change each answer.
type combined struct {
	full
	calls, guards atomic.Int64
	see           func(driver.Request, error) error
}

func (d *combined) answer(req driver.Request, err error) error {
	d.calls.Add(1)
	if d.see == nil {
		return err
	}
	return d.see(req, err)
}

func (d *combined) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	g, err := d.full.Acquire(ctx, req)
	return g, d.answer(req, err)
}

func (d *combined) AcquireAll(ctx context.Context, reqs []driver.Request) ([]driver.Grant, error) {
	grants, err := d.full.(driver.Combiner).AcquireAll(ctx, reqs)
	return grants, d.answer(reqs[0], err)
}

func (d *combined) AcquireAny(ctx context.Context, reqs []driver.Request) (driver.Grant, error) {
	g, err := d.full.(driver.Combiner).AcquireAny(ctx, reqs)
	return g, d.answer(reqs[0], err)
}

func (d *combined) Guard(context.Context, []driver.Grant, driver.Tx) error {
	d.guards.Add(1)
	return nil
}

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	return names
}

func TestManyNamesCostOneCall(t *testing.T) {
	inWorld(t, func(w *world) {
		d := &combined{full: w.store()}
		l := w.locker(d)
		set, err := l.AcquireAll(w.ctx, numbered(100))
		w.is(err, nil)
		w.is(set.GuardWith(w.ctx, sqllock.AsTx(nil)), nil)
		lock, err := l.AcquireAny(w.ctx, numbered(200))
		w.is(err, nil)
		if d.calls.Load() != 2 || d.guards.Load() != 1 || lock.Name() != "100" {
			w.Errorf("%d calls and %d guards gave %q", d.calls.Load(), d.guards.Load(), lock.Name())
		}

		_, err = l.AcquireAll(set.Context(), []string{"7", "a", "b"})
		w.is(err, sqllock.ErrAlreadyHeld)
		inner, err := l.AcquireAll(set.Context(), []string{"7", "a", "!"}, sqllock.Reentrant())
		w.is(err, nil)
		w.is(inner.Release(w.ctx), nil)
		_, err = w.b.AcquireAll(w.ctx, []string{"!", "7"}, sqllock.WithMaxWait(time.Minute))
		if locked := new(*sqllock.LockedError); !errors.As(err, locked) || (*locked).Name != "7" {
			w.Errorf("got %v, want 7 to be busy", err)
		}

		// A lost reply leaves nothing.
		d.see = func(driver.Request, error) error { return driver.ErrUnavailable }
		_, err = l.AcquireAll(w.ctx, []string{"!", "a"})
		w.is(err, sqllock.ErrUnavailable)
		_, err = l.AcquireAny(w.ctx, []string{"7", "b"})
		w.is(err, sqllock.ErrUnavailable)
		_, err = w.b.AcquireAll(w.ctx, []string{"!", "a", "b"}, sqllock.WithMaxWait(0))
		w.is(err, nil)
	})
}

func TestWaitTellsTheStoreWhatItIsUnder(t *testing.T) {
	inWorld(t, func(w *world) {
		var under []string
		l := w.locker(&combined{full: w.store(), see: func(req driver.Request, err error) error {
			if len(req.Under) == 0 {
				return err
			}
			for _, g := range req.Under {
				under = append(under, g.Name)
			}
			return driver.ErrDeadlock
		}})
		w.take(w.ctx, w.b, "busy")
		go func() { _, _ = l.Acquire(w.ctx, "busy") }() // it must not hide the wait below
		synctest.Wait()

		set, err := w.a.AcquireAll(w.ctx, []string{"a", "b"})
		w.is(err, nil)
		gone := w.take(set.Context(), l, "gone")
		outer := w.take(context.WithoutCancel(gone.Context()), l, "c")
		inside := w.take(outer.Context(), l, "c", sqllock.Reentrant()).Context()
		w.is(gone.Release(w.ctx), nil)
		w.refused(inside, l, "busy", sqllock.ErrLocked)
		_, err = l.AcquireAny(inside, []string{"busy", "a"}, sqllock.WithMaxWait(time.Second))
		w.is(err, sqllock.ErrLocked)
		_, err = l.Acquire(inside, "busy")
		w.is(err, sqllock.ErrDeadlock)
		if infos, _ := w.b.Holders(w.ctx, "busy"); !slices.Equal(under, []string{"a", "b", "c"}) || len(infos[0].Waiters) != 1 {
			w.Errorf("the wait was under %q, and left %+v", under, infos)
		}
	})
}

func TestStuckNameIsLoggedOnceAndShown(t *testing.T) {
	inWorld(t, func(w *world) {
		log := new(logbook)
		l := w.locker(&combined{full: w.store(), see: func(driver.Request, error) error {
			return &driver.Busy{Stuck: errors.New("end session 7")}
		}}, log.option())
		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		errs := make(chan error)
		for _, wait := range []time.Duration{time.Hour, time.Second} {
			go func() {
				_, err := l.Acquire(ctx, "job", sqllock.WithMaxWait(wait))
				errs <- err
			}()
			synctest.Wait()
			w.logged(log, "end session 7", 1)
		}
		for _, want := range []error{sqllock.ErrLocked, context.DeadlineExceeded} {
			if err := <-errs; !errors.Is(err, want) || !strings.Contains(err.Error(), "end session 7") {
				w.Errorf("got %v, want %v and the remedy", err, want)
			}
		}
		w.logged(log, "end session 7", 1)
	})
}
