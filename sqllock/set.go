package sqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock/driver"
)

const maxSetSize = 1000

// Set is several locks that were acquired together.
type Set struct {
	locks  []*Lock // sorted by name
	claims claims  // theirs
	ctx    context.Context
}

// claims is the locks of one Locker that some work is done under.
type claims []*claim

// AcquireAll holds all of names or, on an error, none. It takes from 1 to 1,000
// distinct names, and ignores repeats. [WithMaxWait] bounds the whole wait.
//
// Calls never deadlock with each other. The lock table queues for all the names
// in one step. Other backends take them in byte order, and keep the earlier ones
// while they wait.
func (l *Locker) AcquireAll(ctx context.Context, names []string, opts ...Option) (*Set, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if err := checkNames("acquire all", names); err != nil {
		return nil, err
	}
	cfg, err := l.begin(forAcquire, opts)
	if err != nil {
		return nil, fmt.Errorf("sqllock: acquire all: %w", err)
	}
	defer l.calls.Done()

	held, err := l.acquireAll(ctx, names, cfg)
	for _, k := range held {
		if cause := k.cause(); errors.Is(cause, ErrLost) {
			err = fail("acquire", k.name(), cause)
		} else if cause != nil {
			err = fail("acquire", k.name(), ErrClosed)
		}
	}
	if err != nil {
		for _, k := range held {
			k.waiveMinHold()
		}
		_, _ = releaseAll(ctx, held) // failures go on in the background
		return nil, err
	}
	slices.SortFunc(held, func(a, b *claim) int { return strings.Compare(a.name(), b.name()) })
	s := &Set{claims: held}
	s.ctx, _ = held.within(context.WithoutCancel(ctx)) // it ends with the first release
	for _, k := range held {
		s.locks = append(s.locks, k.handOut())
	}
	return s, nil
}

// checkNames checks a list without repeats.
func checkNames(op string, names []string) error {
	if len(names) == 0 || len(names) > maxSetSize {
		return fmt.Errorf("sqllock: %s: %w", op, invalid("there are %d distinct names, and must be from 1 to %d", len(names), maxSetSize))
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return fail("acquire", name, err)
		}
	}
	return nil
}

// acquireAll returns what it holds, also with an error.
func (l *Locker) acquireAll(ctx context.Context, names []string, cfg *config) (held claims, err error) {
	// There is no point in waiting on once a name that was taken is lost.
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	around, until := enclosing(ctx), cfg.waitLimit()
	var together []string
	for _, name := range names {
		var k *claim
		if l.combiner == nil {
			k, err = l.acquire(waiting, name, cfg, until)
		} else {
			k, err = l.reenter(ctx, around, name, cfg)
		}
		switch {
		case err != nil:
			return held, fail("acquire", name, err)
		case k == nil:
			together = append(together, name)
		default:
			held = append(held, k)
			defer k.notify(stop)(nil)
		}
	}
	if len(together) == 0 {
		return held, nil
	}
	c := l.newContest(cfg, until, together...)
	c.around = around
	granted, err := c.report(waiting)
	return append(held, granted...), fail("acquire", c.name, err)
}

// Locks returns the locks, sorted by name.
func (s *Set) Locks() []*Lock { return slices.Clone(s.locks) }

// Context returns a context that ends as soon as that of any lock does, with
// the same cause.
func (s *Set) Context() context.Context { return s.ctx }

// Err returns nil while every lock is held, and then the error of the first to end.
// It reads the clock, as [Lock.Err] does.
func (s *Set) Err() error {
	for _, lock := range s.locks {
		if lock.Err() != nil {
			return context.Cause(s.ctx)
		}
	}
	return nil
}

// Guard is [Lock.Guard] for every lock of the set, in one step.
func (s *Set) Guard(ctx context.Context, tx *sql.Tx) error {
	return s.GuardWith(ctx, asTx(tx))
}

// GuardWith is to [Set.Guard] what [Lock.GuardWith] is to [Lock.Guard].
func (s *Set) GuardWith(ctx context.Context, tx driver.Tx) error { return s.claims.guard(ctx, tx) }

// InTx is [Lock.InTx] under every lock of the set.
func (s *Set) InTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error) error {
	return s.InTxWith(ctx, sqlWork(db, opts, fn))
}

// InTxWith is to [Set.InTx] what [Lock.InTxWith] is to [Lock.InTx].
func (s *Set) InTxWith(ctx context.Context, work driver.Work) error { return s.claims.inTx(ctx, work) }

// Release calls [Lock.Release] for every lock. It returns [ErrLost] if any
// had been lost.
func (s *Set) Release(ctx context.Context) error {
	for _, lock := range s.locks {
		lock.forgotten.Stop()
	}
	runtime.KeepAlive(s)
	return errors.Join(releaseAll(ctx, s.claims))
}

// releaseAll releases locks side by side, so that the driver can coalesce
// them. It returns one of the losses, and one of the other errors.
func releaseAll(ctx context.Context, locks claims) (lost, failed error) {
	var group errgroup.Group
	group.SetLimit(maxSetSize)
	for _, k := range locks {
		group.Go(func() error {
			if err := k.release(ctx); !errors.Is(err, ErrLost) {
				return err
			}
			return nil
		})
	}
	failed = group.Wait()
	for _, k := range locks {
		if err := k.lost(); err != nil {
			return fail("release", k.name(), err), failed
		}
	}
	return nil, failed
}
