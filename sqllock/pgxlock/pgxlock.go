// Package pgxlock serves applications that use pgx without database/sql.
package pgxlock

import (
	"context"
	"database/sql"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/internal/table"
)

// New returns a Locker on the lock table, through pool. It borrows at most
// three connections. Close it before the pool, which waits for them.
func New(pool *pgxpool.Pool, defaults ...sqllock.Option) *sqllock.Locker {
	if pool == nil {
		return sqllock.New(sqllock.Table(nil), defaults...)
	}
	lent.Lock()
	defer lent.Unlock()
	l := lent.pools[pool]
	if l == nil {
		l = &loan{pool: pool, db: OpenDB(pool)}
		lent.pools[pool] = l
	}
	l.lockers++
	return sqllock.New(lentTable{table.For(l.db), l}, defaults...)
}

// OpenDB returns a *sql.DB that borrows its connections from pool, for the
// migrations, the reaper, [sqllock.Rows] and [sqllock.Advisory]. Closing it
// leaves pool open.
func OpenDB(pool *pgxpool.Pool) *sql.DB {
	db := stdlib.OpenDBFromPool(pool)
	db.SetMaxOpenConns(int(pool.Stat().MaxConns())) // the strategies go by it
	return db
}

var lent = struct {
	sync.Mutex
	pools map[*pgxpool.Pool]*loan
}{pools: map[*pgxpool.Pool]*loan{}}

// loan is the *sql.DB of all open Lockers on one pool, in every schema.
type loan struct {
	pool    *pgxpool.Pool
	db      *sql.DB
	lockers int
}

// lentTable is a lock table whose last Locker closes the loan. Those of one pool
// and schema are equal, so their Lockers share their watches.
type lentTable struct {
	*table.Table
	loan *loan
}

func (t lentTable) InSchema(name string) driver.Driver {
	return lentTable{t.Table.InSchema(name).(*table.Table), t.loan}
}

func (t lentTable) Close(context.Context) error {
	lent.Lock()
	defer lent.Unlock()
	t.loan.lockers--
	if t.loan.lockers > 0 {
		return nil
	}
	delete(lent.pools, t.loan.pool)
	return t.loan.db.Close()
}

// Guard is [sqllock.Lock.Guard] for a pgx transaction.
func Guard(ctx context.Context, lock *sqllock.Lock, tx pgx.Tx) error {
	return lock.GuardWith(ctx, adapt(tx))
}

// GuardSet is [sqllock.Set.Guard] for a pgx transaction.
func GuardSet(ctx context.Context, set *sqllock.Set, tx pgx.Tx) error {
	return set.GuardWith(ctx, adapt(tx))
}

// LockTx is [sqllock.LockTx] for a pgx transaction. Where that would borrow a
// second connection, this opens one for the call.
func LockTx(ctx context.Context, tx pgx.Tx, name string, opts ...sqllock.Option) error {
	return sqllock.LockTxWith(ctx, standIn(tx), adapt(tx), name, opts...)
}

// TryLockTx is [sqllock.TryLockTx] for a pgx transaction.
func TryLockTx(ctx context.Context, tx pgx.Tx, name string, opts ...sqllock.Option) error {
	return sqllock.TryLockTxWith(ctx, standIn(tx), adapt(tx), name, opts...)
}

// login is the settings of a connection that decide its own search path.
type login struct {
	host                                      string
	port                                      uint16
	database, user, role, searchPath, options string
}

var standIns sync.Map // login to *sql.DB

// standIn returns the *sql.DB under which LockTx remembers what it has checked for
// the login of tx. It is closed, and lends nothing.
func standIn(tx pgx.Tx) *sql.DB {
	var from login
	if tx != nil && tx.Conn() != nil {
		c := tx.Conn().Config()
		from = login{c.Host, c.Port, c.Database, c.User, c.RuntimeParams["role"], c.RuntimeParams["search_path"], c.RuntimeParams["options"]}
	}
	db, ok := standIns.Load(from)
	if !ok {
		closed := stdlib.OpenDB(pgx.ConnConfig{})
		_ = closed.Close() // it has no connection to fail on
		db, _ = standIns.LoadOrStore(from, closed)
	}
	return db.(*sql.DB)
}

func adapt(tx pgx.Tx) driver.Tx {
	if tx == nil {
		return nil
	}
	return pgxTx{tx}
}

type pgxTx struct{ tx pgx.Tx }

// OpenDB gives LockTx a second connection.
func (t pgxTx) OpenDB() *sql.DB { return stdlib.OpenDB(*t.tx.Conn().Config()) }

func (t pgxTx) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := t.tx.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}

func (t pgxTx) QueryRow(ctx context.Context, query string, args ...any) driver.Row {
	return t.tx.QueryRow(ctx, query, args...)
}
