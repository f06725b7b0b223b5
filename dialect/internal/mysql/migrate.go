package mysql

import (
	"context"
	"database/sql"
	"slices"

	"github.com/locks/locks/dialect/internal/stmt"
)

// A procedure keeps the sql_mode and the character set under which it was created,
// so migrations run between these two statements.
const (
	BeforeMigrations = "SET @sqllock_mode = @@sql_mode, @sqllock_collation = @@collation_connection, @sqllock_safe = @@sql_safe_updates, " +
		"sql_mode = 'STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION', " +
		"character_set_connection = utf8mb4, sql_safe_updates = 0"
	AfterMigrations = "SET sql_mode = @sqllock_mode, collation_connection = @sqllock_collation, sql_safe_updates = @sqllock_safe"
)

// schemaLock is a name for GET_LOCK, whose scope is the whole server.
func (m *Dialect) schemaLock() string {
	return "LEFT(_utf8mb4 " + mysqlText("sqllock-migrate:"+m.SchemaName()) + ", 64)"
}

// LockSchema takes a session lock, since MySQL commits before and after DDL.
// It waits in short turns, because the server outlives a cancelled wait.
func (m *Dialect) LockSchema(ctx context.Context, conn *sql.Conn) error {
	for locked := false; !locked; {
		if err := conn.QueryRowContext(ctx, onPrimary("SELECT GET_LOCK("+m.schemaLock()+", 1) LIMIT 1")).Scan(&locked); err != nil {
			return err
		}
	}
	return stmt.ExecAll(ctx, conn, BeforeMigrations, m.Qualify(stmt.CreateVersionTable)+" ENGINE = InnoDB")
}

func (m *Dialect) UnlockSchema(ctx context.Context, conn *sql.Conn) error {
	return stmt.ExecAll(ctx, conn, AfterMigrations, "DO RELEASE_LOCK("+m.schemaLock()+")")
}

func (m *Dialect) SchemaVersion(ctx context.Context, conn *sql.Conn) (int, bool, error) {
	return stmt.ScanVersion(conn.QueryRowContext(ctx, onPrimary(m.Qualify(stmt.SelectVersion))), Classify)
}

func (m *Dialect) SetSchemaVersion(ctx context.Context, conn *sql.Conn, version int, dirty bool) error {
	return m.execAll(ctx, conn, slices.Concat([]string{"START TRANSACTION"}, stmt.WriteVersion(version, dirty), []string{mysqlCommit})...)
}
