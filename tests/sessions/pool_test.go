package sessions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/targets"
)

// says checks that err is of the wanted kind, and names the cause.
func (b bench) says(err, want error, text string) {
	b.Helper()
	if b.is(err, want); !strings.Contains(err.Error(), text) {
		b.Errorf("%q does not mention %q", err, text)
	}
}

func (b bench) exec(on interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}, statement string) {
	b.Helper()
	_, err := on.ExecContext(b.ctx, statement)
	b.must(err)
}

// whenBusy returns an option, and a channel that is closed once its call waits.
func whenBusy() (sqllock.Option, <-chan struct{}) {
	waiting := make(chan struct{})
	return sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventBusy {
			close(waiting)
		}
	}), waiting
}

func TestSmallPoolServesManyWaiters(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		db := b.pool(5)
		var inside [5]atomic.Int32
		var group errgroup.Group
		for i := range 50 {
			l, name := b.locker(db), i%len(inside)
			group.Go(func() error {
				// Advisory locks with different leases need different connections.
				return l.Do(b.ctx, fmt.Sprint("job", name), func(ctx context.Context, _ *sqllock.Lock) error {
					defer inside[name].Add(-1)
					if n := inside[name].Add(1); n != 1 {
						return fmt.Errorf("%d holders at once", n)
					}
					_, err := db.ExecContext(ctx, "SELECT 1")
					return err
				}, sqllock.WithLease(longLease+time.Duration(i%7)*time.Second))
			})
		}
		b.must(group.Wait())

		lock := b.take(b.locker(db), "kept", sqllock.WithLease(time.Second))
		for range 4 {
			conn, err := db.Conn(b.ctx)
			b.must(err)
			defer func() { _ = conn.Close() }()
		}
		_, err := b.client().Acquire(b.ctx, "kept", sqllock.WithMaxWait(1500*time.Millisecond))
		b.is(err, sqllock.ErrLocked)
		b.must(lock.Release(b.ctx))
	})
}

// The session locks come first, and the table then takes what it keeps: a
// connection for renewals and, with pgx, one to listen on.
func TestLastConnectionStaysFreeBesideTheTable(t *testing.T) {
	t.Parallel()
	on(t, "both", []targets.Target{targets.Postgres, targets.MySQL}, func(b bench) {
		b.take(b.lockerOn(sqllock.Table(b.pool(0))), "taken")
		for size, want := range map[int]int{2: 1, 3: 2, 4: 1, 5: 2, 7: 4} {
			db := b.pool(size)
			var locks []*sqllock.Lock
			for {
				b.Strategy = []string{"rows", "advisory"}[len(locks)%2]
				lock, err := b.locker(db).TryAcquire(b.ctx, fmt.Sprint(size, ":", len(locks)), sqllock.WithLease(longLease+time.Duration(len(locks))*time.Second))
				if err != nil {
					b.says(err, sqllock.ErrUnavailable, "SetMaxOpenConns")
					break
				}
				locks = append(locks, lock)
			}
			if len(locks) != want {
				b.Errorf("a pool of %d held %d locks, want %d", size, len(locks), want)
			}

			table := b.lockerOn(sqllock.Table(db))
			b.take(table, fmt.Sprint(size))
			observer, waiting := whenBusy()
			var group errgroup.Group
			group.Go(func() error { _, err := table.Acquire(b.ctx, "taken", observer); return err })
			b.await(waiting, "the table to wait")
			for range 20 {
				b.exec(db, "SELECT 1")
			}
			b.must(table.Close(b.ctx))
			b.is(group.Wait(), sqllock.ErrClosed)
		}
	})
}

func TestWaitsForAConnectionToPin(t *testing.T) {
	t.Parallel()
	everywhere(t, func(b bench) {
		_, err := b.locker(b.pool(1)).Acquire(b.ctx, "job")
		b.says(err, errors.ErrUnsupported, "only connection")

		db := b.pool(2)
		first, l := b.take(b.locker(db), "first", sqllock.WithLease(time.Hour)), b.locker(db)
		b.busy(l, "first")
		observer, waiting := whenBusy()
		var group errgroup.Group
		group.Go(func() error { _, err := l.Acquire(b.ctx, "second", observer); return err })
		b.await(waiting, "the second lock to wait")
		b.must(first.Release(b.ctx))
		b.must(group.Wait())
	})
}

// state describes the session of the one idle connection of db.
func (b bench) state(db *sql.DB) (state string) {
	b.Helper()
	query := `SELECT concat_ws(' ', pg_backend_pid(), txid_current_if_assigned(),
		(SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype IN ('advisory', 'transactionid')),
		(SELECT string_agg(name || '=' || setting || ':' || source, ' ') FROM pg_settings WHERE source <> 'default'))`
	if !b.IsPostgres() {
		query = `SELECT CONCAT_WS(' ', CONNECTION_ID(), RELEASE_ALL_LOCKS(), @@wait_timeout, @@autocommit, @@innodb_lock_wait_timeout,
			@sqllock_wait_timeout, @sqllock_autocommit, @@transaction_isolation)`
	}
	if b.Target.Name == targets.MariaDB.Name {
		query = strings.Replace(query, "@@transaction_isolation", "@@tx_isolation, @@in_transaction, @@idle_transaction_timeout", 1)
	}
	if stats := db.Stats(); stats.InUse != 0 || stats.Idle != 1 {
		b.Fatalf("%d connections are in use and %d idle, want one idle", stats.InUse, stats.Idle)
	}
	b.must(db.QueryRowContext(b.ctx, query).Scan(&state))
	return state
}

func TestConnectionGoesBackAsItCame(t *testing.T) {
	t.Parallel()
	test := func(b bench) {
		own := "SET idle_session_timeout = '1h'; SET idle_in_transaction_session_timeout = '2h'; SET lock_timeout = '3h'"
		if !b.IsPostgres() {
			own = "SET wait_timeout = 1234, innodb_lock_wait_timeout = 77, completion_type = 'CHAIN'"
		}
		b.take(b.client(), "taken")
		for i, setUp := range []string{"SELECT 1", own} {
			db := b.pool(2)
			l := b.locker(db)
			b.busy(l, "taken") // a first use that is slow to read the catalog gives its connection up
			b.exec(db, setUp)
			before := b.state(db)
			b.must(b.take(l, fmt.Sprint("job", i)).Release(b.ctx))
			b.busy(l, "taken")
			if after := b.state(db); after != before {
				b.Errorf("the session was\n%s\nand is now\n%s", before, after)
			}
		}
	}
	on(t, "rows", direct, test)
	on(t, "advisory", direct, test)
}

// Closing a *sql.Conn that came from a pgxpool does not close its session.
func TestDoubtfulSessionIsNotReturnedToPgxpool(t *testing.T) {
	t.Parallel()
	on(t, "advisory", []targets.Target{targets.Postgres}, func(b bench) {
		// A function of the same name, earlier in the path, makes each unlock fail.
		b.must(b.Exec(`CREATE FUNCTION public.pg_advisory_unlock(bigint) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE EXCEPTION ''broken''; END'`))
		pool, err := pgxpool.New(b.ctx, b.With("search_path", "public,pg_catalog").URL)
		b.must(err)
		b.Cleanup(pool.Close)
		db := stdlib.OpenDBFromPool(pool)
		b.Cleanup(func() { _ = db.Close() })

		b.says(b.take(b.locker(db), "job").Release(b.ctx), sqllock.ErrLost, "broken")
		b.acquire(b.client(), "job")
	})
}
