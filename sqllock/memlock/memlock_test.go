package memlock_test

import (
	"flag"
	"testing"

	"go.uber.org/goleak"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/drivertest"
	"github.com/locks/locks/sqllock/memlock"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // most cases wait for a lease; the command line overrides this
	goleak.VerifyTestMain(m)
}

func TestConformance(t *testing.T) {
	store := memlock.New()
	drivertest.Run(t, drivertest.Backend{
		Open: func(*testing.T) driver.Driver { return store },
		Features: drivertest.Shared | drivertest.Permits | drivertest.Once | drivertest.List | drivertest.Revoke |
			drivertest.Queue | drivertest.Expiry | drivertest.Extend | drivertest.MinHold | drivertest.Detach |
			drivertest.IfToken | drivertest.Reasons | drivertest.Wanted | drivertest.Balance | drivertest.Deadlock,
	})
}
