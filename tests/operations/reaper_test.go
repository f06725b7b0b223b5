package operations_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

var quiet = reaper.WithLogger(slog.New(slog.DiscardHandler))

// sweepOnce returns the counts of a sweep, and its log.
func sweepOnce(ctx context.Context, t *testing.T, s targets.Store) (reaper.Result, string) {
	t.Helper()
	var log bytes.Buffer
	result, err := reaper.New(s.DB(t), logTo(&log)).Sweep(ctx)
	check.OK(t, err)
	result.Duration = 0
	return result, log.String()
}

func logTo(w io.Writer) reaper.Option {
	return reaper.WithLogger(slog.New(slog.NewTextHandler(w, nil)))
}

// crash makes the requests that match a condition dead since a second ago. They
// must have a long lease, or their Locker would find out.
func crash(t *testing.T, s targets.Store, where string) {
	t.Helper()
	check.OK(t, s.Exec("UPDATE sqllock_locks SET heartbeat = NULL, expires_at = "+s.Time(time.Now().Add(-time.Second))+" WHERE "+where))
}

func TestSweepClearsOnlyWhatIsDead(t *testing.T) {
	kit.Each(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, db := s.Locker(t, kit.LongLease), s.DB(t)
		modes := map[string][]sqllock.Option{"read": {sqllock.Shared()}, "permit": {sqllock.WithLimit(2)}}
		live := []*sqllock.Lock{kit.Acquire(ctx, t, l, "live")}
		for name, opts := range modes {
			live = append(live, kit.Acquire(ctx, t, l, name, opts...))
			kit.Acquire(ctx, t, l, name, append(opts, sqllock.WithOwner("web-7:42"))...)
		}
		kit.Acquire(ctx, t, l, "crashed\nname", sqllock.WithOwner("web-7:42"))
		check.OK(t, kit.Acquire(ctx, t, l, "released").Release(ctx))
		tick := time.Now()
		once := func() bool {
			ran, err := l.Once(ctx, "tick", tick, func(context.Context, *sqllock.Lock) error { return nil })
			check.OK(t, err)
			return ran
		}
		once()
		check.OK(t, s.Seed("w", 1))
		check.OK(t, s.Exec("UPDATE sqllock_locks SET name = 'live', state = 'waiting', position = "+fmt.Sprint(live[0].Token()+1)+" WHERE name = 'w0'",
			"INSERT INTO sqllock_heartbeats VALUES (1, "+s.Time(tick.Add(-time.Hour))+", "+s.Time(tick.Add(-time.Hour))+")"))
		crash(t, s, "owner = 'web-7:42'")

		result, log := sweepOnce(ctx, t, s)
		check.Equal(t, "the result", result, reaper.Result{Crashed: 3, DeadWaiters: 1, Deleted: 5})
		check.Contains(t, log, `name="crashed\nname" owner=web-7:42`, "name=read owner=web-7:42", "name=permit owner=web-7:42")
		check.Equal(t, "rows", check.Number(t, db, "SELECT count(*) FROM sqllock_locks"), 3)
		check.Equal(t, "the tick ran again", once(), false)
		live = append(live, kit.Free(ctx, t, l, "permit", modes["permit"]...))
		kit.Busy(ctx, t, l, "permit", modes["permit"]...)
		for _, lock := range live {
			check.OK(t, lock.Release(ctx))
		}
		result, _ = sweepOnce(ctx, t, s)
		check.Equal(t, "the second result", result, reaper.Result{})
	})
}

func TestSweepPagesThroughOneLongQueue(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Seed("1", 2100))
		check.OK(t, s.Exec("UPDATE sqllock_locks SET position = CAST(name AS DECIMAL), state = 'waiting'", "UPDATE sqllock_locks SET name = 'n'",
			"UPDATE sqllock_locks SET expires_at = "+s.Time(time.Now().Add(time.Hour))+" WHERE MOD(position, 2) = 0"))
		result, _ := sweepOnce(ctx, t, s)
		check.Equal(t, "the result", result, reaper.Result{DeadWaiters: 1050, Deleted: 1050})
	})
}

func TestSweepPassesOverLockedRows(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Seed("n", 3))
		tx := check.Begin(t, s.DB(t), sql.LevelReadCommitted)
		check.OK(t, tx.QueryRow("SELECT owner FROM sqllock_locks WHERE name = 'n1' AND position = 2 FOR UPDATE").Scan(new(string)))
		result, log := sweepOnce(ctx, t, s)
		check.Equal(t, "the result", result, reaper.Result{Crashed: 2, Deleted: 2})
		check.Contains(t, log, "name=n0 ", "name=n2 ", "blocked")
		check.OK(t, tx.Rollback())
		result, _ = sweepOnce(ctx, t, s)
		check.Equal(t, "the second result", result, reaper.Result{Crashed: 1, Deleted: 1})
	})
}

// The page has committed when the connection breaks.
func TestEndingsOfAFailedPageAreReported(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Seed("n", 3))
		proxied, network := s.Proxied(t)
		var log bytes.Buffer
		r, held := reaper.New(proxied.DB(t), logTo(&log)), network.HoldRequest(proxy.Containing("WHERE report = "))
		var first errgroup.Group
		first.Go(func() error { _, err := r.Sweep(ctx); return err })
		check.Receive(t, "the query of the report", held.Caught)
		network.Refuse(true)
		held.Reset()
		check.Is(t, first.Wait(), sqllock.ErrUnavailable)
		network.Refuse(false)
		for _, want := range []int{3, 0} {
			result, err := r.Sweep(ctx)
			check.OK(t, err)
			check.Equal(t, "crashed", result.Crashed, want)
		}
		check.Equal(t, "reports", strings.Count(log.String(), "crashed holder"), 3)
	})
}

func TestReaperOutlastsARefusalOnlyOnceItHasWorked(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		sweeps := make(chan error, 100)
		r := reaper.New(s.DB(t), quiet, reaper.WithSchedule("@every 1s"), reaper.WithObserver(func(_ reaper.Result, err error) { sweeps <- err }))
		running, stop := context.WithCancel(ctx)
		defer stop()
		var run errgroup.Group
		run.Go(func() error { return r.Run(running) })
		check.OK(t, check.Receive(t, "a sweep", sweeps))
		check.OK(t, s.Exec("ALTER TABLE sqllock_heartbeats RENAME beat_at TO beaten"))
		check.Is(t, reaper.New(s.DB(t), quiet).Run(ctx), errors.ErrUnsupported)
		for check.Receive(t, "a refusal", sweeps) == nil {
		}
		check.OK(t, s.Exec("ALTER TABLE sqllock_heartbeats RENAME beaten TO beat_at"))
		for check.Receive(t, "a sweep that works", sweeps) != nil {
		}
		stop()
		check.OK(t, run.Wait())
	})
}

func TestReaperEndsAGuardOnlyALeaseAfterItsLock(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease)
		live, _ := guard(ctx, t, s, kit.Acquire(ctx, t, l, "live"))
		lock := kit.Acquire(ctx, t, l, "n")
		tx, _ := guard(ctx, t, s, lock)
		check.OK(t, lock.Release(ctx))
		_, log := sweepOnce(ctx, t, s)
		check.Contains(t, log, "blocked by a guard")
		kit.Busy(ctx, t, s.Locker(t), "n")

		check.OK(t, s.Exec("UPDATE sqllock_locks SET expires_at = "+s.Time(time.Now().Add(-48*time.Hour))+" WHERE name = 'n'"))
		_, log = sweepOnce(ctx, t, s)
		check.Contains(t, log, "ended the session")
		kit.Acquire(ctx, t, s.Locker(t), "n")
		check.Equal(t, "the guarded transaction committed", tx.Commit() == nil, false)
		check.OK(t, live.Commit())
	})
}

var backlog = flag.Int("backlog", 4000, "the number of expired rows that two reapers clear")

func TestTwoReapersClearABacklogWhileClientsRetakeIt(t *testing.T) {
	// One server at a time, since each keeps the machine busy.
	for _, target := range kit.Engines {
		t.Run(target.Name, func(t *testing.T) {
			s, ctx, rows := target.Fresh(t), check.Context(t), *backlog
			if target == targets.SQLite { // which the race detector slows down thirtyfold
				rows = 2000
			}
			check.OK(t, s.Seed("n", rows))
			var reapers, clients errgroup.Group
			var crashed atomic.Int64
			var done atomic.Bool
			held := make([][]*sqllock.Lock, 4)
			for c := range held {
				l, random := s.Locker(t, sqllock.WithLease(time.Hour)), rand.New(rand.NewPCG(1, uint64(c)))
				clients.Go(func() error {
					for _, i := range random.Perm(rows / len(held))[:100] {
						lock, err := l.Acquire(ctx, fmt.Sprint("n", i*len(held)+c))
						if held[c] = append(held[c], lock); err != nil || done.Load() {
							return err
						}
					}
					return nil
				})
			}
			for range 2 {
				r := reaper.New(s.DB(t), quiet)
				reapers.Go(func() error {
					result, err := r.Sweep(ctx)
					crashed.Add(int64(result.Crashed))
					return err
				})
			}
			err := reapers.Wait()
			done.Store(true)
			check.OK(t, errors.Join(err, clients.Wait()))

			// Each reaper skips the rows that the other has locked.
			last, _ := sweepOnce(ctx, t, s)
			check.Equal(t, "endings, of which the clients found some", int(crashed.Load())+last.Crashed, rows)
			live := slices.Concat(held...)
			check.Equal(t, "rows left", check.Number(t, s.DB(t), "SELECT count(*) FROM sqllock_locks"), int64(len(live)))
			for _, lock := range live {
				check.OK(t, lock.Release(ctx))
			}
		})
	}
}

func TestReaperRefusesBadOptions(t *testing.T) {
	db := targets.SQLite.Fresh(t).DB(t)
	for want, r := range map[string]*reaper.Reaper{
		"*sql.DB is nil": reaper.New(nil),
		"at least 1m":    reaper.New(db, reaper.WithRetention(time.Second)),
		"CRON_TZ=UTC":    reaper.New(db, reaper.WithSchedule("CRON_TZ=UTC")),
		"0 0 30 2 *":     reaper.New(db, reaper.WithSchedule("0 0 30 2 *")),
	} {
		err := r.Run(check.Context(t))
		check.Is(t, err, sqllock.ErrInvalidArgument)
		check.Says(t, err, want)
	}
}
