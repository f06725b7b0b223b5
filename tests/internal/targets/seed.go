package targets

import (
	"fmt"
	"strings"
	"time"
)

// Seed adds n rows to the lock table, named prefix and a number from 0. Each is
// that of a holder who crashed an hour ago.
func (s Store) Seed(prefix string, n int) error {
	const digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	var tables, terms []string
	for unit := 1; unit == 1 || unit < n; unit *= 10 {
		tables, terms = append(tables, fmt.Sprintf("%s t%d", digits, unit)), append(terms, fmt.Sprintf("t%d.d * %[1]d", unit))
	}
	columns, values := "", "30000000"
	if s.IsPostgres() {
		columns, values = ", bound, number", "'30s', 1, 0"
	}
	return s.Exec(fmt.Sprintf(`INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, since, expires_at, lease%s)
		SELECT CONCAT('%s', i), i + 1, CONCAT('%[2]s', i), 'old-host:1', 0, 1, 'granted', %s, %[3]s, %s FROM (SELECT %s AS i FROM %s) numbers WHERE i < %d ORDER BY 1`,
		columns, prefix, s.Time(time.Now().Add(-time.Hour)), values, strings.Join(terms, " + "), strings.Join(tables, ", "), n))
}

// Time spells a time for the tables.
func (s Store) Time(t time.Time) string {
	switch {
	case s.Target == SQLite:
		return fmt.Sprint(t.UnixMicro())
	case s.IsPostgres():
		return t.UTC().Format("'2006-01-02 15:04:05Z'")
	}
	return t.UTC().Format("'2006-01-02 15:04:05'")
}
