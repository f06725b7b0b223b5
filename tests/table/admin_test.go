package table_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

func TestResumeBetweenTheReadAndTheWriteOfAnOperator(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		operator, l := proxied.Locker(t), s.Locker(t, kit.LongLease)
		check.OK(t, operator.Revoke(ctx, "first use"))
		for write, c := range map[string]struct {
			act  func(context.Context, string, ...sqllock.Option) error
			want error
		}{
			"sqllock_edit":    {operator.Revoke, sqllock.ErrRevoked},
			"sqllock_release": {operator.ForceRelease, sqllock.ErrForcedOut},
		} {
			for kind, mode := range modes {
				for _, byToken := range []bool{false, true} {
					name := fmt.Sprint(write, kind, byToken)
					lock := kit.Free(ctx, t, l, name, mode)
					var opts []sqllock.Option
					if byToken {
						opts = append(opts, sqllock.IfToken(lock.Token()))
					}
					handle, err := lock.Detach(ctx, check.LongLease)
					check.OK(t, err)

					held, result := network.HoldRequest(proxy.Containing(write)), make(chan error, 1)
					go func() { result <- c.act(ctx, name, opts...) }()
					check.Receive(t, "the operator's write", held.Caught)
					lock, err = l.Resume(ctx, handle)
					held.Deliver()
					check.OK(t, err)
					if byToken { // which is no longer the holder's
						check.Is(t, <-result, sqllock.ErrLost)
						check.OK(t, lock.Release(ctx))
					} else {
						check.OK(t, <-result)
						check.Is(t, lock.Release(ctx), c.want)
					}
				}
			}
		}
	})
}
