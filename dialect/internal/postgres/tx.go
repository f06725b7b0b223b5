package postgres

import (
	"context"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// pgHoldRow locks the row, or creates it locked. Those who race to create it
// wait for each other, and need no second connection.
const pgHoldRow = `INSERT INTO {schema}.sqllock_rows (name, used_at) VALUES ($1, statement_timestamp())
	ON CONFLICT (name) DO UPDATE SET used_at = excluded.used_at`

func (p *Dialect) LockRow(ctx context.Context, tx driver.Tx, name string, wait bool) (bool, error) {
	if wait {
		_, err := tx.Exec(ctx, p.script(pgHoldRow, name))
		return err == nil, err
	}
	var t rowTry
	query, args := p.bind(pgTryRow, name)
	if err := t.scan(tx.QueryRow(ctx, query, args...)); err != nil || t.now != 0 || t.exists {
		return t.now != 0, err
	}
	// A timeout is an error, which would abort all of tx but for the savepoint.
	_, err := tx.Exec(ctx, p.script("SAVEPOINT sqllock; "+pgBriefWait+"; "+pgHoldRow+"; SET LOCAL lock_timeout = $2; RELEASE SAVEPOINT sqllock", name, t.lockTimeout))
	if !pgLockTimeout(err) {
		return err == nil, err
	}
	_, err = tx.Exec(ctx, "ROLLBACK TO SAVEPOINT sqllock; RELEASE SAVEPOINT sqllock")
	return false, err
}

// LockKey refuses a transaction with one snapshot: that is taken before the
// lock, and no row would show that it lacks the last holder's writes.
func (p *Dialect) LockKey(ctx context.Context, tx driver.Tx, key store.Key, wait bool) (bool, error) {
	take := "pg_try_advisory_xact_lock($1::bigint)"
	if wait {
		take = "pg_advisory_xact_lock($1::bigint)::text = ''"
	}
	query, args := p.bind(onPrimary+`SELECT CASE
		WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN 'snapshot'
		WHEN pg_is_in_recovery() THEN 'replica'
		WHEN `+take+` THEN 'held' ELSE 'busy' END`, key.ID)
	var outcome string
	err := tx.QueryRow(ctx, query, args...).Scan(&outcome)
	switch outcome {
	case "snapshot":
		err = stmt.Refuse("under REPEATABLE READ or SERIALIZABLE, the holder of an advisory lock may not see what the last holder wrote; " +
			"use READ COMMITTED, or leave out WithAdvisory")
	case "replica":
		err = stmt.ErrReplica
	}
	return outcome == "held", err
}
