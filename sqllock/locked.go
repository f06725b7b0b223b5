package sqllock

import (
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// LockedError says who has a busy name. Every [ErrLocked] that this package
// returns has one, for [errors.As].
type LockedError struct {
	Name string
	// Owner is the label of a holder. It is empty if the backend cannot tell, or
	// if only a waiter or an open guard is in the way.
	Owner string
	// Left is how long that holder's lease lasts, unless it is renewed or
	// released. It is zero if the backend cannot tell.
	Left time.Duration
}

func (e *LockedError) Error() string {
	text := fmt.Sprintf("%q: %s", e.Name, (&driver.Busy{Owner: e.Owner}).Error())
	if e.Left > 0 {
		text += fmt.Sprintf(" for another %v", e.Left.Round(time.Millisecond))
	}
	return text
}

// Unwrap returns [ErrLocked].
func (e *LockedError) Unwrap() error { return ErrLocked }

// datedBusy is a busy answer, which may be passed on some time after it came.
type datedBusy struct {
	error
	at time.Time
}

func (d datedBusy) Unwrap() error { return d.error }

// described is a busy answer together with its LockedError.
type described struct {
	error
	locked *LockedError
}

func (d described) Unwrap() []error { return []error{d.locked, d.error} }

func describe(name string, err error) error {
	hints := hintsOf(err)
	locked := &LockedError{Name: name, Owner: hints.Owner, Left: hints.Left}
	var answer datedBusy
	if errors.As(err, &answer) {
		locked.Left = max(locked.Left-time.Since(answer.at), 0)
	}
	return described{err, locked}
}

var noHints driver.Busy

// hintsOf returns the driver's hints in err, which may all be zero.
func hintsOf(err error) *driver.Busy {
	if busy, ok := err.(*driver.Busy); ok { //nolint:errorlint // spares the usual case an allocation
		return busy
	}
	hints := &noHints
	errors.As(err, &hints)
	return hints
}
