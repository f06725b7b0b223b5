package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// The answers of sqllock_lock_row_v1, but for those that mean only "not now".
const (
	rowHeld    = "held"
	rowCreated = "created"
	rowStale   = "stale"
	rowUnsure  = "unsure"
)

func (p *Dialect) LockRow(ctx context.Context, tx driver.Tx, row *store.TxRow) (bool, error) {
	if !row.Behind {
		outcome, err := p.lockRow(ctx, tx, row, false)
		if outcome == rowUnsure {
			return p.vouchForRow(ctx, tx, row)
		} else if outcome != rowStale {
			return outcome == rowHeld || outcome == rowCreated, err
		}
		row.Behind = true
	}
	// This snapshot can never have the lock, but a new one does no better yet.
	if queued, err := p.queued(ctx, row); queued || err != nil {
		return false, err
	}
	return false, store.ErrOldSnapshot
}

func (p *Dialect) lockRow(ctx context.Context, tx driver.Tx, row *store.TxRow, vouched bool) (outcome string, err error) {
	query, args := p.bind(fmt.Sprintf("SELECT {schema}.sqllock_lock_row_v1($1::text, %t, %t)", row.Wait, vouched), row.Name)
	err = tx.QueryRow(ctx, query, args...).Scan(&outcome)
	return outcome, err
}

// vouchForRow creates the row, which keeps new requests out, and undoes that
// unless another connection then finds no earlier one.
func (p *Dialect) vouchForRow(ctx context.Context, tx driver.Tx, row *store.TxRow) (bool, error) {
	if _, err := tx.Exec(ctx, "SAVEPOINT sqllock"); err != nil {
		return false, err
	}
	outcome, err := p.lockRow(ctx, tx, row, true)
	if outcome == rowCreated {
		row.Behind, err = p.queued(ctx, row)
	}
	held, end := outcome == rowCreated && !row.Behind && err == nil, "RELEASE SAVEPOINT sqllock"
	if !held {
		end = "ROLLBACK TO SAVEPOINT sqllock; " + end
	}
	_, endErr := tx.Exec(ctx, end)
	return held && endErr == nil, cmp.Or(err, endErr)
}

// queued reports whether the name has a request now, and expires the dead ones.
func (p *Dialect) queued(ctx context.Context, row *store.TxRow) (queued bool, err error) {
	err = row.Beside(ctx, func(ctx context.Context, conn *sql.Conn) error {
		err := p.queryRow(ctx, conn, "SELECT EXISTS (SELECT FROM {schema}.sqllock_locks WHERE name = $1::text)", row.Name).Scan(&queued)
		if queued {
			_, err = p.Expire(ctx, conn, []string{row.Name}, 0)
		}
		return err
	})
	if errors.Is(err, sqlconn.ErrNoSpare) {
		err = fmt.Errorf("%w: under REPEATABLE READ or SERIALIZABLE it takes a second connection to see whether the lock table has the name, and %w; "+
			"retry the transaction, and use READ COMMITTED or raise SetMaxOpenConns", driver.ErrUnavailable, err)
	}
	return queued, err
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
		err = store.ErrReplica
	}
	return outcome == "held", err
}
