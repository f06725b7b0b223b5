package sessions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// inTx runs test for LockTx on a row and, on Postgres, on an advisory lock.
func inTx(t *testing.T, test func(bench)) {
	on(t, "rows", servedBy["rows"], test)
	on(t, "advisory", append(pooled, targets.Postgres, targets.PostgresPQ), test)
}

func (b bench) how() sqllock.Option {
	if b.Strategy == "advisory" {
		return sqllock.WithAdvisory()
	}
	return sqllock.Option{}
}

func (b bench) begin(db *sql.DB, level sql.IsolationLevel) *sql.Tx {
	b.Helper()
	tx, err := db.BeginTx(b.ctx, &sql.TxOptions{Isolation: level})
	b.must(err)
	b.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// text runs a query of one value, in a way that suits a pooler.
func (b bench) text(on interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}, query string) (value string) {
	b.Helper()
	var args []any
	if b.IsPostgres() && !b.PQ {
		args = append(args, pgx.QueryExecModeExec)
	}
	b.must(on.QueryRowContext(b.ctx, query, args...).Scan(&value))
	return value
}

func TestBusyLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	inTx(t, func(b bench) {
		db := b.pool(0)
		b.exec(db, "CREATE TABLE work (n int)")
		// The name has no row at first, nor after the rollback, and then has one.
		for _, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit, (*sql.Tx).Commit} {
			holder, tx := b.begin(db, sql.LevelDefault), b.begin(db, sql.LevelReadCommitted)
			b.must(sqllock.TryLockTx(b.ctx, db, holder, `it's \ $1 ?`, b.how()))
			b.must(sqllock.LockTx(b.ctx, db, holder, `it's \ $1 ?`, b.how()))

			b.exec(tx, "INSERT INTO work VALUES (1)")
			b.is(sqllock.TryLockTx(b.ctx, db, tx, `it's \ $1 ?`, b.how()), sqllock.ErrLocked)
			const wait = 200 * time.Millisecond
			start := time.Now()
			b.is(sqllock.LockTx(b.ctx, db, tx, `it's \ $1 ?`, b.how(), sqllock.WithMaxWait(wait)), sqllock.ErrLocked)
			if waited := time.Since(start); waited < wait {
				b.Errorf("gave up after %v of %v", waited, wait)
			}
			b.must(sqllock.TryLockTx(b.ctx, db, tx, `It's \ $1 ?`, b.how()))
			if b.IsPostgres() && b.text(tx, "SHOW lock_timeout") != "0" {
				b.Error("lock_timeout was left changed")
			}

			b.must(end(holder))
			b.must(tx.Commit())
		}
		if n := b.text(db, "SELECT count(*) FROM work"); n != "3" {
			b.Errorf("%s of 3 transactions kept their work", n)
		}
	})
}

func TestLockTxSharesNamesWithItsStrategy(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		db, l := b.pool(0), b.client()
		tx := b.begin(db, sql.LevelReadCommitted)
		if b.Strategy == "advisory" && !b.IsPostgres() {
			b.says(sqllock.LockTx(b.ctx, db, tx, "job", b.how()), errors.ErrUnsupported, "WithAdvisory")
			return
		}
		lock := b.take(l, "job")
		b.is(sqllock.TryLockTx(b.ctx, db, tx, "job", b.how()), sqllock.ErrLocked)
		b.must(lock.Release(b.ctx))
		for _, name := range []string{"job", "new"} {
			b.must(sqllock.LockTx(b.ctx, db, tx, name, b.how()))
			b.busy(l, name)
		}
		b.must(tx.Rollback())
		b.take(l, "job")
		b.take(l, "new")
	})
}

func TestCancelledLockTx(t *testing.T) {
	t.Parallel()
	test := func(b bench) {
		db := b.pool(0)
		holder, tx := b.begin(db, sql.LevelDefault), b.begin(db, sql.LevelDefault)
		b.must(sqllock.LockTx(b.ctx, db, holder, "job", b.how()))
		ctx, cancel := context.WithTimeout(b.ctx, 200*time.Millisecond)
		defer cancel()
		err := sqllock.LockTx(ctx, db, tx, "job", b.how())
		if b.is(err, context.DeadlineExceeded); errors.Is(err, sqllock.ErrUnavailable) || errors.Is(err, sqllock.ErrLocked) {
			b.Errorf("a cancelled wait passes for another kind of error: %v", err)
		}
		_ = tx.Rollback() // the connection may be closed already
		b.must(holder.Commit())
		b.must(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job", b.how()))
	}
	// Not lib/pq behind the pooler: it ends a wait only by a cancel request,
	// which servers.Bouncer drops.
	postgres := []targets.Target{targets.Postgres, targets.PostgresPQ, targets.PgBouncer}
	on(t, "rows", append(postgres, kit.InnoDB...), test)
	on(t, "advisory", postgres, test)
}

func TestLockTxOutwaitsInnoDBTimeout(t *testing.T) {
	t.Parallel()
	on(t, "rows", kit.InnoDB, func(b bench) {
		b.take(b.client(), "job", sqllock.WithLease(3*time.Second), sqllock.WithoutRenewal())
		b.Store = b.With("innodb_lock_wait_timeout", "1")
		db := b.pool(0)
		b.must(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "job"))
		b.busy(b.client(), "job")
	})
}

// race has n transactions, all begun beforehand, take a new name. Every other
// one rolls back. It returns how many got the lock, and the first error.
func (b bench) race(db *sql.DB, n int, name string, opts ...sqllock.Option) (int, error) {
	var inside, served atomic.Int32
	var group errgroup.Group
	var begun sync.WaitGroup
	begun.Add(1)
	for i := range n {
		tx := b.begin(db, sql.LevelDefault)
		group.Go(func() error {
			defer func() { _ = tx.Rollback() }()
			begun.Wait()
			if err := sqllock.LockTx(b.ctx, db, tx, name, append(opts[:len(opts):len(opts)], b.how())...); err != nil {
				if !errors.Is(err, sqllock.ErrUnavailable) {
					b.Errorf("not worth retrying: %v", err)
				}
				return err
			}
			if n := inside.Add(1); n != 1 {
				b.Errorf("%d holders at once", n)
			}
			time.Sleep(2 * time.Millisecond) // the work
			inside.Add(-1)
			if served.Add(1); i%2 == 0 {
				return nil
			}
			return tx.Commit()
		})
	}
	begun.Done()
	err := group.Wait()
	return int(served.Load()), err
}

func TestRaceForANewName(t *testing.T) {
	t.Parallel()
	inTx(t, func(b bench) {
		const n = 8
		roomy, full := b.pool(n+1), b.pool(n)
		for i, wait := range []sqllock.Option{{}, {}, {}, sqllock.WithMaxWait(patience)} {
			served, err := b.race(full, n, fmt.Sprint("full", i), wait)
			if served == 0 || b.IsPostgres() && err != nil {
				b.Errorf("on a full pool, %d got the lock: %v", served, err)
			}
			_, err = b.race(roomy, n, fmt.Sprint("roomy", i), wait)
			b.must(err)
		}
		// A row that exists needs no second connection.
		_, err := b.race(full, n, "roomy0")
		b.must(err)

		one := b.pool(1)
		b.must(sqllock.TryLockTx(b.ctx, one, b.begin(one, sql.LevelDefault), "alone", b.how()))
	})
}

// Each transaction inserts a row if it sees none. The second takes its snapshot
// before the first commits: on Postgres always, and on MySQL if it reads first.
func TestOldSnapshotIsNeverSilent(t *testing.T) {
	t.Parallel()
	inTx(t, func(b bench) {
		db := b.pool(0)
		b.exec(db, "CREATE TABLE work (name varchar(20))")
		for _, name := range []string{"new", "new", "tried", "tried"} {
			b.exec(db, "DELETE FROM work")
			first, second := b.begin(db, sql.LevelRepeatableRead), b.begin(db, sql.LevelRepeatableRead)
			if b.Strategy == "advisory" {
				b.says(sqllock.LockTx(b.ctx, db, first, name, b.how()), errors.ErrUnsupported, "READ COMMITTED")
				return
			}
			lock := map[string]func(context.Context, *sql.DB, *sql.Tx, string, ...sqllock.Option) error{"new": sqllock.LockTx, "tried": sqllock.TryLockTx}[name]
			b.text(second, "SELECT count(*) FROM work")
			b.must(lock(b.ctx, db, first, name))
			b.exec(first, "INSERT INTO work VALUES ('first')")
			b.must(first.Commit())

			b.is(lock(b.ctx, db, second, name), sqllock.ErrUnavailable)
			b.must(second.Rollback())
			again := b.begin(db, sql.LevelRepeatableRead)
			if b.must(lock(b.ctx, db, again, name)); b.text(again, "SELECT count(*) FROM work") != "1" {
				b.Error("the retry does not see the first transaction's row")
			}
			b.must(again.Commit())
		}
	})
}

func TestDeadlockIsWorthARetry(t *testing.T) {
	t.Parallel()
	on(t, "rows", direct, func(b bench) {
		db, names := b.pool(0), []string{"a", "b"}
		txs := []*sql.Tx{b.begin(db, sql.LevelReadCommitted), b.begin(db, sql.LevelReadCommitted)}
		for i, tx := range txs {
			b.must(sqllock.LockTx(b.ctx, db, tx, names[i]))
		}
		var group errgroup.Group
		for i, tx := range txs {
			group.Go(func() error {
				defer func() { _ = tx.Rollback() }()
				return sqllock.LockTx(b.ctx, db, tx, names[1-i])
			})
		}
		b.is(group.Wait(), sqllock.ErrUnavailable)
	})
}

func TestLockTxRefusesBadInput(t *testing.T) {
	t.Parallel()
	on(t, "rows", direct, func(b bench) {
		db := b.pool(0)
		tx := b.begin(db, sql.LevelDefault)
		b.is(sqllock.LockTx(b.ctx, nil, tx, "job"), sqllock.ErrInvalidArgument)
		b.is(sqllock.LockTx(b.ctx, db, nil, "job"), sqllock.ErrInvalidArgument)
		b.is(sqllock.LockTx(b.ctx, db, tx, "a\x00"), sqllock.ErrInvalidName)
		b.says(sqllock.LockTx(b.ctx, db, tx, "job", sqllock.WithLease(time.Second)), sqllock.ErrInvalidArgument, "WithLease")
		b.says(sqllock.TryLockTx(b.ctx, db, tx, "job", sqllock.WithMaxWait(time.Second)), sqllock.ErrInvalidArgument, "WithMaxWait")
		_, err := b.client().Acquire(b.ctx, "job", sqllock.WithAdvisory())
		b.says(err, sqllock.ErrInvalidArgument, "WithAdvisory")
		b.must(tx.Commit())
		b.is(sqllock.LockTx(b.ctx, db, tx, "job"), sql.ErrTxDone)
	})
}
