package zk_test

import (
	"testing"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/drivertest"
	"github.com/locks/locks/zk"
)

func TestConformance(t *testing.T) {
	s := shared(t)
	drivertest.Run(t, drivertest.Backend{
		Open: func(*testing.T) driver.Driver { return zk.New([]string{s.addr}, s.root) },
		Features: drivertest.Once | drivertest.List | drivertest.Revoke | drivertest.Queue | drivertest.Extend |
			drivertest.IfToken | drivertest.Reasons | drivertest.Wanted | drivertest.Balance,
	})
}
