package sqllock

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	// attemptLimit bounds one call of a driver. A grant that took longer is
	// thrown away, so no grant is older than this when it is handed out.
	attemptLimit = 10 * time.Second
	// waitGrace is how long past WithMaxWait an answer is still awaited, so
	// that a very short wait can take a free name.
	waitGrace = 2 * time.Second
	// settleWait is how long a failed Acquire stays to see its traces removed,
	// so that the caller's next call does not run into them.
	settleWait = 200 * time.Millisecond
	// maxStale is how many grants in a row may arrive too late to be of use.
	maxStale = 3
)

// Acquire waits until it holds name, or ctx ends. ctx bounds the wait, not
// the hold: the lock lasts until it is released or lost.
func (l *Locker) Acquire(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return l.acquireOne(ctx, name, forAcquire, opts)
}

// TryAcquire is Acquire without the wait. It returns [ErrLocked] if the name
// is held, or if others are queued for it.
func (l *Locker) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lock, error) {
	return l.acquireOne(ctx, name, forTry, opts)
}

func (l *Locker) acquireOne(ctx context.Context, name string, takes optionKind, opts []Option) (*Lock, error) {
	cfg, err := l.begin(takes, opts)
	if err != nil {
		return nil, fail("acquire", name, err)
	}
	defer l.calls.Done()
	k, err := l.acquire(ctx, name, cfg, cfg.waitLimit())
	if err != nil {
		return nil, fail("acquire", name, err)
	}
	return k.handOut(), nil
}

// acquire gets name for a call that begin has admitted. A name that is still
// busy at until is ErrLocked; the zero time means no limit.
func (l *Locker) acquire(ctx context.Context, name string, cfg *config, until time.Time) (*claim, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	around := enclosing(ctx)
	if k, err := l.reenter(ctx, around, name, cfg); k != nil || err != nil {
		return k, err
	}
	c := l.newContest(cfg, until, name)
	c.around = around
	claims, err := c.report(ctx)
	if err != nil {
		return nil, err
	}
	return claims[0], nil
}

// contest is one call's wait: for one name, for all of several, or for a handle.
type contest struct {
	locker       *Locker
	cfg          *config
	start, until time.Time
	reqs         []driver.Request
	anyOne       bool          // one of reqs will do
	from         *driver.Grant // the grant to resume, if that is the call
	around       []*claim      // the locks that the wait is made under
	won          *atomic.Bool  // shared by contests of which only one may end with a lock

	name   string // of the request that was last in the way
	waiter *waiter
	traces bool // the store or the driver may have something under the ids
	polls  int  // how often the store has said busy
	stuck  bool // that has been logged
	// obstacle is the driver's last error that ctx did not cause, or else its only one.
	obstacle error

	// Room for the usual case.
	oneReq   [1]driver.Request
	oneGrant [1]driver.Grant
}

// newContest makes a request for each name, under a new id.
func (l *Locker) newContest(cfg *config, until time.Time, names ...string) *contest {
	c := &contest{locker: l, cfg: cfg, name: names[0], start: time.Now(), until: until}
	c.reqs = slices.Grow(c.oneReq[:0], len(names))
	for _, name := range names {
		var id [16]byte
		_, _ = rand.Read(id[:]) // never fails
		c.reqs = append(c.reqs, driver.Request{
			Name: name, ID: hex.EncodeToString(id[:]), Owner: cfg.owner, Lease: cfg.lease, Fixed: cfg.fixed, Shared: cfg.shared, Limit: cfg.limit,
		})
	}
	return c
}

// report is run, and tells the observer of a failure.
func (c *contest) report(ctx context.Context) ([]*claim, error) {
	claims, err := c.run(ctx)
	if err != nil {
		c.cfg.observe(ctx, Event{Kind: EventNotAcquired, Name: c.name, Duration: time.Since(c.start), Err: err})
	}
	return claims, err
}

func (c *contest) run(ctx context.Context) ([]*claim, error) {
	if ctx.Err() != nil {
		return nil, ended(ctx)
	}
	l := c.locker
	var under []driver.Grant
	if !c.outOfTime() {
		under = grantsOf(c.around)
	}
	// A set and a handle have no one queue to stand in. A wait under other locks
	// must be seen by a store that looks for deadlocks.
	c.waiter = &waiter{wake: make(chan struct{}, 1)}
	if len(c.reqs) == 1 && c.from == nil && (len(under) == 0 || l.combiner == nil) {
		first := l.join(c.name, c.waiter)
		defer l.leave(c.name, c.waiter)
		if !first {
			if err := c.reachHead(ctx); err != nil {
				return nil, err
			}
		}
	}

	waits := !c.outOfTime()
	if waits && c.from == nil {
		wake := c.waiter.nudge
		for i := range c.reqs {
			c.reqs[i].Wake, c.reqs[i].Under = wake, under
		}
	}
	claims, err := c.contend(ctx, waits)
	if err != nil && c.traces {
		l.settle(ctx, c.cfg, c.reqs)
	}
	return claims, err
}

func (c *contest) outOfTime() bool { return !c.until.IsZero() && !time.Now().Before(c.until) }

// grace is how long past c.until the store may take to answer.
func (c *contest) grace() time.Duration {
	if c.cfg.maxWait == 0 {
		return attemptLimit
	}
	return waitGrace
}

// contend asks the store until it grants the requests.
func (c *contest) contend(ctx context.Context, waits bool) ([]*claim, error) {
	answered := c.start // when the store last said busy
	for stale := 0; ; {
		sent, answers := time.Now(), c.locker.answers.Load()
		grants, err := c.attempt(ctx, sent)
		tooLate := tooSlow(grants, sent)
		delay, until := jitter(min(c.cfg.lease/10, pollMax)), c.until
		switch {
		case err == nil && tooLate == nil:
			if c.won != nil && c.won.Swap(true) {
				return nil, errOutrun
			}
			c.cfg.answered.Store(true)
			return c.locker.admit(ctx, c.cfg, grants, sent, c.start)
		case ctx.Err() != nil:
			return nil, endedAt(ctx, c.obstacle)
		case err == nil:
			// Asking again under the same id starts the lease anew.
			if stale++; stale == maxStale {
				return nil, tooLate
			}
			continue
		case errors.Is(err, ErrLocked):
			hints := hintsOf(err)
			c.name, err = cmp.Or(hints.Name, c.name), datedBusy{err, time.Now()}
			if !waits {
				return nil, err
			}
			answered, delay = time.Now(), c.noteBusy(ctx, hints, err)
		case !errors.Is(err, ErrUnavailable):
			return nil, err
		case c.from != nil && c.traces && time.Since(answered) < attemptLimit:
			until = time.Time{} // the attempt may have spent the handle, so it must be repeated
		case waits && c.from == nil && c.locker.combiner != nil && time.Since(sent) >= attemptLimit && c.locker.answers.Load() > answers:
			// It has stood behind thousands of other calls in the driver's batches.
		case c.from != nil || c.polls == 0 || time.Since(answered) >= max(c.cfg.lease, attemptLimit):
			return nil, err // only a store that has answered this call is given time to come back
		}

		next := c.locker.onGrid(delay)
		if !until.IsZero() && next.After(until) {
			next = until
		}
		if err := c.pause(ctx, next); err != nil {
			return nil, err
		}
		if !until.IsZero() && c.outOfTime() {
			return nil, err
		}
	}
}

// attempt asks the store once.
func (c *contest) attempt(ctx context.Context, now time.Time) ([]driver.Grant, error) {
	select {
	case <-c.waiter.wake: // this attempt will see whatever the nudge was about
	default:
	}
	limit := attemptLimit
	switch {
	case c.from != nil: // the repeat of an unanswered attempt must come within the new lease
		limit = min(max(c.cfg.lease/3, time.Second), attemptLimit/2)
	case !c.until.IsZero():
		limit = min(limit, max(c.until.Sub(now), 0)+c.grace())
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	grants, err := c.ask(limited)
	if err == nil || errors.Is(err, ErrLocked) {
		c.locker.answers.Add(1)
	}
	if err == nil {
		c.traces = true
		return grants, nil
	}
	c.traces = c.traces || !errors.Is(err, driver.ErrNotSent) && (c.reqs[0].Wake != nil || !errors.Is(err, ErrLocked))
	if c.obstacle == nil || ctx.Err() == nil {
		c.obstacle = err
	}
	return nil, overdue(err)
}

// ask makes the driver's call that fits the contest.
func (c *contest) ask(ctx context.Context) (_ []driver.Grant, err error) {
	l, g := c.locker, &c.oneGrant[0]
	switch {
	case c.from != nil:
		*g, err = l.driver.(driver.Resumer).Resume(ctx, *c.from, c.reqs[0])
	case len(c.reqs) == 1:
		*g, err = l.driver.Acquire(ctx, c.reqs[0])
	case !c.anyOne:
		return l.combiner.AcquireAll(ctx, c.reqs)
	default:
		if *g, err = l.combiner.AcquireAny(ctx, c.reqs); err == nil {
			// The others are owed nothing, and a repeat must not take one as well.
			i := slices.IndexFunc(c.reqs, func(r driver.Request) bool { return r.Name == g.Name })
			c.reqs, c.name = c.reqs[i:i+1], g.Name
		}
	}
	return c.oneGrant[:], err
}

// tooSlow returns an error if too little of a grant is left for it to be renewed.
func tooSlow(grants []driver.Grant, sent time.Time) error {
	for _, g := range grants {
		if took, term := age(sent)+g.Age, cmp.Or(g.Brief, g.Lease); took >= min(term/2, attemptLimit) {
			return fmt.Errorf("%w: it takes %v to answer, which a lease of %v cannot cover; use a longer lease",
				ErrUnavailable, took.Round(time.Millisecond), term)
		}
	}
	return nil
}
