// Package stmt is what the packages of the servers share: running a statement,
// scanning its result, and the kinds of its errors.
package stmt

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/sqllock/driver"
)

// Each runs a query and calls visit for every row of its results.
func Each(ctx context.Context, conn *sql.Conn, query string, args []any, visit func(driver.Row) error) error {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	// A routine may have several results, and ends with a further packet. Close
	// would wait for it too, but go-sql-driver/mysql stops heeding ctx there.
	for more := true; more; more = rows.NextResultSet() {
		for rows.Next() {
			if err := visit(rows); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

// Affected returns the number of rows that a statement changed.
func Affected(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

// Found reports whether a query of one number returned a row.
func Found(row driver.Row) (bool, error) {
	var one int
	err := row.Scan(&one)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// Column returns one field of each item.
func Column[T, V any](items []T, field func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

// ExecAll runs statements in turn, until one fails.
func ExecAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// ScanDone reads a row whose first column has a 0 or a 1 for each of n keys.
func ScanDone(row driver.Row, n int, rest ...any) ([]bool, error) {
	var digits []byte
	if err := row.Scan(append([]any{&digits}, rest...)...); errors.Is(err, sql.ErrNoRows) {
		return nil, ErrOtherSession
	} else if err != nil {
		return nil, err
	}
	if len(digits) != n {
		return nil, fmt.Errorf("%w: the server answered for %d of %d advisory locks", driver.ErrUnavailable, len(digits), n)
	}
	return Column(digits, func(digit byte) bool { return digit == '1' }), nil
}

// RoundUp rounds d up to a multiple of unit.
func RoundUp(d, unit time.Duration) time.Duration { return (d + unit - 1).Truncate(unit) }

// Judge is an OK finding with the text good if ok, and otherwise one of the
// given level with the text bad.
func Judge(topic string, ok bool, good string, level doctor.Level, bad string) doctor.Finding {
	if ok {
		return doctor.New(doctor.OK, topic, "%s", good)
	}
	return doctor.New(level, topic, "%s", bad)
}
