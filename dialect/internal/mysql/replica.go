package mysql

import (
	"context"
	"fmt"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/sqllock/driver"
)

// errReplicating can pass, as store.ErrReplica can.
var errReplicating = fmt.Errorf("%w: the server is a replica, whose locks exclude nobody on the primary, and a write can stop its replication; "+
	"connect to the primary or, if this server has been promoted, run STOP REPLICA and RESET REPLICA ALL", driver.ErrUnavailable)

const (
	mariaDBApplies = "SELECT MAX(variable_value) > 0 FROM information_schema.global_status WHERE variable_name = 'SLAVES_RUNNING' LIMIT 1"
	// The primary of a group has channels too.
	mysqlApplies = `SELECT COUNT(*) > 0 FROM performance_schema.replication_applier_status
		WHERE service_state = 'ON' AND channel_name NOT LIKE 'group_replication%' LIMIT 1`
	// mysqlFollows needs no privilege. The wait is NULL unless the server applies a log
	// with that base name, so it tries the server's own and the usual ones.
	mysqlFollows = `SELECT COALESCE(%[1]s(CONCAT(SUBSTRING_INDEX(@@log_bin_basename, '/', -1), '.0'), 0, 0.001), %[1]s('binlog.0', 0, 0.001),
		%[1]s('mysql-bin.0', 0, 0.001), %[1]s('mysql-bin-changelog.0', 0, 0.001)) IS NOT NULL LIMIT 1`

	errTableDenied   = 1142
	errNamedChannels = 3079
)

// replicates reports whether the server applies another's log. Nothing makes such a server read-only.
func (m *Dialect) replicates(ctx context.Context, q stmt.Querier) (yes bool, err error) {
	if m.mariadb {
		err = q.QueryRow(ctx, onPrimary(mariaDBApplies)).Scan(&yes)
		return yes, err
	}
	if err = q.QueryRow(ctx, onPrimary(mysqlApplies)).Scan(&yes); number(err) != errTableDenied {
		return yes, err
	}
	wait := "SOURCE_POS_WAIT"
	if m.release() < 80026 {
		wait = "MASTER_POS_WAIT"
	}
	if err = q.QueryRow(ctx, onPrimary(fmt.Sprintf(mysqlFollows, wait))).Scan(&yes); number(err) == errNamedChannels {
		return true, nil
	}
	return yes, err
}
