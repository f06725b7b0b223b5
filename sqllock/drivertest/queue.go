package drivertest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/locks/locks/sqllock"
)

// queued waits until n waiters stand behind the holder of s.name.
func (s *suite) queued(l *sqllock.Locker, n int) {
	s.Helper()
	s.poll(fmt.Sprintf("%d waiters", n), func() bool {
		infos, err := l.List(s.ctx, s.name)
		s.must(err)
		return len(infos) > 0 && len(infos[0].Waiters) == n
	})
}

// background starts a call, and returns a function that awaits the result.
func (s *suite) background(call func() (*sqllock.Lock, error)) func() (*sqllock.Lock, error) {
	var (
		lock *sqllock.Lock
		err  error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		lock, err = call()
	}()
	return func() (*sqllock.Lock, error) {
		s.Helper()
		s.await(done, "the lock")
		return lock, err
	}
}

// pending starts to acquire s.name in the background.
func (s *suite) pending(ctx context.Context, l *sqllock.Locker, opts ...sqllock.Option) func() (*sqllock.Lock, error) {
	return s.background(func() (*sqllock.Lock, error) { return l.Acquire(ctx, s.name, opts...) })
}

func arrivalOrder(s *suite) {
	a := s.locker()
	lock := s.free(a)
	var waiters []func() (*sqllock.Lock, error)
	for i := range 5 {
		waiters = append(waiters, s.pending(s.ctx, s.locker()))
		s.queued(a, i+1)
	}
	// Nobody releases but in this order, so a grant out of turn stops the test.
	for _, next := range waiters {
		s.must(lock.Release(s.ctx))
		s.busy(a)
		lock = s.got(next())
	}
}

func cancelledWaiterLeaves(s *suite) {
	a := s.locker()
	lock := s.free(a)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	first := s.pending(ctx, s.locker())
	s.queued(a, 1)
	second := s.pending(s.ctx, s.locker())
	s.queued(a, 2)

	cancel()
	_, err := first()
	s.is(err, context.Canceled)
	s.queued(a, 1)
	s.must(lock.Release(s.ctx))
	s.got(second())
}

func readersOverlap(s *suite) {
	a, b, c := s.locker(), s.locker(), s.locker()
	readers := []*sqllock.Lock{s.free(a, sqllock.Shared()), s.free(a, sqllock.Shared()), s.free(b, sqllock.Shared())}
	s.busy(c)

	writing := s.pending(s.ctx, c)
	s.queued(a, 1)
	s.busy(b, sqllock.Shared()) // a waiting writer is not overtaken
	reading := s.pending(s.ctx, b, sqllock.Shared())
	s.queued(a, 2)
	for _, reader := range readers {
		s.queued(a, 2)
		s.must(reader.Release(s.ctx))
	}
	writer := s.got(writing())
	s.rises(readers[2].Token(), writer.Token())
	s.queued(a, 1)
	s.must(writer.Release(s.ctx))
	s.got(reading())
}

func permitsKeepTheirLimit(s *suite) {
	const limit = 3
	s.contend(limit, func(*sqllock.Lock) { time.Sleep(10 * time.Millisecond) }, sqllock.WithLimit(limit))

	a, b := s.locker(), s.locker()
	var tokens []int64
	for range limit {
		tokens = append(tokens, s.free(a, sqllock.WithLimit(limit)).Token())
	}
	if len(slices.Compact(tokens)) != limit {
		s.Errorf("permits share a token: %v", tokens)
	}
	s.busy(b, sqllock.WithLimit(limit))
	s.busy(b)
}

func crashFreesOnePermit(s *suite) {
	a, b := s.locker(sqllock.WithLimit(2)), s.locker(sqllock.WithLimit(2))
	kept := s.free(a)
	req := s.request(s.ShortLease)
	req.Limit = 2
	d := s.bare()
	crashed, err := d.Acquire(s.ctx, req)
	s.must(err)
	s.acquire(b)
	s.release(d, crashed)
	s.busy(b)
	s.must(kept.Release(s.ctx))
}

func wanted(s *suite, a, b *sqllock.Locker) {
	for _, asker := range []*sqllock.Locker{b, a} {
		lock := s.free(a)
		s.busy(b) // which is no wait
		ctx, cancel := context.WithTimeout(s.ctx, 200*time.Millisecond)
		s.is(lock.Wanted(ctx), context.DeadlineExceeded)
		cancel()

		granted := s.pending(s.ctx, asker)
		s.must(lock.Wanted(s.ctx))
		s.must(lock.Release(s.ctx))
		s.is(lock.Wanted(s.ctx), sqllock.ErrReleased)
		s.must(s.got(granted()).Release(s.ctx))
	}
}

func eachPermitCountsByItsOwnLimit(s *suite, a, b *sqllock.Locker) {
	s.free(a, sqllock.WithLimit(1))
	s.free(b, sqllock.WithLimit(3))
	s.busy(a, sqllock.WithLimit(2))
	s.free(a, sqllock.WithLimit(3))
	s.busy(b, sqllock.WithLimit(3))
}
