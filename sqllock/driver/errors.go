package driver

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

// The errors that a driver wraps. Package sqllock exports the same values.
var (
	// ErrLocked means that the name is held by, or promised to, someone else.
	ErrLocked = errors.New("lock is busy")
	// ErrLost means that a grant has ended without being released.
	ErrLost = errors.New("lock was lost")
	// ErrDeadlock means that a wait was ended because it is part of a cycle.
	ErrDeadlock = errors.New("deadlock")
	// ErrCommitUnknown means that a guarded transaction may or may not have been committed.
	ErrCommitUnknown = errors.New("the outcome of the commit is unknown")
	// ErrNotMigrated means that the store lacks the schema.
	ErrNotMigrated = errors.New(`run migrations.Up or "sqllock migrate up"`)
	// ErrInvalidArgument means that an option or argument is out of range, or
	// does not apply.
	ErrInvalidArgument = errors.New("invalid argument")
	// ErrUnavailable means that the store gave no answer, or one that says
	// "not now". It is the only failure that the Locker tries again.
	ErrUnavailable = errors.New("store is unavailable")
)

// The reasons for [ErrLost], which each of them matches. A driver wraps one
// wherever its store can tell.
var (
	ErrExpired   = fmt.Errorf("%w: its lease expired", ErrLost)
	ErrRevoked   = fmt.Errorf("%w: it was revoked", ErrLost)
	ErrForcedOut = fmt.Errorf("%w: it was forced out", ErrLost)
)

// ErrBrief is Renew's answer for a grant that has been kept for only another
// Grant.Brief. The Locker tries again within a third of that.
var ErrBrief = errors.New("the grant was renewed only briefly")

// ErrNotSent is wrapped by Acquire, beside the cause, when the attempt is
// certain to have left nothing in the store or in the driver. It spares the
// Locker from calling Release on a store that was never reached.
var ErrNotSent = errors.New("nothing was written")

// Busy is Acquire's answer when the name cannot be granted now. It matches
// [ErrLocked]. Its fields are hints, and may all be zero.
type Busy struct {
	// Name is which of the names of a [Combiner]'s call the hints are about.
	Name string
	// Owner is the label of a present holder.
	Owner string
	// Ahead is the number of waiters that will be served first.
	Ahead int
	// Within is the longest that the caller may wait before it asks again: the
	// time until a holder expires, or its place in the queue needs refreshing.
	Within time.Duration
	// Pushed says that a release will call Request.Wake, so that polling can
	// be slow.
	Pushed bool
	// Left is how long the grant of Owner lasts unless it is renewed or released.
	Left time.Duration
	// Guarded says that an open guarded transaction is what keeps the name.
	Guarded bool
	// Stuck, if not nil, says why the name will stay busy until somebody acts, and
	// what to do. The Locker logs it once for each wait, and adds it to its error.
	Stuck error
}

func (b *Busy) Error() string {
	text := ErrLocked.Error()
	if b.Owner != "" {
		text += ": held by " + strconv.Quote(b.Owner)
	}
	if b.Guarded {
		text += `: a transaction that an earlier holder guarded is still open; "sqllock show" finds its session`
	}
	if b.Stuck != nil {
		text += ": " + b.Stuck.Error()
	}
	return text
}

// Unwrap returns [ErrLocked].
func (b *Busy) Unwrap() error { return ErrLocked }
