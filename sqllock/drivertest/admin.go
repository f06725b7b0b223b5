package drivertest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/locks/locks/sqllock"
)

func lists(s *suite, a, b *sqllock.Locker) {
	const owner = `ann "é" \ 'x' 😀`
	locks := map[string]*sqllock.Lock{}
	for _, suffix := range []string{"%b", "%a", "xa", "*", "_", "A", "a/b", "é", "gone"} {
		locks[suffix] = s.got(a.Acquire(s.ctx, s.name+suffix, sqllock.WithOwner(owner)))
	}
	s.must(locks["gone"].Release(s.ctx))

	for prefix, want := range map[string][]string{
		"": {"%a", "%b", "*", "A", "_", "a/b", "xa", "é"}, "%": {"%a", "%b"}, "*": {"*"}, "_": {"_"}, "a": {"a/b"}, "é": {"é"}, "g": nil,
	} {
		infos, err := b.List(s.ctx, s.name+prefix)
		s.must(err)
		if !slices.EqualFunc(infos, want, func(got sqllock.Info, suffix string) bool {
			return got.Name == s.name+suffix && got.Owner == owner && got.Token == locks[suffix].Token() &&
				time.Since(got.AcquiredAt).Abs() < 10*time.Minute && (got.ExpiresAt.IsZero() || got.ExpiresAt.After(got.ListedAt))
		}) {
			s.Errorf("prefix %q: got %+v, want the holders of %q", prefix, infos, want)
		}
	}
}

func revokes(s *suite, a, b *sqllock.Locker) {
	s.must(b.Revoke(s.ctx, s.name))
	// The lease leaves time to look at the name between the news and the expiry.
	lock := s.free(a, sqllock.WithLease(4*s.ShortLease))
	s.must(b.Revoke(s.ctx, s.name))
	s.await(lock.Context().Done(), "the holder to be told")
	s.is(lock.Err(), sqllock.ErrLost)
	s.busy(b)
	s.is(lock.Release(s.ctx), sqllock.ErrLost)

	// The next holder is not revoked, and one that never releases expires.
	next := s.free(b, s.short())
	s.staysBusy(a, next.Lease())
	s.must(next.Err())
	s.must(a.Revoke(s.ctx, s.name))
	s.acquire(a)
	s.is(next.Err(), sqllock.ErrLost)
}

func forceReleases(s *suite, a, b *sqllock.Locker) {
	s.must(b.ForceRelease(s.ctx, s.name))
	first := s.free(a)
	s.must(b.ForceRelease(s.ctx, s.name))
	second := s.free(b, s.short())
	s.rises(first.Token(), second.Token())
	s.is(first.Release(s.ctx), sqllock.ErrLost)
	s.busy(a)

	s.must(a.ForceRelease(s.ctx, s.name))
	s.await(second.Context().Done(), "the holder to find out")
	s.is(second.Err(), sqllock.ErrLost)
}

func leadsAgain(s *suite, a, b *sqllock.Locker) {
	resigned := errors.New("resigned")
	var first int64
	s.is(a.Lead(s.ctx, s.name, func(ctx context.Context, lock *sqllock.Lock) error {
		if first != 0 {
			s.rises(first, lock.Token())
			return resigned
		}
		first = lock.Token()
		s.must(b.Revoke(s.ctx, s.name))
		<-ctx.Done()
		return ctx.Err()
	}, s.short()), resigned)
	s.free(b)
}
