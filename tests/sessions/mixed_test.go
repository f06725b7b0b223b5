package sessions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/pgxlock"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

var levels = []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}

func (b bench) table() *sqllock.Locker { return b.lockerOn(sqllock.Table(b.pool(0))) }

// afterARead begins a transaction that has taken its snapshot.
func (b bench) afterARead(db *sql.DB, level sql.IsolationLevel) *sql.Tx {
	tx := b.begin(db, level)
	b.text(tx, "SELECT count(*) FROM sqllock_schema_migrations")
	return tx
}

func TestNameIsOneLock(t *testing.T) {
	t.Parallel()
	on(t, "rows", servedBy["rows"], func(b bench) {
		db, table, rows := b.pool(0), b.table(), b.client()
		for _, level := range levels {
			name := level.String()
			early := b.afterARead(db, level)
			lock := b.take(table, name, sqllock.Shared())
			b.busy(rows, name)
			for _, tx := range []*sql.Tx{early, b.begin(db, level)} {
				b.is(sqllock.TryLockTx(b.ctx, db, tx, name), sqllock.ErrLocked)
				b.must(b.take(table, name, sqllock.Shared()).Release(b.ctx)) // the try has left nothing
				b.must(tx.Commit())
			}
			b.must(lock.Release(b.ctx))

			// The row is new at first, and then is there already.
			for range 2 {
				tx := b.begin(db, level)
				b.must(sqllock.LockTx(b.ctx, db, tx, name))
				b.busy(table, name)
				b.must(b.take(table, name+" beside").Release(b.ctx))
				b.must(tx.Commit())
			}
			lock = b.take(rows, name)
			b.busy(table, name)
			b.must(lock.Release(b.ctx))
			b.take(table, name)
			b.busy(rows, name)
		}
	})
}

func TestNameIsOneLockOnAFullPool(t *testing.T) {
	t.Parallel()
	on(t, "rows", direct, func(b bench) {
		if !b.IsPostgres() {
			b.Store = b.With("clientFoundRows", "true")
		}
		one, table := b.pool(1), b.table()
		refused := func(err error) {
			b.Helper()
			if !errors.Is(err, sqllock.ErrLocked) {
				b.is(err, sqllock.ErrUnavailable)
			}
		}
		for _, level := range levels[:2] {
			name := level.String()
			tx := b.afterARead(one, level)
			lock := b.take(table, name)
			refused(sqllock.TryLockTx(b.ctx, one, tx, name))
			b.must(tx.Commit())
			b.busy(b.client(), name)
			b.must(lock.Release(b.ctx))

			tx = b.begin(one, level)
			if err := sqllock.LockTx(b.ctx, one, tx, name); b.IsPostgres() && level == sql.LevelRepeatableRead {
				b.says(err, sqllock.ErrUnavailable, "second connection")
				return
			} else if b.must(err); level == sql.LevelReadCommitted {
				b.busy(table, name)
			}
			_, err := table.AcquireAll(b.ctx, []string{name, "other"}, sqllock.WithMaxWait(time.Millisecond))
			refused(err)
			b.must(tx.Commit())
		}
	})
}

func TestRowLocksOutlastADeadRequest(t *testing.T) {
	t.Parallel()
	on(t, "rows", direct, func(b bench) {
		db := b.pool(0)
		for _, name := range []string{"rows", levels[0].String(), levels[1].String()} {
			_, err := b.take(b.table(), name, sqllock.WithLease(time.Second), sqllock.WithoutRenewal()).Detach(b.ctx, time.Second)
			b.must(err)
		}
		b.acquire(b.client(), "rows")
		for _, level := range levels[:2] {
			b.must(b.retry(db, level, func(tx *sql.Tx) error { return sqllock.LockTx(b.ctx, db, tx, level.String()) }))
		}
	})
}

// retry commits fn's transaction, and begins again whenever it is told to.
func (b bench) retry(db *sql.DB, level sql.IsolationLevel, fn func(*sql.Tx) error) error {
	for {
		tx, err := db.BeginTx(b.ctx, &sql.TxOptions{Isolation: level})
		if err != nil {
			return err
		}
		if err = fn(tx); err == nil {
			return tx.Commit()
		}
		_ = tx.Rollback() // the server may have done so
		if !errors.Is(err, sqllock.ErrUnavailable) {
			return err
		}
	}
}

func TestSnapshotFromBeforeAnotherStrategysHolderIsToldToRetry(t *testing.T) {
	t.Parallel()
	on(t, "rows", direct, func(b bench) {
		db, table, rows := b.pool(0), b.table(), b.client()
		old := func() *sql.Tx { return b.afterARead(db, sql.LevelRepeatableRead) }
		told := func(tx *sql.Tx, name string) {
			b.Helper()
			b.is(sqllock.LockTx(b.ctx, db, tx, name), sqllock.ErrUnavailable)
			b.must(tx.Rollback())
		}
		for _, l := range []*sqllock.Locker{rows, rows, table} { // the last deletes the row of the first two
			tx := old()
			b.must(b.take(l, "came and went").Release(b.ctx))
			told(tx, "came and went")
		}

		tx := old() // leaves a row that nobody has committed under, like the one that is made next
		b.must(sqllock.LockTx(b.ctx, db, tx, "made twice"))
		b.must(tx.Rollback())
		tx = old()
		b.must(b.take(table, "made twice").Release(b.ctx))
		if !b.IsPostgres() { // where the rollback leaves no row
			told(tx, "made twice")
		}

		lock := b.take(table, "held at the snapshot")
		tx = old()
		b.must(lock.Release(b.ctx))
		told(tx, lock.Name())

		tx = old()
		b.take(table, "waited for", sqllock.WithLease(2*time.Second), sqllock.WithoutRenewal())
		told(tx, "waited for")
	})
}

func TestPgxLockTxExcludesTheTable(t *testing.T) {
	t.Parallel()
	on(t, "rows", []targets.Target{targets.Postgres}, func(b bench) {
		conn, err := pgx.Connect(b.ctx, b.URL)
		b.must(err)
		defer func() { _ = conn.Close(context.Background()) }()
		table := b.table()
		for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
			b.must(pgx.BeginTxFunc(b.ctx, conn, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
				b.must(pgxlock.LockTx(b.ctx, tx, "tx "+string(level)))
				b.busy(table, "tx "+string(level))
				b.take(table, string(level))
				b.is(pgxlock.TryLockTx(b.ctx, tx, string(level)), sqllock.ErrLocked)
				return nil
			}))
		}
	})
}

func TestMixedCrowdHasOneHolder(t *testing.T) {
	t.Parallel()
	on(t, "rows", kit.Networked, func(b bench) {
		var inside atomic.Int32
		work := func(context.Context, *sqllock.Lock) error {
			defer inside.Add(-1)
			if n := inside.Add(1); n != 1 {
				return fmt.Errorf("%d holders at once", n)
			}
			time.Sleep(time.Millisecond)
			return nil
		}
		var turns []func() error
		for _, l := range []*sqllock.Locker{b.table(), b.table(), b.client()} {
			turns = append(turns, func() error { return l.Do(b.ctx, "job", work) })
		}
		for _, level := range levels[:2] {
			db := b.pool(0)
			turns = append(turns, func() error {
				return b.retry(db, level, func(tx *sql.Tx) error {
					if err := sqllock.LockTx(b.ctx, db, tx, "job"); err != nil {
						return err
					}
					return work(b.ctx, nil)
				})
			})
		}
		var crowd errgroup.Group
		for _, turn := range turns {
			crowd.Go(func() error {
				for range 25 {
					if err := turn(); err != nil {
						return err
					}
					time.Sleep(5 * time.Millisecond) // so that the name changes its strategy
				}
				return nil
			})
		}
		b.must(crowd.Wait())
	})
}

// Callers that arrive together share an enqueue, which has a path of its own for new names.
func TestBatchOfNewNamesMeetsARowThatIsNotCommitted(t *testing.T) {
	t.Parallel()
	on(t, "rows", kit.Networked, func(b bench) {
		one, db := b.pool(1), b.pool(0)
		b.must(sqllock.LockTx(b.ctx, one, b.begin(one, sql.LevelReadCommitted), "a"))
		b.take(b.client(), "b")
		conn, err := db.Conn(b.ctx)
		b.must(err)
		defer func() { _ = conn.Close() }()
		d, err := dialect.Open(b.ctx, db, conn, "")
		b.must(err)
		for _, held := range []string{"a", "b"} {
			var reqs []store.Request
			for _, name := range []string{held, held + " beside"} {
				reqs = append(reqs, store.Request{Name: name, ID: name, Owner: "test", Lease: longLease.Microseconds()})
			}
			answers, err := d.Enqueue(b.ctx, conn, 1, store.New, reqs)
			b.must(err)
			if answers[0].Outcome != store.RowLocked || answers[1].Outcome != store.Holds {
				b.Errorf("beside the row lock %q, the answers are %+v", held, answers)
			}
		}
	})
}
