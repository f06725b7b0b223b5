package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var _ store.RowReaper = (*Dialect)(nil)

// createRow makes sure of a committed row for name, and reports false if the name
// has a live request. It ends the transaction of conn.
func (m *Dialect) createRow(ctx context.Context, conn *sql.Conn, name string) (bool, error) {
	for {
		var outcome string
		if err := conn.QueryRowContext(ctx, m.calling("create_row", mysqlText(name))).Scan(&outcome); outcome != "dead" {
			return outcome == "done", err
		}
		if expiry, err := m.Expire(ctx, conn, []string{name}, 0); expiry.Deleted == 0 || err != nil {
			return false, err
		}
	}
}

// newVersion is how every holder marks its row, so that checkSnapshot can tell a
// snapshot from before its commit. It follows the clock, since a count would repeat after reaping.
const newVersion = "UPDATE {schema}.sqllock_rows SET version = GREATEST(version + 1, " + mysqlClock + "), used_at = UTC_TIMESTAMP(6) WHERE name = "

type mysqlRow struct {
	*Dialect
	session override
	lease   time.Duration
}

func (m *Dialect) BeginRow(ctx context.Context, conn *sql.Conn, lease time.Duration) (store.RowSession, error) {
	lease = stmt.RoundUp(lease, time.Second)
	// Under READ COMMITTED, looking for a missing row locks no gap.
	isolation := setting{"transaction_isolation", "'READ-COMMITTED'"}
	settings := []setting{idleFor(lease), {"autocommit", "0"}, {"innodb_lock_wait_timeout", "1"}}
	if m.mariadb {
		isolation.name = "tx_isolation"
		// In a transaction, each of these would take the place of wait_timeout.
		settings = append(settings, setting{"idle_transaction_timeout", "0"},
			setting{"idle_readonly_transaction_timeout", "0"}, setting{"idle_write_transaction_timeout", "0"})
	}
	r := &mysqlRow{m, override{conn: conn, settings: append(settings, isolation)}, lease}
	return r, stmt.ExecAll(ctx, conn, r.session.set())
}

func (r *mysqlRow) Lease() time.Duration { return r.lease }

// mysqlCommit ignores the session's completion_type.
const mysqlCommit = "COMMIT AND NO CHAIN NO RELEASE"

func (r *mysqlRow) Lock(ctx context.Context, name string) (now store.Micros, err error) {
	conn := r.session.conn
	for {
		err = r.queryRow(ctx, conn, onPrimary("SELECT CONNECTION_ID() FROM {schema}.sqllock_rows WHERE name = "+
			mysqlText(name)+" LIMIT 1 FOR UPDATE NOWAIT")).Scan(&r.session.id)
		if !errors.Is(err, sql.ErrNoRows) {
			break
		}
		var created bool
		if created, err = r.createRow(ctx, conn, name); err == nil && !created {
			return 0, nil
		} else if err != nil && !mysqlDeadlock(err) { // which InnoDB can find over a reaped row
			break
		}
	}
	if mysqlBusy(err) {
		return 0, nil
	}
	if err == nil {
		err = r.execAll(ctx, conn, newVersion+mysqlText(name))
	}
	if err != nil {
		return 0, err
	}
	// A statement's clock is that of its start, so this takes another one.
	return r.session.confirm(ctx)
}

func (r *mysqlRow) Beat(ctx context.Context) error {
	_, err := r.session.confirm(ctx)
	return err
}

func (r *mysqlRow) End(ctx context.Context) error {
	return stmt.ExecAll(ctx, r.session.conn, mysqlCommit, r.session.restore())
}

// DeleteUnusedRows looks without locks, and checks the age again under the lock.
func (m *Dialect) DeleteUnusedRows(ctx context.Context, conn *sql.Conn, after string, retention store.Micros, limit int) (deleted int, last string, err error) {
	var unused []string
	seen := 0
	old := fmt.Sprintf("used_at < UTC_TIMESTAMP(6) - INTERVAL %d MICROSECOND", retention)
	err = m.each(ctx, conn, fmt.Sprintf("SELECT name, %s FROM {schema}.sqllock_rows WHERE name > %s ORDER BY name LIMIT %d", old, mysqlText(after), limit),
		func(row driver.Row) error {
			var isOld bool
			err := row.Scan(&last, &isOld)
			seen++
			if isOld {
				unused = append(unused, last)
			}
			return err
		})
	if seen < limit {
		last = ""
	}
	if err != nil || len(unused) == 0 {
		return 0, last, err
	}
	statement := fmt.Sprintf(`DELETE {schema}.sqllock_rows FROM (
		SELECT name FROM {schema}.sqllock_rows FORCE INDEX (PRIMARY) WHERE @@autocommit AND name IN (%s) AND %s LIMIT 10000 FOR UPDATE SKIP LOCKED
	) c STRAIGHT_JOIN {schema}.sqllock_rows FORCE INDEX (PRIMARY) ON {schema}.sqllock_rows.name = c.name`, list(unused, mysqlText), old)
	if m.mariadb { // which takes a join on the key for a write without one
		statement = "SET STATEMENT innodb_lock_wait_timeout = 1, sql_safe_updates = 0 FOR " + statement
	}
	deleted, err = stmt.Affected(conn.ExecContext(ctx, m.Qualify(statement)))
	return deleted, last, err
}
