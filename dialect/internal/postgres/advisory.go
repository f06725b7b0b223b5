package postgres

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
)

var _ store.Sessions = (*Dialect)(nil)

var errPooler = stmt.Refuse("the connection ends at a pooler such as PgBouncer, where two clients could get the same advisory lock; " +
	"use Table, Rows or LockTx, connect directly or, if the pooler is in session mode, give Advisory the option BehindSessionPooler")

// RefusePooler goes by the process id, which a pooler makes up. Where that is
// out of reach, it goes by two settings that lib/pq always sends on connecting,
// and that a pooler does not pass on in that way.
func (p *Dialect) RefusePooler(ctx context.Context, conn *sql.Conn) error {
	var (
		backend uint32
		direct  bool
		err     error
	)
	if p.pgx {
		probe := new(pgxProbe)
		err = conn.QueryRowContext(ctx, onPrimary+"SELECT pg_backend_pid()", pgx.QueryExecModeExec, probe).Scan(&backend)
		direct = probe.pid == backend
	} else {
		err = conn.QueryRowContext(ctx, onPrimary+`SELECT pg_backend_pid(), count(*) = 2 FROM pg_settings
			WHERE name IN ('client_encoding', 'DateStyle') AND source = 'client'`).Scan(&backend, &direct)
		if pid, ok := libpqPID(conn); ok {
			direct = pid == backend
		}
	}
	if err == nil && !direct {
		return errPooler
	}
	return err
}

// libpqPID reads the announced process id, for which lib/pq has no accessor.
func libpqPID(conn *sql.Conn) (pid uint32, ok bool) {
	_ = conn.Raw(func(raw any) error {
		if v := reflect.Indirect(reflect.ValueOf(raw)); v.Kind() == reflect.Struct && v.Type().PkgPath() == "github.com/lib/pq" {
			if field := v.FieldByName("pid"); field.CanInt() {
				pid, ok = uint32(field.Int()), true
			}
		}
		return nil
	})
	return pid, ok
}

// Key implements store.Sessions. An advisory lock belongs to the database, so a
// schema counts only if it was given. Giving the usual one changes no key, and
// no name has a NUL.
func (p *Dialect) Key(name string, given bool) store.Key {
	if given && p.SchemaName() != "public" {
		name = p.SchemaName() + "\x00" + name
	}
	return store.Key{ID: store.AdvisoryKey(name)}
}

type postgresAdvisory struct {
	*Dialect
	conn    *sql.Conn
	lease   time.Duration
	backend int64
	timeout string // the session's own idle_session_timeout
}

func (p *Dialect) BeginAdvisory(ctx context.Context, conn *sql.Conn, lease time.Duration) (store.AdvisorySession, error) {
	if p.version < 140000 {
		return nil, stmt.Refuse("Postgres %d has no idle_session_timeout to free a frozen holder; use 14 or later, or Table or Rows", p.version/10000)
	}
	a := &postgresAdvisory{Dialect: p, conn: conn, lease: stmt.RoundUp(lease, time.Millisecond)}
	var set string
	// OFFSET keeps the inner query apart, so that it reads the setting first.
	err := p.queryRow(ctx, conn, onPrimary+`SELECT pg_backend_pid(), old, set_config('idle_session_timeout', $1::bigint::text, false)
		FROM (SELECT current_setting('idle_session_timeout') AS old OFFSET 0) s WHERE NOT pg_is_in_recovery()`,
		a.lease.Milliseconds()).Scan(&a.backend, &a.timeout, &set)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, store.ErrReplica
	}
	return a, err
}

func (a *postgresAdvisory) Lease() time.Duration { return a.lease }

// pgExchange frees the first $2 keys and tries the rest, in order, and then
// reads the clock. In any session but $3 it does nothing and returns no row.
const pgExchange = onPrimary + `
SELECT coalesce(done, ''), (date_part('epoch', clock_timestamp()) * 1000000)::bigint FROM (
	SELECT string_agg((CASE WHEN n <= $2::bigint THEN pg_advisory_unlock(key) ELSE pg_try_advisory_lock(key) END)::int::text, '') AS done
	FROM unnest($1::bigint[]) WITH ORDINALITY AS k (key, n) WHERE pg_backend_pid() = $3::bigint
) s WHERE pg_backend_pid() = $3::bigint`

func (a *postgresAdvisory) Exchange(ctx context.Context, free, take []store.Key) ([]bool, store.Micros, error) {
	var now store.Micros
	keys := stmt.Column(slices.Concat(free, take), func(k store.Key) int64 { return k.ID })
	done, err := stmt.ScanDone(a.queryRow(ctx, a.conn, pgExchange, keys, int64(len(free)), a.backend), len(keys), &now)
	return done, now, err
}

// End resets the timeout, and sets it only if the session had done so before.
func (a *postgresAdvisory) End(ctx context.Context) error {
	var set sql.NullString
	return a.queryRow(ctx, a.conn, onPrimary+`SELECT CASE WHEN set_config('idle_session_timeout', NULL, false) <> $1::text
		THEN set_config('idle_session_timeout', $1::text, false) END`, a.timeout).Scan(&set)
}
