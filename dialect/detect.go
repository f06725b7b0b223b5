package dialect

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/mysql"
	"github.com/locks/locks/dialect/internal/postgres"
	"github.com/locks/locks/dialect/internal/sqlite"
	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
)

// server is a dialect as the package of its server returns it.
type server interface {
	store.Dialect
	store.Catalog
	HasTables() bool
}

// product is a server whose make and version are known.
type product struct {
	// open reads one schema. Given "", it reads the connection's database, or on Postgres none.
	open func(ctx context.Context, q stmt.Querier, schema string) (server, error)
	// search is postgres.Search, and nil for a server that has no search path.
	search func(context.Context, stmt.Querier) (schema string, byLogin bool, err error)
	// lateSnapshot says that a transaction takes its snapshot at its first plain
	// read, which should come after its lock. So open is best kept out of it.
	lateSnapshot bool
}

// detect goes by behaviour, not by the driver's type, which a tracing wrapper hides.
func detect(ctx context.Context, q stmt.Querier) (*product, error) {
	version, isPgx, err := postgres.Version(ctx, q)
	if err != nil {
		_, fromServer := classify(err)
		sqliteErr := q.QueryRow(ctx, "SELECT sqlite_version()").Scan(&version)
		switch _, isSQLite := sqlite.Classify(sqliteErr); {
		case sqliteErr == nil:
			return &product{open: func(ctx context.Context, q stmt.Querier, schema string) (server, error) {
				return sqlite.Open(ctx, q, version, schema)
			}}, nil
		case isSQLite:
			return nil, sqliteErr
		case fromServer || broken(err) || broken(sqliteErr) || errors.Is(err, sql.ErrTxDone) || errors.Is(err, pgx.ErrTxClosed):
			return nil, err
		}
		return nil, stmt.Refuse("unknown database or SQL driver (%s); use Postgres, MySQL, MariaDB or SQLite", err.Error())
	}
	switch {
	case strings.HasPrefix(version, "PostgreSQL ") && !strings.Contains(version, "-YB-") && !strings.Contains(version, "Greenplum"):
		search := func(ctx context.Context, q stmt.Querier) (string, bool, error) { return postgres.Search(ctx, q, isPgx) }
		return &product{search: search, open: func(ctx context.Context, q stmt.Querier, schema string) (server, error) {
			return postgres.Open(ctx, q, version, isPgx, schema)
		}}, nil
	case version != "" && version[0] >= '0' && version[0] <= '9' && !strings.Contains(version, "TiDB"):
		return &product{lateSnapshot: true, open: func(ctx context.Context, q stmt.Querier, schema string) (server, error) {
			return mysql.Open(ctx, q, version, schema)
		}}, nil
	}
	return nil, stmt.Refuse("unknown database %q; use Postgres, MySQL, MariaDB or SQLite", version)
}
