package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// findLockers adds the sessions that have locked a row.
func (m *Dialect) findLockers(ctx context.Context, db *sql.DB, conn *sql.Conn, b *store.Blocker, table string, row store.OpenGuard) (err error) {
	grants := "PROCESS, and SELECT on performance_schema.*"
	if m.mariadb {
		grants = "PROCESS"
		err = m.lockersByWaiting(ctx, db, conn, b, table, row)
	} else {
		err = m.lockersByView(ctx, conn, b, table, row)
	}
	switch {
	case denied(err):
		b.Unknown = "this user cannot see which session it is; grant it " + grants
		return nil
	case err == nil && len(b.Sessions) == 0:
		b.Unknown = "the server named no session; try again, and look for a prepared transaction with XA RECOVER"
		return nil
	case err == nil:
		return m.describe(ctx, conn, b)
	}
	return err
}

// lockersByView reads MySQL's list of every lock, which gives a binary key in hex.
func (m *Dialect) lockersByView(ctx context.Context, conn *sql.Conn, b *store.Blocker, table string, row store.OpenGuard) error {
	key := fmt.Sprintf("^0x%X$", row.Name)
	if table == locksTable { // in the index of guards, or in the primary key
		key = fmt.Sprintf("^%d, |^0x%X, %[1]d$", row.Position, row.Name)
	}
	return m.each(ctx, conn, onPrimary(fmt.Sprintf(`
		SELECT COALESCE(t.PROCESSLIST_ID, x.trx_mysql_thread_id) AS id, MIN(l.LOCK_STATUS = 'WAITING') AS waiting
		FROM performance_schema.data_locks l
		LEFT JOIN performance_schema.threads t ON t.THREAD_ID = l.THREAD_ID
		LEFT JOIN information_schema.INNODB_TRX x ON x.trx_id = l.ENGINE_TRANSACTION_ID
		WHERE CAST(l.OBJECT_SCHEMA AS BINARY) = %s AND l.OBJECT_NAME = '%s' AND l.LOCK_DATA REGEXP '%s' AND l.LOCK_MODE NOT LIKE '%%,GAP%%'
		GROUP BY id HAVING id > 0 ORDER BY waiting, id`+anyNumber, mysqlText(m.SchemaName()), table, key)),
		func(row driver.Row) error {
			var s store.BlockerSession
			err := row.Scan(&s.ID, &s.Waiting)
			b.Sessions = append(b.Sessions, s)
			return err
		})
}

// lockersByWaiting is for MariaDB, which shows a lock only while someone waits
// for it. So a second connection does, for a third of a second at a time.
func (m *Dialect) lockersByWaiting(ctx context.Context, db *sql.DB, conn *sql.Conn, b *store.Blocker, table string, row store.OpenGuard) error {
	waiter, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = waiter.Close() }()
	var id int64
	if err := m.queryRow(ctx, waiter, onPrimary("SELECT CONNECTION_ID() LIMIT 1")).Scan(&id); err != nil {
		return err
	}
	// The views are a cache that is renewed only after 100 ms without a reader,
	// so one look may miss the wait.
	for range 10 {
		var waiting sync.WaitGroup
		var waitErr error
		waiting.Go(func() {
			waitErr = m.execAll(ctx, waiter, "SET STATEMENT max_statement_time = 0.33 FOR SELECT 1 FROM "+byKey(table, []store.OpenGuard{row})+" FOR UPDATE")
		})
		stmt.Pause(ctx, 110*time.Millisecond)
		err := m.blockersOf(ctx, conn, b, id)
		waiting.Wait()
		if err != nil || len(b.Sessions) > 0 || waitErr == nil {
			return err
		}
	}
	return nil
}

// blockersOf adds the sessions that one waits for. Every transaction that has
// written nothing has the id 0, so several may fit. Of those, it takes the ones
// that use this database, if any does.
func (m *Dialect) blockersOf(ctx context.Context, conn *sql.Conn, b *store.Blocker, waiter int64) error {
	var here, elsewhere []store.BlockerSession
	err := m.each(ctx, conn, onPrimary(fmt.Sprintf(`
		SELECT DISTINCT x.trx_mysql_thread_id, x.trx_id = 0, IFNULL(CAST(p.DB AS BINARY) = %s, 0)
		FROM information_schema.INNODB_TRX me
		JOIN information_schema.INNODB_LOCK_WAITS w ON w.requested_lock_id = me.trx_requested_lock_id
		JOIN information_schema.INNODB_TRX x ON x.trx_id = w.blocking_trx_id AND x.trx_rows_locked > 0 AND NOT x.trx_requested_lock_id <=> w.blocking_lock_id
		JOIN information_schema.PROCESSLIST p ON p.ID = x.trx_mysql_thread_id
		WHERE me.trx_mysql_thread_id = %d AND p.ID <> me.trx_mysql_thread_id`+anyNumber, mysqlText(m.SchemaName()), waiter)),
		func(row driver.Row) error {
			var s store.BlockerSession
			var anonymous, sameDatabase bool
			err := row.Scan(&s.ID, &anonymous, &sameDatabase)
			switch {
			case !anonymous:
				b.Sessions = append(b.Sessions, s)
			case sameDatabase:
				here = append(here, s)
			default:
				elsewhere = append(elsewhere, s)
			}
			return err
		})
	if len(here) == 0 {
		here = elsewhere
	}
	b.Sessions, b.Unsure = slices.Concat(b.Sessions, here), len(here) > 1
	return err
}

// describe fills in the sessions, of which it has the ids.
func (m *Dialect) describe(ctx context.Context, conn *sql.Conn, b *store.Blocker) error {
	for i := range b.Sessions {
		s := &b.Sessions[i]
		s.End = fmt.Sprint("KILL ", s.ID)
		var seconds int64
		err := m.queryRow(ctx, conn, onPrimary(fmt.Sprintf(
			"SELECT USER, HOST, IF(COMMAND = 'Sleep', 'idle', 'active'), TIME FROM information_schema.PROCESSLIST WHERE ID = %d LIMIT 1", s.ID))).
			Scan(&s.User, &s.Client, &s.State, &seconds)
		if err == nil { // without a transaction, the time in its present state is all there is
			err = m.queryRow(ctx, conn, onPrimary(fmt.Sprintf(`
				SELECT GREATEST(%d, IFNULL(MAX(TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM'))), 0))
				FROM information_schema.INNODB_TRX WHERE trx_mysql_thread_id = %d LIMIT 1`, seconds, s.ID))).Scan(&seconds)
		}
		s.Age = time.Duration(seconds) * time.Second
		if errors.Is(err, sql.ErrNoRows) || denied(err) {
			b.Unknown = "this user cannot see all about the session; grant it PROCESS"
		} else if err != nil {
			return err
		}
	}
	return nil
}
