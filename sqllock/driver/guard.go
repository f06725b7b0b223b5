package driver

import (
	"context"
	"database/sql"
	"time"
)

// Guarder is a driver that can tie a transaction to grants.
type Guarder interface {
	// Guard returns nil once it has made sure that no later grant that conflicts
	// with one of these has been made, or will be before tx ends, and that tx sees
	// what earlier holders committed. It wraps [ErrLost] if a grant is gone, and
	// [ErrUnavailable] if a new transaction may do better.
	Guard(ctx context.Context, grants []Grant, tx Tx) error
}

// Finisher is a [Guarder] that can make the commit of a transaction the release.
type Finisher interface {
	Guarder

	// Finish is Guard as the last statement of tx. Unless tick is zero, it also
	// records that, as [TickRecorder] does, if tx commits. With release set, it
	// reports whether the commit will release g too. From then on, what Renew says
	// about g means nothing. If tx is rolled back, Release is due as usual.
	Finish(ctx context.Context, g Grant, tx Tx, tick time.Time, release bool) (releases bool, err error)

	// Committed takes the place of Release once such a commit has succeeded. It
	// frees the driver's own resources for g, and waits for nothing.
	Committed(g Grant)

	// Settle takes the place of Release once such a commit has failed, and says
	// whether it took effect all the same. An error means that nobody can tell.
	Settle(ctx context.Context, g Grant) (committed bool, err error)
}

// Tx is an application's open transaction, from any SQL client.
type Tx interface {
	// Exec runs a statement and returns the number of rows that it affected.
	Exec(ctx context.Context, query string, args ...any) (int64, error)
	// QueryRow runs a query. If there is no row, the error of Scan matches
	// database/sql's ErrNoRows.
	QueryRow(ctx context.Context, query string, args ...any) Row
}

// Work begins a transaction for an application's function, with any SQL client.
// The options are those of sqllock.WithTxOptions.
type Work func(ctx context.Context, opts sql.TxOptions) (WorkTx, error)

// WorkTx is a transaction that a Locker runs from its beginning to its end.
type WorkTx interface {
	Tx
	// Run calls the application's function on the transaction.
	Run(ctx context.Context) error
	// Commit commits, and gives the connection back whatever the outcome. Its error
	// matches [sql.ErrTxDone] only if the transaction is certain to be rolled back.
	Commit(ctx context.Context) error
	// Rollback rolls back, and does nothing after Commit.
	Rollback(ctx context.Context) error
}

// Row is the result of [Tx.QueryRow].
type Row interface {
	Scan(dest ...any) error
}
