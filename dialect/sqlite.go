package dialect

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// sqlite has one writer at a time, so a guard is any write: it keeps every
// grant out until its transaction ends. The clock is this host's, as every
// client's is.
type sqlite struct{ version string }

func (sqlite) Name() string { return "sqlite" }

// each runs one statement with a short busy_timeout, and puts the application's
// back. With none, processes would starve each other. A long one cannot be
// interrupted, and would make a guarded name look like a dead store.
func (sqlite) each(ctx context.Context, conn *sql.Conn, visit func(driver.Row) error, query string, args ...any) error {
	// Cancelling would only cost the connection, and an in-memory database with it.
	ctx = context.WithoutCancel(ctx)
	var timeout int
	if err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&timeout); err != nil {
		return err
	}
	if err := execAll(ctx, conn, "PRAGMA busy_timeout = 25"); err != nil {
		return err
	}
	err := each(ctx, conn, query, args, visit)
	return errors.Join(err, execAll(ctx, conn, fmt.Sprintf("PRAGMA busy_timeout = %d", timeout)))
}

// readRows runs a query of sqllock_locks in which ?1 is the clock.
func (s sqlite) readRows(ctx context.Context, conn *sql.Conn, rest string, args ...any) ([]store.Row, store.Micros, error) {
	var result lockRows
	now := time.Now().UnixMicro()
	err := s.each(ctx, conn, result.scan, `SELECT ?1, name, version, ifnull(holder, ''), ifnull(owner, ''), token, acquired_at, expires_at,
		ifnull(last_tick, 0), ifnull(state, '') FROM sqllock_locks `+rest, append([]any{now}, args...)...)
	return result.rows, now, err
}

// asJSON is for strings and numbers, which always encode.
func asJSON[T any](value T) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (s sqlite) Read(ctx context.Context, conn *sql.Conn, names []string) ([]store.Row, store.Micros, error) {
	return s.readRows(ctx, conn, "WHERE name IN (SELECT value FROM json_each(?2))", asJSON(names))
}

// sqliteSwap compares and writes under the file's write lock.
const sqliteSwap = `
INSERT OR REPLACE INTO sqllock_locks (name, version, holder, owner, token, acquired_at, expires_at, last_tick, state)
SELECT value ->> 'Name', value ->> 'Version', nullif(value ->> 'Holder', ''), value ->> 'Owner', value ->> 'Token',
	value ->> 'AcquiredAt', value ->> 'ExpiresAt', nullif(value ->> 'LastTick', 0), nullif(value ->> 'State', '')
FROM json_each(?1) c
WHERE value ->> 'Old' = ifnull((SELECT version FROM sqllock_locks WHERE name = c.value ->> 'Name'), -1)
RETURNING name`

func (s sqlite) Swap(ctx context.Context, conn *sql.Conn, changes []store.Change) ([]bool, error) {
	type change struct {
		store.Row
		Old int64
	}
	made := names{}
	err := s.each(ctx, conn, made.scan, sqliteSwap, asJSON(column(changes, func(c store.Change) change { return change{c.Row, oldVersion(c)} })))
	return made.of(changes), err
}

func (sqlite) Guard(ctx context.Context, tx driver.Tx, name string, f store.Fence) (bool, error) {
	query := "UPDATE sqllock_locks SET version = version WHERE name = ?1 AND holder = ?2"
	if f.Place > 0 {
		query = `UPDATE sqllock_locks SET version = version WHERE name = ?1
			AND EXISTS (SELECT 1 FROM json_each(state, '$.holders') WHERE value ->> 'id' = ?2)`
	}
	n, err := tx.Exec(ctx, query, name, f.Holder)
	return n == 1, err
}

func (s sqlite) Held(ctx context.Context, conn *sql.Conn, from, to string, limit int) ([]store.Row, store.Micros, error) {
	return s.readRows(ctx, conn, "WHERE name >= ?2 AND name < ?3 AND expires_at > ?1 ORDER BY name LIMIT ?4", from, to, limit)
}

func (s sqlite) Stale(ctx context.Context, conn *sql.Conn, after string, retention store.Micros, limit int) ([]store.Row, store.Micros, error) {
	return s.readRows(ctx, conn, `WHERE name > ?2 AND (state IS NOT NULL OR holder IS NOT NULL AND expires_at <= ?1
		OR last_tick IS NULL AND expires_at < ?1 - ?3) ORDER BY name LIMIT ?4`, after, retention, limit)
}

func (s sqlite) Delete(ctx context.Context, conn *sql.Conn, rows []store.Row) (int, error) {
	deleted := names{}
	err := s.each(ctx, conn, deleted.scan, `DELETE FROM sqllock_locks WHERE name IN (
		SELECT l.name FROM json_each(?1) c CROSS JOIN sqllock_locks l ON l.name = c.value ->> 'Name' AND l.version = c.value ->> 'Version'
	) RETURNING name`, asJSON(rows))
	return len(deleted), err
}

// DeleteGuards has nothing to do: SQLite has no guard rows.
func (sqlite) DeleteGuards(context.Context, *sql.Conn, string, store.Micros, int) (string, error) {
	return "", nil
}
