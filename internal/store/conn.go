package store

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrNotPgx is the answer of WithPgx for another driver's connection.
var ErrNotPgx = errors.New("the connection is not pgx's")

// WithPgx calls fn with the pgx connection under conn.
func WithPgx(conn *sql.Conn, fn func(*pgx.Conn) error) error {
	return conn.Raw(func(raw any) error {
		if wrapper, ok := raw.(interface{ Raw() sqldriver.Conn }); ok { // as otelsql has
			raw = wrapper.Raw()
		}
		if c, ok := raw.(interface{ Conn() *pgx.Conn }); ok {
			return fn(c.Conn())
		}
		return ErrNotPgx
	})
}

// Discard closes a connection whose state is in doubt, so that no pool lends it
// again: neither database/sql's, nor a pgxpool beneath it.
func Discard(conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = WithPgx(conn, func(c *pgx.Conn) error { return c.Close(ctx) })
	_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn })
}

// Interrupter is a Dialect whose SQL driver may go on waiting after a
// statement's context has ended. An answer that comes then does not count: a
// cancelled wait for a synchronous standby is reported as a commit.
type Interrupter interface {
	// Interrupt closes conn under its statement if ctx ends before stop is
	// called. stop reports false if ctx has ended.
	Interrupt(ctx context.Context, conn *sql.Conn) (stop func() bool)
}

// Bounded runs fn, whose statements use ctx and conn, and makes sure that it
// returns once ctx has ended. After an error, conn may be closed.
func Bounded(ctx context.Context, conn *sql.Conn, d Dialect, fn func() error) error {
	interrupter, ok := d.(Interrupter)
	if !ok {
		return fn()
	}
	stop := interrupter.Interrupt(ctx, conn)
	err := fn()
	if !stop() {
		return ctx.Err()
	}
	return err
}
