package sqllock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// hold is one grant in the store. Re-entry gives it several Locks.
type hold struct {
	locker *Locker
	cfg    *config
	ctx    context.Context // the values of the acquiring call
	grant  driver.Grant
	since  time.Time

	// The rest is guarded by locker.mu.
	locks   []*Lock     // those not yet released
	sent    time.Time   // when the last successful acquire or renewal was sent
	due     time.Time   // when the next renewal is
	timer   *time.Timer // for the deadline and, once lost, for the end of the lease
	failure error       // why the last renewal failed, if it did
	lost    error       // why the hold was lost, if it was
	gone    bool        // the driver has been told to release it
}

// age is the time since t by whichever clock says more. The monotonic clock
// stands still while a machine is suspended, and the wall clock can be set back.
func age(t time.Time) time.Duration {
	now := time.Now()
	return max(now.Sub(t), now.Round(0).Sub(t))
}

// left is the time to the holder's deadline, a tenth of a lease before the
// store could give the name to anyone else.
func (h *hold) left() time.Duration { return h.grant.Lease - h.grant.Lease/10 - age(h.sent) }

// admit starts to keep a grant whose request was sent at sent.
func (l *Locker) admit(ctx context.Context, cfg *config, g driver.Grant, sent, asked time.Time) (*Lock, error) {
	h := &hold{locker: l, cfg: cfg, ctx: context.WithoutCancel(ctx), grant: g, since: time.Now(), sent: sent}
	lock := newLock(h.ctx, h)
	l.mu.Lock()
	if l.isClosed {
		l.mu.Unlock()
		return nil, ErrClosed
	}
	h.locks = []*Lock{lock}
	h.timer = time.AfterFunc(h.left(), h.onTimer)
	l.holds[h] = struct{}{}
	l.enrol(h)
	l.mu.Unlock()
	cfg.observe(ctx, Event{Kind: EventAcquired, Name: g.Name, Token: g.Token, Duration: h.since.Sub(asked)})
	return lock, nil
}

// onTimer waits on no I/O before it tells the holder.
func (h *hold) onTimer() {
	l := h.locker
	l.mu.Lock()
	h.checkDeadline()
	expired := false
	switch {
	case h.gone:
	case h.lost == nil: // renewed just as the timer fired
		h.timer.Reset(h.left())
	case age(h.sent) < h.grant.Lease:
		h.timer.Reset(h.grant.Lease - age(h.sent))
	default:
		// The holder has had its margin to stop in, and has not released.
		expired = true
		h.retire()
	}
	l.mu.Unlock()
	if expired {
		_ = l.giveBack(h.ctx, h.cfg, h.grant, releaseLimit) // nobody is waiting for the result
	}
}

// checkDeadline loses the hold if its time is up. The caller has locker.mu.
func (h *hold) checkDeadline() {
	switch {
	case h.lost != nil || h.gone || h.left() > 0:
	case h.grant.Fixed:
		h.lose(errFixedLeaseEnded)
	case h.failure != nil:
		h.lose(fmt.Errorf("%w: it could not be renewed in time: %s", ErrLost, h.failure.Error()))
	default:
		h.lose(fmt.Errorf("%w: it could not be renewed in time", ErrLost))
	}
}

var errFixedLeaseEnded = fmt.Errorf("%w: its fixed lease ran out", ErrLost)

// lose tells the holder. The grant itself stays in the store until the holder
// releases it or the lease ends, since the holder may still be at work. The
// caller has locker.mu.
func (h *hold) lose(reason error) {
	h.lost = reason
	h.locker.withdraw(h)
	for _, lock := range h.locks {
		lock.end(ErrLost)
	}
	e := h.event(EventLost, reason)
	h.locker.chores.Go(func() {
		if !errors.Is(reason, errFixedLeaseEnded) {
			h.cfg.warn(h.ctx, "lock lost", e.Name, reason)
		}
		h.cfg.observe(h.ctx, e)
	})
}

// retire forgets the hold. The caller has locker.mu, and must go on to call
// giveBack.
func (h *hold) retire() {
	h.gone = true
	h.timer.Stop()
	h.locker.withdraw(h)
	delete(h.locker.holds, h)
	h.locker.chores.Add(1)
}

func (h *hold) event(kind EventKind, err error) Event {
	return Event{Kind: kind, Name: h.grant.Name, Token: h.grant.Token, Duration: time.Since(h.since), Err: err}
}
