// Package mysql holds the statements and error codes of MySQL and MariaDB.
package mysql

import (
	"context"
	"database/sql"
	"encoding/hex"
	"strconv"
	"strings"

	"golang.org/x/sync/singleflight"

	"github.com/locks/locks/dialect/internal/catalog"
	"github.com/locks/locks/dialect/internal/steps"
	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/sqllock/driver"
)

// Dialect serves MySQL and MariaDB. It writes values into the statement,
// since arguments cost a second round trip unless the DSN says otherwise.
type Dialect struct {
	catalog.View
	steps.Routines
	steps.Reader
	version string
	mariadb bool
	// rollsBack says that a lock wait timeout ends the whole transaction.
	rollsBack bool
	// chains says that every COMMIT and ROLLBACK begins another transaction.
	chains bool
	// creating has the calls of createBeside, by name.
	creating singleflight.Group
}

var errAutocommit = stmt.Refuse("the connection has autocommit=0, so nobody else would see its locks; give sqllock a pool with autocommit=1")

func (*Dialect) Name() string { return "mysql" }

// onPrimary wraps a query that decides something, but neither writes nor locks.
// The usual rules of ProxySQL send what begins with SELECT to a replica, and all
// else to the writer. They do not see comments, but they do see parentheses.
func onPrimary(query string) string { return "(" + query + ")" }

// These three run statements that say {schema}. They write it in last, after any
// fmt.Sprintf: values are in hex, so none can be taken for it.

func (m *Dialect) execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	return stmt.ExecAll(ctx, conn, stmt.Column(statements, m.Qualify)...)
}

func (m *Dialect) queryRow(ctx context.Context, conn *sql.Conn, query string) driver.Row {
	return conn.QueryRowContext(ctx, m.Qualify(query))
}

func (m *Dialect) each(ctx context.Context, conn *sql.Conn, query string, visit func(driver.Row) error) error {
	return stmt.Each(ctx, conn, m.Qualify(query), nil, visit)
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// mysqlText is s as a hex literal: the same bytes under every character set
// and SQL mode, and never syntax.
func mysqlText(s string) string { return "x'" + hex.EncodeToString([]byte(s)) + "'" }

func mysqlNumber(n int64) string { return strconv.FormatInt(n, 10) }

func list[T any](items []T, field func(T) string) string {
	return strings.Join(stmt.Column(items, field), ",")
}
