package drivertest

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/locks/locks/sqllock"
)

// waiting starts a call in the background, and returns once the store has told it to wait.
func (s *suite) waiting(call func(observer sqllock.Option) (*sqllock.Lock, error)) func() (*sqllock.Lock, error) {
	s.Helper()
	busy, told := context.WithCancel(context.Background())
	result := s.background(func() (*sqllock.Lock, error) {
		defer told()
		return call(onEvent(sqllock.EventBusy, told))
	})
	s.await(busy.Done(), "the call to wait")
	return result
}

// onEvent is an observer that calls fn at each event of one kind.
func onEvent(kind sqllock.EventKind, fn func()) sqllock.Option {
	return sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == kind {
			fn()
		}
	})
}

func busyNamesTheHolder(s *suite) {
	s.free(s.locker(sqllock.WithOwner("ann")))
	_, err := s.locker().TryAcquire(s.ctx, s.name)
	var locked *sqllock.LockedError
	ok := errors.As(err, &locked)
	// A driver's hints may be missing, but never wrong.
	if !ok || locked.Name != s.name || locked.Owner != "ann" && locked.Owner != "" || locked.Left < 0 || locked.Left > 2*longLease {
		s.Fatalf("%v has %+v", err, locked)
	}
	if s.Features&MinHold != 0 && (locked.Owner == "" || locked.Left < longLease-patience) {
		s.Errorf("a driver that keeps leases must know the holder and its time left: %+v", *locked)
	}
}

func acquireAny(s *suite, a, b *sqllock.Locker) {
	names := []string{s.name + "c", s.name + "a", s.name + "b"}
	var locks []*sqllock.Lock
	for _, want := range names {
		lock := s.got(a.AcquireAny(s.ctx, names))
		if lock.Name() != want {
			s.Fatalf("got %q, want %q", lock.Name(), want)
		}
		locks = append(locks, lock)
	}
	_, err := b.AcquireAny(s.ctx, names, sqllock.WithMaxWait(0))
	s.is(err, sqllock.ErrLocked)

	granted := s.waiting(func(observer sqllock.Option) (*sqllock.Lock, error) { return b.AcquireAny(s.ctx, names, observer) })
	s.must(locks[1].Release(s.ctx))
	if got := s.got(granted()).Name(); got != names[1] {
		s.Errorf("got %q, want %q", got, names[1])
	}
	// It has taken no other, then or later.
	s.must(errors.Join(locks[0].Release(s.ctx), locks[2].Release(s.ctx)))
	_, err = a.AcquireAll(s.ctx, []string{names[0], names[2]})
	s.must(err)
}

func holders(s *suite) {
	a, b := s.locker(sqllock.WithOwner("ann")), s.locker()
	_, err := a.AcquireAll(s.ctx, []string{s.name + "x", s.name + " ", s.name + "/y"})
	s.must(err)
	infos, err := b.Holders(s.ctx, s.name)
	s.must(err)
	if len(infos) != 0 {
		s.Errorf("a free name has %+v", infos)
	}
	lock := s.free(a)
	infos, err = b.Holders(s.ctx, s.name)
	s.must(err)
	if len(infos) != 1 || infos[0].Name != s.name || infos[0].Owner != "ann" || infos[0].Token != lock.Token() {
		s.Errorf("got %+v, want token %d of ann", infos, lock.Token())
	}
}

func watches(s *suite, a, b *sqllock.Locker) {
	sees := func(name string) func(want ...string) {
		next, stop := iter.Pull2(b.Watch(s.ctx, name))
		s.Cleanup(stop)
		var infos []sqllock.Info
		return func(want ...string) {
			s.Helper()
			// The servers of a quorum can differ on a token while its grant is made or taken away.
			for again := true; again; {
				news, err, _ := next()
				s.must(err)
				again = len(infos) == 1 && len(news) == 1 && news[0].Owner == infos[0].Owner && news[0].Token != infos[0].Token
				infos = news
			}
			if !slices.EqualFunc(infos, want, func(i sqllock.Info, want string) bool { return i.Owner == want }) {
				s.Fatalf("the watch yielded %+v, want %q", infos, want)
			}
		}
	}
	one, other := sees(s.name), sees(s.name+"x")
	one()
	other()
	lock := s.free(a, sqllock.WithOwner("ann"))
	one("ann")
	s.must(lock.Release(s.ctx))
	one()
	s.got(a.Acquire(s.ctx, s.name+"x", sqllock.WithOwner("bob")))
	other("bob")
	if s.Features&Revoke != 0 {
		s.must(b.ForceRelease(s.ctx, s.name+"x"))
		other()
	}
}
