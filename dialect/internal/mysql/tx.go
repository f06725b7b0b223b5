package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// LockRow has another connection commit a missing row. Failing that, the transaction
// creates the row itself. That is as safe, but holds others up: see claim.
func (m *Dialect) LockRow(ctx context.Context, tx driver.Tx, row *store.TxRow) (bool, error) {
	switch exists, err := m.createBeside(ctx, row); {
	case err == nil && !exists:
		row.Behind = true
		return false, nil
	case errors.Is(err, errReplicating), err != nil && !errors.Is(err, sqlconn.ErrNoSpare) && !errors.Is(err, driver.ErrUnavailable):
		return false, err
	}
	lock, name := m.try, mysqlText(row.Name)
	if row.Wait {
		lock = m.wait
	}
	held, err := lock(ctx, tx, name)
	if held {
		err = m.checkSnapshot(ctx, tx, name, row.Behind)
	}
	return held && err == nil, err
}

// createBeside is createRow on one other connection for all who want the name.
func (m *Dialect) createBeside(ctx context.Context, row *store.TxRow) (bool, error) {
	done := m.creating.DoChan(row.Name, func() (any, error) {
		var exists bool
		err := row.Beside(context.WithoutCancel(ctx), func(ctx context.Context, conn *sql.Conn) (err error) {
			exists, err = m.createRow(ctx, conn, row.Name)
			return err
		})
		return exists, err
	})
	select {
	case result := <-done:
		return result.Val.(bool), result.Err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// inTx readies a statement that locks a row in the application's transaction.
// MariaDB's innodb_snapshot_isolation would roll that back for any row that is
// newer than its snapshot, as one that createRow has just made is. checkSnapshot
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

// ownRow is the version of a row that the transaction has just created.
const ownRow = -1

// wait locks the row or creates it. FOR UPDATE would lock only the gap around
// a missing row, and that for everyone at once.
func (m *Dialect) wait(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	for {
		n, err := tx.Exec(ctx, m.inTx(fmt.Sprintf("INSERT INTO {schema}.sqllock_rows (name, used_at, version) VALUES (%s, UTC_TIMESTAMP(6), %d) "+
			"ON DUPLICATE KEY UPDATE name = name", name, ownRow)))
		if err == nil && n > 0 {
			err = m.claim(ctx, tx, name)
		} else if mysqlBusy(err) && !m.rollsBack { // after a rollback, the next statement would lock outside any transaction
			continue
		}
		return err == nil, err
	}
}

var errQueued = fmt.Errorf("%w: the lock table has the name, and the transaction could not wait for it on another connection; "+
	"roll back and retry, with a connection of the pool left free", driver.ErrUnavailable)

// claim makes sure that a row which tx has created stands beside no request. Later
// enqueues wait for the row, and passing through the name's mutex outwaits those under way.
// Only a locking read is sure to be fresh. Under REPEATABLE READ it locks a gap of
// the lock table, and so holds up the requests of other names until tx ends.
func (m *Dialect) claim(ctx context.Context, tx driver.Tx, name string) error {
	// With clientFoundRows, a row that was there counts as affected too.
	own := fmt.Sprintf("FROM {schema}.sqllock_rows WHERE name = %s AND version = %d", name, ownRow)
	mutex := "CONCAT('sqllock:', SHA2(CONCAT(" + mysqlText(m.SchemaName()+"/") + ", " + name + "), 224))"
	var free bool
	err := tx.QueryRow(ctx, m.inTx(onPrimary("SELECT IF(GET_LOCK("+mutex+", 5), RELEASE_LOCK("+mutex+"), 0) "+own+" LIMIT 1 FOR UPDATE"))).Scan(&free)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	if free {
		err = tx.QueryRow(ctx, m.inTx(onPrimary("SELECT COUNT(*) = 0 FROM {schema}.sqllock_locks FORCE INDEX (PRIMARY) WHERE name = "+name+
			" LIMIT 1 LOCK IN SHARE MODE"))).Scan(&free)
	}
	if err == nil && free {
		return nil
	}
	_, _ = tx.Exec(ctx, m.inTx("DELETE "+own)) // in case the application commits after all
	return cmp.Or(err, errQueued)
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

// rowStamp is a row's version, made to differ between two rows that nobody has committed under.
const rowStamp = "IF(version = 0, TIMESTAMPDIFF(MICROSECOND, used_at, '1970-01-01'), version)"

// checkSnapshot gives a locked row a new version. A plain read sees the
// transaction's snapshot, and takes it now if there is none yet, while a write
// sees the newest row. So they differ if the snapshot lacks a holder's commit.
// A snapshot from before the row was made may also lack that of a request.
func (m *Dialect) checkSnapshot(ctx context.Context, tx driver.Tx, name string, behind bool) error {
	var (
		seen     sql.NullInt64
		readOnly bool
	)
	err := tx.QueryRow(ctx, m.Qualify(onPrimary("SELECT (SELECT "+rowStamp+" FROM {schema}.sqllock_rows WHERE name = "+name+"), "+
		mysqlReadOnly+" LIMIT 1"))).Scan(&seen, &readOnly)
	if err != nil {
		return err
	} else if readOnly {
		return store.ErrReplica
	}
	if !seen.Valid || seen.Int64 == ownRow {
		queued, err := stmt.Found(tx.QueryRow(ctx, m.Qualify(onPrimary("SELECT 1 FROM {schema}.sqllock_locks WHERE name = "+name+" LIMIT 1"))))
		if queued || behind || err != nil {
			return cmp.Or(err, store.ErrOldSnapshot)
		}
	}
	unchanged := "version = 0"
	if seen.Valid {
		unchanged = rowStamp + " = " + mysqlNumber(seen.Int64)
	}
	n, err := tx.Exec(ctx, m.inTx(newVersion+name+" AND "+unchanged))
	if err == nil && n == 0 {
		return store.ErrOldSnapshot
	}
	return err
}

func (m *Dialect) LockKey(context.Context, driver.Tx, store.Key, bool) (bool, error) {
	return false, stmt.Refuse("only Postgres has advisory locks that end with a transaction; leave out WithAdvisory")
}
