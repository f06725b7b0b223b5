package drivertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/locks/locks/sqllock"
)

// deadlockTime is longer than a store may take to find a deadlock.
const deadlockTime = 5 * time.Second

// holdEach has each Locker take a name of its own.
func (s *suite) holdEach(lockers ...*sqllock.Locker) []*sqllock.Lock {
	locks := make([]*sqllock.Lock, len(lockers))
	for i, l := range lockers {
		locks[i] = s.got(l.Acquire(s.ctx, fmt.Sprintf("%s:%d", s.name, i)))
	}
	return locks
}

// under waits for name under held, and then lets go of both.
func (s *suite) under(held *sqllock.Lock, l *sqllock.Locker, name string) error {
	defer func() { s.check(held.Release(s.ctx)) }()
	ctx, cancel := context.WithTimeout(held.Context(), patience)
	defer cancel()
	return l.Do(ctx, name, func(context.Context, *sqllock.Lock) error { return nil })
}

func cycleOfTwoEndsOneWait(s *suite)   { s.cycle(s.locker(), s.locker()) }
func cycleOfThreeEndsOneWait(s *suite) { s.cycle(s.locker(), s.locker(), s.locker()) }

func cycleInOneLockerEndsOneWait(s *suite) {
	l := s.locker()
	s.cycle(l, l)
}

func (s *suite) cycle(lockers ...*sqllock.Locker) {
	locks := s.holdEach(lockers...)
	errs := make([]error, len(locks))
	var wg sync.WaitGroup
	for i, lock := range locks {
		wg.Go(func() { errs[i] = s.under(lock, lockers[i], locks[(i+1)%len(locks)].Name()) })
	}
	wg.Wait()
	victims := 0
	for _, err := range errs {
		if !errors.Is(err, sqllock.ErrDeadlock) {
			s.must(err)
			continue
		}
		victims++
		for _, lock := range locks {
			if !strings.Contains(err.Error(), lock.Name()) {
				s.Errorf("%q does not name %q", err, lock.Name())
			}
		}
	}
	if victims != 1 {
		s.Errorf("%d waits were ended", victims)
	}
}

func chainEndsNoWait(s *suite) {
	// The chain comes back to its first Locker, though not to any of its waits.
	first := s.locker()
	lockers := []*sqllock.Locker{first, s.locker(), s.locker(), s.locker(), first}
	locks := s.holdEach(lockers...)
	var wg sync.WaitGroup
	defer wg.Wait()
	for i, lock := range locks[:len(locks)-1] {
		wg.Go(func() { s.check(s.under(lock, lockers[i], locks[i+1].Name())) })
	}
	time.Sleep(deadlockTime) // in which nothing may happen
	s.check(locks[len(locks)-1].Release(s.ctx))
}
