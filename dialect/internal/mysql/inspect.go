package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var _ store.Inspector = (*Dialect)(nil)

const locksTable, rowsTable = "sqllock_locks", "sqllock_rows"

// probedRows is how many rows one statement locks. It keeps that statement short.
const probedRows = 100

// anyNumber is a LIMIT that only overrides the session's sql_select_limit.
const anyNumber = " LIMIT 1000000000"

func (m *Dialect) OpenGuards(ctx context.Context, conn *sql.Conn, requests []store.OpenGuard) ([]store.OpenGuard, error) {
	return m.locked(ctx, conn, locksTable, requests)
}

// lockedRows returns the locked ones among the rows of a table that a query of name and position finds.
func (m *Dialect) lockedRows(ctx context.Context, conn *sql.Conn, table, query string) ([]store.OpenGuard, error) {
	rows, err := m.keys(ctx, conn, query+anyNumber)
	if err != nil {
		return nil, err
	}
	return m.locked(ctx, conn, table, rows)
}

func (m *Dialect) keys(ctx context.Context, conn *sql.Conn, query string) (rows []store.OpenGuard, err error) {
	err = m.each(ctx, conn, onPrimary(query), func(row driver.Row) error {
		var g store.OpenGuard
		err := row.Scan(&g.Name, &g.Position)
		rows = append(rows, g)
		return err
	})
	return rows, err
}

// byKey is the SQL after FROM that finds rows through the index that their holders lock.
func byKey(table string, rows []store.OpenGuard) string {
	if table == rowsTable {
		return "{schema}.sqllock_rows FORCE INDEX (PRIMARY) WHERE name IN (" + list(rows, func(g store.OpenGuard) string { return mysqlText(g.Name) }) + ")"
	}
	return "{schema}.sqllock_locks FORCE INDEX (guard) WHERE position IN (" + list(rows, func(g store.OpenGuard) string { return mysqlNumber(g.Position) }) + ")"
}

// locked returns the rows that a plain read finds and a locking one skips.
func (m *Dialect) locked(ctx context.Context, conn *sql.Conn, table string, rows []store.OpenGuard) ([]store.OpenGuard, error) {
	read := "SELECT name, position FROM "
	if table == rowsTable {
		read = "SELECT name, 0 FROM "
	}
	return stmt.StayLocked(ctx, rows, func(rows []store.OpenGuard) (locked []store.OpenGuard, err error) {
		for chunk := range slices.Chunk(rows, probedRows) {
			free, err := m.keys(ctx, conn, read+byKey(table, chunk)+anyNumber+" FOR UPDATE SKIP LOCKED")
			if err != nil {
				return nil, err
			}
			there, err := m.keys(ctx, conn, read+byKey(table, chunk)+anyNumber)
			if err != nil {
				return nil, err
			}
			locked = append(locked, slices.DeleteFunc(there, func(g store.OpenGuard) bool { return slices.Contains(free, g) || !slices.Contains(chunk, g) })...)
		}
		return locked, nil
	})
}

func (m *Dialect) Blockers(ctx context.Context, db *sql.DB, conn *sql.Conn, name string, schemaGiven bool) (blockers []store.Blocker, err error) {
	for _, t := range []struct {
		kind           store.BlockerKind
		table, columns string
	}{
		{store.ByGuard, locksTable, "position"}, {store.ByRowLock, rowsTable, "0"},
	} {
		rows, err := m.lockedRows(ctx, conn, t.table, fmt.Sprintf("SELECT name, %s FROM {schema}.%s WHERE name = %s", t.columns, t.table, mysqlText(name)))
		if err == nil && len(rows) == 0 && t.table == rowsTable {
			rows, err = m.uncommittedRow(ctx, conn, name)
		}
		if denied(err) {
			blockers = append(blockers, store.Blocker{Kind: t.kind, Unknown: "this user cannot look for one; grant it SELECT and UPDATE on " + t.table})
		} else if err != nil && number(err) != 1146 { // advisory locks need no tables
			return nil, err
		}
		for _, row := range rows {
			b := store.Blocker{Kind: t.kind, Position: row.Position, Open: true}
			if err := m.findLockers(ctx, db, conn, &b, t.table, row); err != nil {
				return nil, err
			}
			blockers = append(blockers, b)
		}
	}

	var session int64
	key := m.Key(name, schemaGiven)
	err = m.queryRow(ctx, conn, onPrimary(fmt.Sprintf("SELECT IFNULL(IS_USED_LOCK('sqllock:%016x:%016x'), 0) LIMIT 1",
		uint64(key.Scope), uint64(key.ID)))).Scan(&session)
	if err != nil || session == 0 {
		return blockers, err
	}
	b := store.Blocker{Kind: store.ByAdvisoryLock, Open: true, Sessions: []store.BlockerSession{{ID: session}}}
	err = m.describe(ctx, conn, &b)
	return append(blockers, b), err
}

// uncommittedRow finds a row lock whose own transaction has created its row,
// which only a locking read can meet.
func (m *Dialect) uncommittedRow(ctx context.Context, conn *sql.Conn, name string) ([]store.OpenGuard, error) {
	return stmt.StayLocked(ctx, []store.OpenGuard{{Name: name}}, func(same []store.OpenGuard) ([]store.OpenGuard, error) {
		read := "SELECT 1 FROM {schema}.sqllock_rows WHERE name = " + mysqlText(name) + " LIMIT 1"
		if committed, err := stmt.Found(m.queryRow(ctx, conn, onPrimary(read))); committed || err != nil {
			return nil, err
		}
		_, err := stmt.Found(m.queryRow(ctx, conn, onPrimary(read+" FOR UPDATE NOWAIT")))
		if mysqlBusy(err) {
			return same, nil
		}
		return nil, err
	})
}

func (m *Dialect) HeldRow(ctx context.Context, conn *sql.Conn, from string) (held store.HeldRow, next string, err error) {
	page := "FROM {schema}.sqllock_rows WHERE name >= " + mysqlText(from)
	err = m.queryRow(ctx, conn, fmt.Sprintf("SELECT name %s ORDER BY name LIMIT 1 OFFSET %d", page, stmt.InspectedNames)).Scan(&next)
	if err == nil {
		page += " AND name < " + mysqlText(next)
	} else if !errors.Is(err, sql.ErrNoRows) {
		return held, "", err
	}
	locked, err := m.lockedRows(ctx, conn, rowsTable, "SELECT name, 0 "+page)
	if len(locked) > 0 {
		return store.HeldRow{Found: true, Name: locked[0].Name}, "", nil
	}
	return held, next, err
}

// denied covers the server's own views too.
func denied(err error) bool {
	n := number(err)
	return n == 1044 || n == 1142 || n == 1143 || n == 1227
}

func (m *Dialect) ResetTick(ctx context.Context, conn *sql.Conn, name string) error {
	return m.execAll(ctx, conn, "DELETE FROM {schema}.sqllock_ticks WHERE name = "+mysqlText(name))
}

func (m *Dialect) Size(ctx context.Context, conn *sql.Conn) (rows, bytes int64, err error) {
	err = m.queryRow(ctx, conn, `SELECT (SELECT COUNT(*) FROM {schema}.sqllock_locks), IFNULL(SUM(DATA_LENGTH + INDEX_LENGTH), 0)
		FROM information_schema.TABLES WHERE CAST(TABLE_SCHEMA AS BINARY) = `+mysqlText(m.SchemaName())+` AND LEFT(TABLE_NAME, 8) = 'sqllock_' LIMIT 1`).Scan(&rows, &bytes)
	return rows, bytes, err
}
