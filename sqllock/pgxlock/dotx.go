package pgxlock

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/sqllock"
)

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
