package sqllock

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// LockTx waits until tx, a transaction on db, holds name. The lock lasts until
// tx commits or rolls back, and has no lease: a frozen holder keeps it until
// the server ends the transaction. It excludes [Rows] and [Table].
// Its options are [WithMaxWait], [WithSchema] and [WithAdvisory].
//
// After [ErrLocked] tx is still usable. After any other error, roll back.
// [ErrUnavailable] means that the whole transaction is worth another try: it
// was chosen to end a deadlock, or its snapshot is too old to show what an
// earlier holder committed.
func LockTx(ctx context.Context, db *sql.DB, tx *sql.Tx, name string, opts ...Option) error {
	return LockTxWith(ctx, db, asTx(tx), name, opts...)
}

// TryLockTx is [LockTx] without the wait. It returns [ErrLocked] if the name is
// held, and tx is then still usable.
func TryLockTx(ctx context.Context, db *sql.DB, tx *sql.Tx, name string, opts ...Option) error {
	return TryLockTxWith(ctx, db, asTx(tx), name, opts...)
}

// LockTxWith is [LockTx] for the transaction of a client other than
// database/sql. Package pgxlock uses it for pgx.
func LockTxWith(ctx context.Context, db *sql.DB, tx driver.Tx, name string, opts ...Option) error {
	return fail("lock", name, lockTx(ctx, db, tx, name, optTx|optWait, opts))
}

// TryLockTxWith is to [TryLockTx] what [LockTxWith] is to [LockTx].
func TryLockTxWith(ctx context.Context, db *sql.DB, tx driver.Tx, name string, opts ...Option) error {
	return fail("lock", name, lockTx(ctx, db, tx, name, optTx, opts))
}

// WithAdvisory makes [LockTx] take pg_advisory_xact_lock, which needs no
// migration and excludes [Advisory] instead of [Rows]. It needs Postgres and
// READ COMMITTED, and works through a transaction pooler. By default LockTx
// locks a row.
func WithAdvisory() Option {
	return Option{name: "WithAdvisory", kind: optTx, apply: func(c *config) { c.advisory = true }}
}

func asTx(tx *sql.Tx) driver.Tx {
	if tx == nil {
		return nil
	}
	return sqlTx{tx}
}

func lockTx(ctx context.Context, db *sql.DB, tx driver.Tx, name string, takes optionKind, opts []Option) error {
	cfg, err := configure(takes, nil, opts)
	switch {
	case err != nil:
		return err
	case db == nil || tx == nil:
		return invalid("the *sql.DB or the transaction is nil")
	case ctx.Err() != nil:
		return ended(ctx)
	}
	if refused, ok := tx.(notTx); ok {
		return refused.err
	}
	if err := checkName(name); err != nil {
		return err
	}
	if err = contendInTx(ctx, db, tx, name, cfg); err != nil && ctx.Err() != nil {
		return ended(ctx)
	}
	return overdue(dialect.Explain(err))
}

// opener is a transaction of pgx, whose *sql.DB only stands in for a pool.
type opener interface {
	// OpenDB returns a pool that connects as the transaction's connection did.
	OpenDB() *sql.DB
}

// contendInTx leaves a wait without a limit to the server, which hands the lock
// over at once and finds deadlocks. One with a limit polls, since no server
// setting bounds a whole wait exactly and leaves the transaction usable. So does a
// wait for the lock table.
func contendInTx(ctx context.Context, db *sql.DB, tx driver.Tx, name string, cfg *config) error {
	until := cfg.waitLimit()
	strategy := store.RowLocks
	if cfg.advisory {
		strategy = store.AdvisoryLocks
	}
	locker, err := dialect.OpenTx(ctx, db, tx, cfg.schema, strategy)
	if err != nil {
		return err
	}
	attempt := func() (bool, error) {
		return locker.LockKey(ctx, tx, locker.Key(name, cfg.schema != ""), !cfg.bounded)
	}
	if !cfg.advisory {
		var own *sql.DB
		defer func() {
			if own != nil {
				_ = own.Close() // it has nothing in use
			}
		}()
		row := &store.TxRow{Name: name, Wait: !cfg.bounded, Beside: func(ctx context.Context, fn func(context.Context, *sql.Conn) error) error {
			if o, ok := tx.(opener); ok && own == nil {
				own = o.OpenDB()
			}
			return sqlconn.Apart(cmp.Or(own, db), dialect.Explain).Beside(ctx, locker, fn)
		}}
		attempt = func() (bool, error) { return locker.LockRow(ctx, tx, row) }
	}
	for polls := 1; ; polls++ {
		if held, err := attempt(); held || err != nil {
			return err
		}
		pause := pollDelay(&noHints, polls)
		if cfg.bounded {
			if pause = min(pause, time.Until(until)); pause <= 0 {
				return ErrLocked
			}
		}
		if !sleep(ctx.Done(), pause) {
			return ended(ctx)
		}
	}
}
