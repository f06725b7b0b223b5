package sqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// DoTx acquires name and runs fn in a transaction on db, which must be the lock's
// database. The commit is guarded, as by [Lock.Guard], and is also the release. The
// context of fn ends with ctx or with the lock. It takes the options of Acquire,
// and [WithTxOptions].
//
// nil means that the work is committed. [ErrCommitUnknown] means that the reply to
// the commit was lost, and the store could not be asked. After any other error,
// and after a panic, nothing is committed.
//
// On MySQL and MariaDB, keep statements such as TRUNCATE and ALTER out of fn. They
// commit by themselves, as does each after them, so no error undoes that work. A guard
// that is reached then fails with both ErrCommitUnknown and [errors.ErrUnsupported].
func (l *Locker) DoTx(ctx context.Context, db *sql.DB, name string, fn func(context.Context, *sql.Tx) error, opts ...Option) error {
	return l.DoTxWith(ctx, name, sqlWork(db, nil, fn), opts...)
}

// OnceTx is [Locker.Once] in the transaction of [Locker.DoTx], which also records
// the tick. So the work of a tick commits exactly once, and the call is safe to
// repeat after any error but ErrUnsupported. ran says whether fn was called here.
func (l *Locker) OnceTx(ctx context.Context, db *sql.DB, name string, tick time.Time, fn func(context.Context, *sql.Tx) error, opts ...Option) (ran bool, err error) {
	return l.OnceTxWith(ctx, name, tick, sqlWork(db, nil, fn), opts...)
}

// DoTxWith is DoTx for a client other than database/sql. Package pgxlock uses it.
func (l *Locker) DoTxWith(ctx context.Context, name string, work driver.Work, opts ...Option) error {
	cfg, err := l.beginWork(forAcquire, work, opts)
	if err != nil {
		return fail("acquire", name, err)
	}
	defer l.calls.Done()
	lock, err := l.acquire(ctx, name, cfg, cfg.waitLimit())
	if err != nil {
		return fail("acquire", name, err)
	}
	_, err = lock.doTx(ctx, cfg, work, time.Time{})
	return err
}

// OnceTxWith is to OnceTx what [Locker.DoTxWith] is to DoTx.
func (l *Locker) OnceTxWith(ctx context.Context, name string, tick time.Time, work driver.Work, opts ...Option) (ran bool, err error) {
	cfg, err := l.beginWork(forOnce, work, opts)
	if err != nil {
		return false, fail("once", name, err)
	}
	defer l.calls.Done()
	tick = tick.Truncate(time.Microsecond)
	lock, err := l.acquireIfDue(ctx, name, tick, cfg)
	if lock == nil {
		return false, fail("once", name, err)
	}
	return lock.doTx(ctx, cfg, work, tick)
}

// WithTxOptions sets the isolation of the transaction of [Locker.DoTx] and
// [Locker.OnceTx]. That cannot be read-only, since it releases the lock. The
// default is the database's own.
func WithTxOptions(opts sql.TxOptions) Option {
	o := Option{name: "WithTxOptions", kind: optBegin, apply: func(c *config) { c.txOptions = opts }}
	if opts.ReadOnly {
		o.err = invalid("the transaction cannot be read-only, since it guards and releases the lock; use Do")
	}
	return o
}

func (l *Locker) beginWork(takes optionKind, work driver.Work, opts []Option) (*config, error) {
	if work == nil {
		return nil, errNoWork
	}
	if _, ok := l.driver.(driver.Finisher); !ok && l.unusable == nil {
		return nil, unsupported("DoTx or OnceTx; use the lock table, or LockTx")
	}
	return l.begin(takes|optBegin, opts)
}

// commit is the end of one transaction of DoTx.
type commit struct {
	lock     *claim
	finisher driver.Finisher
	sent     bool // it may have reached the server
	releases bool // it is also the release
}

// doTx runs work under k, and releases k.
func (k *claim) doTx(ctx context.Context, cfg *config, work driver.Work, tick time.Time) (ran bool, err error) {
	l := k.hold.locker
	l.countCallback(1)
	defer l.countCallback(-1)
	c := commit{lock: k, finisher: l.driver.(driver.Finisher)}
	// This runs once the transaction has given its connection back, which may be the pool's only one.
	defer func() {
		if !ran {
			k.waiveMinHold()
		}
		err = c.conclude(ctx, err)
	}()
	ran = true // for a panic
	return claims{k}.transact(ctx, work, cfg.txOptions, func(tx driver.WorkTx) error { return c.send(ctx, tx, tick) })
}

// send guards tx and commits it.
func (c *commit) send(ctx context.Context, tx driver.WorkTx, tick time.Time) error {
	k, h, mu := c.lock, c.lock.hold, &c.lock.hold.locker.mu
	mu.Lock()
	last := len(h.claims) == 1 && h.minHold <= time.Since(h.since)
	h.finishing = last
	mu.Unlock()

	err := claims{k}.whileHeld(func() (err error) {
		c.releases, err = c.finisher.Finish(ctx, h.grant, tx, tick, last)
		return err
	})
	if err == nil && ctx.Err() != nil {
		err = fail("commit under", k.name(), ended(ctx))
	}
	mu.Lock()
	if err == nil {
		err = fail("guard", k.name(), k.whyNotHeld())
	}
	c.sent = err == nil
	c.releases = c.releases && c.sent
	h.finishing, h.committing = c.releases, c.releases
	mu.Unlock()
	if err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// conclude lets go of the lock, and turns the transaction's error into the call's.
func (c *commit) conclude(ctx context.Context, err error) error {
	k := c.lock
	switch {
	case !c.sent:
		return k.conclude(ctx, err)
	case c.releases:
		err = c.settle(ctx, err)
	default:
		_ = k.conclude(ctx, nil) // the guard has kept others out, whatever became of the lock
		if err != nil && !rolledBack(err) {
			err = fmt.Errorf("%w: %s", ErrCommitUnknown, err.Error())
		}
	}
	return fail("commit under", k.name(), err)
}

// settle ends the hold after a commit that was to release it, and finds out what
// became of one that failed.
func (c *commit) settle(ctx context.Context, failure error) error {
	k, h, l := c.lock, c.lock.hold, c.lock.hold.locker
	l.mu.Lock()
	k.letGo()
	l.mu.Unlock()
	defer l.chores.Done()
	defer k.parted(h.event(EventReleased, nil), nil)
	defer l.nudgeHead(k.name(), true)
	if failure == nil {
		c.finisher.Committed(h.grant)
		return nil
	}
	var committed bool
	err := bounded(context.WithoutCancel(ctx), func(ctx context.Context) (err error) {
		committed, err = c.finisher.Settle(ctx, h.grant)
		return err
	})
	switch {
	case rolledBack(failure), err == nil && !committed:
		return failure
	case err != nil:
		// As text, so that neither can pass for an error after which nothing was done.
		return fmt.Errorf("%w: %s; and on asking: %s", ErrCommitUnknown, failure.Error(), err.Error())
	}
	return nil
}

// rolledBack reports whether a commit's error is the server's own refusal: a
// deferred constraint, a trigger's exception, or a failure to serialize.
func rolledBack(err error) bool {
	var answer interface{ SQLState() string }
	if !errors.As(err, &answer) {
		return errors.Is(err, sql.ErrTxDone)
	}
	const completionUnknown = "40003"
	state := answer.SQLState()
	return strings.HasPrefix(state, "23") || strings.HasPrefix(state, "P0") || strings.HasPrefix(state, "40") && state != completionUnknown
}
