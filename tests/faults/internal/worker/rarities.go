package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// rarities makes the calls that are neither of one name nor over with a release.
func (w *worker) rarities(ctx context.Context) error {
	time.Sleep(w.upTo(20 * time.Millisecond))
	waiting, cancel := context.WithTimeout(ctx, 2*w.Lease)
	defer cancel()
	calls := []job{(*worker).acquireAll, (*worker).acquireAny, (*worker).handOver, (*worker).minHold, (*worker).extend, (*worker).holders}
	if err := calls[w.IntN(len(calls))](w, waiting); !errors.Is(err, errors.ErrUnsupported) { // not every backend has them
		return err
	}
	return nil
}

func (w *worker) acquireAny(ctx context.Context) error {
	call := w.Call(w.mode())
	lock, err := w.Locker.AcquireAny(ctx, []string{w.pick(Slow), w.pick(Fast), w.pick(Fast)}, call.Options...)
	if err != nil {
		return err
	}
	h := call.Got(lock)
	w.use(h, w.upTo(time.Millisecond))
	return h.Release(ctx)
}

// with runs fn under a fast name.
func (w *worker) with(ctx context.Context, call *Call, fn func(*Hold) error) error {
	h, err := call.Acquire(ctx, w.pick(Fast))
	if err != nil {
		return err
	}
	err = fn(h)
	_ = w.Judge(h.Release(ctx))
	return err
}

func (w *worker) handOver(ctx context.Context) error {
	return w.with(ctx, w.Call(w.mode()), func(h *Hold) error {
		handle, err := h.Detach(ctx, w.Lease/2)
		if err != nil {
			return err
		}
		time.Sleep(w.upTo(5 * time.Millisecond))
		next, err := w.Resume(ctx, handle, h)
		if err != nil {
			return err
		}
		w.use(next, w.upTo(time.Millisecond))
		return next.Release(ctx)
	})
}

// Resume takes over from a grant that was detached. If it succeeds, the name
// was never free in between.
func (c *Client) Resume(ctx context.Context, handle string, from *Hold, opts ...sqllock.Option) (*Hold, error) {
	call := c.Call(from.call.mode)
	call.Resumed = true
	lock, err := c.Locker.Resume(ctx, handle, opts...)
	if err != nil {
		return nil, err
	}
	from.Believed(call.from)
	return call.Got(lock), nil
}

// MinHold begins a call with that option.
func (c *Client) MinHold(d time.Duration, opts ...sqllock.Option) *Call {
	call := c.Call(history.Exclusive, append(opts, sqllock.WithMinHold(d))...)
	call.MinHold = d
	return call
}

func (w *worker) minHold(ctx context.Context) error {
	return w.with(ctx, w.MinHold(20*time.Millisecond), func(*Hold) error { return nil })
}

func (w *worker) extend(ctx context.Context) error {
	call := w.Call(history.Exclusive, sqllock.WithoutRenewal())
	call.Fixed = true
	h, err := call.Acquire(ctx, w.pick(Slow))
	if err != nil {
		return err
	}
	err = h.Extend(ctx, 3*w.Lease/2)
	h.Keep(w.upTo(3 * w.Lease / 2))
	_ = w.Judge(h.Release(ctx))
	return err
}

// holders counts a grant that is not listed as lost.
func (w *worker) holders(ctx context.Context) error {
	return w.with(ctx, w.Call(w.mode()), func(h *Hold) error {
		infos, err := w.Locker.Holders(ctx, h.Name())
		if err == nil && !slices.ContainsFunc(infos, func(i sqllock.Info) bool { return i.Token == h.Token() }) {
			h.noteLoss(sqllock.ErrLost)
		}
		return err
	})
}
