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
// k is untouched after [ErrInvalidArgument] and [errors.ErrUnsupported]. After any
// other error there is no handle and k is not held. Like Release, it ignores the
// cancellation of ctx and takes at most 5 s.
func (k *Lock) Detach(ctx context.Context, keep time.Duration) (handle string, err error) {
	handle, err = k.detach(ctx, keep)
	return handle, fail("detach", k.Name(), err)
}

func (k *claim) detach(ctx context.Context, keep time.Duration) (string, error) {
	h, l, g := k.hold, k.hold.locker, k.hold.grant
	d := detached{Name: g.Name, ID: []byte(g.ID), Token: g.Token, Ref: []byte(g.Ref), Shared: h.shared, Limit: int(h.limit)}
	if keep <= 0 || keep > maxLease {
		return "", invalid("the time to keep the lock is %v, and must be above 0 and at most 24h", keep)
	}
	resumer, err := l.resumer()
	if err != nil {
		return "", err
	}
	p, err := k.endForDetach()
	if err != nil {
		return "", err
	}

	ctx = context.WithoutCancel(ctx)
	e := h.event(EventReleased, nil)
	err = detachSurely(ctx, resumer, p, max(keep, time.Until(p.keepUntil)))
	k.parted(e, err)
	if err != nil {
		// Nobody will get the handle, so nobody should wait for keep to pass.
		go func() { _ = l.giveBack(ctx, p, releaseLimit) }()
		return "", err
	}
	l.nudgeHead(g.Name, false)
	l.chores.Done()
	return d.handle(), nil
}

// endForDetach ends k first, since the store is about to shorten its lease. If
// it succeeds, the caller has one count of locker.chores.
func (k *claim) endForDetach() (parting, error) {
	h := k.hold
	h.locker.mu.Lock()
	defer h.locker.mu.Unlock()
	switch err := k.whyNotHeld(); {
	case err != nil:
		return parting{}, err
	case len(h.claims) > 1:
		return parting{}, invalid("the lock has been re-entered; release the other entries first")
	}
	p, _ := k.letGo()
	return p, nil
}

// detachSurely asks until the store answers, for at most releaseLimit.
func detachSurely(ctx context.Context, resumer driver.Resumer, p parting, d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, releaseLimit)
	defer cancel()
	for {
		// Half the time, so that a silent connection leaves time for another.
		attempt, stop := context.WithTimeout(ctx, releaseLimit/2)
		err := p.keep(attempt, resumer.Detach, d)
		stop()
		if !errors.Is(err, ErrUnavailable) || !sleep(ctx.Done(), jitter(min(d/4, pollMax)+pollGrid)) {
			return err
		}
	}
}

func (l *Locker) resumer() (driver.Resumer, error) {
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
	if _, err := l.resumer(); err != nil {
		return nil, fail("resume", d.Name, err)
	}
	cfg.shared, cfg.limit = d.Shared, d.Limit

	from := d.grant()
	c := l.newContest(cfg, cfg.waitLimit(), d.Name)
	c.from = &from
	claims, err := c.report(ctx)
	if errors.Is(err, ErrLost) && ctx.Err() == nil {
		err = errSpent
	}
	if err != nil {
		return nil, fail("resume", d.Name, err)
	}
	return claims[0].handOut(), nil
}

var errSpent = fmt.Errorf("%w: the handle is spent, has run out, was revoked, or is from another store", ErrLost)
