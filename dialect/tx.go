package dialect

import (
	"context"
	"database/sql"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/internal/weakmap"
	"github.com/locks/locks/sqllock/driver"
)

var errSQLiteSessions = refuse("SQLite has no row or advisory locks; use the lock table, with sqllock.Acquire or sqllock.Table")

// DetectSessions is [Detect] for the strategies that hold locks in a session.
func DetectSessions(ctx context.Context, db *sql.DB, conn *sql.Conn) (store.Sessions, error) {
	d, err := Detect(ctx, db, conn)
	if err != nil {
		return nil, err
	}
	if sessions, ok := d.(store.Sessions); ok {
		return sessions, nil
	}
	return nil, errSQLiteSessions
}

var detectedTx weakmap.Map[sql.DB, atomic.Pointer[store.TxLocker]]

// DetectTx is [Detect] through tx, a transaction on db, since the pool may have
// no other connection to give.
func DetectTx(ctx context.Context, db *sql.DB, tx driver.Tx) (store.TxLocker, error) {
	known := detectedTx.Get(db)
	if l := known.Load(); l != nil {
		return *l, nil
	}
	l, err := detectTx(ctx, tx)
	if err != nil {
		return nil, Explain(err)
	}
	known.Store(&l)
	return l, nil
}

// detectTx sends nothing that Postgres would reject, as that would abort tx.
func detectTx(ctx context.Context, tx driver.Tx) (store.TxLocker, error) {
	const query = "SELECT version()"
	var version string
	probe := new(pgxProbe)
	err := tx.QueryRow(ctx, query, pgx.QueryExecModeExec, probe).Scan(&version)
	if !probe.isPgx {
		err = tx.QueryRow(ctx, query).Scan(&version)
	}
	switch {
	case err != nil && tx.QueryRow(ctx, "SELECT sqlite_version()").Scan(&version) == nil:
		return nil, errSQLiteSessions
	case err != nil:
		return nil, err
	case strings.HasPrefix(version, "PostgreSQL ") && !strings.Contains(version, "-YB-"):
		return &postgres{pgx: probe.isPgx}, nil
	case version != "" && version[0] >= '0' && version[0] <= '9' && !strings.Contains(version, "TiDB"):
		return detectMySQLTx(ctx, tx, version)
	}
	return nil, refuse("unknown database %q; use Postgres, MySQL or MariaDB", version)
}
