package dialect

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// mysqlDialect serves MySQL and MariaDB. It writes values into the statement,
// since arguments cost a second round trip unless the DSN says otherwise.
type mysqlDialect struct {
	version string
	mariadb bool
	// compound says that the server runs BEGIN NOT ATOMIC in the usual syntax.
	compound bool
	// expectNew is a guess that the next names to be acquired have no rows.
	expectNew atomic.Bool
}

func detectMySQL(ctx context.Context, conn *sql.Conn, version string) (store.Dialect, error) {
	m := &mysqlDialect{version: version, mariadb: strings.Contains(version, "MariaDB")}
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return nil, refuse("unknown database %q; use Postgres, MySQL, MariaDB or SQLite", version)
	}
	if release := major*100 + minor; release < 800 || m.mariadb && release < 1006 {
		return nil, refuse("version %q has no SKIP LOCKED; use MySQL 8 or MariaDB 10.6, or later", version)
	}
	settings, err := mysqlSettings(ctx, conn, "autocommit", "sql_mode", "wsrep_on", "group_replication_single_primary_mode")
	switch {
	case err != nil:
		return nil, err
	case settings["autocommit"] == "OFF":
		return nil, errAutocommit
	case settings["wsrep_on"] == "ON":
		return nil, refuse("a Galera cluster (wsrep_on) locks on one node only; keep the locks on a server with a single primary")
	case settings["group_replication_single_primary_mode"] == "OFF":
		return nil, refuse("multi-primary group replication locks on one node only; turn group_replication_single_primary_mode on")
	}
	m.compound = m.mariadb && !strings.Contains(settings["sql_mode"], "ORACLE")
	return m, nil
}

var errAutocommit = refuse("the connection has autocommit=0, so nobody else would see its locks; give sqllock a pool with autocommit=1")

// mysqlSettings returns those of the session's variables that the server has.
// The names are constants.
func mysqlSettings(ctx context.Context, conn *sql.Conn, variables ...string) (map[string]string, error) {
	settings := map[string]string{}
	return settings, each(ctx, conn, "SHOW VARIABLES WHERE Variable_name IN ('"+strings.Join(variables, "','")+"')", nil, func(row driver.Row) error {
		var name, value string
		err := row.Scan(&name, &value)
		settings[name] = value
		return err
	})
}

func (*mysqlDialect) Name() string { return "mysql" }

// mysqlText is s as a hex literal: the same bytes under every character set
// and SQL mode, and never syntax.
func mysqlText(s string) string { return "x'" + hex.EncodeToString([]byte(s)) + "'" }

func mysqlNumber(n int64) string { return strconv.FormatInt(n, 10) }

// mysqlTime is a DATETIME literal in UTC, which no session's zone changes.
func mysqlTime(t store.Micros) string {
	return time.UnixMicro(t).UTC().Format("'2006-01-02 15:04:05.000000'")
}

// mysqlValues is a derived table with the given columns and a row for each item.
func mysqlValues[T any](items []T, columns []string, values func(T) []string) string {
	var b strings.Builder
	b.WriteByte('(')
	for i, item := range items {
		if i > 0 {
			b.WriteString(" UNION ALL ")
		}
		b.WriteString("SELECT ")
		for j, value := range values(item) {
			if j > 0 {
				b.WriteByte(',')
			}
			b.WriteString(value)
			if i == 0 {
				b.WriteString(" AS " + columns[j])
			}
		}
	}
	b.WriteByte(')')
	return b.String()
}
