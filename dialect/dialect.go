// Package dialect holds all that differs between Postgres, MySQL or MariaDB,
// and SQLite: statements, error codes and detection.
//
// It serves the other packages of this module, and may change. Applications have
// no use for it, and the operations that it returns are internal.
package dialect

import (
	"context"
	"database/sql"

	"github.com/locks/locks/dialect/internal/mysql"
	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// The statements between which the migrations of MySQL and MariaDB run.
const (
	BeforeMySQLMigrations = mysql.BeforeMigrations
	AfterMySQLMigrations  = mysql.AfterMigrations
)

// Open returns the dialect of the lock table in a schema of db, asking through
// conn, one of its connections, the first time. The empty schema is the one in
// which the pool first found the tables. Open refuses a server or tables on
// which locks would not be safe, and fails with ErrNotMigrated while there are
// no tables, so its result may be kept for good. The result is a
// [store.Catalog] too. Its errors have been through [Explain].
func Open(ctx context.Context, db *sql.DB, conn *sql.Conn, schema string) (store.Dialect, error) {
	return pools.Get(db).open(ctx, stmt.Conn{Conn: conn}, use{schema: schema, strategy: store.LockTable})
}

// OpenSessions is [Open] for row locks or advisory locks.
func OpenSessions(ctx context.Context, db *sql.DB, conn *sql.Conn, schema string, strategy store.Strategy) (store.Sessions, error) {
	s, err := pools.Get(db).open(ctx, stmt.Conn{Conn: conn}, use{schema: schema, strategy: strategy})
	if err != nil {
		return nil, err
	}
	return s.(store.Sessions), nil
}

// OpenTx is [OpenSessions] for tx, a transaction on db. It does not rest on the
// pool having another connection to give.
func OpenTx(ctx context.Context, db *sql.DB, tx driver.Tx, schema string, strategy store.Strategy) (store.Sessions, error) {
	s, err := pools.Get(db).openTx(ctx, db, tx, use{schema: schema, strategy: strategy, inTx: true})
	if err != nil {
		return nil, err
	}
	return s.(store.Sessions), nil
}

// Inspect is [Open] for those who make or examine the tables. It reads the
// catalog each time, and accepts tables that are missing or unsound.
func Inspect(ctx context.Context, db *sql.DB, conn *sql.Conn, schema string) (store.Dialect, error) {
	s, err := pools.Get(db).inspect(ctx, stmt.Conn{Conn: conn}, use{schema: schema})
	if err != nil {
		return nil, Explain(err)
	}
	return s, nil
}
