package worker

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// busy takes a name that one worker of each other client takes too, and lets go
// at once. On the lock table each grant makes a guarded write.
func (w *worker) busy(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*w.Lease)
	defer cancel()
	call := w.Call(history.Exclusive)
	switch {
	case !w.table:
		return w.under(ctx, call, name, func(*Hold) error { return nil })
	case !w.SQLite && w.oneIn(16): // where an open transaction stops the acquire
		return w.payEarly(ctx, call, name)
	case w.oneIn(8):
		call.Options = append(call.Options, sqllock.WithTxOptions(*w.isolation()))
	}
	if call.PayTx(ctx, name, time.Time{}, func() {}) != nil {
		return errJudged
	}
	return nil
}

// errJudged stands for an error that has been judged, or is not the library's.
var errJudged = sqllock.ErrUnavailable

// payEarly pays in a transaction whose snapshot is from before the acquire.
func (w *worker) payEarly(ctx context.Context, call *Call, name string) error {
	tx, err := w.BeginEarly(ctx, w.isolation())
	if err != nil {
		return errJudged
	}
	defer func() { _ = tx.Rollback() }()
	return w.under(ctx, call, name, func(h *Hold) error {
		if h.Guard(ctx, tx) == nil && h.ReadIn(ctx, tx) == nil && h.Pay(ctx, tx) == nil {
			committed(tx.Commit(), h)
		}
		_ = tx.Rollback()
		return nil
	})
}

func (w *worker) onceTx(ctx context.Context) error {
	name := w.pick(Jobs)
	if w.Call(history.Exclusive).PayTx(ctx, name, tickNow(), func() { w.reach(BeforeGuard, name) }) != nil {
		return errJudged
	}
	return nil
}

func tickNow() time.Time { return time.Now().Truncate(100 * time.Millisecond) }

// acquireAll makes a transfer between up to three names.
func (w *worker) acquireAll(ctx context.Context) error {
	call := w.Call(history.Exclusive)
	set, err := w.Locker.AcquireAll(ctx, []string{w.pick(Fast), w.pick(Fast), w.pick(Fast)})
	if err != nil {
		return err
	}
	var holds []*Hold
	for _, lock := range set.Locks() {
		holds = append(holds, call.Got(lock))
	}
	if w.table {
		committed(set.InTx(ctx, w.DB, w.isolation(), func(ctx context.Context, tx *sql.Tx) error {
			return transfer(ctx, tx, 1+w.Int64N(100), holds...)
		}), holds...)
	}
	for _, h := range holds {
		h.Holds()
	}
	return set.Release(ctx)
}

// nested makes a transfer under two locks that it takes in either order, so that
// clients often wait for each other in a cycle.
func (w *worker) nested(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*w.Lease)
	defer cancel()
	names, first := Pair.Names(), w.IntN(2)
	return w.under(ctx, w.Call(history.Exclusive), names[first], func(from *Hold) error {
		inside, cancel := context.WithCancel(from.Context())
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		err := w.under(inside, w.Call(history.Exclusive), names[1-first], func(to *Hold) error {
			committed(to.InTx(ctx, w.DB, w.isolation(), func(ctx context.Context, tx *sql.Tx) error {
				if err := from.Guard(ctx, tx); err != nil {
					return err
				}
				return transfer(ctx, tx, 1+w.Int64N(100), from, to)
			}), from, to)
			return nil
		})
		if errors.Is(err, sqllock.ErrDeadlock) {
			return nil
		}
		return err
	})
}
