package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var _ store.RowCreator = (*Dialect)(nil)

func (m *Dialect) CreateRow(ctx context.Context, conn *sql.Conn, name string) error {
	exists, err := stmt.Found(m.queryRow(ctx, conn, onPrimary("SELECT 1 FROM {schema}.sqllock_rows WHERE name = "+mysqlText(name)+" LIMIT 1")))
	if exists || err != nil {
		return err
	}
	return m.execAll(ctx, conn, fmt.Sprintf(mysqlAddRow, mysqlText(name)))
}

func (m *Dialect) LockRow(ctx context.Context, tx driver.Tx, name string, wait bool) (bool, error) {
	lock := m.try
	if wait {
		lock = m.wait
	}
	held, err := lock(ctx, tx, mysqlText(name))
	if held {
		err = m.checkSnapshot(ctx, tx, mysqlText(name))
	}
	return held && err == nil, err
}

// inTx readies a statement that locks a row in the application's transaction.
// MariaDB's innodb_snapshot_isolation would roll that back for any row that is
// newer than its snapshot, as one that CreateRow has just made is. checkSnapshot
// fails only for a holder's commit.
func (m *Dialect) inTx(statement string) string {
	if m.mariadb && hasSnapshotIsolation(m.release()) {
		statement = "SET STATEMENT innodb_snapshot_isolation = OFF FOR " + statement
	}
	return m.Qualify(statement)
}

// snapshotIsolationSince has the first release with that setting, in each series
// of MariaDB before 11.5 that got it.
var snapshotIsolationSince = map[int]int{1006: 18, 1011: 8, 1100: 6, 1101: 5, 1102: 4, 1104: 2}

func hasSnapshotIsolation(release int) bool {
	first, got := snapshotIsolationSince[release/100]
	return release >= 110500 || got && release%100 >= first
}

// wait locks the row or creates it. FOR UPDATE would lock only the gap around
// a missing row, and that for everyone at once.
func (m *Dialect) wait(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	for {
		_, err := tx.Exec(ctx, m.inTx("INSERT INTO {schema}.sqllock_rows (name, used_at) VALUES ("+name+", UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE name = name"))
		// After a rollback, the next statement would lock outside any transaction.
		if !mysqlBusy(err) || m.rollsBack {
			return err == nil, err
		}
	}
}

func (m *Dialect) try(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	if m.mariadb && m.rollsBack {
		return false, stmt.Refuse("with innodb_rollback_on_timeout, MariaDB rolls back a transaction that finds a row busy; turn it off, or wait with LockTx")
	}
	held, err := stmt.Found(tx.QueryRow(ctx, m.inTx(onPrimary("SELECT 1 FROM {schema}.sqllock_rows WHERE name = "+name+" LIMIT 1 FOR UPDATE NOWAIT"))))
	if mysqlBusy(err) {
		return false, nil
	} else if held || err != nil {
		return held, err
	}
	// An insert has no NOWAIT, and another transaction may have the gap locked.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return m.wait(ctx, tx, name)
}

var errOldSnapshot = fmt.Errorf("%w: %w: the transaction's snapshot is older than the last holder's commit; "+
	"retry the transaction, and lock before reading or use READ COMMITTED", driver.ErrUnavailable, store.ErrConflict)

// checkSnapshot gives a locked row a new version. A plain read sees the
// transaction's snapshot, and takes it now if there is none yet, while a write
// sees the newest row. So they differ if the snapshot lacks a holder's commit.
// The version follows the clock, since a count would repeat after reaping.
func (m *Dialect) checkSnapshot(ctx context.Context, tx driver.Tx, name string) error {
	var (
		seen     int64
		readOnly bool
	)
	err := tx.QueryRow(ctx, m.Qualify(onPrimary("SELECT IFNULL((SELECT version FROM {schema}.sqllock_rows WHERE name = "+name+"), 0), "+
		mysqlReadOnly+" LIMIT 1"))).Scan(&seen, &readOnly)
	if err != nil {
		return err
	} else if readOnly {
		return stmt.ErrReplica
	}
	n, err := tx.Exec(ctx, m.inTx(fmt.Sprintf("UPDATE {schema}.sqllock_rows SET version = GREATEST(version + 1, %s), used_at = UTC_TIMESTAMP(6) WHERE name = %s AND version = %d",
		mysqlClock, name, seen)))
	if err == nil && n == 0 {
		return errOldSnapshot
	}
	return err
}

func (m *Dialect) LockKey(context.Context, driver.Tx, store.Key, bool) (bool, error) {
	return false, stmt.Refuse("only Postgres has advisory locks that end with a transaction; leave out WithAdvisory")
}
