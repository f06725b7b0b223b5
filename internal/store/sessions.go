package store

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// Sessions is a Dialect whose server can hold locks in a session.
//
// Each Begin method has the server end the session once it has been idle for
// the lease. After an error of Begin or End, the connection must be closed.
type Sessions interface {
	Dialect
	BeginRow(ctx context.Context, conn *sql.Conn, lease time.Duration) (RowSession, error)
	BeginAdvisory(ctx context.Context, conn *sql.Conn, lease time.Duration) (AdvisorySession, error)
	// RefusePooler fails unless conn is known to be one session of the server.
	RefusePooler(ctx context.Context, conn *sql.Conn) error
	// Key returns the key of a name in the dialect's schema. given says that the
	// application chose that schema by name. Keys are a stored format.
	Key(name string, given bool) Key

	// LockRow and LockKey take a lock in an application's transaction. A busy name is
	// false and leaves tx usable. With wait, they wait on the server where they can.
	LockRow(ctx context.Context, tx driver.Tx, row *TxRow) (bool, error)
	LockKey(ctx context.Context, tx driver.Tx, key Key, wait bool) (bool, error)
}

// RowSession is a transaction that holds at most one row of sqllock_rows.
type RowSession interface {
	// Lease is the idle timeout, as the server rounded it up.
	Lease() time.Duration
	// Lock locks the name's row, and returns the server's clock after it has.
	// It returns zero if the row is busy or the name has a request, and then only End may follow.
	Lock(ctx context.Context, name string) (Micros, error)
	// Beat restarts the idle timeout. If it succeeds, the row is still locked.
	Beat(ctx context.Context) error
	// End frees the row, and leaves the connection as it was before.
	End(ctx context.Context) error
}

// AdvisorySession is a session that holds advisory locks.
type AdvisorySession interface {
	// Lease is the idle timeout, as the server rounded it up.
	Lease() time.Duration
	// Exchange frees some keys, then tries to take others without waiting. It
	// says for each, in that order, whether it did. If any was taken, now is
	// the server's clock afterwards. With no keys it only restarts the idle
	// timeout. After an error, any of the keys may be held.
	Exchange(ctx context.Context, free, take []Key) (done []bool, now Micros, err error)
	// End leaves a connection that holds no key as it was before.
	End(ctx context.Context) error
}

// AdvisoryKey is the key of a name: the first 8 bytes of its SHA-256, as a
// signed big-endian number. It is a stored format.
func AdvisoryKey(name string) int64 {
	sum := sha256.Sum256([]byte(name))
	return int64(binary.BigEndian.Uint64(sum[:8]))
}

// Key names an advisory lock on a server.
type Key struct {
	Scope int64 // the AdvisoryKey of the database, where the server has one space for all
	ID    int64
}

// TxRow is one call's attempts at a row lock in an application's transaction.
type TxRow struct {
	Name string
	Wait bool
	// Beside runs fn on another connection, or fails at once if there is none free.
	Beside func(ctx context.Context, fn func(context.Context, *sql.Conn) error) error
	// Behind is set by an attempt that met a request of the lock table, whose
	// writes the transaction's snapshot may lack.
	Behind bool
}

// ErrOldSnapshot says that a transaction may not see what an earlier holder wrote.
var ErrOldSnapshot = fmt.Errorf("%w: %w: the transaction's snapshot is older than the last holder's commit; "+
	"retry the transaction, and lock before reading or use READ COMMITTED", driver.ErrUnavailable, ErrConflict)

// RowReaper is a Dialect that has sqllock_rows.
type RowReaper interface {
	// DeleteUnusedRows looks at up to limit rows after a name, and deletes
	// those that are unlocked and were last used more than retention ago. It
	// returns the last name that it looked at, or "" at the end.
	DeleteUnusedRows(ctx context.Context, conn *sql.Conn, after string, retention Micros, limit int) (deleted int, last string, err error)
}
