package upgrade_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func busy(ctx context.Context, t *testing.T, c client, name string, m mode) {
	t.Helper()
	if _, err := c.try(ctx, name, m); !errors.Is(err, sqllock.ErrLocked) {
		t.Fatalf("%q as %+v: got %v, want it busy", name, m, err)
	}
}

func rises(t *testing.T, earlier, later lock) {
	t.Helper()
	if later.Token() <= earlier.Token() {
		t.Errorf("the token %d came after %d", later.Token(), earlier.Token())
	}
}

func TestEveryModeExcludesEveryOther(t *testing.T) {
	bothWays(t, func(t *testing.T, ctx context.Context, a, b client, prefix string) {
		for held, holding := range modes {
			for asked, asking := range modes {
				name := prefix + held + "/" + asked + "."
				holders := []lock{free(ctx, t, a, name, holding)}
				switch {
				case holding == reader && asking == reader:
					continue
				case holding == permit:
					holders = append(holders, free(ctx, t, a, name, holding))
				}
				busy(ctx, t, b, name, asking)
				granted := pending(ctx, t, b, name, asking)
				queued(ctx, t, a, name, 1)
				for _, k := range holders {
					check.OK(t, k.Release(ctx))
				}
				next := granted()
				rises(t, holders[len(holders)-1], next)
				busy(ctx, t, a, name, exclusive)
				check.OK(t, next.Release(ctx))
				rises(t, next, free(ctx, t, a, name, exclusive))
			}
		}
	})
}

func TestTodayJoinsTheGroupsOfRelease1(t *testing.T) {
	onRelease1(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store, old oldClient) {
		for _, phase := range []string{"before", "after"} {
			today := startNew(t, s)
			for name, m := range map[string]mode{phase + " readers": reader, phase + " permits": permit} {
				first, second := free(ctx, t, old, name, m), free(ctx, t, today, name, m)
				rises(t, first, second)
				if m == permit {
					busy(ctx, t, old, name, m)
					busy(ctx, t, today, name, m)
				}
				check.OK(t, first.Release(ctx))
				busy(ctx, t, old, name, exclusive)
				third := free(ctx, t, old, name, m)
				check.OK(t, second.Release(ctx))
				busy(ctx, t, today, name, exclusive)
				check.OK(t, third.Release(ctx))
				free(ctx, t, today, name, exclusive)
			}
			check.OK(t, s.Migrate())
		}
	})
}

func TestGuardsAndFencesMeet(t *testing.T) {
	bothWays(t, func(t *testing.T, ctx context.Context, a, b client, prefix string) {
		for held, m := range map[string]mode{"exclusive": exclusive, "reader": reader, "permit": {Lease: check.LongLease, Limit: 1}} {
			name := prefix + held
			first := free(ctx, t, a, name, m)
			commit, err := first.guard(ctx)
			check.OK(t, err)
			check.OK(t, b.ForceRelease(ctx, name))
			busy(ctx, t, b, name, exclusive)
			if m != reader {
				busy(ctx, t, b, name, m)
			}
			check.OK(t, commit())

			second := pending(ctx, t, b, name, exclusive)()
			check.OK(t, first.Err()) // so that only the server can refuse it
			_, err = first.guard(ctx)
			check.Is(t, err, sqllock.ErrLost)
			commit, err = second.guard(ctx)
			check.OK(t, err)
			check.OK(t, commit())
		}
	})
}

func TestRevocationReachesEveryHolder(t *testing.T) {
	kit.Slow(t)
	bothWays(t, func(t *testing.T, ctx context.Context, a, b client, prefix string) {
		holders := map[string]lock{}
		for held, m := range modes {
			m.Lease = 2 * kit.Short
			holders[prefix+held] = free(ctx, t, a, prefix+held, m)
			check.OK(t, b.Revoke(ctx, prefix+held))
		}
		for name, k := range holders {
			check.Eventually(t, "the loss of "+name, func() bool { return k.Err() != nil })
			check.Is(t, k.Err(), sqllock.ErrLost)
			_ = k.Release(ctx) // which says so again
			rises(t, k, pending(ctx, t, b, name, exclusive)())
		}
	})
}

func TestATickRunsOnce(t *testing.T) {
	bothWays(t, func(t *testing.T, ctx context.Context, a, b client, name string) {
		tick := time.Now().Add(-time.Hour)
		for i, step := range []struct {
			c    client
			tick time.Time
			runs bool
		}{{a, tick, true}, {b, tick, false}, {b, tick.Add(time.Minute), true}, {a, tick.Add(time.Minute), false}, {a, tick, false}} {
			ran, err := step.c.once(ctx, name, step.tick)
			if err != nil || ran != step.runs {
				t.Fatalf("step %d: ran is %v, with the error %v", i, ran, err)
			}
			check.OK(t, free(ctx, t, step.c, name, reader).Release(ctx)) // no other use erases the record
		}
	})
}

func TestRowAndAdvisoryLocksExclude(t *testing.T) {
	onRelease1(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store, _ oldClient) {
		for _, s.Strategy = range []string{"row", "advisory"} {
			both := []client{startOld(t, s), startNew(t, s)}
			for i, a := range both {
				k := free(ctx, t, a, "n", exclusive)
				busy(ctx, t, both[1-i], "n", exclusive)
				check.OK(t, k.Release(ctx))
			}
		}
	})
}
