package driver

import (
	"context"
	"time"
)

// The interfaces in this file move the end of a grant. A driver that has any
// of them never lets Renew, or a repeated Acquire, bring that end forward,
// since the network may deliver an old request late.

// Keeper is a driver whose grants end at a time that the store keeps, so that
// they can outlast the process that holds them. One that never makes a Fixed
// grant needs no Keeper for Lock.Extend: see Grant.Fixed.
type Keeper interface {
	// Extend keeps a Fixed g for at least d from the moment of this call, and never
	// shortens it. It wraps [ErrLost] if g is gone or revoked, and is safe to
	// repeat. d is above zero and under 27 h. g.Lease stays as it was
	// granted, and the Locker goes on verifying a Fixed grant with Renew.
	Extend(ctx context.Context, g Grant, d time.Duration) error

	// Keep takes the place of Release, for every kind of grant that Acquire
	// makes. It frees the driver's own resources for g.ID, and durably leaves
	// the name taken under g until d after the store gets the request, which
	// may be sooner than the lease would have ended. d is above zero and at
	// most 24 h. The grant is still listed, and can be revoked.
	//
	// It wraps [ErrLost] if g is gone or revoked, and is safe to repeat. After
	// an error the Locker may call Release.
	Keep(ctx context.Context, g Grant, d time.Duration) error
}

// Resumer is a [Keeper] that can pass a kept grant on to another process.
type Resumer interface {
	Keeper

	// Detach is Keep for a grant that its holder has not finished with.
	Detach(ctx context.Context, g Grant, d time.Duration) error

	// Resume puts req.ID in the place of from in one atomic step, ahead of any
	// waiter, with a higher token and a lease of req.Lease as Acquire would
	// give. Afterwards from can neither renew nor release, nor guard unless it
	// was shared. If req.ID holds the name already, Resume grants it again.
	//
	// from has the Name, ID, Token and Ref of the kept grant, and its ID is
	// the proof. If a late request can make that ID hold the name again, the
	// Token must match too. req has the same Name, the Shared and Limit under
	// which from was granted, and no Wake.
	//
	// It wraps [ErrLost], and changes nothing, if from is gone, revoked or
	// unknown. It returns a [*Busy] while a guard of from is open. After any
	// other failure but [ErrNotSent], the Locker repeats the call or releases
	// req.ID, which must leave from alone.
	Resume(ctx context.Context, from Grant, req Request) (Grant, error)
}
