package dialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// The version table has the shape that golang-migrate's own drivers give it.
const (
	createVersionTable = "CREATE TABLE IF NOT EXISTS sqllock_schema_migrations (version bigint NOT NULL PRIMARY KEY, dirty boolean NOT NULL)"
	selectVersion      = "SELECT version, dirty FROM sqllock_schema_migrations LIMIT 1"
)

func execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func scanVersion(row driver.Row) (version int, dirty bool, err error) {
	err = row.Scan(&version, &dirty)
	if kind, _ := classify(err); kind == missingTable || errors.Is(err, sql.ErrNoRows) {
		return 0, false, nil
	}
	return max(version, 0), dirty, err
}

// writeVersion must run in a transaction. Like golang-migrate, it stores
// "none" as no row or, if dirty, as -1.
func writeVersion(ctx context.Context, conn *sql.Conn, version int, dirty bool) error {
	err := execAll(ctx, conn, "DELETE FROM sqllock_schema_migrations")
	if err != nil || version <= 0 && !dirty {
		return err
	}
	return execAll(ctx, conn, fmt.Sprintf("INSERT INTO sqllock_schema_migrations (version, dirty) VALUES (%d, %t)", version, dirty))
}

// LockSchema opens the one transaction in which all migrations run, which
// works through a transaction pooler, and leaves nothing if the process dies.
// The two-number key is outside the key space of advisory locks on names.
func (p *postgres) LockSchema(ctx context.Context, conn *sql.Conn) error {
	return execAll(ctx, conn, `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL idle_in_transaction_session_timeout = '30s';
		SELECT pg_advisory_xact_lock(1936813164, 1)`, createVersionTable)
}

func (p *postgres) UnlockSchema(ctx context.Context, conn *sql.Conn) error {
	return execAll(ctx, conn, "COMMIT")
}

func (p *postgres) SchemaVersion(ctx context.Context, conn *sql.Conn) (int, bool, error) {
	return scanVersion(p.queryRow(ctx, conn, selectVersion))
}

func (p *postgres) SetSchemaVersion(ctx context.Context, conn *sql.Conn, version int, dirty bool) error {
	return writeVersion(ctx, conn, version, dirty)
}

// mysqlSchemaLock is a name for GET_LOCK, whose scope is the whole server.
const mysqlSchemaLock = "LEFT(CONCAT('sqllock-migrate:', DATABASE()), 64)"

// LockSchema takes a session lock, since MySQL commits before and after DDL.
// It waits in short turns, because the server outlives a cancelled wait.
func (m *mysqlDialect) LockSchema(ctx context.Context, conn *sql.Conn) error {
	for locked := false; !locked; {
		if err := conn.QueryRowContext(ctx, "SELECT GET_LOCK("+mysqlSchemaLock+", 1)").Scan(&locked); err != nil {
			return err
		}
	}
	return execAll(ctx, conn, createVersionTable+" ENGINE = InnoDB")
}

func (m *mysqlDialect) UnlockSchema(ctx context.Context, conn *sql.Conn) error {
	return execAll(ctx, conn, "DO RELEASE_LOCK("+mysqlSchemaLock+")")
}

func (m *mysqlDialect) SchemaVersion(ctx context.Context, conn *sql.Conn) (int, bool, error) {
	return scanVersion(conn.QueryRowContext(ctx, selectVersion))
}

func (m *mysqlDialect) SetSchemaVersion(ctx context.Context, conn *sql.Conn, version int, dirty bool) error {
	if err := execAll(ctx, conn, "START TRANSACTION"); err != nil {
		return err
	}
	if err := writeVersion(ctx, conn, version, dirty); err != nil {
		return err
	}
	return execAll(ctx, conn, mysqlCommit)
}

// LockSchema takes the file's write lock, for one transaction of all migrations.
func (sqlite) LockSchema(ctx context.Context, conn *sql.Conn) error {
	if err := whileBusy(ctx, func() error { return execAll(ctx, conn, "BEGIN IMMEDIATE") }); err != nil {
		return err
	}
	return execAll(ctx, conn, createVersionTable)
}

func (sqlite) UnlockSchema(ctx context.Context, conn *sql.Conn) error {
	return whileBusy(ctx, func() error { return execAll(ctx, conn, "COMMIT") })
}

func (sqlite) SchemaVersion(ctx context.Context, conn *sql.Conn) (version int, dirty bool, err error) {
	err = whileBusy(ctx, func() error {
		version, dirty, err = scanVersion(conn.QueryRowContext(ctx, selectVersion))
		return err
	})
	return version, dirty, err
}

func (sqlite) SetSchemaVersion(ctx context.Context, conn *sql.Conn, version int, dirty bool) error {
	return writeVersion(ctx, conn, version, dirty)
}

// whileBusy repeats try while another connection has the SQLite file locked,
// since the application's pool may have no busy_timeout.
func whileBusy(ctx context.Context, try func() error) error {
	for {
		err := try()
		if kind, _ := classify(err); kind != conflict {
			return err
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
