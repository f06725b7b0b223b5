package sessions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/kit"
)

// sweep goes through sqllock_rows once, two rows at a time.
func (b bench) sweep(db *sql.DB, retention time.Duration) (total int, err error) {
	conn, err := db.Conn(b.ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	d, err := dialect.Open(b.ctx, db, conn, "")
	for after := ""; err == nil; {
		var n int
		n, after, err = d.(store.RowReaper).DeleteUnusedRows(b.ctx, conn, after, retention.Microseconds(), 2)
		if total += n; after == "" {
			break
		}
	}
	return total, err
}

func TestReapsOnlyUnusedRows(t *testing.T) {
	t.Parallel()
	on(t, "rows", servedBy["rows"], func(b bench) {
		db, l := b.pool(0), b.client()
		for _, name := range []string{"a", "held", "held in tx", "old", "used", "used in tx", "é"} {
			b.must(b.take(l, name).Release(b.ctx))
		}
		b.exec(db, "UPDATE sqllock_rows SET used_at = '2001-01-01'")
		b.must(b.take(l, "used").Release(b.ctx))
		tx := b.begin(db, sql.LevelDefault)
		b.must(sqllock.LockTx(b.ctx, db, tx, "used in tx"))
		b.must(tx.Commit())
		b.take(l, "held")
		b.must(sqllock.LockTx(b.ctx, db, b.begin(db, sql.LevelDefault), "held in tx"))

		n, err := b.sweep(db, time.Minute)
		b.must(err)
		if left := b.text(db, "SELECT count(*) FROM sqllock_rows WHERE name LIKE 'held%' OR name LIKE 'used%'"); n != 3 || left != "4" {
			b.Errorf("deleted %d rows of 3, and left %s of 4", n, left)
		}
		b.busy(b.client(), "held")
	})
}

// With no retention, a row is deleted whenever it is free.
func TestReapingNeverLetsTwoIn(t *testing.T) {
	t.Parallel()
	on(t, "rows", servedBy["rows"], func(b bench) {
		var inside, token, reaped, grants atomic.Int64
		work := func() {
			if n := inside.Add(1); n != 1 {
				b.Errorf("%d holders at once", n)
			}
			time.Sleep(5 * time.Millisecond)
			inside.Add(-1)
			grants.Add(1)
		}
		group, ctx := errgroup.WithContext(b.ctx)
		repeat := func(step func() error) {
			group.Go(func() error {
				for ctx.Err() == nil && (reaped.Load() < 30 || grants.Load() < 100) {
					if err := step(); err != nil {
						return err
					}
				}
				return ctx.Err()
			})
		}
		rest := func() { time.Sleep(rand.N(60 * time.Millisecond)) } // leaves the row free at times
		for range 2 {
			db, l := b.pool(0), b.client()
			repeat(func() error {
				n, err := b.sweep(db, 0)
				reaped.Add(int64(n))
				return err
			})
			repeat(func() error {
				defer rest()
				return l.Do(b.ctx, "job", func(_ context.Context, lock *sqllock.Lock) error {
					work()
					if last := token.Swap(lock.Token()); last >= lock.Token() {
						return fmt.Errorf("token %d came after %d", lock.Token(), last)
					}
					return nil
				})
			})
			repeat(func() error {
				defer rest()
				tx, err := db.BeginTx(b.ctx, nil)
				if err != nil {
					return err
				}
				defer func() { _ = tx.Rollback() }()
				if err := sqllock.LockTx(b.ctx, db, tx, "job"); errors.Is(err, sqllock.ErrUnavailable) && !b.IsPostgres() {
					return nil // InnoDB may see a deadlock among those who create a row again
				} else if err != nil {
					return err
				}
				work()
				return tx.Commit()
			})
		}
		b.must(group.Wait())
	})
}

// The row that the old snapshot sees and the one that is there now have each
// had one holder.
func TestOldSnapshotIsNoticedAcrossReaping(t *testing.T) {
	t.Parallel()
	on(t, "rows", kit.Networked, func(b bench) {
		db := b.pool(0)
		hold := func() {
			tx := b.begin(db, sql.LevelDefault)
			b.must(sqllock.LockTx(b.ctx, db, tx, "job"))
			b.must(tx.Commit())
		}
		hold()
		b.exec(db, "UPDATE sqllock_rows SET used_at = '2001-01-01'")
		old := b.begin(db, sql.LevelRepeatableRead)
		b.text(old, "SELECT count(*) FROM sqllock_rows")
		if n, err := b.sweep(db, time.Minute); n != 1 {
			b.Fatalf("deleted %d rows of 1: %v", n, err)
		}
		hold()
		b.is(sqllock.LockTx(b.ctx, db, old, "job"), sqllock.ErrUnavailable)
	})
}

// InnoDB can find a deadlock between two that create a reaped row again. The
// trigger reports one to each session's first insert.
func TestDeadlockOverANewRowIsRetried(t *testing.T) {
	t.Parallel()
	on(t, "rows", kit.InnoDB, func(b bench) {
		b.must(b.Exec(`CREATE TRIGGER deadlock BEFORE INSERT ON sqllock_rows FOR EACH ROW
			IF @failed IS NULL THEN SET @failed = 1; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213; END IF`))
		b.take(b.client(), "job")
		b.busy(b.client(), "job")
	})
}

// New names next to each other are where InnoDB's gap locks would deadlock.
func TestNeighbouringNewNames(t *testing.T) {
	t.Parallel()
	on(t, "rows", kit.Networked, func(b bench) {
		var group errgroup.Group
		for worker := range 16 {
			l := b.client()
			b.must(b.acquire(l, "first use").Release(b.ctx))
			group.Go(func() error {
				for i := range 10 {
					// One name is its own, and must not be busy; one is everybody's.
					own, err := l.TryAcquire(b.ctx, fmt.Sprint("job", i, ":", worker))
					if err != nil {
						return err
					}
					err = l.Do(b.ctx, fmt.Sprint("job", i), func(context.Context, *sqllock.Lock) error { return nil })
					if err = errors.Join(err, own.Release(b.ctx)); err != nil {
						return err
					}
				}
				return nil
			})
		}
		b.must(group.Wait())
	})
}
