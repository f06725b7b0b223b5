package postgres

import (
	"cmp"
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/sqllock/driver"
)

// plannerSettings last for one statement's transaction. A prepared statement
// keeps its plan, and one made for a nearly empty table would go on scanning
// the whole table as it grows.
const plannerSettings = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true)`

// readCommitted lasts for its transaction. At a stricter level, a write that has
// waited for a busy row fails, so a holder could starve.
const readCommitted = "SET transaction_isolation = 'read committed'; "

// each runs one statement as a transaction of its own. A session of its own
// prepares the statement at its first use, which takes a round trip.
func (p *Dialect) each(ctx context.Context, conn *sql.Conn, visit func(driver.Row) error, query string, args ...any) error {
	if !p.direct || p.strict.Load() {
		return p.eachAtOnce(ctx, conn, visit, query, args...)
	}
	return p.noteIsolation(withUTF8(conn, func(c *pgx.Conn) error {
		var batch pgx.Batch
		batch.Queue(onPrimary + plannerSettings)
		batch.Queue(p.text(query), args...).Query(func(rows pgx.Rows) error { return visitRows(rows, visit) })
		return c.SendBatch(ctx, &batch).Close()
	}))
}

// eachAtOnce is each in one round trip, even at the first use. The server plans it every time.
func (p *Dialect) eachAtOnce(ctx context.Context, conn *sql.Conn, visit func(driver.Row) error, query string, args ...any) error {
	strict := p.strict.Load()
	switch {
	case strict && !p.pgx:
		return stmt.Each(ctx, conn, p.script(readCommitted+query, args...), nil, visit)
	case !p.direct && !p.proxied:
		query, args = p.bind(query, args...)
		return p.noteIsolation(stmt.Each(ctx, conn, query, args, visit))
	case strict:
		return withUTF8(conn, func(c *pgx.Conn) (err error) {
			results := c.PgConn().Exec(ctx, p.script(readCommitted+query, args...))
			for err == nil && results.NextResult() {
				err = visitRows(pgx.RowsFromResultReader(c.TypeMap(), results.ResultReader()), visit)
			}
			return cmp.Or(results.Close(), err)
		})
	}
	return p.noteIsolation(withUTF8(conn, func(c *pgx.Conn) error {
		rows, _ := c.Query(ctx, p.text(query), append([]any{pgx.QueryExecModeExec}, args...)...) // rows has the error
		return visitRows(rows, visit)
	}))
}

func (p *Dialect) noteIsolation(err error) error {
	if err != nil && sqlState(err) == "40001" {
		p.strict.Store(true)
	}
	return err
}

// withUTF8 refuses a connection whose encoding the application has changed since the first use.
func withUTF8(conn *sql.Conn, fn func(*pgx.Conn) error) error {
	return sqlconn.WithPgx(conn, func(c *pgx.Conn) error {
		if err := refuseEncoding("UTF8", c.PgConn().ParameterStatus("client_encoding")); err != nil {
			return err
		}
		return fn(c)
	})
}

func visitRows(rows pgx.Rows, visit func(driver.Row) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
