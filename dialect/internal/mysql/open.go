package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/locks/locks/dialect/internal/stmt"
)

// Open reads the catalog of a database or, given "", of the session's. version
// is the server's version().
func Open(ctx context.Context, q stmt.Querier, version, schema string) (*Dialect, error) {
	m := &Dialect{version: version, mariadb: strings.Contains(version, "MariaDB")}
	m.Caller, m.Querier = m, m
	if _, err := fmt.Sscanf(version, "%d.%d", new(int), new(int)); err != nil {
		return nil, stmt.Refuse("unknown database %q; use Postgres, MySQL, MariaDB or SQLite", version)
	}
	if m.release() < 80000 || m.mariadb && m.release() < 100600 {
		return nil, stmt.Refuse("version %q has no SKIP LOCKED; use MySQL 8 or MariaDB 10.6, or later", version)
	}
	return m, m.read(ctx, q, schema)
}

// release is the server's version as a number: 8.0.26 is 80026.
func (m *Dialect) release() int {
	var major, minor, patch int
	_, _ = fmt.Sscanf(m.version, "%d.%d.%d", &major, &minor, &patch) // what is missing is zero
	return major*10000 + minor*100 + patch
}

// Unchain implements store.Unchainer. It commits, since the application takes
// what it has run outside its transactions to be committed.
func (m *Dialect) Unchain(ctx context.Context, conn *sql.Conn) error {
	if !m.chains {
		return nil
	}
	return stmt.ExecAll(ctx, conn, mysqlCommit)
}
