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
	calls := []job{
		(*worker).acquireAll, (*worker).acquireAll, (*worker).acquireAny, (*worker).handOver, (*worker).minHold, (*worker).extend,
		(*worker).holders, (*worker).maxHold, (*worker).ifToken, (*worker).wanted,
	}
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

func (w *worker) handOver(ctx context.Context) error {
	return w.under(ctx, w.Call(w.mode()), w.pick(Fast), func(h *Hold) error {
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
	return w.under(ctx, w.MinHold(20*time.Millisecond), w.pick(Fast), func(*Hold) error { return nil })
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
	return w.under(ctx, w.Call(w.mode()), w.pick(Fast), func(h *Hold) error {
		infos, err := w.Locker.Holders(ctx, h.Name())
		if err == nil && !slices.ContainsFunc(infos, func(i sqllock.Info) bool { return i.Token == h.Token() }) {
			h.noteLoss(sqllock.ErrLost)
		}
		return err
	})
}

// maxHold keeps a name for longer than it may.
func (w *worker) maxHold(ctx context.Context) error {
	limit := w.Lease / 5
	call := w.Call(history.Exclusive, sqllock.WithMaxHold(limit))
	call.Fixed = true
	return w.under(ctx, call, w.pick(Slow), func(h *Hold) error {
		granted := history.Now()
		if h.Keep(2 * limit); h.Until > granted+limit {
			w.Broke(history.ToldInTime, "%q was held for %v, with a limit of %v", h.Name(), h.Until-granted, limit)
		}
		return nil
	})
}

// ifToken aims at a grant that is over. Nothing excuses a holder that it hits.
func (w *worker) ifToken(ctx context.Context) error {
	var past *Hold
	if err := w.under(ctx, w.Call(history.Exclusive), w.pick(Slow), func(h *Hold) error { past = h; return nil }); err != nil {
		return err
	}
	time.Sleep(w.upTo(20 * time.Millisecond))
	if w.oneIn(2) {
		return w.Locker.Revoke(ctx, past.Name(), sqllock.IfToken(past.Token()))
	}
	return w.Locker.ForceRelease(ctx, past.Name(), sqllock.IfToken(past.Token()))
}

// wanted holds a name until another asks for it.
func (w *worker) wanted(ctx context.Context) error {
	return w.under(ctx, w.Call(history.Exclusive), w.pick(Slow), func(h *Hold) error {
		ctx, cancel := context.WithTimeout(ctx, w.Lease/2)
		defer cancel()
		return h.Wanted(ctx)
	})
}

// balance works on its share of some names for a while, and then leaves the group.
func (w *worker) balance(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, w.Lease+w.upTo(5*w.Lease))
	defer cancel()
	call := w.Call(history.Exclusive)
	return w.Locker.Balance(ctx, "shards", Shards.Names(), func(ctx context.Context, lock *sqllock.Lock) error {
		for h := call.Got(lock); h.Holds() && ctx.Err() == nil; {
			time.Sleep(w.Lease / 20)
		}
		<-ctx.Done()
		return nil
	})
}
