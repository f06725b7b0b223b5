package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var _ store.RowReaper = (*Dialect)(nil)

// pgTryRow returns a rowTry. OFFSET has the clock read after the lock is taken.
const pgTryRow = onPrimary + `SELECT outcome, (date_part('epoch', clock_timestamp()) * 1000000)::bigint,
	(date_part('epoch', current_setting('idle_in_transaction_session_timeout')::interval) * 1000)::bigint
FROM (SELECT {schema}.sqllock_lock_row_v1($1::text, false, false) AS outcome OFFSET 0) try`

type rowTry struct {
	outcome    string
	now        store.Micros
	idleMillis int64 // the idle timeout that is in force
}

func (t *rowTry) scan(row driver.Row) error { return row.Scan(&t.outcome, &t.now, &t.idleMillis) }

// pgBeat takes no snapshot. CREATE INDEX CONCURRENTLY waits for the end of every
// transaction in which it finds one, and the holder may be waiting for the index.
const pgBeat = onPrimary + "SHOW idle_in_transaction_session_timeout"

// postgresRow has only settings that end with its transaction, so it works
// through a transaction pooler.
type postgresRow struct {
	*Dialect
	conn  *sql.Conn
	lease time.Duration
	begin string
}

func (p *Dialect) BeginRow(ctx context.Context, conn *sql.Conn, lease time.Duration) (store.RowSession, error) {
	r := &postgresRow{Dialect: p, conn: conn, lease: stmt.RoundUp(lease, time.Millisecond)}
	// Nothing that it commits needs to outlast a crash.
	r.begin = fmt.Sprintf(`BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = %d;
		SET LOCAL synchronous_commit = off`, r.lease.Milliseconds())
	if p.version >= 170000 {
		r.begin += "; SET LOCAL transaction_timeout = 0"
	}
	return r, stmt.ExecAll(ctx, conn, r.begin)
}

func (r *postgresRow) Lease() time.Duration { return r.lease }

func (r *postgresRow) Lock(ctx context.Context, name string) (store.Micros, error) {
	for {
		t, err := r.try(ctx, name)
		switch {
		case err != nil:
			return 0, err
		case t.idleMillis != r.lease.Milliseconds():
			return 0, stmt.Ignored("idle_in_transaction_session_timeout")
		case t.outcome == rowHeld:
			return t.now, nil
		case t.outcome != rowCreated:
			return 0, nil
		}
		// The row is committed before it is held, which frees its key's place on the server.
		if err := stmt.ExecAll(ctx, r.conn, "COMMIT; "+r.begin); err != nil {
			return 0, err
		}
	}
}

// try leaves the transaction without a snapshot. pgx runs a query in a portal,
// which keeps its snapshot until the next statement.
func (r *postgresRow) try(ctx context.Context, name string) (t rowTry, err error) {
	if !r.direct {
		if err = t.scan(r.queryRow(ctx, r.conn, pgTryRow, name)); err == nil && r.pgx && t.outcome == rowHeld {
			err = r.Beat(ctx)
		}
		return t, err
	}
	var batch pgx.Batch
	batch.Queue(r.Qualify(pgTryRow), name).QueryRow(func(row pgx.Row) error { return t.scan(row) })
	batch.Queue(pgBeat)
	err = sqlconn.WithPgx(r.conn, func(c *pgx.Conn) error { return c.SendBatch(ctx, &batch).Close() })
	return t, err
}

// Beat is two statements, which Pgpool-II sends to the primary. It gives a lone
// SHOW to a standby whatever its comment says, and the primary would time out.
func (r *postgresRow) Beat(ctx context.Context) error {
	return stmt.ExecAll(ctx, r.conn, fmt.Sprintf("SET LOCAL idle_in_transaction_session_timeout = %d; %s", r.lease.Milliseconds(), pgBeat))
}

func (r *postgresRow) End(ctx context.Context) error { return stmt.ExecAll(ctx, r.conn, "COMMIT") }

// DeleteUnusedRows needs no care for a client that is about to lock a row: it
// finds the row gone, and creates it again.
func (p *Dialect) DeleteUnusedRows(ctx context.Context, conn *sql.Conn, after string, retention store.Micros, limit int) (deleted int, last string, err error) {
	err = p.each(ctx, conn, func(row driver.Row) error { return row.Scan(&deleted, &last) }, `
		WITH page AS (
			SELECT max(name) AS last, count(*) AS size
			FROM (SELECT name FROM {schema}.sqllock_rows WHERE name > $1::text ORDER BY name LIMIT $3::bigint) r
		), deleted AS (
			DELETE FROM {schema}.sqllock_rows WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM {schema}.sqllock_rows
				WHERE name > $1::text AND name <= (SELECT last FROM page)
					AND used_at < statement_timestamp() - $2::bigint * interval '1 microsecond'
				FOR UPDATE SKIP LOCKED))
			RETURNING 1
		)
		SELECT (SELECT count(*) FROM deleted), coalesce(CASE WHEN size = $3::bigint THEN last END, '') FROM page`,
		after, retention, int64(limit))
	return deleted, last, err
}
