package postgres

import (
	"context"
	"database/sql"

	"github.com/locks/locks/dialect/internal/stmt"
)

// LockSchema opens the one transaction in which all migrations run, which
// works through a transaction pooler, and leaves nothing if the process dies.
// The two-number key is outside the key space of advisory locks on names.
func (p *Dialect) LockSchema(ctx context.Context, conn *sql.Conn) error {
	return stmt.ExecAll(ctx, conn, `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL idle_in_transaction_session_timeout = '30s';
		SELECT pg_advisory_xact_lock(1936813164, 1)`, p.Qualify("SET LOCAL search_path = {schema}"), p.Qualify(stmt.CreateVersionTable))
}

func (p *Dialect) UnlockSchema(ctx context.Context, conn *sql.Conn) error {
	return stmt.ExecAll(ctx, conn, "COMMIT")
}

func (p *Dialect) SchemaVersion(ctx context.Context, conn *sql.Conn) (int, bool, error) {
	return stmt.ScanVersion(p.queryRow(ctx, conn, stmt.SelectVersion), Classify)
}

func (p *Dialect) SetSchemaVersion(ctx context.Context, conn *sql.Conn, version int, dirty bool) error {
	return stmt.ExecAll(ctx, conn, stmt.Column(stmt.WriteVersion(version, dirty), p.Qualify)...)
}

// FirstSchema implements store.Searcher.
func (p *Dialect) FirstSchema(ctx context.Context, conn *sql.Conn) (name string, versioned bool, err error) {
	err = p.queryRow(ctx, conn, `SELECT coalesce(current_schema()::text, ''), EXISTS (
		SELECT FROM pg_catalog.pg_tables WHERE schemaname = current_schema() AND tablename = 'sqllock_schema_migrations')
		OR $1::text <> ALL (current_schemas(false)::text[])`, p.SchemaName()).Scan(&name, &versioned)
	return name, versioned, err
}
