package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/sqllock/driver"
)

// readCommitted lasts for its transaction. At a stricter level, a write that has
// waited for a busy row fails, so the reaper could starve.
const readCommitted = "SET transaction_isolation = 'read committed'; "

// each runs one statement as a transaction of its own, in one round trip.
func (p *Dialect) each(ctx context.Context, conn *sql.Conn, visit func(driver.Row) error, query string, args ...any) error {
	script := p.script(readCommitted+query, args...)
	err := sqlconn.WithPgx(conn, func(c *pgx.Conn) error {
		// The application may have changed the encoding since the first use.
		err := refuseEncoding("UTF8", c.PgConn().ParameterStatus("client_encoding"))
		if err != nil {
			return err
		}
		results := c.PgConn().Exec(ctx, script)
		for err == nil && results.NextResult() {
			err = visitRows(pgx.RowsFromResultReader(c.TypeMap(), results.ResultReader()), visit)
		}
		return cmp.Or(results.Close(), err)
	})
	switch {
	case !errors.Is(err, sqlconn.ErrNotPgx):
		return err
	case !p.pgx:
		return stmt.Each(ctx, conn, script, nil, visit)
	}
	// Under a wrapper that hides the connection, pgx returns only the first result.
	query, args = p.bind(query, args...)
	return stmt.Each(ctx, conn, query, args, visit)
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
