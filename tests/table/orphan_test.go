package table_test

import (
	"context"
	"errors"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

// orphanDies beats for another lock of the pool until "n" is free. The orphan's
// lease outlasts the test even without those beats.
func orphanDies(ctx context.Context, t *testing.T, s targets.Store, d driver.Driver, other driver.Grant) {
	t.Helper()
	rival := s.Locker(t)
	kit.Busy(ctx, t, rival, "n")
	check.Eventually(t, "the orphan to go", func() bool {
		check.OK(t, d.Renew(ctx, []driver.Grant{other})[0])
		_, err := rival.TryAcquire(ctx, "n")
		if !errors.Is(err, sqllock.ErrLocked) {
			check.OK(t, err)
		}
		return err == nil
	})
	kit.Busy(ctx, t, rival, other.Name)
}

func TestLateEnqueueLeavesNoOrphan(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		d := sqllock.Table(proxied.DB(t))
		other := grant(ctx, t, d, "other")
		late := network.HoldRequest(proxy.Containing("sqllock_enqueue"))
		go func() {
			<-late.Caught
			late.HangUp()
		}()
		check.OK(t, d.Release(ctx, grant(ctx, t, d, "n"))) // its second try
		late.Deliver()
		check.Receive(t, "the first try to arrive", late.Answered)
		orphanDies(ctx, t, s, d, other)
	})
}

func TestLostReleaseLeavesNoOrphan(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		d := sqllock.Table(proxied.DB(t))
		other, g := grant(ctx, t, d, "other"), grant(ctx, t, d, "n")
		network.Refuse(true)
		network.Reset()
		check.Is(t, d.Release(ctx, g), driver.ErrUnavailable)
		network.Refuse(false)
		orphanDies(ctx, t, s, d, other)
	})
}

// The row comes back as it would after a crash that lost the commit of its release.
func TestUndoneReleaseLeavesNoOrphan(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		d := sqllock.Table(s.DB(t))
		other, g := grant(ctx, t, d, "other"), grant(ctx, t, d, "n")
		check.OK(t, s.Exec("CREATE TABLE flushed AS SELECT * FROM sqllock_locks WHERE name = 'n'"))
		check.OK(t, d.Release(ctx, g))
		check.OK(t, s.Exec("INSERT INTO sqllock_locks SELECT * FROM flushed"))
		orphanDies(ctx, t, s, d, other)
	})
}
