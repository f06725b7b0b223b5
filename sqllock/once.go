package sqllock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// maxTickLead is how far a tick may be ahead of the store's clock. Recording
// one that is further ahead would silence the job until that time.
const maxTickLead = time.Hour

// Once runs fn for a tick, across all callers, until it has succeeded. Pass the
// time for which the job was scheduled, never the present time, so that every
// replica names the same tick.
//
// That is at least once: a failure, crash or loss between the work and the record
// of its tick lets another caller run the tick again. [Locker.OnceTx] commits the
// two together. Nor is a tick an idempotency key: a name keeps only its latest, so
// every earlier tick is skipped. Use a unique constraint for that.
//
// It waits for the lock, and runs fn as [Locker.Do] does if tick, cut to
// microseconds, is later than the last one recorded for name. When fn returns
// nil it records the tick. ran says whether fn was called here. A tick more than
// an hour ahead of the store's clock is [ErrInvalidArgument].
func (l *Locker) Once(ctx context.Context, name string, tick time.Time, fn func(context.Context, *Lock) error, opts ...Option) (ran bool, err error) {
	cfg, err := l.beginCallback(forOnce, fn, opts)
	if err != nil {
		return false, fail("once", name, err)
	}
	defer l.calls.Done()
	tick = tick.Truncate(time.Microsecond)
	lock, err := l.acquireIfDue(ctx, name, tick, cfg)
	if lock == nil {
		return false, fail("once", name, err)
	}
	defer func() { err = lock.conclude(ctx, err) }()
	if ran, err = lock.call(ctx, fn); err != nil || lock.lost() != nil {
		return ran, err
	}
	// The work is done, so the caller's cancellation must not stop the record.
	err = lock.persist(context.WithoutCancel(ctx), func(ctx context.Context) error {
		return l.driver.(driver.TickRecorder).RecordTick(ctx, lock.hold.grant, tick)
	})
	if err != nil {
		return true, fail("once", name, fmt.Errorf("the callback ran, but its tick may not be recorded: %w", err))
	}
	return true, nil
}

// acquireIfDue waits for name, and keeps it only if tick has yet to succeed.
func (l *Locker) acquireIfDue(ctx context.Context, name string, tick time.Time, cfg *config) (due *claim, err error) {
	recorder, ok := l.driver.(driver.TickRecorder)
	if !ok {
		return nil, unsupported("Once; use the lock table")
	}
	if !tick.After(time.Unix(0, 0)) {
		return nil, invalid("the tick %v is not after 1970", tick)
	}
	cfg.reentrant = false
	lock, err := l.acquire(ctx, name, cfg, cfg.waitLimit())
	if err != nil {
		return nil, err
	}

	var last, now time.Time
	err = lock.persist(ctx, func(ctx context.Context) (err error) {
		last, now, err = recorder.LastTick(ctx, lock.hold.grant)
		return err
	})
	if err == nil && tick.Sub(now) > maxTickLead {
		err = invalid("the tick %v is more than %v ahead of the store's clock, %v", tick.UTC(), maxTickLead, now.UTC())
	}
	if err == nil && tick.After(last) {
		return lock, nil
	}
	lock.waiveMinHold()
	_ = lock.conclude(ctx, nil) // no work ran, so a loss is no matter
	return nil, err
}

// persist calls the store until it answers, for as long as the lock is held
// and at most one lease.
func (k *claim) persist(ctx context.Context, call func(context.Context) error) error {
	for start := time.Now(); ; {
		if err := k.notHeld(); err != nil {
			return err
		}
		err := bounded(ctx, call)
		if !errors.Is(err, ErrUnavailable) || time.Since(start) > k.hold.grant.Lease {
			return err
		}
		if !sleep(ctx.Done(), jitter(min(k.hold.grant.Lease/20, pollMax))) {
			return ended(ctx)
		}
	}
}

// bounded makes one call of the driver, within attemptLimit.
func bounded(ctx context.Context, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	err := call(limited)
	if err != nil && ctx.Err() != nil {
		return endedAt(ctx, err)
	}
	return overdue(err)
}
