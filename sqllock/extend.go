package sqllock

import (
	"context"
	"errors"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// Extend makes a lock taken [WithoutRenewal] last at least d from now, for d up
// to 24 h. The store keeps the name a ninth longer, which is the holder's time
// to stop in. It never shortens a lease, and returns [ErrLost] rather than revive
// a lost lock. After any other error the lock ends when it would have.
//
// A renewed lock has no end to put off, so there it is [ErrInvalidArgument].
func (k *Lock) Extend(ctx context.Context, d time.Duration) error {
	return fail("extend", k.Name(), k.extend(ctx, d))
}

func (k *claim) extend(ctx context.Context, d time.Duration) error {
	h, l := k.hold, k.hold.locker
	extender, extends := l.driver.(driver.Keeper)
	switch {
	case d <= 0 || d > maxLease:
		return invalid("the extension is %v, and must be above 0 and at most 24h", d)
	case h.fixed == nil:
		return invalid("the lock is renewed until it is released; Extend is for one taken WithoutRenewal")
	case h.grant.Fixed && !extends:
		return unsupported("Extend")
	case h.maxHold > 0 && d > h.maxHold-age(h.since) && k.notHeld() == nil:
		return invalid("the extension of %v would end after the longest hold, %v from the grant", d, h.maxHold)
	case ctx.Err() != nil:
		if err := k.notHeld(); err != nil {
			return err
		}
		return ended(ctx)
	}

	longer := period{length: d + (d+8)/9}
	var gone error // the store's own word that the grant is lost
	err := k.persist(ctx, func(attempt context.Context) (err error) {
		longer.from = time.Now()
		if h.grant.Fixed {
			err = extender.Extend(attempt, h.grant, longer.length)
		} else { // The store knows of no end, so it is only asked whether the grant stands.
			err = l.renewAll(attempt, []driver.Grant{h.grant})[0]
		}
		// The cause of a ctx that has ended may be the ErrLost of another lock.
		if errors.Is(err, ErrLost) && ctx.Err() == nil {
			gone = err
		}
		return err
	})

	l.mu.Lock()
	h.checkDeadline() // an answer that comes after the deadline revives nothing
	switch {
	case h.lost != nil || k.released:
	case gone != nil:
		h.lose(gone)
	case err == nil && longer.rest(9) > h.fixed.rest(9):
		*h.fixed = longer
		h.timer.Reset(h.left())
	}
	l.mu.Unlock()
	if notHeld := k.notHeld(); notHeld != nil {
		return notHeld
	}
	return err
}
