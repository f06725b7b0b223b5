package drivertest

import (
	"context"
	"time"

	"github.com/locks/locks/sqllock"
)

func maxHoldFreesTheName(s *suite, a, b *sqllock.Locker) {
	start := time.Now()
	s.is(a.Do(s.ctx, s.name, func(ctx context.Context, _ *sqllock.Lock) error {
		s.acquire(b) // long before the lease would have ended
		s.is(context.Cause(ctx), sqllock.ErrExpired)
		return nil
	}, sqllock.WithMaxHold(s.ShortLease)), sqllock.ErrExpired)
	s.lasted("a longest hold", s.ShortLease, start)
	s.busy(a)
}

// With the long lease, only the release can tell the holder.
func releaseFindsTheLoss(s *suite, a, b *sqllock.Locker) {
	s.is(a.Do(s.ctx, s.name, func(context.Context, *sqllock.Lock) error {
		s.must(b.ForceRelease(s.ctx, s.name))
		return s.free(b).Release(s.ctx)
	}), sqllock.ErrLost)
	s.free(b)
}

func lossHasItsReason(s *suite, a, b *sqllock.Locker) {
	for reason, takeAway := range map[error]func(context.Context, string, ...sqllock.Option) error{
		sqllock.ErrRevoked: b.Revoke, sqllock.ErrForcedOut: b.ForceRelease,
	} {
		lock := s.free(a)
		s.must(takeAway(s.ctx, s.name))
		s.is(lock.Release(s.ctx), reason)

		lock = s.free(a, s.short())
		s.must(takeAway(s.ctx, s.name))
		s.await(lock.Context().Done(), "the holder to be told")
		s.is(context.Cause(lock.Context()), reason)
		s.is(lock.Release(s.ctx), reason)
	}
}

func ifTokenSparesTheNextHolder(s *suite, a, b *sqllock.Locker) {
	first := s.free(a)
	s.must(first.Release(s.ctx))
	stale := sqllock.IfToken(first.Token())
	s.is(b.ForceRelease(s.ctx, s.name, stale), sqllock.ErrLost)

	second := s.free(a)
	s.is(b.Revoke(s.ctx, s.name, stale), sqllock.ErrLost)
	s.is(b.ForceRelease(s.ctx, s.name, stale), sqllock.ErrLost)
	s.must(second.Release(s.ctx))

	third := s.free(a)
	s.must(b.Revoke(s.ctx, s.name, sqllock.IfToken(third.Token())))
	infos, err := b.Holders(s.ctx, s.name)
	s.must(err)
	if len(infos) != 1 || !infos[0].Revoked {
		s.Errorf("got %+v, want a revoked holder", infos)
	}
	s.must(b.ForceRelease(s.ctx, s.name, sqllock.IfToken(third.Token())))
	s.must(s.free(b).Release(s.ctx))
	s.is(third.Release(s.ctx), sqllock.ErrLost)

	if s.Features&Shared != 0 {
		one, other := s.free(a, sqllock.Shared()), s.free(a, sqllock.Shared())
		s.must(b.ForceRelease(s.ctx, s.name, sqllock.IfToken(other.Token())))
		s.must(one.Release(s.ctx))
		s.is(other.Release(s.ctx), sqllock.ErrLost)
	}
}
