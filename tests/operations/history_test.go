package operations_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestEachUncleanEndIsRecordedOnce(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		history := func(name ...string) string {
			var endings []struct{ Name, Reason string }
			check.OK(t, json.Unmarshal([]byte(on(t, s, 0, append([]string{"history", "--json"}, name...)...)), &endings))
			var lines []string
			for _, e := range endings {
				lines = append(lines, e.Name+" "+e.Reason)
			}
			slices.Sort(lines)
			return fmt.Sprint(lines)
		}
		l := s.Locker(t, kit.LongLease, sqllock.WithOwner("web-1\x1b[2J"))
		check.OK(t, kit.Acquire(ctx, t, l, "clean").Release(ctx))
		check.Equal(t, "after a release", history(), "[]")

		check.OK(t, s.Seed("n", 2))
		next := kit.Acquire(ctx, t, l, "n0") // it finds the crash before any reaper does
		check.OK(t, l.Revoke(ctx, "n0"))
		check.Is(t, next.Release(ctx), sqllock.ErrRevoked)
		kit.Acquire(ctx, t, l, "f")
		check.OK(t, l.ForceRelease(ctx, "f"))
		const all = "[f forced n0 expired n0 revoked n1 expired]"
		check.Equal(t, "before a sweep", history(), all)
		check.Equal(t, "of one name", history("n0"), "[n0 expired n0 revoked]")
		check.Contains(t, on(t, s, 0, "history", "--limit", "1"), `"web-1\x1b[2J"`, "forced", "higher --limit")
		check.Contains(t, on(t, s, 0, "show", "n0"), "last ending  revoked at ", fmt.Sprint("token ", next.Token()))

		result, log := sweepOnce(ctx, t, s)
		check.Equal(t, "the result", result, reaper.Result{Crashed: 2, Revoked: 1, Forced: 1, Deleted: 1})
		check.Contains(t, log, `crashed holder cleared" name=n0`, `revoked" name=n0`, `forced out" name=f`)
		check.Equal(t, "after a sweep", history(), all)

		for name, age := range map[string]time.Duration{"n0": 7*24*time.Hour + time.Minute, "n1": 7*24*time.Hour - time.Hour} {
			check.OK(t, s.Exec("UPDATE sqllock_endings SET ended_at = "+s.Time(time.Now().Add(-age))+" WHERE name = '"+name+"'"))
		}
		result, _ = sweepOnce(ctx, t, s)
		check.Equal(t, "the second result", result, reaper.Result{Deleted: 2})
		check.Equal(t, "a week later", history(), "[f forced n1 expired]")
	})
}
