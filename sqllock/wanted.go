package sqllock

import (
	"context"
	"errors"

	"github.com/locks/locks/sqllock/driver"
)

// Wanted returns nil once another request waits for the name, so that a holder can
// finish and make way. The lock stays held, and a try is no wait. If the lock ends
// first it returns [Lock.Err], and if ctx does, its error.
//
// It polls as [Locker.Watch] does, and only while it is being called. It needs a
// backend with a queue: the lock table or ZooKeeper.
func (k *Lock) Wanted(ctx context.Context) error { return fail("wanted", k.name(), k.wanted(ctx)) }

func (k *claim) wanted(ctx context.Context) error {
	l := k.hold.locker
	if _, ok := l.driver.(driver.Queuer); !ok {
		return unsupported("queue, which Wanted needs; use the lock table or ZooKeeper")
	}
	inside, cancel := claims{k}.within(ctx)
	defer cancel(nil)
	w, err := l.startWatch(ctx, k.name(), true)
	if err != nil {
		return errors.Join(k.cause(), err)
	}
	defer w.stop()
	for {
		s := w.next(inside)
		if cause := k.cause(); cause != nil {
			return cause
		}
		if s.final || s.wanted {
			return s.err
		}
	}
}
