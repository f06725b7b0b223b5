package dialect

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// each runs a query and calls visit for every row of its result.
func each(ctx context.Context, conn *sql.Conn, query string, args []any, visit func(driver.Row) error) error {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func affected(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

// found reports whether a query of one number returned a row.
func found(row driver.Row) (bool, error) {
	var one int
	err := row.Scan(&one)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// lockRows collects a result whose columns are the server's clock and the
// fields of store.Row. A row with an empty name only carries the clock.
type lockRows struct {
	rows []store.Row
	now  store.Micros
}

func (c *lockRows) scan(from driver.Row) error {
	var r store.Row
	err := from.Scan(&c.now, &r.Name, &r.Version, &r.Holder, &r.Owner, &r.Token, &r.AcquiredAt, &r.ExpiresAt, &r.LastTick, &r.State)
	if r.Name != "" {
		c.rows = append(c.rows, r)
	}
	return err
}

// names collects a result of one column of names.
type names map[string]bool

func (n names) scan(from driver.Row) error {
	var name string
	err := from.Scan(&name)
	n[name] = true
	return err
}

// of says for each change whether its name is in n.
func (n names) of(changes []store.Change) []bool {
	return column(changes, func(c store.Change) bool { return n[c.Row.Name] })
}

func column[T, V any](items []T, field func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

// noPlace stands for the place of a change that has no fence.
const noPlace = -1

func fenceOf(c store.Change) store.Fence {
	if c.Fence == nil {
		return store.Fence{Place: noPlace}
	}
	return *c.Fence
}

// oldVersion is the version that a change expects, or -1 for no row.
func oldVersion(c store.Change) int64 {
	if c.Insert {
		return -1
	}
	return c.Old
}

// markMade reads rows of the name and token of a step that was made.
func markMade(steps []store.Quick) func(driver.Row) error {
	var name string
	var token int64
	return func(row driver.Row) error {
		err := row.Scan(&name, &token)
		if i, ok := slices.BinarySearchFunc(steps, name, func(s store.Quick, name string) int { return strings.Compare(s.Name, name) }); ok && err == nil {
			steps[i].Made, steps[i].Token = true, token
		}
		return err
	}
}
