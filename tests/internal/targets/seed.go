package targets

import (
	"fmt"
	"strings"
)

// Seed adds n rows to the lock table, named prefix and a number from 0. Each is
// that of a holder who crashed in 2020.
func (s Store) Seed(prefix string, n int) error {
	const digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	var tables, terms []string
	for unit := 1; unit == 1 || unit < n; unit *= 10 {
		tables, terms = append(tables, fmt.Sprintf("%s t%d", digits, unit)), append(terms, fmt.Sprintf("t%d.d * %[1]d", unit))
	}
	name, then := "CONCAT('"+prefix+"', i)", "'2020-01-01 00:00:00'"
	if s.Target == SQLite {
		then = "1577836800000000"
	}
	statements := []string{fmt.Sprintf(`INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at)
		SELECT %s, 'gone', 'old-host:1', 1, %s, %[2]s FROM (SELECT %s AS i FROM %s) numbers WHERE i < %d ORDER BY 1`,
		name, then, strings.Join(terms, " + "), strings.Join(tables, ", "), n)}
	if s.Kind != "" && !s.IsPostgres() {
		statements = append(statements, "INSERT IGNORE INTO sqllock_guards SELECT name, 0, holder, acquired_at FROM sqllock_locks WHERE holder = 'gone'")
	}
	return s.Exec(statements...)
}
