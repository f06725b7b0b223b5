package sqllock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// Detach hands the lock to whoever calls [Locker.Resume] with the handle, in
// this process or another. It ends k as a release does, and has the store keep
// the name for keep from now, up to 24 h, or to the end of a minimum hold if that
// is later. A later Release of k does nothing.
//
// The handle is a URL-safe string, and a secret: whoever has it can take the lock.
//
// k is untouched if ctx had ended before the call, and after
// [ErrInvalidArgument] and [errors.ErrUnsupported]. After any other error there is
// no handle and k is not held. Like Release, it takes at most 5 s.
func (k *Lock) Detach(ctx context.Context, keep time.Duration) (handle string, err error) {
	handle, err = k.detach(ctx, keep)
	return handle, fail("detach", k.Name(), err)
}

func (k *Lock) detach(ctx context.Context, keep time.Duration) (string, error) {
	h, l, g := k.hold, k.hold.locker, k.hold.grant
	d := detached{Name: g.Name, ID: []byte(g.ID), Token: g.Token, Ref: []byte(g.Ref), Shared: h.shared, Limit: int(h.limit)}
	if keep <= 0 || keep > maxLease {
		return "", invalid("the time to keep the lock is %v, and must be above 0 and at most 24h", keep)
	}
	if _, err := l.resumerFor(d); err != nil {
		return "", err
	}
	p, err := k.endForDetach(ctx)
	if err != nil {
		return "", err
	}

	// ctx may have been the lock's own, and has then just ended.
	ctx = context.WithoutCancel(ctx)
	e := h.event(EventReleased, nil)
	err = l.keepSurely(ctx, p, max(keep, time.Until(p.keepUntil)))
	h.observe(h.ctx, e.endedBy(err))
	if err != nil {
		// Nobody will get the handle, so nobody should wait for keep to pass.
		go func() { _ = l.giveBack(ctx, p, releaseLimit) }()
		return "", err
	}
	l.nudgeHead(g.Name)
	l.chores.Done()
	return d.handle(), nil
}

// endForDetach ends k first, since the store is about to shorten its lease. If
// it succeeds, the caller has one count of locker.chores.
func (k *Lock) endForDetach(ctx context.Context) (parting, error) {
	var interrupted error
	if ctx.Err() != nil {
		interrupted = ended(ctx)
	}
	h := k.hold
	h.locker.mu.Lock()
	defer h.locker.mu.Unlock()
	switch err := k.whyNotHeld(); {
	case err != nil:
		return parting{}, err
	case len(h.locks) > 1:
		return parting{}, invalid("the lock has been re-entered; release the other entries first")
	case interrupted != nil:
		return parting{}, interrupted
	}
	p, _ := k.letGo()
	return p, nil
}

// keepSurely repeats keep until the store answers, for at most releaseLimit.
func (l *Locker) keepSurely(ctx context.Context, p parting, d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, releaseLimit)
	defer cancel()
	for {
		// Half the time, so that a silent connection leaves time for another.
		attempt, stop := context.WithTimeout(ctx, releaseLimit/2)
		err := l.keep(attempt, p, d)
		stop()
		if !errors.Is(err, ErrUnavailable) || !sleep(ctx.Done(), jitter(min(d/4, pollMax)+pollGrid)) {
			return err
		}
	}
}

// keep leaves the name taken for d. The driver is known to be a Keeper.
func (l *Locker) keep(ctx context.Context, p parting, d time.Duration) error {
	if p.renewing != nil {
		// A renewal that arrived second would keep the name for a whole lease.
		select {
		case <-p.renewing:
		case <-ctx.Done():
			return overdue(ctx.Err())
		}
	}
	return overdue(l.driver.(driver.Keeper).Keep(ctx, p.grant, d))
}

func (l *Locker) resumerFor(d detached) (driver.Resumer, error) {
	resumer, ok := l.driver.(driver.Resumer)
	if !ok {
		return nil, unsupported("Detach or Resume; use the lock table or Redis")
	}
	return resumer, nil
}

// Resume takes over a detached lock, ahead of every waiter and under a higher
// token. The name is never free in between. The lock is exclusive, shared or a
// permit as it was, and gets its lease, owner and minimum hold from opts.
//
// A handle works once. It is [ErrLost] if the handle is spent, has run out, was
// revoked or comes from another store, and [ErrInvalidArgument] if it is damaged.
// Neither changes anything.
//
// It waits for a transaction that the sender guarded to end, which ctx and
// [WithMaxWait] bound. It repeats a request that got no answer, for up to 10 s.
// If it must give up in doubt, it releases what it may have taken: the handle is
// then either still good, or spent with the name free.
func (l *Locker) Resume(ctx context.Context, handle string, opts ...Option) (*Lock, error) {
	d, err := parseHandle(handle)
	if err != nil {
		return nil, fmt.Errorf("sqllock: resume: %w", err)
	}
	cfg, err := l.begin(forResume, opts)
	if err != nil {
		return nil, fail("resume", d.Name, err)
	}
	defer l.calls.Done()
	resumer, err := l.resumerFor(d)
	if err != nil {
		return nil, fail("resume", d.Name, err)
	}
	cfg.shared, cfg.limit = d.Shared, d.Limit

	// It stands in no queue: the waiters of this Locker are waiting for it.
	c := contest{locker: l, cfg: cfg, name: d.Name, start: time.Now(), until: cfg.waitLimit(), req: cfg.request(d.Name)}
	c.waiter = &waiter{queue: new(localQueue)}
	lock, err := c.takeOver(ctx, resumer, d.grant())
	if err != nil {
		if c.traces {
			l.settle(ctx, cfg, c.req.Grant(0))
		}
		cfg.observe(ctx, Event{Kind: EventNotAcquired, Name: d.Name, Duration: time.Since(c.start), Err: err})
	}
	return lock, fail("resume", d.Name, err)
}

var errSpent = fmt.Errorf("%w: the handle is spent, has run out, was revoked, or is from another store", ErrLost)

// takeOver is contend for Resume. It insists where that gives up, because an
// attempt that got no answer may have spent the handle.
func (c *contest) takeOver(ctx context.Context, resumer driver.Resumer, from driver.Grant) (*Lock, error) {
	answered := c.start
	for stale := 0; ctx.Err() == nil; {
		// The repeat of an unanswered attempt must come within the new lease.
		sent := time.Now()
		attempt, cancel := context.WithTimeout(ctx, min(max(c.cfg.lease/3, time.Second), attemptLimit/2))
		grant, err := resumer.Resume(attempt, from, c.req)
		cancel()
		c.traces = c.traces || !errors.Is(err, driver.ErrNotSent)
		c.obstacle, err = err, dated(overdue(err))

		delay := jitter(min(c.cfg.lease/10, pollMax))
		switch {
		case err == nil && fresh(grant, sent):
			return c.locker.admit(ctx, c.cfg, grant, sent, c.start)
		case ctx.Err() != nil:
			continue
		case err == nil:
			stale++
			if stale == maxStale {
				return nil, tooSlow(grant, sent)
			}
			continue
		case errors.Is(err, ErrLost):
			return nil, errSpent
		case errors.Is(err, ErrLocked) && !c.outOfTime():
			answered, delay = time.Now(), c.noteBusy(ctx, err)
		case !errors.Is(err, ErrUnavailable) || !c.traces || time.Since(answered) >= attemptLimit:
			return nil, err
		}
		if err := c.pause(ctx, time.Now().Add(delay)); err != nil {
			return nil, err
		}
	}
	return nil, endedAt(ctx, c.obstacle)
}
