package drivertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock"
)

func excludes(s *suite, a, b *sqllock.Locker) {
	first := s.free(a)
	s.rises(0, first.Token())
	s.busy(b)
	s.busy(a)
	s.must(first.Release(s.ctx))
	s.is(context.Cause(first.Context()), sqllock.ErrReleased)

	second := s.free(b)
	s.rises(first.Token(), second.Token())
	s.must(first.Release(s.ctx))
	s.busy(a)
	s.must(second.Err())
}

func namesAreExact(s *suite) {
	long := strings.Repeat("x", 511-len(s.name))
	a, b := s.locker(), s.locker()
	for _, name := range []string{
		"job", "Job", "job ", "jób", "jo\u0301b", "a", "a/b", "a%2Fb", "a/.", "a/..", "%", "_", "}x", "{x}", "😀", "😁",
		`'; DROP TABLE x; --`, `\`, `\'`, `"`, "$1", "?", "\n", "NULL", long + "a", long + "b",
	} {
		for _, name := range []string{s.name + name, name + s.name} {
			lock, err := a.TryAcquire(s.ctx, name)
			if err != nil {
				s.Fatalf("while holding the names before it: %v", err)
			}
			if lock.Name() != name {
				s.Errorf("asked for %q and got %q", name, lock.Name())
			}
			_, err = b.TryAcquire(s.ctx, name)
			s.is(err, sqllock.ErrLocked)
		}
	}
	for _, name := range []string{"", "a\x00b", "\xff", s.name + long + "ab"} {
		_, err := a.TryAcquire(s.ctx, name)
		s.is(err, sqllock.ErrInvalidName)
	}
}

// crowd runs work on several goroutines of each of several new clients.
func (s *suite) crowd(clients, each int, work func(l *sqllock.Locker, worker int)) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for c := range clients {
		l := s.locker()
		for g := range each {
			wg.Go(func() { work(l, c*each+g) })
		}
	}
}

// contend has a crowd do work under s.name, and checks that no more than limit do so at once.
func (s *suite) contend(limit int64, work func(*sqllock.Lock), opts ...sqllock.Option) {
	var inside atomic.Int64
	s.crowd(4, 3, func(l *sqllock.Locker, _ int) {
		for range 8 {
			s.check(l.Do(s.ctx, s.name, func(_ context.Context, lock *sqllock.Lock) error {
				defer inside.Add(-1)
				if n := inside.Add(1); n > limit {
					return fmt.Errorf("%d holders at once, and the limit is %d", n, limit)
				}
				work(lock)
				return nil
			}, opts...))
		}
	})
}

func contention(s *suite) {
	var last atomic.Int64
	s.contend(1, func(lock *sqllock.Lock) {
		s.rises(last.Swap(lock.Token()), lock.Token())
		time.Sleep(time.Millisecond)
	})
}

func renews(s *suite, a, b *sqllock.Locker) {
	ctx, cancel := context.WithCancel(s.ctx)
	lock, err := a.Acquire(ctx, s.name, s.short())
	cancel()
	s.must(err)
	s.staysBusy(b, 3*lock.Lease())
	s.must(lock.Err())
	s.must(lock.Release(s.ctx))
}

func fixedLeaseEnds(s *suite, a, b *sqllock.Locker) {
	first := s.free(a, s.short(), sqllock.WithoutRenewal())
	second := s.acquire(b)
	s.is(context.Cause(first.Context()), sqllock.ErrLost)
	s.rises(first.Token(), second.Token())
	s.is(first.Release(s.ctx), sqllock.ErrLost)
	s.busy(a)
}

func shortLeaseNeverDisplaces(s *suite) {
	lock := s.free(s.locker())
	s.staysBusy(s.locker(), 2*s.ShortLease, s.short())
	s.must(lock.Release(s.ctx))
}

func releasesAfterCancelAndPanic(s *suite, a, b *sqllock.Locker) {
	cancelled, cancel := context.WithCancel(s.ctx)
	cancel()
	s.must(s.free(a).Release(cancelled))
	s.must(s.free(b).Release(s.ctx))

	func() {
		defer func() {
			if recover() == nil {
				s.Error("Do swallowed the panic")
			}
		}()
		s.check(a.Do(s.ctx, s.name, func(context.Context, *sqllock.Lock) error { panic("in the callback") }))
	}()
	s.free(b)
}

func waitEnds(s *suite, a, b *sqllock.Locker) {
	const wait = 200 * time.Millisecond
	lock := s.free(a)

	start := time.Now()
	s.staysBusy(b, wait)
	s.lasted("a wait", wait, start)

	ctx, cancel := context.WithTimeout(s.ctx, wait)
	defer cancel()
	_, err := b.Acquire(ctx, s.name)
	s.is(err, context.DeadlineExceeded)
	if errors.Is(err, sqllock.ErrLocked) || errors.Is(err, sqllock.ErrUnavailable) {
		s.Errorf("a cancelled wait passes for another kind of error: %v", err)
	}

	s.acquire(b, onEvent(sqllock.EventBusy, func() { s.check(lock.Release(s.ctx)) }))
}

func timeoutsLeaveNothing(s *suite) {
	s.crowd(4, 2, func(l *sqllock.Locker, _ int) {
		for i := range 250 {
			ctx, cancel := context.WithTimeout(s.ctx, time.Duration(1+i%5)*time.Millisecond)
			lock, err := l.Acquire(ctx, s.name)
			cancel()
			if err == nil {
				err = lock.Release(s.ctx)
			}
			if !errors.Is(err, context.DeadlineExceeded) && !s.check(err) {
				return
			}
		}
	})
	s.acquire(s.locker())
}

func reenters(s *suite, a, b *sqllock.Locker) {
	outer := s.free(a)
	_, err := a.Acquire(outer.Context(), s.name)
	s.is(err, sqllock.ErrAlreadyHeld)
	inner := s.got(a.Acquire(outer.Context(), s.name, sqllock.Reentrant()))
	if inner.Token() != outer.Token() {
		s.Errorf("re-entry has token %d, not %d", inner.Token(), outer.Token())
	}
	s.must(outer.Release(s.ctx))
	s.must(inner.Err())
	s.busy(b)
	s.must(inner.Release(s.ctx))
	s.free(b)
}

func acquireAll(s *suite) {
	names := []string{s.name + "a", s.name + "b", s.name, s.name + "a"}
	var inside atomic.Int64
	s.crowd(3, 1, func(l *sqllock.Locker, worker int) {
		mine := slices.Concat(names[worker:], names[:worker])
		for range 5 {
			set, err := l.AcquireAll(s.ctx, mine)
			if !s.check(err) {
				return
			}
			if n := inside.Add(1); n != 1 || len(set.Locks()) != 3 {
				s.Errorf("%d holders at once, of %d locks", n, len(set.Locks()))
			}
			inside.Add(-1)
			s.check(set.Release(s.ctx))
		}
	})

	a, b := s.locker(), s.locker()
	s.got(a.Acquire(s.ctx, s.name+"b"))
	_, err := b.AcquireAll(s.ctx, names, sqllock.WithMaxWait(50*time.Millisecond))
	s.is(err, sqllock.ErrLocked)
	s.free(a)
}

func leaderOutlastsClose(s *suite, a, b *sqllock.Locker) {
	leading, told, finish := make(chan struct{}), make(chan struct{}), make(chan struct{})
	letGo := sync.OnceFunc(func() { close(finish) })
	var wg sync.WaitGroup
	defer wg.Wait()
	defer letGo()
	wg.Go(func() {
		s.check(a.Lead(s.ctx, s.name, func(ctx context.Context, _ *sqllock.Lock) error {
			close(leading)
			<-ctx.Done()
			close(told)
			<-finish
			return nil
		}, s.short()))
	})
	s.await(leading, "a leader")
	wg.Go(func() { s.check(a.Close(s.ctx)) })
	s.await(told, "the leader to hear of Close")

	s.staysBusy(b, 2*s.ShortLease)
	letGo()
	s.acquire(b)
}
