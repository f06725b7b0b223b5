package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

var _ store.Inspector = (*Dialect)(nil)

// openLockers gives the open transactions that seem to have locked the row t,
// and takes no lock. A row's xmax is the id of its last locker or of a group of
// them, and SQL cannot tell which, so both are tried. Each CASE keeps a function
// from an id at which it would fail.
const openLockers = `
SELECT x.xid FROM (
	SELECT t.xmax AS xid
	UNION ALL
	SELECT xid FROM pg_get_multixact_members(CASE
		WHEN mxid_age(t.xmax) BETWEEN 1 AND (SELECT mxid_age(relminmxid) FROM pg_class WHERE oid = t.tableoid) THEN t.xmax END)
) x, txid_snapshot_xmax(txid_current_snapshot()) recent
WHERE CASE WHEN age(x.xid) BETWEEN 1 AND 1000000000
	THEN txid_status(greatest(3, recent + (x.xid::text::bigint - recent)::bit(32)::int)) = 'in progress' END`

// hereOnly keeps to the rows l of pg_locks that are in this database.
const hereOnly = "l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"

func (p *Dialect) OpenGuards(ctx context.Context, conn *sql.Conn, requests []store.OpenGuard) ([]store.OpenGuard, error) {
	names := slices.Compact(stmt.Column(requests, func(g store.OpenGuard) string { return g.Name }))
	open, err := p.guards(ctx, conn, names)
	return slices.DeleteFunc(open, func(g store.OpenGuard) bool { return !slices.Contains(requests, g) }), err
}

// guards returns the open guards of some names.
func (p *Dialect) guards(ctx context.Context, conn *sql.Conn, names []string) (open []store.OpenGuard, err error) {
	err = p.each(ctx, conn, func(row driver.Row) error {
		var g store.OpenGuard
		err := row.Scan(&g.Name, &g.Position)
		open = append(open, g)
		return err
	}, `SELECT name, position FROM {schema}.sqllock_locks t WHERE name = ANY ($1::text[]) AND t.xmax::text <> '0' AND EXISTS (`+openLockers+`)`, names)
	if err != nil {
		return nil, err
	}
	return stmt.StayLocked(ctx, open, func(guards []store.OpenGuard) (locked []store.OpenGuard, err error) {
		for _, g := range guards {
			if is, err := p.isLocked(ctx, conn, guardedRow(g.Position), g.Name); err != nil {
				return nil, err
			} else if is {
				locked = append(locked, g)
			}
		}
		return locked, nil
	})
}

// namedRow is the SQL after FROM that selects one row t of the name $1.
type namedRow string

const rowLockRow namedRow = "{schema}.sqllock_rows t WHERE t.name = $1::text"

func guardedRow(position int64) namedRow {
	return namedRow(fmt.Sprintf("{schema}.sqllock_locks t WHERE t.name = $1::text AND t.position = %d", position))
}

// isLocked tries only a row that seems to be locked, so it is in nobody's way.
// For a user who may not lock rows, seeming must do.
func (p *Dialect) isLocked(ctx context.Context, conn *sql.Conn, row namedRow, name string) (locked bool, err error) {
	err = p.queryRow(ctx, conn, "SELECT EXISTS (SELECT FROM "+string(row)+" AND EXISTS ("+openLockers+"))", name).Scan(&locked)
	if err != nil || !locked {
		return false, err
	}
	err = p.queryRow(ctx, conn, "SELECT NOT EXISTS (SELECT FROM "+string(row)+" FOR UPDATE SKIP LOCKED)", name).Scan(&locked)
	if state := sqlState(err); state == "42501" || state == "25006" {
		return true, nil
	}
	return locked, err
}

func (p *Dialect) Blockers(ctx context.Context, db *sql.DB, conn *sql.Conn, name string, schemaGiven bool) (blockers []store.Blocker, err error) {
	guards, err := p.guards(ctx, conn, []string{name})
	if err != nil && sqlState(err) != "42P01" { // advisory locks need no tables
		return nil, err
	}
	for _, g := range guards {
		b := store.Blocker{Kind: store.ByGuard, Position: g.Position, Open: true}
		if err := p.findLockers(ctx, conn, &b, guardedRow(g.Position), name); err != nil {
			return nil, err
		}
		blockers = append(blockers, b)
	}

	rowLock := store.Blocker{Kind: store.ByRowLock}
	locked, err := p.isLocked(ctx, conn, rowLockRow, name)
	if locked {
		rowLock.Open = true
		err = p.findLockers(ctx, conn, &rowLock, rowLockRow, name)
	} else if err == nil {
		err = p.findCreator(ctx, db, conn, &rowLock, name)
	}
	if state := sqlState(err); state == "42501" {
		rowLock.Unknown = "this user cannot look for one; grant it SELECT and INSERT on sqllock_rows"
	} else if err != nil && state != "42P01" {
		return nil, err
	}

	advisory := store.Blocker{Kind: store.ByAdvisoryLock, Open: true}
	err = p.describe(ctx, conn, &advisory, `SELECT pid, NOT granted AS waiting, NULL::xid AS xid FROM pg_locks l
		WHERE locktype = 'advisory' AND `+hereOnly+` AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1::bigint`, p.Key(name, schemaGiven).ID)
	return slices.DeleteFunc(append(blockers, rowLock, advisory), func(b store.Blocker) bool { return len(b.Sessions) == 0 && b.Unknown == "" }), err
}

// findLockers goes by the lock that a transaction has on its own id. A savepoint
// gives that up when it is released, which leaves only the lock on the table.
func (p *Dialect) findLockers(ctx context.Context, conn *sql.Conn, b *store.Blocker, row namedRow, name string) error {
	lockers := "(SELECT k.xid, k.tableoid FROM (SELECT t.xmax, t.tableoid FROM " + string(row) + ") t, LATERAL (SELECT xid, t.tableoid FROM (" + openLockers + ") o) k) k"
	err := p.describe(ctx, conn, b, `SELECT l.pid, false AS waiting, k.xid FROM `+lockers+`
		JOIN pg_locks l ON l.transactionid = k.xid AND l.mode = 'ExclusiveLock'`, name)
	if err != nil || len(b.Sessions) > 0 {
		return err
	}
	err = p.describe(ctx, conn, b, `SELECT DISTINCT l.pid, false AS waiting, own.transactionid AS xid FROM `+lockers+`
		JOIN pg_locks l ON l.relation = k.tableoid AND `+hereOnly+` AND l.mode IN ('RowShareLock', 'RowExclusiveLock')
		JOIN pg_locks own ON own.virtualtransaction = l.virtualtransaction AND own.mode = 'ExclusiveLock' AND age(own.transactionid) > age(k.xid)`, name)
	b.Unsure = len(b.Sessions) > 1
	return err
}

// rowWriters gives the transactions that have written to sqllock_rows.
const rowWriters = `SELECT l.virtualtransaction FROM pg_locks l WHERE ` + hereOnly + ` AND l.mode = 'RowExclusiveLock'
	AND l.relation = (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1::text AND c.relname = 'sqllock_rows')`

// findCreator is for a row lock whose row is not yet committed, which no query
// can see. A second connection inserts the same row, and so waits for its creator.
func (p *Dialect) findCreator(ctx context.Context, db *sql.DB, conn *sql.Conn, b *store.Blocker, name string) error {
	var possible bool
	err := p.queryRow(ctx, conn, "SELECT EXISTS ("+rowWriters+") AND NOT EXISTS (SELECT FROM {schema}.sqllock_rows WHERE name = $2::text)",
		p.SchemaName(), name).Scan(&possible)
	if err != nil || !possible {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var pid int64
	query, args := p.bind("SELECT pg_backend_pid() FROM set_config('lock_timeout', '1s', true)")
	if err := tx.QueryRowContext(ctx, query, args...).Scan(&pid); err != nil {
		return err
	}
	inserted := make(chan error, 1)
	go func() {
		_, err := tx.ExecContext(ctx, p.script("INSERT INTO {schema}.sqllock_rows (name, used_at) VALUES ($1, now()) ON CONFLICT DO NOTHING", name))
		_ = tx.Rollback() // at once, or this would be in the way itself
		inserted <- err
	}()
	for {
		select {
		case insertErr := <-inserted:
			if sqlState(insertErr) != "55P03" { // no lock timeout, so the creator, if there was one, has ended
				b.Sessions = nil
				return cmp.Or(insertErr, err)
			}
			b.Open = true
			return err
		case <-time.After(50 * time.Millisecond):
		}
		if err == nil && len(b.Sessions) == 0 {
			err = p.describe(ctx, conn, b, `SELECT h.pid, false AS waiting, h.transactionid AS xid FROM pg_locks w
				JOIN pg_locks h ON h.transactionid = w.transactionid AND h.mode = 'ExclusiveLock' WHERE w.pid = $1::bigint AND NOT w.granted`, pid)
		}
	}
}

// describe adds the sessions that a query of pid, waiting and xid finds. A
// prepared transaction has no pid.
func (p *Dialect) describe(ctx context.Context, conn *sql.Conn, b *store.Blocker, found string, args ...any) error {
	return p.each(ctx, conn, func(row driver.Row) error {
		var (
			s      store.BlockerSession
			age    store.Micros
			hidden bool
		)
		err := row.Scan(&s.ID, &s.Waiting, &s.User, &s.Client, &s.Application, &s.State, &age, &s.End, &hidden)
		s.Age = time.Duration(age) * time.Microsecond
		if hidden {
			b.Unknown = "this user cannot see the client and age of another user's session; grant it pg_read_all_stats"
		}
		if !slices.ContainsFunc(b.Sessions, func(other store.BlockerSession) bool { return other.End == s.End }) {
			b.Sessions = append(b.Sessions, s)
		}
		return err
	}, `
		SELECT coalesce(f.pid, 0), f.waiting, coalesce(a.usename, x.owner, '')::text,
			coalesce(host(a.client_addr) || ':' || a.client_port, CASE a.client_port WHEN -1 THEN 'a Unix socket' END, ''),
			coalesce(a.application_name, ''), coalesce(a.state, CASE WHEN f.pid IS NULL THEN 'prepared' END, ''),
			coalesce((date_part('epoch', clock_timestamp() - coalesce(a.xact_start, a.backend_start, x.prepared)) * 1000000)::bigint, 0),
			coalesce('SELECT pg_terminate_backend(' || f.pid || ')', 'ROLLBACK PREPARED ' || quote_literal(x.gid), ''),
			a.pid IS NOT NULL AND a.backend_start IS NULL
		FROM (`+found+`) f LEFT JOIN pg_stat_activity a ON a.pid = f.pid LEFT JOIN pg_prepared_xacts x ON x.transaction = f.xid
		ORDER BY f.waiting, 7 DESC`, args...)
}

// HeldRow reads the whole table at once, which takes no lock.
func (p *Dialect) HeldRow(ctx context.Context, conn *sql.Conn, _ string) (held store.HeldRow, next string, err error) {
	err = p.queryRow(ctx, conn, "SELECT coalesce(min(name), '') FROM {schema}.sqllock_rows t WHERE t.xmax::text <> '0' AND EXISTS ("+openLockers+")").Scan(&held.Name)
	if err != nil || held.Name != "" {
		held.Found = err == nil
		return held, "", err
	}
	err = p.queryRow(ctx, conn, "SELECT EXISTS ("+rowWriters+")", p.SchemaName()).Scan(&held.Found)
	return held, "", err
}

func (p *Dialect) ResetTick(ctx context.Context, conn *sql.Conn, name string) error {
	return stmt.ExecAll(ctx, conn, p.script("DELETE FROM {schema}.sqllock_ticks WHERE name = $1", name))
}

func (p *Dialect) Size(ctx context.Context, conn *sql.Conn) (rows, bytes int64, err error) {
	err = p.queryRow(ctx, conn, `SELECT (SELECT count(*) FROM {schema}.sqllock_locks), coalesce(sum(pg_total_relation_size(c.oid)), 0)::bigint
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1::text AND c.relkind = 'r' AND starts_with(c.relname::text, 'sqllock_')`, p.SchemaName()).Scan(&rows, &bytes)
	return rows, bytes, err
}
