package pgxlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// Held is a [*sqllock.Lock] or a [*sqllock.Set].
type Held interface {
	Context() context.Context
	Err() error
	GuardWith(ctx context.Context, tx driver.Tx) error
	InTxWith(ctx context.Context, work driver.Work) error
}

// Beginner is a *pgxpool.Pool, a *pgxpool.Conn or a *pgx.Conn.
type Beginner interface {
	BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error)
}

var errNoLock = fmt.Errorf("pgxlock: %w: the lock or the Locker is nil", sqllock.ErrInvalidArgument)

// InTx is [sqllock.Lock.InTx] and [sqllock.Set.InTx] for pgx.
func InTx(ctx context.Context, held Held, db Beginner, opts pgx.TxOptions, fn func(context.Context, pgx.Tx) error) error {
	if held == nil {
		return errNoLock
	}
	return held.InTxWith(ctx, work(db, opts, fn))
}

// DoTx is [sqllock.Locker.DoTx] for pgx. db is usually the pool of l.
func DoTx(ctx context.Context, l *sqllock.Locker, db Beginner, name string, fn func(context.Context, pgx.Tx) error, opts ...sqllock.Option) error {
	if l == nil {
		return errNoLock
	}
	return l.DoTxWith(ctx, name, work(db, pgx.TxOptions{}, fn), opts...)
}

// OnceTx is [sqllock.Locker.OnceTx] for pgx.
func OnceTx(ctx context.Context, l *sqllock.Locker, db Beginner, name string, tick time.Time, fn func(context.Context, pgx.Tx) error, opts ...sqllock.Option) (ran bool, err error) {
	if l == nil {
		return false, errNoLock
	}
	return l.OnceTxWith(ctx, name, tick, work(db, pgx.TxOptions{}, fn), opts...)
}

var isolation = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelReadUncommitted: pgx.ReadUncommitted,
	sql.LevelReadCommitted:   pgx.ReadCommitted,
	sql.LevelRepeatableRead:  pgx.RepeatableRead,
	sql.LevelSnapshot:        pgx.RepeatableRead,
	sql.LevelSerializable:    pgx.Serializable,
}

// work returns the Work of fn on db, or nil if either is.
func work(db Beginner, opts pgx.TxOptions, fn func(context.Context, pgx.Tx) error) driver.Work {
	if db == nil || fn == nil {
		return nil
	}
	return func(ctx context.Context, given sql.TxOptions) (driver.WorkTx, error) {
		if given.Isolation != sql.LevelDefault {
			if opts.IsoLevel = isolation[given.Isolation]; opts.IsoLevel == "" {
				return nil, fmt.Errorf("%w: Postgres has no isolation level %v", sqllock.ErrInvalidArgument, given.Isolation)
			}
		}
		tx, err := db.BeginTx(ctx, opts)
		if err != nil {
			return nil, err
		}
		return workTx{adapt(tx), tx, fn}, nil
	}
}

type workTx struct {
	driver.Tx
	own pgx.Tx
	fn  func(context.Context, pgx.Tx) error
}

func (t workTx) Run(ctx context.Context) error      { return t.fn(ctx, t.own) }
func (t workTx) Rollback(ctx context.Context) error { return t.own.Rollback(ctx) }

func (t workTx) Commit(ctx context.Context) error {
	err := t.own.Commit(ctx)
	if errors.Is(err, pgx.ErrTxCommitRollback) {
		return fmt.Errorf("%w: %w", sql.ErrTxDone, err)
	}
	return err
}
