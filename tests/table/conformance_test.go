package table_test

import (
	"database/sql"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/drivertest"
	"github.com/locks/locks/tests/internal/targets"
)

func TestConformance(t *testing.T) {
	targets.Each(t, targets.SQL, func(t *testing.T, shared targets.Store) {
		// A guard holds up a whole SQLite file, so there each test has its own.
		var files sync.Map
		open := func(t *testing.T) *sql.DB {
			if shared.Target != targets.SQLite {
				return shared.DB(t)
			}
			file, _ := files.LoadOrStore(t, sync.OnceValue(func() targets.Store { return targets.SQLite.Fresh(t) }))
			return file.(func() targets.Store)().DB(t)
		}
		work := open
		if shared.Target == targets.PgBouncer { // the suite's own queries, like an application's, need this mode there
			work = func(t *testing.T) *sql.DB { return shared.With("default_query_exec_mode", "exec").DB(t) }
		}
		drivertest.Run(t, drivertest.Backend{
			Open:       func(t *testing.T) driver.Driver { return sqllock.Table(open(t)) },
			OpenDB:     work,
			ShortLease: 2 * time.Second,
			Features: drivertest.Shared | drivertest.Permits | drivertest.Once | drivertest.List | drivertest.Revoke |
				drivertest.Guard | drivertest.Queue | drivertest.Expiry | drivertest.Extend | drivertest.MinHold | drivertest.Detach |
				drivertest.IfToken | drivertest.Reasons | drivertest.Wanted | drivertest.Balance | drivertest.DoTx | drivertest.Deadlock,
		})
	})
}
