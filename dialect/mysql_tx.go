package dialect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// mysqlTx locks rows in an application's transaction.
type mysqlTx struct {
	mariadb   bool
	rollsBack bool // a lock wait timeout ends the whole transaction
}

var _ store.RowCreator = mysqlTx{}

func detectMySQLTx(ctx context.Context, tx driver.Tx, version string) (store.TxLocker, error) {
	settings := map[string]string{}
	for _, name := range []string{"autocommit", "wsrep_on", "group_replication_single_primary_mode", "innodb_rollback_on_timeout"} {
		var value string
		err := tx.QueryRow(ctx, "SHOW VARIABLES LIKE '"+name+"'").Scan(new(string), &value)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
		settings[name] = value
	}
	switch {
	case settings["autocommit"] == "OFF":
		return nil, errAutocommit
	case settings["wsrep_on"] == "ON", settings["group_replication_single_primary_mode"] == "OFF":
		return nil, refuse("a cluster with several primaries (wsrep_on, or group_replication_single_primary_mode off) locks on one node only; " +
			"keep the locks on a server with a single primary")
	}
	return mysqlTx{mariadb: strings.Contains(version, "MariaDB"), rollsBack: settings["innodb_rollback_on_timeout"] == "ON"}, nil
}

func (mysqlTx) CreateRow(ctx context.Context, conn *sql.Conn, name string) error {
	exists, err := found(conn.QueryRowContext(ctx, "SELECT 1 FROM sqllock_rows WHERE name = "+mysqlText(name)+" LIMIT 1"))
	if exists || err != nil {
		return err
	}
	return execAll(ctx, conn, fmt.Sprintf(mysqlAddRow, mysqlText(name)))
}

func (m mysqlTx) LockRow(ctx context.Context, tx driver.Tx, name string, wait bool) (bool, error) {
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

// wait locks the row or creates it. FOR UPDATE would lock only the gap around
// a missing row, and that for everyone at once.
func (m mysqlTx) wait(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	for {
		_, err := tx.Exec(ctx, "INSERT INTO sqllock_rows (name, used_at) VALUES ("+name+", UTC_TIMESTAMP(6)) ON DUPLICATE KEY UPDATE name = name")
		// After a rollback, the next statement would lock outside any transaction.
		if !mysqlBusy(err) || m.rollsBack {
			return err == nil, err
		}
	}
}

func (m mysqlTx) try(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	if m.mariadb && m.rollsBack {
		return false, refuse("with innodb_rollback_on_timeout, MariaDB rolls back a transaction that finds a row busy; turn it off, or wait with LockTx")
	}
	held, err := found(tx.QueryRow(ctx, "SELECT 1 FROM sqllock_rows WHERE name = "+name+" LIMIT 1 FOR UPDATE NOWAIT"))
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
func (mysqlTx) checkSnapshot(ctx context.Context, tx driver.Tx, name string) error {
	var seen int64
	err := tx.QueryRow(ctx, "SELECT version FROM sqllock_rows WHERE name = "+name+" LIMIT 1").Scan(&seen)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	n, err := tx.Exec(ctx, fmt.Sprintf("UPDATE sqllock_rows SET version = GREATEST(version + 1, %s), used_at = UTC_TIMESTAMP(6) WHERE name = %s AND version = %d",
		mysqlClock, name, seen))
	if err == nil && n == 0 {
		return errOldSnapshot
	}
	return err
}

func (mysqlTx) LockKey(context.Context, driver.Tx, int64, bool) (bool, error) {
	return false, refuse("only Postgres has advisory locks that end with a transaction; leave out WithAdvisory")
}
