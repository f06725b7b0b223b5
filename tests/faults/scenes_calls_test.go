package faults_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// callScenes are about the calls that are built on a lock.
var callScenes = []scene{
	{"paused caller", networked, pausedCaller},
	{"deposed leader", leased, deposedLeader},
	{"broken set", leased, brokenSet},
	{"stale set", isTable, staleSet},
	{"crossed sets", always, crossedSets},
	{"open LockTx", func(b *backend) bool { return inTx(b) && networked(b) }, openLockTx},
	{"late LockTx", remoteTable, lateLockTx},
	{"unnoticed loss", isTable, unnoticedLoss},
	{"cycle", isTable, cycle},
}

// A caller is held up between its grant and its callback, until another has the name.
func pausedCaller(s *stage) {
	a, b, called := s.actor(), s.actor(), false
	pause := sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventAcquired {
			a.proxies.blackHole(true)
			defer a.proxies.blackHole(false)
			b.attempt(history.Exclusive, s.soon())
		}
	})
	err := a.Locker.Do(s.ctx, s.name, func(context.Context, *sqllock.Lock) error {
		called = true
		return nil
	}, pause)
	s.expect(s.Count(history.Granted) == 1, history.GoesOn, "nobody took %q over from a holder that was cut off: %v", s.name, err)
	s.expect(!called, history.NeedsLock, "a callback started while another held %q", s.name)
}

// A leader is forced out, and must campaign again.
func deposedLeader(s *stage) {
	a, b := s.actor(), s.actor()
	call, terms := a.Call(history.Exclusive), 0
	err := a.Locker.Lead(s.ctx, s.name, func(ctx context.Context, lock *sqllock.Lock) error {
		call.Got(lock)
		terms++
		if terms == 1 {
			b.force(s.name)
			s.expect(within(2*lock.Lease(), ctx.Done()), history.ContextEnds, "a leader that was forced out goes on")
		}
		return nil
	})
	s.expect(err == nil && terms > 1, history.GoesOn, "Lead returned %v after %d terms", err, terms)
}

// The last name of a set passes on.
func brokenSet(s *stage) {
	a, b := s.actor(), s.actor()
	set, err := a.Locker.AcquireAll(s.ctx, []string{s.other, s.name})
	s.ok(err)
	b.force(s.other)
	s.expect(within(2*set.Locks()[0].Lease(), set.Context().Done()), history.ContextEnds, "a set goes on without one of its locks")
}

// The last name of a set passes on, and its holder does not know.
func staleSet(s *stage) {
	a, b := s.actor(), s.actor()
	for _, guard := range []func(*sqllock.Set) error{
		func(set *sqllock.Set) error {
			tx := a.begin()
			return errors.Join(set.Guard(s.ctx, tx), tx.Rollback())
		},
		func(set *sqllock.Set) error {
			return set.InTx(s.ctx, a.DB, nil, func(context.Context, *sql.Tx) error { return nil })
		},
	} {
		set, err := a.Locker.AcquireAll(s.ctx, []string{s.other, s.name}, forever)
		s.ok(err)
		b.force(s.other)
		next, err := b.Locker.Acquire(s.ctx, s.other, forever)
		s.ok(err)
		s.expect(guard(set) != nil, history.StaysGone, "a set was guarded while another held one of its names")
		s.ok(next.Release(s.ctx))
		_ = a.Judge(set.Release(s.ctx))
	}
}

// Two callers want the same names in opposite orders, and both have to wait.
func crossedSets(s *stage) {
	blocker, errs := s.actor(), make(chan error, 2)
	both, err := blocker.Locker.AcquireAll(s.ctx, []string{s.name, s.other}, forever)
	s.ok(err)
	for _, names := range [][]string{{s.name, s.other}, {s.other, s.name}} {
		a := s.actor()
		queued := make(chan struct{})
		signal := sync.OnceFunc(func() { close(queued) })
		dawdle := sync.OnceFunc(func() { time.Sleep(s.lease / 2) }) // so that the other takes its first name too
		observer := sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
			switch e.Kind {
			case sqllock.EventBusy:
				signal()
			case sqllock.EventAcquired:
				dawdle()
			default:
			}
		})
		s.meanwhile(func(ctx context.Context) {
			set, err := a.Locker.AcquireAll(ctx, names, forever, observer, sqllock.WithMaxWait(4*s.lease))
			if err == nil {
				err = set.Release(ctx)
			}
			errs <- err
		})
		s.await("a busy answer", queued)
	}
	s.ok(both.Release(s.ctx))
	s.ok(errors.Join(<-errs, <-errs))
}

// A transaction has the name, and a Locker wants it. A name is one lock, also
// where that Locker has the lock table.
func openLockTx(s *stage) {
	a, b := s.actor(), s.actor()
	call := a.Call(history.Exclusive)
	if s.store.Strategy == "advisory" {
		call.Options = append(call.Options, sqllock.WithAdvisory())
	}
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	s.ok(sqllock.LockTx(s.ctx, a.DB, tx, s.name, call.Options...))
	h := call.Granted(s.name, 0)
	next := b.attempt(history.Exclusive, s.lease/3)
	s.ok(h.Guarding(s.ctx, tx))
	s.ok(tx.Commit())
	if next == nil {
		b.take(history.Exclusive)
	}
}

// The lock table has the name, and a transaction wants it.
func lateLockTx(s *stage) {
	a, b := s.actor(), s.actor()
	h, call := b.take(history.Exclusive, forever), a.Call(history.Exclusive, sqllock.WithMaxWait(s.lease/3))
	tx := a.begin()
	defer func() { _ = tx.Rollback() }()
	if a.Judge(sqllock.LockTx(s.ctx, a.DB, tx, s.name, call.Options...)) == nil {
		s.ok(call.Granted(s.name, 0).Guarding(s.ctx, tx))
	}
	h.Holds()
}

// A lock ends under a callback, and only its release can find that out.
func unnoticedLoss(s *stage) {
	a, b := s.actor(), s.actor()
	for reason, end := range map[error]func(context.Context, string, ...sqllock.Option) error{
		sqllock.ErrForcedOut: b.Locker.ForceRelease, sqllock.ErrRevoked: b.Locker.Revoke,
	} {
		err := a.Locker.Do(s.ctx, s.name, func(ctx context.Context, lock *sqllock.Lock) error {
			s.ok(end(ctx, s.name, sqllock.IfToken(lock.Token())))
			return nil
		}, forever)
		s.expect(errors.Is(err, reason), history.LossIsTold, "Do returned %v, and not %v", err, reason)
	}
}

// Two holders each ask for the other's name. One wait must end, and the other be served.
func cycle(s *stage) {
	errs := make(chan error, 2)
	var both sync.WaitGroup
	both.Add(2)
	for _, names := range [][]string{{s.name, s.other}, {s.other, s.name}} {
		a := s.actor()
		s.meanwhile(func(ctx context.Context) {
			holds := sync.OnceFunc(both.Done)
			defer holds()
			errs <- a.Locker.Do(ctx, names[0], func(ctx context.Context, _ *sqllock.Lock) error {
				holds()
				both.Wait()
				return a.Locker.Do(ctx, names[1], func(context.Context, *sqllock.Lock) error { return nil }, forever, sqllock.WithMaxWait(s.soon()))
			}, forever)
		})
	}
	first, second := <-errs, <-errs
	s.expect(errors.Is(errors.Join(first, second), sqllock.ErrDeadlock) && (first == nil || second == nil), history.GoesOn, "a cycle ended with %v and %v", first, second)
}
