package drivertest

import (
	"errors"
	"sync"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

func (s *suite) detach(lock *sqllock.Lock, keep time.Duration) string {
	s.Helper()
	handle, err := lock.Detach(lock.Context(), keep)
	s.must(err)
	return handle
}

func (s *suite) resume(l *sqllock.Locker, handle string) *sqllock.Lock {
	s.Helper()
	return s.got(l.Resume(s.ctx, handle))
}

func (s *suite) spent(l *sqllock.Locker, handle string) {
	s.Helper()
	_, err := l.Resume(s.ctx, handle)
	s.is(err, sqllock.ErrLost)
}

func handsOver(s *suite, sender, worker *sqllock.Locker) {
	first := s.free(sender)
	// The waiter is on the worker's Locker, whose Resume must pass it.
	granted := s.waiting(func(observer sqllock.Option) (*sqllock.Lock, error) { return worker.Acquire(s.ctx, s.name, observer) })

	handle := s.detach(first, longLease)
	s.is(first.Err(), sqllock.ErrReleased)
	s.must(first.Release(s.ctx))
	s.must(sender.Close(s.ctx))
	s.busy(s.locker())

	second := s.resume(worker, handle)
	s.rises(first.Token(), second.Token())
	s.spent(s.locker(), handle)
	third := s.resume(s.locker(), s.detach(second, longLease))
	s.rises(second.Token(), third.Token())
	s.must(third.Release(s.ctx))
	s.rises(third.Token(), s.got(granted()).Token())
	s.spent(worker, handle)
}

func handleResumesOnce(s *suite) {
	handle := s.detach(s.free(s.locker()), longLease)
	lockers := []*sqllock.Locker{s.locker(), s.locker(), s.locker(), s.locker()}
	winners := make(chan *sqllock.Lock, 20)
	var wg sync.WaitGroup
	for i := range cap(winners) {
		wg.Go(func() {
			lock, err := lockers[i%len(lockers)].Resume(s.ctx, handle)
			if !errors.Is(err, sqllock.ErrLost) && s.check(err) {
				winners <- lock
			}
		})
	}
	wg.Wait()
	if len(winners) != 1 {
		s.Fatalf("%d calls resumed one handle", len(winners))
	}
	s.busy(s.locker())
	s.must((<-winners).Release(s.ctx))
	s.free(s.locker())
}

func resumeIsIdempotent(s *suite) {
	d, worker := s.bare(), s.bare()
	from, err := d.Acquire(s.ctx, s.request(longLease))
	s.must(err)
	for range 2 {
		s.must(d.(driver.Resumer).Detach(s.ctx, from, longLease))
	}
	req := s.request(longLease)
	var grant driver.Grant
	for range 2 {
		grant, err = worker.(driver.Resumer).Resume(s.ctx, from, req)
		s.must(err)
		s.rises(from.Token, grant.Token)
	}

	// The sender's late requests do nothing to its successor.
	s.is(d.(driver.Resumer).Detach(s.ctx, from, time.Millisecond), driver.ErrLost)
	s.is(d.Renew(s.ctx, []driver.Grant{from})[0], driver.ErrLost)
	s.release(d, from)
	s.must(worker.Renew(s.ctx, []driver.Grant{grant})[0])

	// This is how the Locker settles a Resume whose reply it never saw.
	s.release(worker, req.Grant(0))
	s.free(s.locker())
}

func unresumedHandleEnds(s *suite, a, b *sqllock.Locker) {
	lock := s.free(a)
	start := time.Now()
	handle := s.detach(lock, s.ShortLease)
	next := s.acquire(b) // long before the lease would have ended
	s.lasted("a detached hold", s.ShortLease, start)
	s.spent(a, handle)
	s.must(next.Release(s.ctx))
	s.spent(a, handle)
	s.free(a)
}

func revokeReachesDetached(s *suite, a, b *sqllock.Locker) {
	handle := s.detach(s.free(a), longLease)
	s.must(b.Revoke(s.ctx, s.name))
	s.spent(b, handle)
	s.must(b.ForceRelease(s.ctx, s.name))
	s.spent(b, handle)

	// A lock that was revoked before its holder knew yields no handle.
	lock := s.free(a)
	s.must(b.Revoke(s.ctx, s.name))
	_, err := lock.Detach(s.ctx, longLease)
	s.is(err, sqllock.ErrLost)
	s.acquire(b)
}

func handsOverInEveryMode(s *suite) {
	for _, mode := range []sqllock.Option{sqllock.Shared(), sqllock.WithLimit(2)} {
		a, b := s.locker(), s.locker()
		first, beside := s.free(a, mode), s.free(a, mode)
		handle, err := first.Detach(s.ctx, longLease)
		if errors.Is(err, errors.ErrUnsupported) {
			s.must(first.Err())
			s.must(a.Close(s.ctx))
			continue
		}
		s.must(err)
		second := s.resume(b, handle)
		s.rises(beside.Token(), second.Token())
		s.spent(a, handle)
		s.must(beside.Release(s.ctx))
		s.busy(a)
		s.must(s.free(a, mode).Release(s.ctx))
		s.must(second.Release(s.ctx))
		s.must(s.free(a).Release(s.ctx))
	}
}

func resumeWaitsForGuard(s *suite) {
	a, b, db := s.locker(), s.locker(), s.OpenDB(s.T)
	first := s.free(a)
	tx := s.begin(db)
	s.must(first.Guard(s.ctx, tx))
	handle, err := first.Detach(s.ctx, longLease)
	if errors.Is(err, sqllock.ErrUnavailable) {
		// An open guard holds up every write, as on SQLite, and so there is no handle.
		s.busy(b)
		s.must(tx.Commit())
		s.acquire(b)
		return
	}
	s.must(err)

	_, err = b.Resume(s.ctx, handle, sqllock.WithMaxWait(0))
	s.is(err, sqllock.ErrLocked)
	granted := s.waiting(func(observer sqllock.Option) (*sqllock.Lock, error) { return b.Resume(s.ctx, handle, observer) })
	s.must(tx.Commit())
	second := s.got(granted())

	tx = s.begin(db)
	s.is(first.Guard(s.ctx, tx), sqllock.ErrLost)
	s.must(second.Guard(s.ctx, tx))
	s.must(tx.Commit())
}
