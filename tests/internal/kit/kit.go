// Package kit has the set-up and the steps that tests of every folder share.
package kit

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// Main is the body of a TestMain. A child plays its role. Any other process
// runs the tests, stops its servers, and fails if a goroutine is left.
func Main(m *testing.M) {
	child.Main()
	// go-redis probes a server that is down once a second, and sees that its
	// client is closed only when it wakes.
	servers.Main(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// Short is the lease of a test that waits one out.
const Short = 2 * time.Second

// The two leases that tests use.
var (
	ShortLease = sqllock.WithLease(Short)
	LongLease  = sqllock.WithLease(check.LongLease)
)

// Sets of targets, with one client for each server.
var (
	InnoDB    = []targets.Target{targets.MySQL, targets.MariaDB}
	Networked = []targets.Target{targets.Postgres, targets.MySQL, targets.MariaDB}
	Engines   = []targets.Target{targets.Postgres, targets.MySQL, targets.MariaDB, targets.SQLite}
)

// Levels are the isolation levels that differ on some server.
var Levels = []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}

// Test is a test on one store. Its context ends after check.Patience.
type Test func(t *testing.T, ctx context.Context, s targets.Store)

// Each makes t parallel, and runs test for each target on a fresh migrated store.
func Each(t *testing.T, all []targets.Target, test Test) {
	t.Parallel()
	targets.Each(t, all, func(t *testing.T, s targets.Store) { test(t, check.Context(t), s) })
}

// EachEmpty is Each without the migrations.
func EachEmpty(t *testing.T, all []targets.Target, test Test) {
	t.Parallel()
	for _, target := range all {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			s := target.Empty(t)
			test(t, check.Context(t), s)
		})
	}
}

// Slow skips the test under -short.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow")
	}
}
