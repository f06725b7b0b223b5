package sqllock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	pollGrid   = 5 * time.Millisecond // polls are rounded up to this, so that they coalesce
	pollHead   = 30 * time.Millisecond
	pollMax    = 250 * time.Millisecond
	pollPushed = time.Second
	pollBehind = 20 * time.Millisecond // for each waiter ahead
	pollLast   = 4 * time.Second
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

// pollDelay says when to ask again, after the store has said busy so many times.
func pollDelay(hints *driver.Busy, polls int) time.Duration {
	// The next in line polls fastest, and backs off as the hold goes on.
	delay := min(2*time.Millisecond*time.Duration(polls), pollHead)
	if hints.Pushed {
		delay = pollPushed
	}
	delay = jitter(min(delay+time.Duration(hints.Ahead)*pollBehind, pollLast))
	if hints.Within > 0 {
		delay = min(delay, hints.Within)
	}
	return delay
}

// jitter returns between half of d and d.
func jitter(d time.Duration) time.Duration { return d - rand.N(d/2+1) }

// onGrid returns the first point of the Locker's polling grid after d. A wait
// that is shorter than a step of the grid is left as it is.
func (l *Locker) onGrid(d time.Duration) time.Time {
	if d < pollGrid {
		return time.Now().Add(d)
	}
	return l.pollTick.Add((time.Since(l.pollTick) + d).Truncate(pollGrid) + pollGrid)
}
