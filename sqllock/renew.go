package sqllock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	// briefPause is how long a hold on a brief grant may last without a renewal.
	briefPause = 100 * time.Millisecond
	// keptGroups is how many groups a Locker may have before it drops empty ones.
	keptGroups = 4
)

// pace is what holds have in common that are renewed together. Brief ones stand
// apart, so that they neither hurry the others nor wait for them.
type pace struct {
	term  time.Duration
	brief bool
}

func (h *hold) pace() pace { return pace{h.term(), h.brief} }

// interval is the time from one renewal to the next.
func (h *hold) interval() time.Duration { return min(h.term()/3, cmp.Or(h.grant.Verify, h.term())) }

// renewalGroup is the holds of one Locker that have one pace. They are renewed on
// one timer, and a goroutine runs only during a round. Its mutable fields are
// guarded by locker.mu.
type renewalGroup struct {
	locker *Locker
	pace
	holds   map[*hold]struct{}
	timer   *time.Timer
	next    time.Time     // when timer fires, or the zero time
	took    time.Duration // the last acquire or renewal that succeeded
	failure error         // of the last call in which a renewal failed, until one in which none does
	running bool
}

// enrol starts to renew h, whose last call took so long. The caller has l.mu.
func (l *Locker) enrol(h *hold, took time.Duration) {
	h.due = h.sent.Add(h.interval())
	if soon := h.since.Add(briefPause); h.brief && soon.Before(h.due) {
		h.due = soon
	}
	c := l.renewalGroups[h.pace()]
	if c == nil {
		c = &renewalGroup{locker: l, pace: h.pace(), holds: map[*hold]struct{}{}, next: h.due}
		c.timer = time.AfterFunc(time.Until(h.due), c.round)
		l.renewalGroups[c.pace] = c
	}
	c.holds[h], c.took = struct{}{}, took
	c.runBy(h.due)
}

// withdraw stops renewing h. The caller has l.mu.
func (l *Locker) withdraw(h *hold) {
	c := l.renewalGroups[h.pace()]
	if c == nil {
		return
	}
	delete(c.holds, h)
	if len(c.holds) == 0 {
		c.timer.Stop()
		c.next, c.failure = time.Time{}, nil
		// A round that is still waiting for the store must not hold up later locks.
		if c.running || len(l.renewalGroups) > keptGroups {
			delete(l.renewalGroups, c.pace)
		}
	}
}

// runBy makes sure of a round by t. A running round looks again when it ends.
func (c *renewalGroup) runBy(t time.Time) {
	if !c.running && (c.next.IsZero() || t.Before(c.next)) {
		c.next = t
		c.timer.Reset(time.Until(t))
	}
}

// recheck has h renewed now, to find out whether it still stands. The caller
// has locker.mu.
func (h *hold) recheck() {
	if h.lost == nil && !h.gone {
		h.due = time.Now()
		h.locker.renewalGroups[h.pace()].runBy(h.due)
	}
}

func (c *renewalGroup) round() {
	l := c.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.running || len(c.holds) == 0 {
		return
	}
	c.running = true
	l.chores.Add(1)
	defer l.chores.Done()

	// Holds that are not quite due come along, so that they fall into step.
	early := c.term / 4
	if c.brief {
		early = min(c.term/3, briefPause) / 4
	}
	horizon := time.Now().Add(early)
	var due []*hold
	for h := range c.holds {
		if h.due.Before(horizon) {
			due = append(due, h)
		}
	}
	slices.SortFunc(due, func(a, b *hold) int { return a.sent.Compare(b.sent) })
	for chunk := range slices.Chunk(due, driver.MaxRenewals) {
		c.renew(chunk)
	}

	c.running, c.next = false, time.Time{}
	for h := range c.holds {
		c.runBy(h.due)
	}
}

// renew makes one call of the driver, for which it lets go of locker.mu.
func (c *renewalGroup) renew(holds []*hold) {
	l := c.locker
	holds = slices.DeleteFunc(holds, func(h *hold) bool {
		h.checkDeadline()
		return h.lost != nil || h.gone
	})
	if len(holds) == 0 {
		return
	}
	left := c.term
	grants := make([]driver.Grant, len(holds))
	done := make(chan struct{})
	for i, h := range holds {
		grants[i], h.renewing = h.grant, done
		if !h.brief {
			grants[i].Brief = 0
		}
		if !h.grant.Fixed {
			left = min(left, h.renewed().rest(9))
		}
	}
	// An attempt gets half of the time that is left, so that a connection that
	// has gone silent is given up while another can still be tried. But it is
	// never given up before a distant server could have answered.
	limit := min(max(min(left/2, c.term/3), c.term/40, c.took*3/2), attemptLimit)

	l.mu.Unlock()
	sent := time.Now()
	ctx, cancel := context.WithTimeout(l.background, limit)
	errs := l.renewAll(ctx, grants)
	cancel()
	close(done)
	for i, h := range holds {
		if errs[i] != nil && !errors.Is(errs[i], ErrLost) && !errors.Is(errs[i], driver.ErrBrief) {
			h.observe(h.ctx, h.event(EventRenewFailed, overdue(errs[i])))
		}
	}
	l.mu.Lock()

	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		c.failure = nil
	}
	for i, h := range holds {
		c.record(h, sent, errs[i])
	}
}

// renewAll calls the driver, and returns one error for each grant.
func (l *Locker) renewAll(ctx context.Context, grants []driver.Grant) []error {
	errs := l.driver.Renew(ctx, grants)
	if len(errs) != len(grants) {
		return slices.Repeat([]error{fmt.Errorf("the driver gave %d answers for %d renewals", len(errs), len(grants))}, len(grants))
	}
	return errs
}

// record applies the outcome of a renewal that was sent at sent.
func (c *renewalGroup) record(h *hold, sent time.Time, err error) {
	h.renewing = nil
	h.checkDeadline() // an answer that comes after the deadline revives nothing
	switch {
	case h.lost != nil || h.gone:
	case err == nil && h.brief:
		c.locker.withdraw(h)
		h.sent, h.brief = sent, false
		h.timer.Reset(h.left())
		c.locker.enrol(h, time.Since(sent))
	case err == nil, h.brief && errors.Is(err, driver.ErrBrief):
		h.due, c.took = sent.Add(h.interval()), time.Since(sent)
		if !h.grant.Fixed {
			h.sent = sent
			h.timer.Reset(h.left())
		}
	case errors.Is(err, ErrLost) && !h.finishing:
		h.lose(err)
	default:
		c.failure, h.due = err, time.Now().Add(jitter(min(c.term/50, time.Second)))
	}
}
