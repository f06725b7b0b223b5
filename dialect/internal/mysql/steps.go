package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/base64"
	"strconv"
	"strings"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const mysqlClock = "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6))"

func (*Dialect) Text(s string) string       { return mysqlText(s) }
func (m *Dialect) Table(name string) string { return m.Qualify("{schema}.") + name }
func (*Dialect) Now() string                { return "UTC_TIMESTAMP(6)" }

// Chain is half of the length that the server takes for a deadlock.
func (*Dialect) Chain() int { return 16 }

// Document is the same bytes under every character set and SQL mode, and shorter than hex.
func (*Dialect) Document(json []byte) string {
	return "CONVERT(FROM_BASE64('" + base64.StdEncoding.EncodeToString(json) + "') USING utf8mb4)"
}

// Requests rules out a hash join, after which each page would sort the whole table.
func (m *Dialect) Requests() string {
	return m.Qualify("{schema}.sqllock_locks l FORCE INDEX (PRIMARY) LEFT JOIN {schema}.sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat")
}

func (*Dialect) Until() string {
	return "GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at))"
}

func (*Dialect) Exact(column string) string { return "CAST(" + column + " AS BINARY)" }

func (*Dialect) Micros(time string) string {
	return "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', " + time + ")"
}

func (*Dialect) Query(ctx context.Context, conn *sql.Conn, query string, visit func(driver.Row) error) error {
	return stmt.Each(ctx, conn, onPrimary(query), nil, visit)
}

// calling is the statement that calls the routine of a step. On MariaDB some of
// the session's settings would reach into it.
func (m *Dialect) calling(step string, args ...string) string {
	call := "CALL " + m.Table("sqllock_"+step+"_v1") + "(" + strings.Join(args, ",") + ")"
	if !m.mariadb {
		return call
	}
	settings := "SET STATEMENT sql_safe_updates = 0, group_concat_max_len = 1073741824"
	if hasSnapshotIsolation(m.release()) {
		settings += ", innodb_snapshot_isolation = OFF" // the guard checks the snapshot itself
	}
	return settings + " FOR " + call
}

func (m *Dialect) Call(ctx context.Context, conn *sql.Conn, step string, args []string, visit func([]byte) error) error {
	err := stmt.Each(ctx, conn, m.calling(step, args...), nil, func(row driver.Row) error {
		var reply sql.RawBytes
		return cmp.Or(row.Scan(&reply), visit(reply))
	})
	if number(err) == 1644 { // the routine's own SIGNAL
		return stmt.Refuse("%v", err)
	}
	return err
}

func (m *Dialect) CallGuard(ctx context.Context, tx driver.Tx, rows []byte, release bool, tick store.Micros) (reply []byte, err error) {
	err = tx.QueryRow(ctx, m.calling("guard", m.Document(rows), strconv.FormatBool(release), mysqlNumber(tick))).Scan(&reply)
	return reply, err
}
