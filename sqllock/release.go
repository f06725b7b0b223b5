package sqllock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	releaseLimit     = 5 * time.Second
	lostReleaseLimit = time.Second // a lost lock's store is likely out of reach
)

// Release frees the lock, after it has ended the lock's context. It returns
// [ErrLost] if the lock had been lost, and is safe to call again.
//
// It ignores the cancellation of ctx, so that it can be deferred, and takes at
// most 5 s. If the store could not be reached it returns [ErrUnavailable] and
// keeps trying in the background until the lease has run out.
func (k *Lock) Release(ctx context.Context) error {
	h, l := k.hold, k.hold.locker
	l.mu.Lock()
	if k.released {
		defer l.mu.Unlock()
		return fail("release", k.Name(), k.lostBy)
	}
	h.checkDeadline()
	lost := h.lost
	k.released, k.lostBy = true, lost
	k.end(ErrReleased)
	h.locks = slices.DeleteFunc(h.locks, func(other *Lock) bool { return other == k })
	last := len(h.locks) == 0 && !h.gone
	if last {
		h.retire()
	}
	l.mu.Unlock()

	var err error
	switch {
	case last && lost != nil:
		_ = l.giveBack(ctx, h.cfg, h.grant, lostReleaseLimit) // the loss is the news
	case last:
		e := h.event(EventReleased, nil)
		if err = l.giveBack(ctx, h.cfg, h.grant, releaseLimit); errors.Is(err, ErrLost) {
			e.Kind = EventLost
		}
		e.Err = err
		h.cfg.observe(h.ctx, e)
	}
	if lost != nil {
		err = lost
	}
	return fail("release", k.Name(), err)
}

// giveBack releases g in the store. It returns the outcome of the first try,
// and goes on in the background if that is in doubt. It takes over one count
// of l.chores from its caller.
func (l *Locker) giveBack(ctx context.Context, cfg *config, g driver.Grant, limit time.Duration) error {
	defer l.chores.Done()
	ctx = context.WithoutCancel(ctx)
	err := l.tryRelease(ctx, g, limit)
	if errors.Is(err, ErrUnavailable) {
		l.chores.Go(func() { l.keepReleasing(ctx, cfg, g, err) })
	}
	return err
}

func (l *Locker) tryRelease(ctx context.Context, g driver.Grant, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer l.nudgeHead(g.Name)
	return overdue(l.driver.Release(ctx, g))
}

// keepReleasing tries until the store answers, or the lease has done the job.
func (l *Locker) keepReleasing(ctx context.Context, cfg *config, g driver.Grant, err error) {
	start := time.Now()
	for delay := 10 * time.Millisecond; errors.Is(err, ErrUnavailable); delay = min(2*delay, time.Second) {
		if time.Since(start) > g.Lease || !sleep(l.background.Done(), jitter(delay)) {
			if g.Token != 0 {
				cfg.warn(ctx, "lock not released, and left to expire", g.Name, err)
			}
			return
		}
		err = l.tryRelease(l.background, g, releaseLimit)
	}
}

// settle removes what a failed wait may have left under its id: a place in the
// queue, or a grant whose reply never came.
func (l *Locker) settle(ctx context.Context, cfg *config, g driver.Grant) {
	done := make(chan struct{})
	l.chores.Add(1)
	go func() {
		defer close(done)
		_ = l.giveBack(ctx, cfg, g, releaseLimit) // the caller gets the error that ended its wait
	}()
	sleep(done, settleWait)
}

// releaseAll releases locks side by side, so that the driver can coalesce
// them. It returns one of the losses, and one of the other errors.
func releaseAll(ctx context.Context, locks []*Lock) (lost, failed error) {
	errs := make([]error, len(locks))
	slots := make(chan struct{}, maxSetSize)
	var wg sync.WaitGroup
	for i, lock := range locks {
		slots <- struct{}{}
		wg.Go(func() {
			errs[i] = lock.Release(ctx)
			<-slots
		})
	}
	wg.Wait()
	for _, err := range errs {
		if errors.Is(err, ErrLost) {
			lost = err
		} else if err != nil {
			failed = err
		}
	}
	return lost, failed
}
