// Package sqlite holds the statements and error codes of SQLite.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/locks/locks/dialect/internal/catalog"
	"github.com/locks/locks/dialect/internal/steps"
	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// Dialect has one writer at a time. The clock is this host's, as every client's is.
type Dialect struct {
	catalog.View
	steps.Reader
	version string
}

func (*Dialect) Name() string               { return "sqlite" }
func (*Dialect) Text(s string) string       { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
func (*Dialect) Table(name string) string   { return "main." + name }
func (*Dialect) Exact(column string) string { return column }

func (*Dialect) Micros(time string) string { return time }
func (*Dialect) Now() string               { return strconv.FormatInt(time.Now().UnixMicro(), 10) }
func (*Dialect) Requests() string          { return requests }
func (*Dialect) Until() string             { return until }

func (*Dialect) Query(ctx context.Context, conn *sql.Conn, query string, visit func(driver.Row) error) error {
	return briefly(ctx, conn, func(ctx context.Context) error { return stmt.Each(ctx, conn, query, nil, visit) })
}

// briefly runs fn with a short busy_timeout.
// With none, processes would starve each other. A long one cannot be
// interrupted, and would make a guarded name look like a dead store.
func briefly(ctx context.Context, conn *sql.Conn, fn func(context.Context) error) error {
	// Cancelling would only cost the connection, and an in-memory database with it.
	return withBusyTimeout(context.WithoutCancel(ctx), conn, 25, fn)
}

// withBusyTimeout runs fn with that setting, and puts the application's back.
func withBusyTimeout(ctx context.Context, conn *sql.Conn, millis int, fn func(context.Context) error) error {
	var timeout int
	if err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&timeout); err != nil {
		return err
	}
	if err := stmt.ExecAll(ctx, conn, fmt.Sprintf("PRAGMA busy_timeout = %d", millis)); err != nil {
		return err
	}
	return errors.Join(fn(ctx), stmt.ExecAll(ctx, conn, fmt.Sprintf("PRAGMA busy_timeout = %d", timeout)))
}

// The ways to begin a step.
const (
	reading = "BEGIN"
	writing = "BEGIN IMMEDIATE"
)

// step is the transaction of one step. After its first error it does nothing.
type step struct {
	ctx  context.Context
	conn *sql.Conn
	now  store.Micros
	err  error
}

type args = []any

func (*Dialect) transact(ctx context.Context, conn *sql.Conn, begin string, fn func(*step)) error {
	return briefly(ctx, conn, func(ctx context.Context) error {
		if err := stmt.ExecAll(ctx, conn, begin); err != nil {
			return err
		}
		t := &step{ctx: ctx, conn: conn, now: time.Now().UnixMicro()}
		fn(t)
		if t.exec("COMMIT"); t.err != nil {
			_ = stmt.ExecAll(ctx, conn, "ROLLBACK") // some errors have done that
		}
		return t.err
	})
}

// exec returns the number of rows that a statement changed.
func (t *step) exec(statement string, values ...any) (changed int) {
	if t.err == nil {
		changed, t.err = stmt.Affected(t.conn.ExecContext(t.ctx, statement, values...))
	}
	return changed
}

// scan reads the first row of a query, and reports whether there is one.
func (t *step) scan(query string, values args, dest ...any) bool {
	if t.err != nil {
		return false
	}
	err := t.conn.QueryRowContext(t.ctx, query, values...).Scan(dest...)
	if !errors.Is(err, sql.ErrNoRows) {
		t.err = err
	}
	return err == nil
}

// Exec implements driver.Tx.
func (t *step) Exec(_ context.Context, statement string, values ...any) (int64, error) {
	changed := t.exec(statement, values...)
	return int64(changed), t.err
}

// QueryRow implements driver.Tx.
func (t *step) QueryRow(ctx context.Context, query string, values ...any) driver.Row {
	return t.conn.QueryRowContext(ctx, query, values...)
}
