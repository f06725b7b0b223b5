package mysql

import (
	"context"
	"database/sql"
	"errors"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/doctor"
)

// Diagnose implements store.Dialect.
func (m *Dialect) Diagnose(ctx context.Context, conn *sql.Conn) ([]doctor.Finding, error) {
	s, err := settings(ctx, conn, "innodb_flush_log_at_trx_commit", "log_bin", "sync_binlog", "binlog_format")
	if err != nil {
		return nil, err
	}
	flushed := s["innodb_flush_log_at_trx_commit"] != "0" && s["innodb_flush_log_at_trx_commit"] != "2" && (s["log_bin"] != "ON" || s["sync_binlog"] == "1")
	return []doctor.Finding{
		doctor.New(doctor.OK, "version", "MySQL protocol, server %s", m.version),
		stmt.Judge("read-only", !m.Replica(), "no", doctor.Fail, "yes; connect to the primary"),
		stmt.Judge("durability", flushed, "a grant is flushed before it is returned", doctor.Warn,
			"a crash can lose a grant; set innodb_flush_log_at_trx_commit and sync_binlog to 1"),
		stmt.Judge("failover", s["log_bin"] != "ON" || s["binlog_format"] != "STATEMENT", "the binary log, if any, has the rows as they were written", doctor.Warn,
			"binlog_format is STATEMENT, so a replica can come to another holder than the primary; set it to ROW"),
	}, nil
}

// settings returns those of the session's variables that the server has. The
// names are constants. It asks for one at a time, since SHOW has no LIMIT with
// which to override sql_select_limit.
func settings(ctx context.Context, conn *sql.Conn, variables ...string) (map[string]string, error) {
	values := map[string]string{}
	for _, name := range variables {
		var value string
		err := conn.QueryRowContext(ctx, "SHOW VARIABLES WHERE Variable_name = '"+name+"'").Scan(new(string), &value)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
		values[name] = value
	}
	return values, nil
}
