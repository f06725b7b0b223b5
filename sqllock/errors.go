package sqllock

import (
	"context"
	"errors"
	"fmt"

	"github.com/locks/locks/sqllock/driver"
)

// Test for these with [errors.Is]. What a backend cannot do is
// [errors.ErrUnsupported], and a wait that its context ended is that
// context's error.
var (
	// ErrLocked means that the name is busy. A [*LockedError] says more.
	ErrLocked = driver.ErrLocked
	// ErrLost means that the lock ended without being released. Where the store
	// can tell why, the error also matches one of the next three.
	ErrLost = driver.ErrLost
	// ErrExpired means that the lock could not be renewed, or that its fixed
	// lease or [WithMaxHold] ran out.
	ErrExpired = driver.ErrExpired
	// ErrRevoked means that the lock was lost to [Locker.Revoke].
	ErrRevoked = driver.ErrRevoked
	// ErrForcedOut means that the lock was lost to [Locker.ForceRelease].
	ErrForcedOut = driver.ErrForcedOut
	// ErrDeadlock ends one wait of a cycle, which the message names. A wait counts
	// as made under the locks that its context comes from. Release those, and try again.
	ErrDeadlock = driver.ErrDeadlock
	// ErrReleased means that the holder released the lock, or closed its Locker.
	ErrReleased = errors.New("lock was released")
	// ErrAlreadyHeld means that the context comes from a lock on the same
	// name, so that waiting would never end. See [Reentrant].
	ErrAlreadyHeld = errors.New("lock is already held by this context")
	// ErrCommitUnknown means that a transaction of [Locker.DoTx] or [Lock.InTx] may have
	// been committed, or may yet be. Before doing its work again, look at the data under a new grant.
	ErrCommitUnknown = driver.ErrCommitUnknown
	// ErrClosed means that the Locker has been closed.
	ErrClosed = errors.New("locker is closed")
	// ErrInvalidName means that a name is not 1 to 512 bytes of UTF-8 without NUL.
	ErrInvalidName = errors.New("invalid name")
	// ErrInvalidArgument means that an option or argument is out of range, or
	// does not apply to the call.
	ErrInvalidArgument = driver.ErrInvalidArgument
	// ErrNotMigrated means that the database lacks sqllock's tables.
	ErrNotMigrated = driver.ErrNotMigrated
	// ErrUnavailable means that the store could not be reached, or could not
	// serve the call just now. Trying again later may work.
	ErrUnavailable = driver.ErrUnavailable
)

// fail says which operation on which name went wrong. It keeps nil.
func fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrLocked) {
		err = describe(name, err)
	}
	if len(name) > maxNameBytes {
		name = name[:40] + "..."
	}
	return fmt.Errorf("sqllock: %s %q: %w", op, name, err)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidArgument, fmt.Sprintf(format, args...))
}

func unsupported(what string) error {
	return fmt.Errorf("%w: this backend has no %s", errors.ErrUnsupported, what)
}

// ended is the error of a context that has ended, with its cause if it has one.
func ended(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// endedAt is ended for a call that had met an obstacle, such as a holder or an
// exhausted pool. It names that, as text that errors.Is does not see, after a
// missed deadline or if the name is stuck.
func endedAt(ctx context.Context, obstacle error) error {
	late := errors.Is(ctx.Err(), context.DeadlineExceeded)
	if obstacle == nil || !late && hintsOf(obstacle).Stuck == nil || obstacle.Error() == ctx.Err().Error() {
		return ended(ctx)
	}
	return fmt.Errorf("%w (the last try: %s)", ended(ctx), obstacle.Error())
}

// overdue turns the end of one of the Locker's own time limits into
// ErrUnavailable, so that a caller never mistakes it for its own deadline.
func overdue(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w: no answer in time (%s)", ErrUnavailable, err.Error())
	}
	return err
}
