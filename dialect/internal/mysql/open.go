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
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return nil, stmt.Refuse("unknown database %q; use Postgres, MySQL, MariaDB or SQLite", version)
	}
	if release := major*100 + minor; release < 800 || m.mariadb && release < 1006 {
		return nil, stmt.Refuse("version %q has no SKIP LOCKED; use MySQL 8 or MariaDB 10.6, or later", version)
	}
	r, err := m.read(ctx, q, schema)
	if err != nil {
		return nil, err
	}
	m.Init(rules, &r.Reading)
	m.rollsBack, m.chains = r.rollsBack, r.chains
	m.Caller, m.Querier = m, m
	return m, nil
}

// Recheck implements store.Catalog.
func (m *Dialect) Recheck(ctx context.Context, conn *sql.Conn) error {
	r, err := m.read(ctx, stmt.Conn{Conn: conn}, m.SchemaName())
	if err == nil {
		m.Update(&r.Reading)
	}
	return err
}

// Unchain implements store.Unchainer. It commits, since the application takes
// what it has run outside its transactions to be committed.
func (m *Dialect) Unchain(ctx context.Context, conn *sql.Conn) error {
	if !m.chains {
		return nil
	}
	return stmt.ExecAll(ctx, conn, mysqlCommit)
}
