package sqllock

import (
	"context"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// reachHead waits for the calls that came earlier on this Locker. A call that
// is out of time stays until one of them has to wait, since up to then the
// name may have room for it.
func (c *contest) reachHead(ctx context.Context) error {
	for {
		late := c.outOfTime()
		head, answered, busy := c.locker.standing(c.waiter, late)
		if answered {
			c.cfg.answered.Store(true)
		}
		switch {
		case ctx.Err() != nil:
			return endedAt(ctx, busy)
		case head:
			return nil
		case late && busy != nil:
			return busy
		case late && time.Since(c.until) >= c.grace():
			return fmt.Errorf("%w: no answer in time to an earlier call for this name", ErrUnavailable)
		}
		next := c.until
		if late {
			next = next.Add(c.grace())
		}
		if err := c.pause(ctx, next); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

// pause waits for a nudge, or until the given time if it is not zero.
func (c *contest) pause(ctx context.Context, until time.Time) error {
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-c.waiter.wake:
	case <-due:
	case <-ctx.Done():
		return endedAt(ctx, c.obstacle)
	case <-c.locker.closing:
		return ErrClosed
	}
	return nil
}

// noteBusy passes the store's answer on, and says when to ask again.
func (c *contest) noteBusy(ctx context.Context, hints *driver.Busy, err error) time.Duration {
	c.locker.block(c.waiter, err, hints.Pushed)
	if hints.Stuck != nil && !c.stuck {
		c.stuck = true
		c.cfg.warn(ctx, "name is stuck", c.name, hints.Stuck)
	}
	if c.polls++; c.polls == 1 {
		c.cfg.answered.Store(true)
		c.cfg.observe(ctx, Event{Kind: EventBusy, Name: c.name, Holder: hints.Owner, Duration: time.Since(c.start)})
	}
	return pollDelay(hints, c.polls)
}
