package pin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	// StatementLimit bounds the statements of a session that holds nothing yet.
	StatementLimit = 10 * time.Second
	// AbandonGrace is how long an attempt that nobody waits for may take to be
	// undone, before its connection is given up.
	AbandonGrace = time.Second
	// verifyEvery bounds how long a holder goes on after its session has ended. Only a
	// statement can find that out, since database/sql hides a connection's socket.
	verifyEvery = 75 * time.Millisecond
)

// Exclusive refuses a request for anything but an exclusive lock.
func Exclusive(req driver.Request) error {
	if req.Shared || req.Limit > 0 {
		return fmt.Errorf("%w: row and advisory locks are exclusive; use Table for Shared and WithLimit", errors.ErrUnsupported)
	}
	return nil
}

// Grant is the grant of req in a session with the given idle timeout. It
// lasts as long as the session, so the Locker must renew and end a fixed lease.
func Grant(req driver.Request, lease time.Duration, token int64) driver.Grant {
	req.Lease, req.Fixed = lease, false
	g := req.Grant(token)
	g.Verify = verifyEvery
	return g
}

// ReleaseContext bounds the wait of a Release.
func ReleaseContext(ctx context.Context, g driver.Grant) (context.Context, context.CancelFunc) {
	if g.Token == 0 {
		return context.WithTimeout(ctx, AbandonGrace)
	}
	return ctx, func() {}
}

// Ended is the loss of the locks of a session that has failed. It does not wrap
// the cause, which would make the loss look like something to try again.
func Ended(cause error) error {
	return fmt.Errorf("%w: its session on the server has ended: %s", driver.ErrLost, cause.Error())
}
