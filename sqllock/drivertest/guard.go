package drivertest

import (
	"context"
	"database/sql"

	"github.com/locks/locks/sqllock"
)

func (s *suite) begin(db *sql.DB) *sql.Tx {
	s.Helper()
	tx, err := db.BeginTx(s.ctx, nil)
	s.must(err)
	s.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func guardHoldsOffSuccessor(s *suite, a, b *sqllock.Locker) {
	// A guard that outlives its lock by a whole lease may be ended.
	lock := s.free(a, sqllock.WithLease(2*s.ShortLease), sqllock.WithoutRenewal())
	tx := s.begin(s.OpenDB(s.T))
	s.must(lock.Guard(s.ctx, tx))

	s.staysBusy(b, lock.Lease()*5/4)
	s.is(lock.Err(), sqllock.ErrLost)
	s.busy(b)
	s.must(tx.Commit())
	s.acquire(b)
}

func guardFailsAfterTakeover(s *suite) {
	a, b, db := s.locker(), s.locker(), s.OpenDB(s.T)
	first := s.free(a)
	// With its long lease, only the database can tell the first holder.
	s.must(b.ForceRelease(s.ctx, s.name))
	second := s.free(b)

	tx := s.begin(db)
	s.is(first.Guard(s.ctx, tx), sqllock.ErrLost)
	s.must(tx.Rollback())
	tx = s.begin(db)
	s.must(second.Guard(s.ctx, tx))
	s.must(tx.Commit())
}

func setGuardsEveryName(s *suite) {
	a, b, db := s.locker(), s.locker(), s.OpenDB(s.T)
	set, err := a.AcquireAll(s.ctx, []string{s.name, s.name + "z"})
	s.must(err)
	s.must(set.InTx(s.ctx, db, nil, func(ctx context.Context, _ *sql.Tx) error {
		_, err := a.TryAcquire(ctx, s.name+"z")
		s.is(err, sqllock.ErrAlreadyHeld)
		return nil
	}))
	s.must(b.ForceRelease(s.ctx, s.name+"z"))
	s.got(b.TryAcquire(s.ctx, s.name+"z"))
	s.is(set.InTx(s.ctx, db, nil, func(context.Context, *sql.Tx) error { return nil }), sqllock.ErrLost)
}
