package redis_test

import (
	"testing"

	"github.com/locks/locks/sqllock/driver"
)

func TestLossHasItsReason(t *testing.T) {
	ctx, name := begin(t)
	for _, url := range []string{private(t).URL, urlOf(several(t, 3), "mode=redlock"), urlOf(cluster(ctx, t), "mode=cluster")} {
		d, l := store(t, url).Driver, open(t, url)
		operator := store(t, url).Driver.(driver.Revoker)
		g, err := d.Acquire(ctx, request(name))
		must(t, err)
		is(t, operator.Revoke(ctx, name, g.Token+1), driver.ErrLost)
		is(t, operator.ForceRelease(ctx, name, g.Token+1), driver.ErrLost)
		must(t, d.Renew(ctx, []driver.Grant{g})[0])
		must(t, operator.ForceRelease(ctx, name, g.Token))
		is(t, operator.ForceRelease(ctx, name, g.Token), driver.ErrLost)
		next, err := l.Acquire(ctx, name)
		must(t, err)
		must(t, next.Release(ctx))
		is(t, d.Renew(ctx, []driver.Grant{g})[0], driver.ErrForcedOut)
		is(t, d.Release(ctx, g), driver.ErrForcedOut)

		g, err = d.Acquire(ctx, request(name+"2"))
		must(t, err)
		must(t, operator.Revoke(ctx, g.Name, g.Token))
		is(t, d.Release(ctx, g), driver.ErrRevoked)
	}
}

func TestReleaseRepeatedAfterALostReplyIsNoLoss(t *testing.T) {
	ctx, name := begin(t)
	link := proxied(t, private(t))
	d := store(t, "redis://"+link.Addr()+"?max_retries=-1").Driver
	warm(ctx, t, d)
	g, err := d.Acquire(ctx, request(name))
	must(t, err)
	link.LoseReply(1, false)
	is(t, d.Release(ctx, g), driver.ErrUnavailable)
	must(t, d.Release(ctx, g))
}
