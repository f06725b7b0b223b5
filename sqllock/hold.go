package sqllock

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// hold is the process's record of one grant. Re-entry gives it several claims.
// A process may have a great many, so it keeps only what it needs of a config.
type hold struct {
	locker *Locker
	reporter
	ctx     context.Context // the values of the acquiring call
	grant   driver.Grant
	since   time.Time
	maxHold time.Duration // counted from since; zero if there is no limit
	limit   int16
	shared  bool

	// The rest is guarded by locker.mu.
	brief      bool          // the grant lasts for its Brief, and not yet its Lease
	finishing  bool          // a commit is about to release it, so it cannot be re-entered, and may seem gone to Renew
	committing bool          // that commit is guarded and under way, so the hold cannot be lost
	gone       bool          // the driver has been told to release or keep it
	warned     bool          // a re-entry's options have been reported
	claims     []*claim      // those not yet released
	minHold    time.Duration // counted from since
	sent       time.Time     // when the last successful acquire or renewal was sent
	fixed      *period       // the fixed lease, if it has one
	due        time.Time     // when the next renewal is or, once lost, when the margin ends
	renewing   chan struct{} // closed when the renewal that is under way has ended
	timer      *time.Timer   // for the deadline and, once lost, for the end of the lease
	lost       error         // why the hold was lost, if it was
}

// period is a time for which the store has promised to keep a grant.
type period struct {
	from   time.Time
	length time.Duration
}

// rest is the time until so many tenths of p have passed.
func (p period) rest(tenths time.Duration) time.Duration { return p.length*tenths/10 - age(p.from) }

// rest is the time until so many tenths have passed of whichever ends first: the
// last renewal, the fixed lease, or the longest hold with its margin.
func (h *hold) rest(tenths time.Duration) time.Duration {
	rest := time.Duration(math.MaxInt64)
	if !h.grant.Fixed {
		rest = h.renewed().rest(tenths)
	}
	if h.fixed != nil {
		rest = min(rest, h.fixed.rest(tenths))
	}
	if h.maxHold > 0 {
		rest = min(rest, h.maxHold+(tenths-9)*h.margin()-age(h.since))
	}
	return rest
}

// term is how long the grant lasts from its last renewal.
func (h *hold) term() time.Duration {
	if h.brief {
		return h.grant.Brief
	}
	return h.grant.Lease
}

func (h *hold) renewed() period { return period{h.sent, h.term()} }

// left is the time to the holder's deadline, a tenth of a lease before the
// store could give the name to anyone else.
func (h *hold) left() time.Duration { return h.rest(9) }

// margin is the least time that a holder has to stop in, after its deadline.
func (h *hold) margin() time.Duration {
	if h.maxHold > 0 {
		return min(h.term()/10, h.maxHold/9)
	}
	return h.term() / 10
}

// admit starts to keep the grants of a call that was sent at sent.
func (l *Locker) admit(ctx context.Context, cfg *config, grants []driver.Grant, sent, asked time.Time) ([]*claim, error) {
	values, now := context.WithoutCancel(ctx), time.Now()
	claims := make([]*claim, len(grants))
	l.mu.Lock()
	if l.isClosed {
		l.mu.Unlock()
		return nil, ErrClosed
	}
	if len(l.holds) == 0 {
		l.watchForSuspend()
	}
	for i, g := range grants {
		h := &hold{
			locker: l, reporter: cfg.reporter, ctx: values, grant: g, since: now, sent: sent.Add(-g.Age), brief: g.Brief > 0,
			limit: int16(cfg.limit), shared: cfg.shared, minHold: cfg.minHold, maxHold: cfg.maxHold,
		}
		if cfg.fixed || g.Fixed {
			h.fixed = &period{h.sent, g.Lease}
		}
		claims[i] = newClaim(values, h)
		h.claims = []*claim{claims[i]}
		h.timer = time.AfterFunc(h.left(), h.onTimer)
		l.holds[h] = struct{}{}
		l.enrol(h, now.Sub(sent))
	}
	l.mu.Unlock()
	for _, g := range grants {
		cfg.observe(ctx, Event{Kind: EventAcquired, Name: g.Name, Token: g.Token, Duration: now.Sub(asked)})
	}
	return claims, nil
}

// onTimer waits on no I/O before it tells the holder.
func (h *hold) onTimer() {
	l := h.locker
	l.mu.Lock()
	h.checkDeadline()
	expired := false
	switch {
	case h.gone || h.committing:
	case h.lost == nil || h.left() > 0: // renewed just as the timer fired, or lost ahead of its deadline
		h.timer.Reset(h.left())
	default:
		expired = h.runOutMargin()
	}
	l.mu.Unlock()
	if expired {
		_ = l.giveBack(h.ctx, parting{reporter: h.reporter, grant: h.grant}, releaseLimit) // nobody is waiting for the result
	}
}

// runOutMargin retires a lost hold whose holder has had its time to stop in, and
// otherwise sets the timer for then. That is the rest of the lease, and at least
// a tenth of it from when the deadline was seen to have passed. The tenth is on
// the monotonic clock, since a step of the wall clock ends a lease all at once.
// The caller has locker.mu.
func (h *hold) runOutMargin() (retired bool) {
	if h.due.IsZero() {
		h.due = time.Now().Add(h.margin())
	}
	if rest := max(h.rest(10), time.Until(h.due)); rest > 0 {
		h.timer.Reset(rest)
		return false
	}
	h.retire()
	return true
}

// checkDeadline loses the hold if its time is up. The caller has locker.mu.
func (h *hold) checkDeadline() {
	switch {
	case h.lost != nil || h.gone || h.committing || h.left() > 0:
	case h.fixed != nil && h.fixed.rest(9) <= 0:
		h.lose(errFixedLeaseEnded)
	case h.maxHold > 0 && age(h.since) >= h.maxHold:
		h.lose(fmt.Errorf("%w: it was held for the %v that WithMaxHold allows", ErrExpired, h.maxHold))
	default:
		reason := "it could not be renewed in time"
		if failure := h.locker.renewalGroups[h.pace()].failure; failure != nil {
			reason += ": " + failure.Error()
		}
		h.lose(fmt.Errorf("%w: %s", ErrExpired, reason))
	}
}

var errFixedLeaseEnded = fmt.Errorf("%w: its fixed lease ran out", ErrExpired)

// lose tells the holder. The grant itself stays in the store until the holder
// releases it or the lease ends, since the holder may still be at work. The
// caller has locker.mu.
func (h *hold) lose(reason error) {
	h.lost, h.due = reason, time.Time{}
	h.locker.withdraw(h)
	for _, c := range h.claims {
		c.end(reason)
	}
	e := h.event(EventLost, reason)
	h.locker.chores.Go(func() {
		if !errors.Is(reason, errFixedLeaseEnded) {
			h.warn(h.ctx, "lock lost", e.Name, reason)
		}
		h.observe(h.ctx, e)
	})
}

// retire forgets the hold. The caller has locker.mu, and must go on to call
// giveBack.
func (h *hold) retire() {
	h.gone = true
	h.timer.Stop()
	h.locker.withdraw(h)
	delete(h.locker.holds, h)
	if len(h.locker.holds) == 0 {
		h.locker.suspendTimer.Stop()
	}
	h.locker.chores.Add(1)
}

func (h *hold) event(kind EventKind, err error) Event {
	return Event{Kind: kind, Name: h.grant.Name, Token: h.grant.Token, Duration: time.Since(h.since), Err: err}
}

// suspendCheck is how soon after a machine wakes its locks' contexts end.
const suspendCheck = time.Second

// age is the time since t by whichever clock says more. The monotonic clock
// stands still while a machine is suspended, and the wall clock can be set back.
func age(t time.Time) time.Duration {
	now := time.Now()
	return max(now.Sub(t), now.Round(0).Sub(t))
}

// watchForSuspend sets the one timer that notices a suspend. Every timer stands
// still during one, and would fire that much too late. The caller has l.mu.
func (l *Locker) watchForSuspend() {
	l.awake = time.Now()
	if l.suspendTimer == nil {
		l.suspendTimer = time.AfterFunc(suspendCheck, l.checkForSuspend)
		return
	}
	l.suspendTimer.Reset(suspendCheck)
}

func (l *Locker) checkForSuspend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.holds) == 0 {
		return
	}
	// A shorter gap is within the margin of any lease that this check can save.
	if age(l.awake) > suspendCheck+suspendCheck/10 {
		for h := range l.holds {
			h.checkDeadline()
			h.timer.Reset(h.left())
			if age(h.sent) > h.term()/3 {
				h.recheck()
			}
		}
	}
	l.watchForSuspend()
}
