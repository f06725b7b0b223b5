package drivertest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// bare returns a driver to call without a Locker, so that nothing renews.
func (s *suite) bare() driver.Driver {
	d := s.Open(s.T)
	s.lockerOn(d) // closes it
	return d
}

func (s *suite) request(lease time.Duration) driver.Request {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return driver.Request{Name: s.name, ID: hex.EncodeToString(id[:]), Owner: "drivertest", Lease: lease}
}

// release calls Release for a grant that may be gone.
func (s *suite) release(d driver.Driver, g driver.Grant) {
	s.Helper()
	if err := d.Release(s.ctx, g); !errors.Is(err, driver.ErrLost) {
		s.must(err)
	}
}

func callsAreIdempotent(s *suite) {
	d, other := s.bare(), s.locker()
	req := s.request(longLease)
	_, err := d.Acquire(s.ctx, req)
	s.must(err)
	grant, err := d.Acquire(s.ctx, req)
	s.must(err)
	s.must(d.Renew(s.ctx, []driver.Grant{grant})[0])

	s.release(d, s.request(longLease).Grant(0))
	s.busy(other)

	// This is how the Locker settles an Acquire whose reply it never saw.
	s.release(d, req.Grant(0))
	lock := s.free(other)
	s.is(d.Renew(s.ctx, []driver.Grant{grant})[0], driver.ErrLost)
	s.release(d, grant)
	s.busy(s.locker())
	s.must(lock.Release(s.ctx))
}

func expires(s *suite) {
	d, other := s.bare(), s.locker()
	sent := time.Now()
	grant, err := d.Acquire(s.ctx, s.request(s.ShortLease))
	s.must(err)

	var lock *sqllock.Lock
	s.poll("the lease to end", func() bool {
		if lock, err = other.TryAcquire(s.ctx, s.name); !errors.Is(err, sqllock.ErrLocked) {
			s.must(err)
		}
		return err == nil
	})
	s.lasted("a lease", grant.Lease, sent)
	s.rises(grant.Token, lock.Token())

	s.is(d.Renew(s.ctx, []driver.Grant{grant})[0], driver.ErrLost)
	s.release(d, grant)
	s.busy(s.locker())
}

func refusesWhatItLacks(s *suite) {
	l := s.locker()
	lacks := func(f Features, try func() error) {
		s.Helper()
		if s.Features&f == 0 {
			s.is(try(), errors.ErrUnsupported)
		}
	}
	lacks(Shared, func() error { _, err := l.Acquire(s.ctx, s.name, sqllock.Shared()); return err })
	lacks(Permits, func() error { _, err := l.Acquire(s.ctx, s.name, sqllock.WithLimit(2)); return err })
	lacks(List, func() error { _, err := l.List(s.ctx, s.name); return err })
	lacks(Revoke, func() error { return l.Revoke(s.ctx, s.name) })
	lacks(Revoke, func() error { return l.ForceRelease(s.ctx, s.name) })
	lacks(Once, func() error {
		_, err := l.Once(s.ctx, s.name, time.Now(), func(context.Context, *sqllock.Lock) error { return nil })
		return err
	})
	lock := s.free(l)
	lacks(Guard, func() error { return lock.Guard(s.ctx, nil) })
}
