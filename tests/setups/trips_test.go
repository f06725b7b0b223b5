package setups_test

import (
	"context"
	"crypto/rand"
	"math"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestChecksCostNothingAfterTheFirstUse(t *testing.T) {
	kit.Each(t, append(kit.Networked[:3:3], targets.PgBouncer), func(t *testing.T, ctx context.Context, s targets.Store) {
		// Each is the least of several tries, since a busy machine makes a driver ping or dial again.
		first, later := int64(math.MaxInt64), int64(math.MaxInt64)
		for range 3 {
			proxied, network := s.Proxied(t)
			l := proxied.Locker(t)
			for i := range 5 {
				before := network.Requests()
				check.OK(t, kit.Free(ctx, t, l, rand.Text()).Release(ctx))
				if sent := network.Requests() - before; i == 0 {
					first = min(first, sent)
				} else {
					later = min(later, sent)
				}
			}
		}
		t.Logf("round trips to take and release a lock: %d the first time, with connecting, and %d later", first, later)
		check.Equal(t, "round trips", later, 2)
		check.Equal(t, "the first use takes at most 12", first <= 12, true)
	})
}
