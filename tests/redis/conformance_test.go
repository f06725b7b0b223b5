package redis_test

import (
	"testing"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/drivertest"
	"github.com/locks/locks/tests/internal/servers"
)

func conform(t *testing.T, url string, more drivertest.Features) {
	drivertest.Run(t, drivertest.Backend{
		Open: func(t *testing.T) driver.Driver { return store(t, url).Driver },
		Features: drivertest.Once | drivertest.List | drivertest.Revoke | drivertest.Expiry | drivertest.Extend | drivertest.MinHold |
			drivertest.IfToken | drivertest.Reasons | drivertest.Balance | more,
	})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conform(t, servers.Shared(t, servers.Redis).URL, drivertest.Detach)
}

func TestClusterConformance(t *testing.T) {
	ctx, _ := begin(t)
	conform(t, urlOf(cluster(ctx, t), "mode=cluster"), drivertest.Detach)
}

func TestRedlockConformance(t *testing.T) {
	t.Parallel()
	conform(t, urlOf(several(t, 5), "mode=redlock"), 0)
}
