// Package wire is what a test and a client of release 1 say to each other. It
// is compiled against both releases.
package wire

import (
	"context"
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
)

// Options are those of one call. The zero value is an exclusive lock with the
// default lease.
type Options struct {
	Lease  time.Duration
	Fixed  bool // WithoutRenewal
	Shared bool
	Limit  int
	Owner  string
}

// Op is what a Request asks for.
type Op int

// Each is named after the method of release1 that sends it.
const (
	Acquire Op = iota
	TryAcquire
	Err
	Release
	Guard
	Exec
	Commit
	Rollback
	Once
	List
	Revoke
	ForceRelease
	Up
	Sweep
	TakeTurns
	Cancel // ends the context of the request Of
)

// Request is one call. Those of a client may overlap.
type Request struct {
	ID      int64
	Op      Op
	Of      int64  // the request that made the lock or transaction
	Text    string // a name, prefix or statement
	Options Options
	Tick    time.Time
	Time    time.Duration // a retention, or how long to hold
}

// Reply answers a Request.
type Reply struct {
	Error *Error
	Token int64
	Ran   bool
	Infos []sqllock.Info
	Swept Swept
	Turns []Turn
}

// Swept is what a sweep of the reaper did.
type Swept struct{ Crashed, DeadWaiters, Deleted int }

// Turn is one grant. By the wall clock, its holder had it from From to Until.
type Turn struct {
	Token       int64
	From, Until time.Time
}

// Error is an error of release 1, in which errors.Is finds what it found there.
type Error struct {
	Text  string
	Kinds []int
}

var kinds = []error{
	sqllock.ErrLocked, sqllock.ErrLost, sqllock.ErrReleased, sqllock.ErrAlreadyHeld, sqllock.ErrClosed, sqllock.ErrInvalidName,
	sqllock.ErrInvalidArgument, sqllock.ErrNotMigrated, sqllock.ErrUnavailable,
	errors.ErrUnsupported, context.Canceled, context.DeadlineExceeded,
}

// Pack makes an Error. It keeps nil.
func Pack(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Text: err.Error()}
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			e.Kinds = append(e.Kinds, i)
		}
	}
	return e
}

func (e *Error) Error() string { return "release 1: " + e.Text }

func (e *Error) Unwrap() (errs []error) {
	for _, i := range e.Kinds {
		errs = append(errs, kinds[i])
	}
	return errs
}
