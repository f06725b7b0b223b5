package sqllock

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Lead campaigns for name and runs fn while it leads, as [Locker.Do] does.
// After a loss it waits for fn to return and campaigns again. It outlasts a store
// that is unavailable and, once the store has answered it, any other failure. It
// logs each.
//
// It returns the result of fn if fn returns without having met a loss, joined with
// [ErrLost] if the release then finds one. Otherwise it returns when ctx ends or the
// Locker is closed, or with an error that shows that the call cannot work, such as
// [ErrNotMigrated] at the start.
func (l *Locker) Lead(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...Option) error {
	cfg, err := l.beginCallback(forLead, fn, opts)
	if err != nil {
		return fail("lead", name, err)
	}
	defer l.calls.Done()
	for {
		lock, err := l.acquire(ctx, name, cfg, time.Time{})
		switch {
		case err == nil:
			if again, err := lock.term(ctx, fn); !again {
				return err
			} else if ctx.Err() != nil {
				return errors.Join(fail("lead", name, ended(ctx)), err)
			}
		case cfg.outlasts(ctx, err):
			cfg.warn(ctx, "campaign failed, and will go on", name, err)
			select {
			case <-time.After(cfg.retryPause()):
			case <-ctx.Done():
			case <-l.closing:
				return fail("lead", name, ErrClosed)
			}
		default:
			return fail("lead", name, err)
		}
	}
}

// outlasts reports whether a call that runs for good should try again after err.
// What has worked once is worth it, unless the cause is in this process.
func (c *config) outlasts(ctx context.Context, err error) bool {
	own := func(cause error) bool { return errors.Is(err, cause) }
	if ctx.Err() != nil || slices.ContainsFunc([]error{ErrClosed, ErrAlreadyHeld, ErrDeadlock, ErrLost}, own) {
		return false
	}
	return c.answered.Load() || errors.Is(err, ErrUnavailable)
}

func (c *config) retryPause() time.Duration { return jitter(min(c.lease/3, time.Second)) }

// term runs fn for one spell of leadership, and says whether a loss ended that.
func (k *claim) term(ctx context.Context, fn func(context.Context, *Lock) error) (lost bool, err error) {
	defer func() { err = k.conclude(ctx, err) }()
	_, err = k.call(ctx, fn)
	if errors.Is(err, ErrLost) && k.lost() == nil {
		// A guard can see the loss before a renewal does. Only the store can
		// say whether the error was about this lock, and it may be out of reach.
		return k.release(ctx) != nil, err
	}
	return k.lost() != nil, err
}
