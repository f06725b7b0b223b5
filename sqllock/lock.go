package sqllock

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	releaseLimit     = 5 * time.Second
	lostReleaseLimit = time.Second // a lost lock's store is likely out of reach
)

// Lock is a held lock. It is safe for concurrent use. It is renewed until it is
// released, so always call [Lock.Release]. One that is collected as garbage while
// it is held stays held, and is logged.
type Lock struct {
	*claim
	forgotten runtime.Cleanup
}

// claim is all of a Lock but the application's reference to it. The Locker and
// the contexts refer only to this, so that a forgotten Lock can be noticed.
type claim struct {
	hold   *hold
	outer  *claim          // the one that this re-entered, if any
	values context.Context // never ends
	ctx    context.Context
	cancel context.CancelCauseFunc

	// The rest is guarded by hold.locker.mu.
	followers []*context.CancelCauseFunc // contexts that end with ctx
	released  bool
	lostBy    error // the loss that was known when it was released, or that its release found
}

// newClaim makes a claim whose context has the values of ctx, which must never end.
func newClaim(ctx context.Context, h *hold) *claim {
	k := &claim{hold: h, values: ctx}
	k.ctx, k.cancel = context.WithCancelCause(claimValues{k})
	return k
}

// handOut returns the Lock of a claim that the application must release.
func (k *claim) handOut() *Lock {
	lock := &Lock{claim: k}
	lock.forgotten = runtime.AddCleanup(lock, (*claim).reportForgotten, k)
	return lock
}

var errForgotten = errors.New("it stays held until the Locker is closed or the process ends; call Release, and see WithMaxHold")

func (k *claim) reportForgotten() {
	k.hold.locker.mu.Lock()
	held := !k.released && k.hold.lost == nil && !k.hold.locker.isClosed
	k.hold.locker.mu.Unlock()
	if held {
		k.hold.warn(k.values, "lock collected as garbage while held", k.name(), errForgotten)
	}
}

func (k *claim) name() string { return k.hold.grant.Name }

// Name returns the name that is locked.
func (k *Lock) Name() string { return k.name() }

// Token returns the fencing token, which is above that of every earlier grant
// of the name on this backend. A resource that refuses tokens below the
// highest it has seen is safe from a paused exclusive holder.
func (k *Lock) Token() int64 { return k.hold.grant.Token }

// Lease returns the lease as it was granted, which a server may round.
func (k *Lock) Lease() time.Duration { return k.hold.grant.Lease }

// Left returns the time until the lock is lost, unless it is renewed first, and the
// margin that its holder then has to stop in. Until both have passed, only an
// operator can give the name to someone else. left is negative once it is over.
func (k *Lock) Left() (left, margin time.Duration) {
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	return k.hold.left(), k.hold.margin()
}

// Context returns a context that ends when the lock does, with [Lock.Err] as its
// [context.Cause]. It has the values of the context given to Acquire, and not its
// deadline.
func (k *Lock) Context() context.Context { return k.ctx }

// Err returns nil while the lock is held, and then [ErrReleased] or an error that
// matches [ErrLost] and gives the reason. It reads the clock, so it is right
// straight after the process was paused, or the machine suspended.
func (k *Lock) Err() error { return k.cause() }

func (k *claim) cause() error {
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	k.hold.checkDeadline()
	return context.Cause(k.ctx)
}

// lost returns why the hold was lost, or nil. Unlike Err it looks past Close,
// under which a callback's lock is kept.
func (k *claim) lost() error {
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	if k.released {
		return k.lostBy
	}
	k.hold.checkDeadline()
	return k.hold.lost
}

// end ends the lock's context. The caller has locker.mu.
func (k *claim) end(cause error) {
	if k.ctx.Err() != nil {
		return
	}
	for _, cancel := range k.followers {
		(*cancel)(cause)
	}
	k.followers = nil
	k.cancel(cause)
}

// notify calls cancel when the lock ends, before anyone can see that it has.
// The function that it returns calls cancel early, and forgets it.
func (k *claim) notify(cancel context.CancelCauseFunc) context.CancelCauseFunc {
	mu := &k.hold.locker.mu
	mu.Lock()
	defer mu.Unlock()
	if k.ctx.Err() != nil {
		cancel(context.Cause(k.ctx))
		return cancel
	}
	k.followers = append(k.followers, &cancel)
	return func(cause error) {
		mu.Lock()
		k.followers = slices.DeleteFunc(k.followers, func(f *context.CancelCauseFunc) bool { return f == &cancel })
		mu.Unlock()
		cancel(cause)
	}
}

// Release frees the lock, after it has ended the lock's context. It returns
// [ErrLost] if the lock had been lost, even if only the store knew. Calling it
// again is safe, and no loss. Under [WithMinHold] the name may stay taken for a while.
//
// It ignores the cancellation of ctx, so that it can be deferred, and takes at
// most 5 s. If the store could not be reached it returns [ErrUnavailable] and
// keeps trying in the background until the lease has run out.
func (k *Lock) Release(ctx context.Context) error {
	k.forgotten.Stop()
	runtime.KeepAlive(k)
	return k.release(ctx)
}

func (k *claim) release(ctx context.Context) error {
	h, l := k.hold, k.hold.locker
	l.mu.Lock()
	if k.released {
		defer l.mu.Unlock()
		return fail("release", k.name(), k.lostBy)
	}
	h.checkDeadline()
	err := h.lost
	p, last := k.letGo()
	l.mu.Unlock()

	switch {
	case last && err != nil:
		_ = l.giveBack(ctx, p, lostReleaseLimit) // the loss is the news
	case last:
		e := h.event(EventReleased, nil)
		err = l.giveBack(ctx, p, releaseLimit)
		k.parted(e, err)
	}
	return fail("release", k.name(), err)
}

// parted reports the last event of a hold, with the store's answer.
func (k *claim) parted(e Event, answer error) {
	h := k.hold
	if e.Err = answer; errors.Is(answer, ErrLost) {
		e.Kind = EventLost
		h.locker.mu.Lock()
		k.lostBy = answer
		h.locker.mu.Unlock()
		h.warn(h.ctx, "lock lost", e.Name, answer)
	}
	h.observe(h.ctx, e)
}

// letGo ends k, and retires its hold if k was the last claim on it. The caller
// has locker.mu, and must then give the hold back.
func (k *claim) letGo() (p parting, last bool) {
	h := k.hold
	k.released, k.lostBy = true, h.lost
	k.end(ErrReleased)
	h.claims = slices.DeleteFunc(h.claims, func(other *claim) bool { return other == k })
	if len(h.claims) > 0 || h.gone {
		return p, false
	}
	h.retire()
	p = parting{reporter: h.reporter, grant: h.grant, renewing: h.renewing}
	if h.minHold > 0 {
		p.keepUntil = h.since.Add(h.minHold)
	}
	return p, true
}

// waiveMinHold is for a lock under which no work was done.
func (k *claim) waiveMinHold() {
	k.hold.locker.mu.Lock()
	defer k.hold.locker.mu.Unlock()
	if k.outer == nil {
		k.hold.minHold = 0
	}
}

// parting is a grant on its way back to the store.
type parting struct {
	reporter
	grant     driver.Grant
	keepUntil time.Time       // the end of its minimum hold, or the zero time
	renewing  <-chan struct{} // closed at the end of its last renewal, or nil
}

// giveBack releases a grant in the store. It returns the outcome of the first
// try, and goes on in the background if that is in doubt. It takes over one
// count of l.chores from its caller.
func (l *Locker) giveBack(ctx context.Context, p parting, limit time.Duration) error {
	defer l.chores.Done()
	ctx = context.WithoutCancel(ctx)
	err := l.tryRelease(ctx, p, limit)
	if errors.Is(err, ErrUnavailable) {
		l.chores.Go(func() { l.keepReleasing(ctx, p, err) })
	}
	return err
}

func (l *Locker) tryRelease(ctx context.Context, p parting, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	rest := time.Until(p.keepUntil)
	defer l.nudgeHead(p.grant.Name, rest <= 0)
	if rest <= 0 {
		return overdue(l.driver.Release(ctx, p.grant))
	}
	err := p.keep(ctx, l.driver.(driver.Keeper).Keep, rest)
	if errors.Is(err, ErrLost) {
		_ = l.driver.Release(ctx, p.grant) // a revoked grant stands until then, or expires
	}
	return err
}

// keep leaves the name taken for d, by the driver's Keep or Detach.
func (p parting) keep(ctx context.Context, how func(context.Context, driver.Grant, time.Duration) error, d time.Duration) error {
	if p.renewing != nil {
		// A renewal that arrived second would keep the name for a whole lease.
		select {
		case <-p.renewing:
		case <-ctx.Done():
			return overdue(ctx.Err())
		}
	}
	return overdue(how(ctx, p.grant, d))
}
