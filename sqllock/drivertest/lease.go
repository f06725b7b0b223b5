package drivertest

import (
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
)

func extends(s *suite, a, b *sqllock.Locker) {
	lock := s.free(a, s.short(), sqllock.WithoutRenewal())
	start, longer := time.Now(), 2*lock.Lease()
	s.must(lock.Extend(s.ctx, longer))
	s.must(lock.Extend(s.ctx, time.Millisecond)) // which shortens nothing

	s.acquire(b)
	s.lasted("an extension", longer, start)
	s.is(lock.Err(), sqllock.ErrLost)
	s.is(lock.Extend(s.ctx, longer), sqllock.ErrLost)
}

func extendRevivesNothing(s *suite) {
	a, b := s.locker(sqllock.WithoutRenewal()), s.locker()
	// With its long lease, only the store can tell the holder.
	lock := s.free(a)
	s.must(lock.Extend(s.ctx, 2*longLease))
	s.must(b.Revoke(s.ctx, s.name))
	s.is(lock.Extend(s.ctx, longLease), sqllock.ErrLost)
	s.is(lock.Err(), sqllock.ErrLost)
	s.is(lock.Release(s.ctx), sqllock.ErrLost)

	lock = s.free(a)
	s.must(b.ForceRelease(s.ctx, s.name))
	s.is(lock.Extend(s.ctx, longLease), sqllock.ErrLost)
	s.free(b)
}

func minHoldOutlastsItsLocker(s *suite) {
	a, b := s.locker(sqllock.WithMinHold(longLease)), s.locker()
	s.must(s.free(a).Release(s.ctx))
	s.busy(a)
	s.must(a.Close(s.ctx))
	s.busy(b)
	if s.Features&Revoke != 0 {
		s.must(b.ForceRelease(s.ctx, s.name))
		s.free(b)
	}
}

func minHoldEnds(s *suite, a, b *sqllock.Locker) {
	// One minimum is far shorter than its lease, and the other longer.
	for least, lease := range map[time.Duration]time.Duration{s.ShortLease / 2: longLease, 3 * s.ShortLease / 2: s.ShortLease} {
		start := time.Now()
		s.must(s.free(a, sqllock.WithMinHold(least), sqllock.WithLease(lease)).Release(s.ctx))
		s.must(s.acquire(b).Release(s.ctx))
		s.lasted("a minimum hold", least, start)
	}
}

// refusalChangesNothing is for the features that may work unclaimed.
func refusalChangesNothing(s *suite, a, b *sqllock.Locker) {
	refused := func(err error) bool {
		s.Helper()
		if err != nil {
			s.is(err, errors.ErrUnsupported)
		}
		return err != nil
	}
	if _, err := a.TryAcquire(s.ctx, s.name+"least", sqllock.WithMinHold(time.Millisecond)); refused(err) {
		s.got(b.TryAcquire(s.ctx, s.name+"least"))
	}
	lock := s.free(a, sqllock.WithoutRenewal())
	refused(lock.Extend(s.ctx, longLease))
	s.must(lock.Err())
	handle, err := lock.Detach(s.ctx, longLease)
	if !refused(err) {
		lock = s.resume(a, handle)
	}
	s.must(lock.Err())
	s.busy(b)
	s.must(lock.Release(s.ctx))
	s.free(b)
}
