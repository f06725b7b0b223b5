// Package dialect holds all that differs between Postgres, MySQL or MariaDB,
// and SQLite: statements, error codes and detection.
//
// It serves the other packages of this module. Applications have no use for
// it, and the operations that it returns are internal.
package dialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/internal/weakmap"
)

var detected weakmap.Map[sql.DB, atomic.Pointer[store.Dialect]]

// Detect returns the dialect of db, asking through conn, one of its
// connections, the first time. It refuses a server on which locks would not be
// safe. Its errors have been through [Explain].
func Detect(ctx context.Context, db *sql.DB, conn *sql.Conn) (store.Dialect, error) {
	known := detected.Get(db)
	if d := known.Load(); d != nil {
		return *d, nil
	}
	d, err := detect(ctx, conn)
	if err != nil {
		return nil, Explain(err)
	}
	known.Store(&d)
	return d, nil
}

// detect goes by behaviour, not by the driver's type, which a tracing wrapper hides.
func detect(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
	const query = "SELECT version()"
	var version string
	// Only pgx takes this argument, and needs it behind a pooler.
	isPgx := conn.QueryRowContext(ctx, query, pgx.QueryExecModeExec).Scan(&version) == nil
	if !isPgx {
		if err := conn.QueryRowContext(ctx, query).Scan(&version); err != nil {
			sqliteErr := conn.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(&version)
			switch {
			case sqliteErr == nil:
				return sqlite{version: version}, nil
			case serverSaid(err) || broken(err) || broken(sqliteErr):
				return nil, err
			}
			return nil, refuse("unknown database or SQL driver (%s); use Postgres, MySQL, MariaDB or SQLite", err.Error())
		}
	}
	switch {
	case strings.HasPrefix(version, "PostgreSQL ") && !strings.Contains(version, "-YB-"):
		return detectPostgres(ctx, conn, isPgx)
	case version != "" && version[0] >= '0' && version[0] <= '9' && !strings.Contains(version, "TiDB"):
		return detectMySQL(ctx, conn, version)
	}
	return nil, refuse("unknown database %q; use Postgres, MySQL, MariaDB or SQLite", version)
}

// refuse is the error for a set-up that cannot work.
func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}
