package table_test

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

// trips counts the round trips of a call.
func trips(network *proxy.Proxy, call func()) int64 {
	before := network.Requests()
	call()
	return network.Requests() - before
}

// The least of a few rounds counts, since a pool may check a connection or open one.
func TestEveryModeTakesOneRoundTripEachWay(t *testing.T) {
	kit.Each(t, targets.Networked(targets.SQL), func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		l, other := proxied.Locker(t, kit.LongLease), s.Locker(t, kit.LongLease)
		kit.Acquire(ctx, t, l, "keeps the connection")
		kit.Free(ctx, t, other, "shared", modes["shared"])
		kit.Free(ctx, t, other, "permit", modes["permit"])
		for name, mode := range modes {
			for _, fresh := range []bool{false, true} {
				var in, out int64 = math.MaxInt64, math.MaxInt64
				for round := range 3 {
					var lock *sqllock.Lock
					name := name
					if fresh {
						name += fmt.Sprint(round)
					}
					in = min(in, trips(network, func() { lock = kit.Acquire(ctx, t, l, name, mode) }))
					out = min(out, trips(network, func() { check.OK(t, lock.Release(ctx)) }))
				}
				check.Equal(t, "round trips to acquire "+name, in, 1)
				check.Equal(t, "round trips to release "+name, out, 1)
			}
		}
	})
}

func TestSetTakesAboutTheRoundTripsOfOneName(t *testing.T) {
	kit.Each(t, append(kit.Networked, targets.PgBouncer), func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		db := proxied.DB(t)
		l := targets.LockerOn(t, sqllock.Table(db), kit.LongLease)
		kit.Acquire(ctx, t, l, "keeps the connection")
		cost := func(n int) (least int64) {
			names := make([]string, n)
			for i := range names {
				names[i] = fmt.Sprint("n", i)
			}
			least = math.MaxInt64
			for range 3 {
				least = min(least, trips(network, func() {
					set, err := l.AcquireAll(ctx, names)
					check.OK(t, err)
					check.OK(t, set.InTx(ctx, db, nil, func(context.Context, *sql.Tx) error { return nil }))
					check.OK(t, set.Release(ctx))
				}))
			}
			return least
		}
		network.Latency(20 * time.Millisecond)
		if one, hundred := cost(1), cost(100); hundred > one+2 {
			t.Errorf("one name takes %d round trips, and 100 take %d", one, hundred)
		}
	})
}
