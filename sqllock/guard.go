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
// Package pgxlock uses it for pgx.
func (k *Lock) GuardWith(ctx context.Context, tx driver.Tx) error {
	return fail("guard", k.Name(), k.guard(ctx, tx))
}

func (k *Lock) guard(ctx context.Context, tx driver.Tx) error {
	h := k.hold
	guarder, ok := h.locker.driver.(driver.Guarder)
	if !ok {
		return unsupported("Guard; fence the write with Token, or take the lock with LockTx")
	}
	if tx == nil {
		return invalid("the transaction is nil")
	}
	if err := k.notHeld(); err != nil {
		return err
	}
	err := guarder.Guard(ctx, h.grant, tx)
	// A loss cancels a tx begun on the lock's context, which would otherwise
	// hide the reason behind "transaction has already been rolled back".
	if notHeld := k.notHeld(); notHeld != nil {
		return notHeld
	}
	if errors.Is(err, ErrLost) {
		// That is no proof: the transaction's snapshot may predate the grant.
		h.locker.recheck(h)
	}
	return err
}

func (k *Lock) notHeld() error {
	if err := k.lost(); err != nil {
		return err
	}
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	if k.released {
		return fmt.Errorf("%w: %w", ErrLost, ErrReleased)
	}
	return nil
}

// InTx runs fn in a transaction on db, guards it, and commits. It rolls back
// if fn fails or panics, or the lock is lost. The context of fn ends with ctx
// or with the lock. opts may be nil.
func (k *Lock) InTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	if db == nil || fn == nil {
		return fail("transaction under", k.Name(), invalid("the *sql.DB or the function is nil"))
	}
	inside, cancel := k.within(ctx)
	defer cancel(nil)
	// Once guarded, the transaction is safe to commit even if the lock ends.
	// So only ctx may interrupt the commit, and leave its outcome in doubt.
	tx, err := db.BeginTx(ctx, opts)
	if err != nil {
		return fail("transaction under", k.Name(), err)
	}
	defer func() { _ = tx.Rollback() }() // does nothing after the commit
	if err := fn(inside, tx); err != nil {
		return k.withLoss(err)
	}
	if err := k.Guard(ctx, tx); err != nil {
		return err
	}
	return fail("commit under", k.Name(), tx.Commit())
}

// sqlTx is a *sql.Tx as a driver.Tx.
type sqlTx struct{ tx *sql.Tx }

func (t sqlTx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := t.tx.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (t sqlTx) QueryRow(ctx context.Context, query string, args ...any) driver.Row {
	return t.tx.QueryRowContext(ctx, query, args...)
}
