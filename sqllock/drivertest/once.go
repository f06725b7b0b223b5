package drivertest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock"
)

func oncePerTick(s *suite) {
	base := time.Now().Truncate(time.Second).Add(-time.Minute)
	var runs [10]atomic.Int64
	s.crowd(3, 1, func(l *sqllock.Locker, replica int) {
		time.Sleep(time.Duration(replica) * 100 * time.Millisecond) // its clock is behind
		for i := range runs {
			// Nanoseconds and zones do not make another tick.
			tick := base.Add(time.Duration(i)*time.Microsecond + time.Duration(replica)).In(time.FixedZone("", 3600*replica))
			_, err := l.Once(s.ctx, s.name, tick, func(context.Context, *sqllock.Lock) error {
				runs[i].Add(1)
				time.Sleep(20 * time.Millisecond) // the job
				return nil
			})
			s.check(err)
		}
	})
	for i := range runs {
		if n := runs[i].Load(); n != 1 {
			s.Errorf("tick %d ran %d times", i, n)
		}
	}
}

func onceAfterFailure(s *suite, a, b *sqllock.Locker) {
	tick := time.Now()
	expect := func(l *sqllock.Locker, tick time.Time, fn func(context.Context, *sqllock.Lock) error, wantRan bool, want error) {
		s.Helper()
		ran, err := l.Once(s.ctx, s.name, tick, fn)
		s.is(err, want)
		if ran != wantRan {
			s.Fatalf("ran is %v", ran)
		}
	}
	succeed := func(context.Context, *sqllock.Lock) error { return nil }
	failure := errors.New("the job failed")

	expect(a, tick.Add(48*time.Hour), succeed, false, sqllock.ErrInvalidArgument)
	expect(a, tick, func(context.Context, *sqllock.Lock) error { return failure }, true, failure)
	if s.Features&Revoke != 0 {
		expect(a, tick, func(ctx context.Context, _ *sqllock.Lock) error { return b.ForceRelease(ctx, s.name) }, true, sqllock.ErrLost)
	}
	expect(b, tick, succeed, true, nil)
	s.must(s.free(a).Release(s.ctx)) // a plain lock leaves the record alone
	expect(a, tick, succeed, false, nil)
	expect(a, tick.Add(-time.Second), succeed, false, nil)
}
