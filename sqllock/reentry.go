package sqllock

import (
	"context"
)

// heldKey finds, in a context, the innermost Lock on a name.
type heldKey struct {
	locker *Locker
	name   string
}

// mark returns ctx with the proof that its bearer is inside k.
func (k *Lock) mark(ctx context.Context) context.Context {
	return context.WithValue(ctx, heldKey{k.hold.locker, k.Name()}, k)
}

// reenter answers a call that comes from inside a lock on the same name. It
// returns nil, nil for any other call.
func (l *Locker) reenter(ctx context.Context, name string, cfg *config) (*Lock, error) {
	outer, _ := ctx.Value(heldKey{l, name}).(*Lock)
	if outer == nil {
		return nil, nil
	}
	inner := newLock(context.WithoutCancel(ctx), outer.hold)
	var interrupted error
	if ctx.Err() != nil {
		interrupted = ended(ctx)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for outer != nil && outer.released {
		outer = outer.outer
	}
	if outer == nil {
		return nil, nil
	}
	h := outer.hold
	h.checkDeadline()
	switch {
	case h.lost != nil:
		return nil, h.lost
	case l.isClosed:
		return nil, ErrClosed
	case !cfg.reentrant, cfg.limit > 0, h.cfg.limit > 0, h.cfg.shared && !cfg.shared:
		return nil, ErrAlreadyHeld
	case interrupted != nil:
		return nil, interrupted
	}
	inner.outer = outer
	h.locks = append(h.locks, inner)
	return inner, nil
}
