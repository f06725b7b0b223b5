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
// is paused. tx must be on the lock's database, and begun after the lock was
// acquired. After any error, roll back at once. Rolling back to a savepoint
// from before the call undoes it.
//
// It returns [ErrLost] if the lock is no longer held, and then also matches
// [ErrReleased] if that is why. On SQLite an open guard holds up renewal, so
// guard just before the commit there.
func (k *Lock) Guard(ctx context.Context, tx *sql.Tx) error {
	if tx == nil {
		return k.GuardWith(ctx, nil)
	}
	return k.GuardWith(ctx, sqlTx{tx})
}

// GuardWith is Guard for the transaction of a client other than database/sql.
// Package pgxlock uses it for pgx, and [AsTx] makes one from GORM's.
func (k *Lock) GuardWith(ctx context.Context, tx driver.Tx) error {
	return fail("guard", k.Name(), k.guard(ctx, tx))
}

var errNoGuard = unsupported("Guard; fence the write with Token, or take the lock with LockTx")

func (k *Lock) guard(ctx context.Context, tx driver.Tx) error {
	h := k.hold
	guarder, ok := h.locker.driver.(driver.Guarder)
	if !ok {
		return errNoGuard
	}
	if tx == nil {
		return invalid("the transaction is nil")
	}
	if err := k.notHeld(); err != nil {
		return err
	}
	err := guarder.Guard(ctx, []driver.Grant{h.grant}, tx)
	// A loss cancels a tx begun on the lock's context, which would otherwise
	// hide the reason behind "transaction has already been rolled back".
	if notHeld := k.notHeld(); notHeld != nil {
		return notHeld
	}
	if errors.Is(err, ErrLost) {
		// That is no proof: the transaction's snapshot may predate the grant.
		h.locker.mu.Lock()
		h.recheck()
		h.locker.mu.Unlock()
	}
	return err
}

func (k *Lock) notHeld() error {
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	return k.whyNotHeld()
}

// whyNotHeld is notHeld for a caller that has locker.mu.
func (k *Lock) whyNotHeld() error {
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
// be nil.
func (k *Lock) InTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	inside, cancel := k.within(ctx)
	defer cancel(nil)
	return inTx(ctx, inside, []*Lock{k}, db, opts, fn)
}

// inTx is InTx under all of locks. fn gets the context inside.
func inTx(ctx, inside context.Context, locks []*Lock, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	name := locks[0].Name()
	if db == nil || fn == nil {
		return fail("transaction under", name, invalid("the *sql.DB or the function is nil"))
	}
	if _, ok := locks[0].hold.locker.driver.(driver.Guarder); !ok {
		return fail("guard", name, errNoGuard)
	}
	// Once guarded, the transaction is safe to commit even if the lock ends.
	// So only ctx may interrupt the commit, and leave its outcome in doubt.
	tx, err := db.BeginTx(ctx, opts)
	if err == nil {
		defer func() { _ = tx.Rollback() }() // does nothing after the commit
	}
	// The wait for a connection may have outlasted a lock.
	for _, k := range locks {
		if err := k.notHeld(); err != nil {
			return fail("transaction under", k.Name(), err)
		}
	}
	if err != nil {
		return fail("transaction under", name, err)
	}
	if err := fn(inside, tx); err != nil {
		for _, k := range locks {
			err = k.withLoss(err)
		}
		return err
	}
	if err := guardAll(ctx, locks, sqlTx{tx}); err != nil {
		return err
	}
	return fail("commit under", name, tx.Commit())
}

func guardAll(ctx context.Context, locks []*Lock, tx driver.Tx) error {
	for _, k := range locks {
		if err := k.GuardWith(ctx, tx); err != nil {
			return err
		}
	}
	return nil
}
