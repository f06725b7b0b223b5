package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var (
	errReadOnlyGuard = stmt.Refuse("the transaction is read-only, or on a standby, and Postgres lets it lock no row; " +
		"guard a read-write transaction on the primary")
	errNotReplicated = fmt.Errorf("%w: the wait for a synchronous standby was cancelled, so a failover could undo the commit", driver.ErrUnavailable)
)

func (*Dialect) Text(s string) string        { return postgresLiteral(s) }
func (*Dialect) Document(json []byte) string { return postgresLiteral(string(json)) }
func (p *Dialect) Table(name string) string  { return p.Qualify("{schema}.") + name }
func (*Dialect) Now() string                 { return "statement_timestamp()" }
func (*Dialect) Until() string               { return "greatest(l.expires_at, h.beat_at + l.lease)" }
func (*Dialect) Exact(column string) string  { return column }

func (p *Dialect) Requests() string {
	return p.Qualify("{schema}.sqllock_locks l LEFT JOIN {schema}.sqllock_heartbeats h ON h.id = l.heartbeat")
}

func (*Dialect) Micros(time string) string {
	return "(date_part('epoch', " + time + ") * 1000000)::bigint"
}

func (p *Dialect) Chain() int {
	if !p.direct {
		return 0
	}
	return math.MaxInt
}

func (p *Dialect) Query(ctx context.Context, conn *sql.Conn, query string, visit func(driver.Row) error) error {
	var args []any
	if p.pgx {
		args = append(args, pgx.QueryExecModeExec) // the text differs each time, and is not worth preparing
	}
	return stmt.Each(ctx, conn, onPrimary+query, args, visit)
}

// Call is one message, which leaves nothing in the session and so passes any
// pooler. The routines keep their plans all the same.
func (p *Dialect) Call(ctx context.Context, conn *sql.Conn, step string, args []string, visit func([]byte) error) error {
	query := onPrimary + "SET transaction_isolation = 'read committed'; SELECT " + p.Table("sqllock_"+step+"_v1") + "(" + strings.Join(args, ",") + ")"
	err := sqlconn.WithPgx(conn, func(c *pgx.Conn) error { return exchange(ctx, c.PgConn(), query, visit) })
	if !errors.Is(err, sqlconn.ErrNotPgx) {
		return err
	}
	scan := func(row driver.Row) error {
		var reply []byte
		return cmp.Or(row.Scan(&reply), visit(reply))
	}
	if !p.pgx {
		return stmt.Each(ctx, conn, query, nil, scan)
	}
	// Under a wrapper that hides the connection, pgx returns only the first result.
	query, mode := strings.Replace(query, "SET transaction_isolation = 'read committed'; ", "", 1), []any{pgx.QueryExecModeSimpleProtocol}
	if p.readCommitted {
		return stmt.Each(ctx, conn, query, mode, scan)
	}
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := stmt.Each(ctx, conn, query, mode, scan); err != nil {
		return err
	}
	return tx.Commit()
}

// exchange speaks the protocol itself, since pgx shows warnings only to the
// owner of the connection's settings.
func exchange(ctx context.Context, c *pgconn.PgConn, query string, visit func([]byte) error) (failure error) {
	if err := refuseEncoding("UTF8", c.ParameterStatus("client_encoding")); err != nil {
		return err
	}
	// When a read fails, pgx has the server cancel the statement.
	socket := c.Conn()
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer func() {
		if !stop() {
			failure = ctx.Err()
		}
	}()
	c.Frontend().SendQuery(&pgproto3.Query{String: query})
	if err := c.Frontend().Flush(); err != nil {
		return err
	}
	for {
		message, err := c.ReceiveMessage(context.Background())
		if err != nil {
			return err
		}
		switch m := message.(type) {
		case *pgproto3.DataRow:
			failure = cmp.Or(failure, visit(m.Values[0]))
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.NoticeResponse:
			if m.Routine == "SyncRepWaitForLSN" {
				failure = errNotReplicated
			}
		case *pgproto3.ReadyForQuery:
			if failure == nil && m.TxStatus != 'I' {
				return errOpenTransaction
			}
			return failure
		}
	}
}

// errOpenTransaction closes the connection, which undoes the step.
var errOpenTransaction = fmt.Errorf("%w: a connection of the pool was left in a transaction, as by db.Exec(\"BEGIN\")", driver.ErrUnavailable)

func (p *Dialect) CallGuard(ctx context.Context, tx driver.Tx, rows []byte, release bool, tick store.Micros) (reply []byte, err error) {
	query, args := p.bind("SELECT {schema}.sqllock_guard_v1($1::text::jsonb, $2::text::boolean, $3::bigint)::text", string(rows), strconv.FormatBool(release), tick)
	err = tx.QueryRow(ctx, query, args...).Scan(&reply)
	switch state := sqlState(err); {
	case state == "25006":
		err = errReadOnlyGuard
	case state == "40001" && routine(err) == "ExecLockRows":
		// The row has been deleted or resumed since the snapshot. Any other failure
		// to serialize is about the application's rows, and worth a retry.
		err = fmt.Errorf("%w: %w", driver.ErrLost, err)
	}
	return reply, err
}
