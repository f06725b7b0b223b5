package steps

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	pageRows  = 2000
	pageNames = 900 // MariaDB plans a list of 1,000 values as a join
	// everyRow is a LIMIT that only overrides MySQL's sql_select_limit.
	everyRow = 1 << 40
)

// Querier is a server as its plain queries need it.
type Querier interface {
	// Text spells a string as a literal.
	Text(s string) string
	// Exact is a column of text as its UTF-8 bytes, whatever the connection's character set.
	Exact(column string) string
	// Table spells one of sqllock's tables.
	Table(name string) string
	// Requests joins each request l to its heartbeat h, in a way that keeps the order of the key.
	Requests() string
	// Micros turns an expression of a time into microseconds since the Unix epoch.
	Micros(time string) string
	// Now is the server's clock, and Until the time at which the row l with the
	// heartbeat h dies. Both are expressions of a time.
	Now() string
	Until() string
	// Query runs a query, which is taken as it is, on the primary.
	Query(ctx context.Context, conn *sql.Conn, query string, visit func(driver.Row) error) error
}

// Reader implements [store.Reader].
type Reader struct{ Querier Querier }

func (r Reader) query(ctx context.Context, conn *sql.Conn, visit func(driver.Row) error, limit int64, format string, args ...any) error {
	return r.Querier.Query(ctx, conn, fmt.Sprintf(format, args...)+" LIMIT "+number(limit), visit)
}

// queues reads up to limit rows that meet a condition.
func (r Reader) queues(ctx context.Context, conn *sql.Conn, condition string, limit int64) (queues []queue.Queue, rows int64, err error) {
	q := r.Querier
	err = r.query(ctx, conn, func(from driver.Row) error {
		var (
			row               queue.Row
			name              string
			ended, under      sql.NullString
			now, since, until store.Micros
		)
		if err := from.Scan(&name, &row.Position, &row.Token, &row.Owner, &row.Mode, &ended, &under, &now, &since, &until); err != nil {
			return err
		}
		row.Revoked, row.Since, row.Until = ended.String == string(store.Revoked), time.UnixMicro(since), time.UnixMicro(until)
		if len(queues) == 0 || queues[len(queues)-1].Name != name {
			queues = append(queues, queue.Queue{Name: name, Now: time.UnixMicro(now)})
		}
		if under.Valid {
			if err := json.Unmarshal([]byte(under.String), &row.Under); err != nil {
				return fmt.Errorf("the column under of %q in sqllock_locks is damaged: %w", name, err)
			}
		}
		last := &queues[len(queues)-1]
		last.Rows, rows = append(last.Rows, row), rows+1
		return nil
	}, limit, "SELECT l.name, l.position, COALESCE(l.token, l.position), %s, l.mode, l.ended, %s, %s, %s, %s FROM %s WHERE %s ORDER BY l.name, l.position",
		q.Exact("l.owner"), q.Exact("l.under"), q.Micros(q.Now()), q.Micros("l.since"), q.Micros(q.Until()), q.Requests(), condition)
	return queues, rows, err
}

func (r Reader) Queues(ctx context.Context, conn *sql.Conn, names []string) ([]queue.Queue, error) {
	if len(names) == 0 {
		return nil, nil
	}
	queues, _, err := r.queues(ctx, conn, "l.name IN ("+strings.Join(stmt.Column(names, r.Querier.Text), ",")+")", everyRow)
	return queues, err
}

func (r Reader) Page(ctx context.Context, conn *sql.Conn, from, to string) (queues []queue.Queue, next string, err error) {
	queues, rows, err := r.queues(ctx, conn, "l.name >= "+r.Querier.Text(from)+" AND l.name < "+r.Querier.Text(to), pageRows)
	if err != nil || rows < pageRows {
		return queues, "", err
	}
	cut := queues[len(queues)-1].Name
	whole, err := r.Queues(ctx, conn, []string{cut})
	return append(queues[:len(queues)-1], whole...), queue.After(cut), err
}

func (r Reader) Dead(ctx context.Context, conn *sql.Conn, from string) (names []string, next string, err error) {
	q := r.Querier
	err = r.query(ctx, conn, func(row driver.Row) error {
		names = append(names, "")
		return row.Scan(&names[len(names)-1])
	}, pageNames, "SELECT l.name FROM %s WHERE l.name >= %s AND %s < %s ORDER BY l.name", q.Requests(), q.Text(from), q.Until(), q.Now())
	if len(names) == pageNames {
		next = queue.After(names[pageNames-1])
	}
	return slices.Compact(names), next, err
}

func (r Reader) Renewed(ctx context.Context, conn *sql.Conn, heartbeat int64) (rows []store.Ref, err error) {
	err = r.query(ctx, conn, func(row driver.Row) error {
		var ref store.Ref
		err := row.Scan(&ref.Name, &ref.Position, &ref.ID)
		rows = append(rows, ref)
		return err
	}, everyRow, "SELECT name, position, id FROM %s WHERE heartbeat = %d", r.Querier.Table("sqllock_locks"), heartbeat)
	return rows, err
}

func (r Reader) Neighbours(ctx context.Context, conn *sql.Conn, low, high string) (below, above string, err error) {
	q := r.Querier
	err = r.query(ctx, conn, func(row driver.Row) error { return row.Scan(&below, &above) }, 1,
		"SELECT COALESCE((SELECT MAX(name) FROM %[1]s WHERE name <= %[2]s), %[4]s), COALESCE((SELECT MIN(name) FROM %[1]s WHERE name > %[3]s), %[5]s)",
		q.Table("sqllock_locks"), q.Text(low), q.Text(high), q.Text(queue.After("")), q.Text(queue.End("")))
	return below, above, err
}

func (r Reader) LastTick(ctx context.Context, conn *sql.Conn, name string) (t store.Tick, err error) {
	q := r.Querier
	var last sql.NullInt64
	var clock store.Micros
	err = r.query(ctx, conn, func(row driver.Row) error { return row.Scan(&clock, &last, &t.First) }, 1,
		"SELECT %s, (SELECT %s FROM %s WHERE name = %s), (SELECT COALESCE(MIN(position), 0) FROM %s WHERE name = %[4]s)",
		q.Micros(q.Now()), q.Micros("tick"), q.Table("sqllock_ticks"), q.Text(name), q.Table("sqllock_locks"))
	if t.Now = time.UnixMicro(clock); last.Valid {
		t.Last = time.UnixMicro(last.Int64)
	}
	return t, err
}

func (r Reader) FirstTick(ctx context.Context, conn *sql.Conn) (name string, err error) {
	err = r.query(ctx, conn, func(row driver.Row) error { return row.Scan(&name) }, 1, "SELECT name FROM %s ORDER BY name", r.Querier.Table("sqllock_ticks"))
	return name, err
}

func (r Reader) Endings(ctx context.Context, conn *sql.Conn, name string, limit int) ([]store.Ending, error) {
	q, named := r.Querier, "1 = 1"
	if name != "" {
		named = "name = " + q.Text(name)
	}
	// The second half is the holders that have died, and that nobody has deleted yet.
	return r.endings(ctx, conn, fmt.Sprintf(`(
		SELECT name, owner, token, reason, since, ended_at FROM %s WHERE %s
		UNION ALL
		SELECT name, owner, COALESCE(token, position), COALESCE(ended, 'expired'), since, %s FROM %s
		WHERE %[2]s AND state = 'granted' AND COALESCE(ended, 'revoked') = 'revoked' AND %[3]s < %[5]s
		) e ORDER BY ended_at DESC, token DESC`, q.Table("sqllock_endings"), named, q.Until(), q.Requests(), q.Now()), int64(limit))
}

func (r Reader) Reported(ctx context.Context, conn *sql.Conn, report int64) ([]store.Ending, error) {
	return r.endings(ctx, conn, r.Querier.Table("sqllock_endings")+" WHERE report = "+number(report), everyRow)
}

func (r Reader) endings(ctx context.Context, conn *sql.Conn, from string, limit int64) (endings []store.Ending, err error) {
	q := r.Querier
	err = r.query(ctx, conn, func(row driver.Row) error {
		var (
			e            store.Ending
			since, ended store.Micros
		)
		err := row.Scan(&e.Name, &e.Owner, &e.Token, &e.Reason, &since, &ended)
		e.Since, e.EndedAt = time.UnixMicro(since), time.UnixMicro(ended)
		endings = append(endings, e)
		return err
	}, limit, "SELECT name, %s, token, reason, %s, %s FROM %s", q.Exact("owner"), q.Micros("since"), q.Micros("ended_at"), from)
	return endings, err
}
