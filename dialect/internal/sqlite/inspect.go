package sqlite

import (
	"context"
	"database/sql"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
)

var _ store.Inspector = (*Dialect)(nil)

// OpenGuards finds none, since a guard locks the file and not a name.
func (*Dialect) OpenGuards(context.Context, *sql.Conn, []store.OpenGuard) ([]store.OpenGuard, error) {
	return nil, nil
}

// Blockers reports the write lock of the file, if it cannot be had for a second.
func (*Dialect) Blockers(ctx context.Context, _ *sql.DB, conn *sql.Conn, _ string, _ bool) (blockers []store.Blocker, err error) {
	err = withBusyTimeout(ctx, conn, 1000, func(ctx context.Context) error {
		err := stmt.ExecAll(ctx, conn, "UPDATE main.sqllock_locks SET state = state WHERE false")
		if kind, _ := Classify(err); kind != stmt.Conflict {
			return err
		}
		blockers = []store.Blocker{{Kind: store.ByGuard, Open: true,
			Unknown: "a transaction has the write lock of the whole file, and SQLite does not say whose; fuser or lsof lists who has the file open"}}
		return nil
	})
	return blockers, err
}

// HeldRow finds none, since SQLite has no row locks.
func (*Dialect) HeldRow(context.Context, *sql.Conn, string) (store.HeldRow, string, error) {
	return store.HeldRow{}, "", nil
}

func (*Dialect) ResetTick(ctx context.Context, conn *sql.Conn, name string) error {
	_, err := conn.ExecContext(ctx, "DELETE FROM main.sqllock_ticks WHERE name = ?1", name)
	return err
}

// Size gives the bytes of the whole file.
func (*Dialect) Size(ctx context.Context, conn *sql.Conn) (rows, bytes int64, err error) {
	err = conn.QueryRowContext(ctx, "SELECT (SELECT count(*) FROM main.sqllock_locks), page_count * page_size FROM pragma_page_count, pragma_page_size").Scan(&rows, &bytes)
	return rows, bytes, err
}
