package sqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/locks/locks/sqllock/driver"
)

// Guard ties tx to the lock: once Guard has returned nil, no later holder that
// conflicts with this one starts until tx has ended, however long the process
// is paused, and tx sees what earlier holders wrote. tx must be on the lock's
// database. After any error, roll back at once; [ErrUnavailable] means that a new
// transaction is worth a try. Rolling back to a savepoint from before the call
// undoes it.
//
// It returns [ErrLost] if the lock is no longer held, and then also matches
// [ErrReleased] if that is why. On SQLite an open guard holds up renewal, so
// guard just before the commit there.
func (k *Lock) Guard(ctx context.Context, tx *sql.Tx) error {
	return k.GuardWith(ctx, asTx(tx))
}

// GuardWith is Guard for the transaction of a client other than database/sql.
// Package pgxlock uses it for pgx, and [AsTx] makes one from GORM's.
func (k *Lock) GuardWith(ctx context.Context, tx driver.Tx) error {
	return claims{k.claim}.guard(ctx, tx)
}

var errNoGuard = unsupported("Guard; fence the write with Token, or take the lock with LockTx")

func (ks claims) guard(ctx context.Context, tx driver.Tx) error {
	guarder, ok := ks[0].hold.locker.driver.(driver.Guarder)
	switch {
	case !ok:
		return fail("guard", ks[0].name(), errNoGuard)
	case tx == nil:
		return fail("guard", ks[0].name(), invalid("the transaction is nil"))
	}
	grants := make([]driver.Grant, len(ks))
	for i, k := range ks {
		grants[i] = k.hold.grant
	}
	return ks.whileHeld(func() error { return guarder.Guard(ctx, grants, tx) })
}

// whileHeld runs a driver's guard, if the locks are held before and after it.
func (ks claims) whileHeld(guard func() error) error {
	if err := ks.notHeld("guard"); err != nil {
		return err
	}
	err := guard()
	// A loss cancels a tx begun on the lock's context, which would otherwise
	// hide the reason behind "transaction has already been rolled back".
	if notHeld := ks.notHeld("guard"); notHeld != nil {
		return notHeld
	}
	if errors.Is(err, ErrLost) {
		// That is no proof: the transaction may be on another database.
		l := ks[0].hold.locker
		l.mu.Lock()
		for _, k := range ks {
			k.hold.recheck()
		}
		l.mu.Unlock()
	}
	if err != nil && len(ks) > 1 {
		return fail(fmt.Sprintf("guard %d names, such as", len(ks)), ks[0].name(), err)
	}
	return fail("guard", ks[0].name(), err)
}

func (ks claims) notHeld(op string) error {
	for _, k := range ks {
		if err := k.notHeld(); err != nil {
			return fail(op, k.name(), err)
		}
	}
	return nil
}

func (k *claim) notHeld() error {
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	return k.whyNotHeld()
}

// whyNotHeld is notHeld for a caller that has locker.mu.
func (k *claim) whyNotHeld() error {
	switch {
	case !k.released:
		k.hold.checkDeadline()
		return k.hold.lost
	case k.lostBy != nil:
		return k.lostBy
	}
	return fmt.Errorf("%w: %w", ErrLost, ErrReleased)
}

// InTx runs fn in a transaction on db, guards it, and commits. It rolls back
// if fn fails or panics, or the lock is lost, and does not call fn if the lock
// is lost already. The context of fn ends with ctx or with the lock. opts may
// be nil. After [ErrCommitUnknown], whatever else the error matches, the commit
// may have taken effect.
func (k *Lock) InTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	return k.InTxWith(ctx, sqlWork(db, opts, fn))
}

// InTxWith is InTx for a client other than database/sql. Package pgxlock uses it.
func (k *Lock) InTxWith(ctx context.Context, work driver.Work) error {
	return claims{k.claim}.inTx(ctx, work)
}

var errNoWork = invalid("the database or the function is nil")

func (ks claims) inTx(ctx context.Context, work driver.Work) error {
	name := ks[0].name()
	if work == nil {
		return fail("transaction under", name, errNoWork)
	}
	if _, ok := ks[0].hold.locker.driver.(driver.Guarder); !ok {
		return fail("guard", name, errNoGuard)
	}
	_, err := ks.transact(ctx, work, sql.TxOptions{}, func(tx driver.WorkTx) error {
		if err := ks.guard(ctx, tx); err != nil {
			return err
		}
		if ctx.Err() != nil {
			return fail("commit under", name, ended(ctx))
		}
		err := tx.Commit(ctx)
		if err != nil && !rolledBack(err) {
			err = fmt.Errorf("%w: %w", ErrCommitUnknown, err)
		}
		return fail("commit under", name, err)
	})
	if err != nil {
		return ks.withLoss(err)
	}
	return nil // the guard has shown that the locks were held
}

// transact begins a transaction, does the work in it, and leaves the rest to
// finish. It rolls back whatever that has not committed.
func (ks claims) transact(ctx context.Context, work driver.Work, opts sql.TxOptions, finish func(driver.WorkTx) error) (ran bool, err error) {
	// Once guarded, the transaction is safe to commit even if a lock ends. So
	// only ctx may interrupt the commit, and leave its outcome in doubt.
	tx, err := work(ctx, opts)
	if err == nil {
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseLimit)
			defer cancel()
			_ = tx.Rollback(ctx) // does nothing after the commit
		}()
	}
	inside, cancel := ks.within(ctx)
	defer cancel(nil)
	// The wait for a connection may have outlasted a lock.
	if err := ks.notHeld("transaction under"); err != nil {
		return false, err
	}
	if err != nil {
		return false, fail("transaction under", ks[0].name(), err)
	}
	if err := tx.Run(inside); err != nil {
		return true, err
	}
	return true, finish(tx)
}
