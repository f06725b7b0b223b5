package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
)

// pgxProbe is an argument that only pgx accepts, through any wrapper. Every
// other driver refuses it before it sends anything.
type pgxProbe struct {
	isPgx bool
	pid   uint32 // as it was announced to the client
}

func (p *pgxProbe) RewriteQuery(_ context.Context, conn *pgx.Conn, query string, args []any) (string, []any, error) {
	p.isPgx, p.pid = true, conn.PgConn().PID()
	return query, args, nil
}

// Version asks for version(), which MySQL has too, and finds out whether the
// SQL driver is pgx. It sends nothing that would abort a transaction on Postgres.
func Version(ctx context.Context, q stmt.Querier) (version string, isPgx bool, err error) {
	const query = "SELECT version() LIMIT 1" // the LIMIT overrides MySQL's sql_select_limit
	probe := new(pgxProbe)
	err = q.QueryRow(ctx, query, pgx.QueryExecModeExec, probe).Scan(&version)
	if !probe.isPgx {
		err = q.QueryRow(ctx, query).Scan(&version)
	}
	return version, probe.isPgx, err
}

// Open reads the catalog of a schema. version is what [Version] returned.
func Open(ctx context.Context, q stmt.Querier, version string, isPgx bool, schema string) (*Dialect, error) {
	var major int
	if _, err := fmt.Sscanf(version, "PostgreSQL %d", &major); err != nil || major < 12 {
		return nil, stmt.Refuse("Postgres %d is too old; use 12 or later", major)
	}
	p := &Dialect{pgx: isPgx}
	p.Caller, p.Querier = p, p
	backend, err := p.read(ctx, q, schema)
	if err != nil {
		return nil, err
	}
	if conn, ok := q.(stmt.Conn); ok {
		// A pooler makes up the process id that it gives the client.
		err = sqlconn.WithPgx(conn.Conn, func(c *pgx.Conn) error {
			p.direct = c.PgConn().PID() == backend
			return nil
		})
	}
	if errors.Is(err, sqlconn.ErrNotPgx) {
		err = nil
	}
	return p, err
}
