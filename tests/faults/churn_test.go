package faults_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/targets"
)

// TestSteadyChurn takes and releases names beside the reaper, at the pace of -rest.
// Its last third must be like the one before.
func TestSteadyChurn(t *testing.T) {
	if *churn == 0 {
		t.Skip("it runs with -churn")
	}
	for _, c := range []struct {
		target targets.Target
		flags  []string
		size   string
	}{
		{targets.Postgres, nil, "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables WHERE relname LIKE 'sqllock%'"},
		{targets.MySQL, []string{"--skip-log-bin"}, "SELECT sum(file_size) FROM information_schema.innodb_tablespaces WHERE name LIKE '%/sqllock%' OR space_type = 'Undo'"},
	} {
		t.Run(c.target.Name, func(t *testing.T) {
			t.Parallel()
			watchChurn(t, single(c.target.Kind, c.flags...)(t).backend(t, c.target), c.size)
		})
	}
}

func watchChurn(t *testing.T, b *backend, sizeQuery string) {
	const samples = 18
	running, stop := context.WithCancel(t.Context())
	group, ctx := errgroup.WithContext(running)
	var grants atomic.Int64
	for pool := range 4 {
		group.Go(func() error { return churnPools(ctx, b.store, pool, &grants) })
	}
	group.Go(func() error {
		worker.Reap(ctx, b.db, 20*time.Second)
		return nil
	})
	var rates, sizes, heaps []float64
	for start := time.Now(); len(rates) < samples; {
		before, since := grants.Load(), time.Now()
		if within(*churn/samples, ctx.Done()) {
			break
		}
		rate := float64(grants.Load()-before) / time.Since(since).Seconds()
		size, heap := float64(check.Number(t, b.db, sizeQuery))/1e6, float64(measure(t).heap)/1e6
		rates, sizes, heaps = append(rates, rate), append(sizes, size), append(heaps, heap)
		t.Logf("%v: %.0f grants a second, tables of %.1f MB, a heap of %.1f MB", time.Since(start).Round(time.Second), rate, size, heap)
	}
	stop()
	check.OK(t, group.Wait())

	// Vacuum makes the figures swing, so medians are compared.
	thirds := func(all []float64) (middle, last float64) {
		median := func(some []float64) float64 { return slices.Sorted(slices.Values(some))[len(some)/2] }
		return median(all[samples/3 : 2*samples/3]), median(all[2*samples/3:])
	}
	if middle, last := thirds(rates); last < 0.8*middle {
		t.Errorf("the rate fell from %.0f to %.0f grants a second", middle, last)
	}
	for what, megabytes := range map[string][]float64{"the tables": sizes, "the heap": heaps} {
		if middle, last := thirds(megabytes); last > 1.2*middle+0.5 {
			t.Errorf("%s grew from %.1f to %.1f MB", what, middle, last)
		}
	}
	t.Logf("%d grants in all", grants.Load())
}

// churnPools works on a new pool every 20 s, as processes come and go, until ctx ends.
func churnPools(ctx context.Context, store targets.Store, pool int, grants *atomic.Int64) error {
	for ctx.Err() == nil {
		client, err := store.Connect()
		if err != nil {
			return err
		}
		client.DB.SetMaxIdleConns(8)
		l, until := sqllock.New(sqllock.Table(client.DB), sqllock.WithLease(10*time.Second), sqllock.WithLogger(worker.Quiet)), time.Now().Add(20*time.Second)
		var group errgroup.Group
		for kind := range 6 {
			group.Go(func() (err error) {
				for i := 0; err == nil && ctx.Err() == nil && time.Now().Before(until); i++ {
					err = churnOnce(context.WithoutCancel(ctx), l, client.DB, kind, fmt.Sprint(pool, "-", kind, "-", until.Unix(), "-", i))
					grants.Add(1)
					time.Sleep(*rest)
				}
				return err
			})
		}
		if err := errors.Join(group.Wait(), l.Close(context.WithoutCancel(ctx)), client.Close()); err != nil {
			return err
		}
	}
	return nil
}

// churnOnce makes a guarded commit under a busy name, or takes a permit, or takes a new name.
func churnOnce(ctx context.Context, l *sqllock.Locker, db *sql.DB, kind int, newName string) error {
	ctx, cancel := context.WithTimeout(ctx, check.Patience)
	defer cancel()
	idle := func(context.Context, *sqllock.Lock) error { return nil }
	switch kind {
	case 0:
		return l.DoTx(ctx, db, "busy", func(context.Context, *sql.Tx) error { return nil })
	case 1:
		return l.Do(ctx, "permits", idle, sqllock.WithLimit(2))
	}
	return l.Do(ctx, newName, idle)
}
