package drivertest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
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

// pending starts to acquire s.name, and returns a function that awaits the result.
func (s *suite) pending(ctx context.Context, l *sqllock.Locker, opts ...sqllock.Option) func() (*sqllock.Lock, error) {
	var (
		wg   sync.WaitGroup
		lock *sqllock.Lock
		err  error
	)
	wg.Go(func() { lock, err = l.Acquire(ctx, s.name, opts...) })
	return func() (*sqllock.Lock, error) {
		wg.Wait()
		return lock, err
	}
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
		var err error
		lock, err = next()
		s.must(err)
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
	_, err = second()
	s.must(err)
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
	writer, err := writing()
	s.must(err)
	s.rises(readers[2].Token(), writer.Token())
	s.queued(a, 1)
	s.must(writer.Release(s.ctx))
	_, err = reading()
	s.must(err)
}

func permitsKeepTheirLimit(s *suite) {
	const limit = 3
	var inside atomic.Int64
	s.crowd(4, 3, func(l *sqllock.Locker, _ int) {
		for range 8 {
			s.check(l.Do(s.ctx, s.name, func(context.Context, *sqllock.Lock) error {
				defer inside.Add(-1)
				if n := inside.Add(1); n > limit {
					return fmt.Errorf("%d holders of %d permits", n, limit)
				}
				time.Sleep(10 * time.Millisecond) // the work
				return nil
			}, sqllock.WithLimit(limit)))
		}
	})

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
		next, err := granted()
		s.must(err)
		s.must(next.Release(s.ctx))
	}
}

func eachPermitCountsByItsOwnLimit(s *suite, a, b *sqllock.Locker) {
	s.free(a, sqllock.WithLimit(1))
	s.free(b, sqllock.WithLimit(3))
	s.busy(a, sqllock.WithLimit(2))
	s.free(a, sqllock.WithLimit(3))
	s.busy(b, sqllock.WithLimit(3))
}
