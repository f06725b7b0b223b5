package sqllock

import (
	"context"
	"errors"
)

// Do acquires name, runs fn, and releases when fn returns or panics. The
// context of fn ends with ctx or with the lock. If the lock is lost before fn
// can start, as after a long pause, fn is not called.
//
// It returns the error of fn, joined with [ErrLost] if the lock was lost, even if
// only the release finds that out. Work that was guarded and committed stands all
// the same. A release that fails otherwise is logged and not returned, since an
// error after committed work invites doing the work twice.
func (l *Locker) Do(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...Option) (err error) {
	cfg, err := l.beginCallback(forAcquire, fn, opts)
	if err != nil {
		return fail("acquire", name, err)
	}
	defer l.calls.Done()
	lock, err := l.acquire(ctx, name, cfg, cfg.waitLimit())
	if err != nil {
		return fail("acquire", name, err)
	}
	defer func() { err = lock.conclude(ctx, err) }()
	_, err = lock.call(ctx, fn)
	return err
}

func (l *Locker) beginCallback(takes optionKind, fn func(context.Context, *Lock) error, opts []Option) (*config, error) {
	if fn == nil {
		return nil, invalid("the callback is nil")
	}
	return l.begin(takes, opts)
}

// within returns a context that comes from the locks, and ends with ctx or with
// any of them.
func (ks claims) within(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	inside, cancel := context.WithCancelCause(insideOf{ctx, ks})
	stops := make([]context.CancelCauseFunc, len(ks))
	for i, k := range ks {
		stops[i] = k.notify(cancel)
	}
	return inside, func(cause error) {
		cancel(cause)
		for _, stop := range stops {
			stop(cause)
		}
	}
}

// call runs fn, unless the lock is lost. The process may have been paused for
// any length of time since the grant, so the clock is read last of all.
func (k *claim) call(ctx context.Context, fn func(context.Context, *Lock) error) (ran bool, err error) {
	inside, cancel := claims{k}.within(ctx)
	defer cancel(nil)
	k.hold.locker.countCallback(1)
	defer k.hold.locker.countCallback(-1)
	if err := k.lost(); err != nil {
		k.waiveMinHold()
		return false, fail("hold", k.name(), err)
	}
	return true, fn(inside, &Lock{claim: k})
}

func (l *Locker) countCallback(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.callbacks += n
}

// withLoss adds the loss of a lock, if one has been lost, to err.
func (ks claims) withLoss(err error) error {
	for _, k := range ks {
		switch lost := k.lost(); {
		case lost == nil:
		case errors.Is(err, lost):
			return err
		default:
			return errors.Join(err, fail("hold", k.name(), lost))
		}
	}
	return err
}

// conclude releases the lock that some work ran under, and adds any loss to the
// work's error.
func (k *claim) conclude(ctx context.Context, err error) error {
	if err := k.release(ctx); err != nil && !errors.Is(err, ErrLost) {
		k.hold.warn(ctx, "release failed", k.name(), err)
	}
	return claims{k}.withLoss(err)
}
