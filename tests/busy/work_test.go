package busy_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// What Postgres has read of the lock table.
const (
	rowsRead = `SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
		FROM pg_stat_user_tables t WHERE relname = 'sqllock_locks'`
	pagesRead = `SELECT heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read FROM pg_statio_user_tables WHERE relname = 'sqllock_locks'`
)

// workOf returns by how much a counter of Postgres grows with a subtest. A session
// reports its counts when it ends.
func workOf(t *testing.T, s targets.Store, counter, name string, run func(*testing.T, targets.Store)) int64 {
	db := s.DB(t)
	before := check.Number(t, db, counter)
	t.Run(name, func(t *testing.T) { run(t, s.With("application_name", "measured")) })
	check.Eventually(t, "the sessions to end", func() bool {
		return check.Number(t, db, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'measured'") == 0
	})
	return check.Number(t, db, counter) - before
}

// rowsReadBy returns how many rows the server reads for work on a pool of one.
func rowsReadBy(t *testing.T, s targets.Store, name string, work func(*testing.T, *sql.DB)) (rows int64) {
	run := func(t *testing.T, s targets.Store) {
		db := s.DB(t)
		db.SetMaxOpenConns(1)
		work(t, db)
		if s.IsPostgres() {
			return
		}
		for _, how := range []string{"key", "next", "prev", "rnd_next"} {
			var n int64
			check.OK(t, db.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_"+how+"'").Scan(new(string), &n))
			rows += n
		}
	}
	if s.IsPostgres() {
		return workOf(t, s, rowsRead, name, run)
	}
	t.Run(name, func(t *testing.T) { run(t, s) })
	return rows
}

// lineUp has n requests of one name enqueue, and then each get its grant and release it.
// They go to the driver, since a Locker would send only one at a time.
func lineUp(ctx context.Context, t *testing.T, d driver.Driver, name string, n int, shared bool) {
	reqs, wakes := make([]driver.Request, n), make([]chan struct{}, n)
	for i := range reqs {
		wakes[i] = make(chan struct{}, 1)
		reqs[i] = driver.Request{Name: name, ID: fmt.Sprintf("%032x", i), Lease: 10 * check.LongLease, Shared: shared, Wake: func() {
			select {
			case wakes[i] <- struct{}{}:
			default:
			}
		}}
	}
	var group errgroup.Group
	group.SetLimit(50)
	for _, req := range reqs {
		group.Go(func() error {
			if _, err := d.Acquire(ctx, req); !errors.Is(err, driver.ErrLocked) {
				return err
			}
			return nil
		})
	}
	check.OK(t, group.Wait())
	group.SetLimit(-1)
	for i, req := range reqs {
		group.Go(func() error {
			for {
				g, err := d.Acquire(ctx, req)
				if err == nil {
					return d.Release(ctx, g)
				} else if !errors.Is(err, driver.ErrLocked) {
					return err
				}
				select {
				case <-wakes[i]:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		})
	}
	check.OK(t, group.Wait())
}

func TestTenTimesTheRequestsCostTenTimesTheWork(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		for kind, shared := range map[string]bool{"waiters": false, "readers": true} {
			each := func(n int) float64 {
				name := fmt.Sprint(n, " ", kind)
				return float64(rowsReadBy(t, s, name, func(t *testing.T, db *sql.DB) { lineUp(ctx, t, sqllock.Table(db), name, n, shared) })) / float64(n)
			}
			n := size(50, 1000)
			few, many := each(n), each(10*n)
			t.Logf("rows read for each of %d %s: %.1f, and of %d: %.1f", n, kind, few, 10*n, many)
			if many > 1.5*few { // beats and looks come with time, and not with requests
				t.Errorf("the work for each of the %s grew from %.1f rows to %.1f", kind, few, many)
			}
		}
	})
}

func TestPagesOfALargeTableAreReadOnce(t *testing.T) {
	inTurn(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		const rows = 30_000
		check.OK(t, s.Seed("n", rows))
		if s.IsPostgres() {
			check.OK(t, s.Exec("ANALYZE sqllock_locks")) // as autovacuum would within a minute
		}
		for _, c := range []struct {
			name string
			most int64 // reads of each row
			work func(*testing.T, *sql.DB)
		}{
			{"List", 4, func(t *testing.T, db *sql.DB) {
				_, err := targets.LockerOn(t, sqllock.Table(db)).List(ctx, "")
				check.OK(t, err)
			}},
			{"Sweep", 20, func(t *testing.T, db *sql.DB) {
				swept, err := reaper.New(db, reaper.WithLogger(slog.New(slog.DiscardHandler))).Sweep(ctx)
				check.OK(t, err)
				check.Equal(t, "crashed holders", swept.Crashed, rows)
			}},
			{"Report", 14, func(t *testing.T, db *sql.DB) {
				check.Exec(t, db, "UPDATE sqllock_endings SET report = 0") // as if waiters had found them
				if s.IsPostgres() {
					check.Exec(t, db, "ANALYZE sqllock_endings")
				}
				swept, err := reaper.New(db, reaper.WithLogger(slog.New(slog.DiscardHandler))).Sweep(ctx)
				check.OK(t, err)
				check.Equal(t, "crashed holders", swept.Crashed, rows)
			}},
		} {
			each := rowsReadBy(t, s, c.name, c.work) / rows
			t.Logf("%s read each row %d times", c.name, each)
			if each > c.most {
				t.Errorf("that is more than %d", c.most)
			}
		}
	})
}

// While a snapshot is open, as in a backup, Postgres keeps the row of every request that is over.
func TestOpenSnapshotMakesNoTurnDearer(t *testing.T) {
	inTurn(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		backup := check.Begin(t, s.DB(t), sql.LevelRepeatableRead)
		check.OK(t, backup.QueryRow("SELECT count(*) FROM sqllock_ticks").Scan(new(int)))
		pages := func(name string, turns int) float64 {
			return float64(workOf(t, s, pagesRead, name, func(t *testing.T, s targets.Store) {
				section := exclusively(func() {})
				check.OK(t, all(lockers(ctx, t, s, 8, 0), func(_ int, l *sqllock.Locker) (err error) {
					for i := 0; i < turns/8 && err == nil; i++ {
						err = l.Do(ctx, "n", section)
					}
					return err
				})())
			})) / float64(turns)
		}
		first := pages("first", 800)
		pages("then", size(3000, 50_000))
		last := pages("last", 800)
		t.Logf("pages read for a turn: %.1f at first, and %.1f at last", first, last)
		if last > 3*first { // the search for orphans reads the whole table, at a rate that goes by the clock
			t.Errorf("the pages read for a turn grew from %.1f to %.1f", first, last)
		}
	})
}
