package dialect

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// postgres sends each statement in one round trip that leaves nothing in the
// session, unless it has seen that the session is its own.
type postgres struct {
	version int  // server_version_num
	pgx     bool // the SQL driver is pgx, perhaps wrapped
	direct  bool // pgx's connection is within reach, and is a session of the server
	proxied bool // pgx's connection is within reach, and ends at a pooler
}

func detectPostgres(ctx context.Context, conn *sql.Conn, isPgx bool) (store.Dialect, error) {
	p := &postgres{pgx: isPgx}
	var backend uint32
	err := p.queryRow(ctx, conn, "SELECT current_setting('server_version_num')::int, pg_backend_pid()").Scan(&p.version, &backend)
	if err != nil {
		return nil, err
	}
	if p.version < 120000 {
		return nil, refuse("Postgres %d is too old; use 12 or later", p.version/10000)
	}
	// A pooler makes up the process id that it gives the client.
	err = store.WithPgx(conn, func(c *pgx.Conn) error {
		p.direct = c.PgConn().PID() == backend
		p.proxied = !p.direct
		return nil
	})
	if errors.Is(err, store.ErrNotPgx) {
		err = nil
	}
	return p, err
}

func (*postgres) Name() string { return "postgres" }

// Interrupt is for lib/pq, which only asks the server to cancel, and then waits
// for an answer. Its Close may run beside a statement, and ends that wait.
func (p *postgres) Interrupt(ctx context.Context, conn *sql.Conn) (stop func() bool) {
	disarm := func() bool { return true }
	if !p.pgx {
		_ = conn.Raw(func(raw any) error {
			disarm = context.AfterFunc(ctx, func() { _ = raw.(sqldriver.Conn).Close() })
			return nil
		})
	}
	return func() bool { return disarm() && ctx.Err() == nil }
}

// bind readies a statement for the driver. Each argument is a string, an int64
// or a slice of either, and the statement casts it.
func (p *postgres) bind(query string, args ...any) (string, []any) {
	switch {
	case p.direct:
		return query, args
	case p.pgx:
		return query, append([]any{pgx.QueryExecModeExec}, args...)
	}
	// lib/pq prepares and executes in two round trips, between which a pooler
	// may hand the session to another client. Without arguments it needs one.
	pairs := make([]string, 0, 2*len(args))
	for i := len(args); i > 0; i-- { // $10 must be matched before $1
		pairs = append(pairs, "$"+strconv.Itoa(i), postgresLiteral(args[i-1]))
	}
	return strings.NewReplacer(pairs...).Replace(query), nil
}

// An E string means the same whatever standard_conforming_strings is.
var postgresEscapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)

func postgresLiteral[T any](value T) string {
	switch v := any(value).(type) {
	case string:
		return "E'" + postgresEscapes.Replace(v) + "'"
	case int64:
		return "(" + strconv.FormatInt(v, 10) + ")"
	case []string:
		return "ARRAY[" + strings.Join(column(v, postgresLiteral), ",") + "]"
	case []int64:
		return "ARRAY[" + strings.Join(column(v, postgresLiteral), ",") + "]"
	}
	panic("dialect: no Postgres literal for this type")
}

func (p *postgres) queryRow(ctx context.Context, conn *sql.Conn, query string, args ...any) driver.Row {
	query, args = p.bind(query, args...)
	return conn.QueryRowContext(ctx, query, args...)
}

// plannerSettings last for one statement's transaction. A prepared statement
// keeps its plan, and one made for a nearly empty table would go on scanning
// the whole table as it grows.
const plannerSettings = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true)`

// each runs one statement as a transaction of its own.
func (p *postgres) each(ctx context.Context, conn *sql.Conn, visit func(driver.Row) error, query string, args ...any) error {
	if !p.direct {
		query, args = p.bind(query, args...)
		return each(ctx, conn, query, args, visit)
	}
	return store.WithPgx(conn, func(c *pgx.Conn) error {
		var batch pgx.Batch
		batch.Queue(plannerSettings)
		batch.Queue(query, args...).Query(func(rows pgx.Rows) error {
			for rows.Next() {
				if err := visit(rows); err != nil {
					return err
				}
			}
			return rows.Err()
		})
		return c.SendBatch(ctx, &batch).Close()
	})
}

// CanListen is false behind a pooler, where LISTEN succeeds and hears nothing.
func (p *postgres) CanListen() bool { return p.direct }

func (p *postgres) Listen(ctx context.Context, conn *sql.Conn, live func(), wake func(string)) error {
	// The short statements outlast ctx, so that stopping does not cost the connection.
	run := func(c *pgx.Conn, statement string) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, err := c.Exec(ctx, statement)
		return err
	}
	return store.WithPgx(conn, func(c *pgx.Conn) error {
		if err := run(c, "LISTEN sqllock"); err != nil {
			return err
		}
		live()
		for {
			n, err := c.WaitForNotification(ctx)
			if n != nil { // nil if the application handles notifications itself
				wake(n.Payload)
			}
			if ctx.Err() != nil {
				break
			}
			if err != nil {
				return err
			}
		}
		if err := run(c, "UNLISTEN sqllock"); err != nil {
			return err
		}
		for { // ctx has ended, so this only empties pgx's buffer
			if n, _ := c.WaitForNotification(ctx); n == nil {
				return nil
			}
		}
	})
}
