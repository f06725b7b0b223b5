package faults_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// site is servers of a test's own, which it may restart and crash.
type site struct {
	url string
	// entries are the addresses that url lists, with commas between them. Each
	// client gets a proxy before each. Without any, no network is injured.
	entries []string
	// servers are those that the storm may restart and crash.
	servers []*servers.Server
	// faults are the site's own, which each round injects with the others.
	faults []fault
	// recovery is how long the site may take to serve again after a fault.
	recovery time.Duration
	// staleReads means that clients can reach a replaced primary.
	staleReads bool
	// rigged means a Postgres whose statements a scene may stall, and whose crash
	// undoes all that was not durable.
	rigged bool
}

// setUp is a kind of site, and the backends that run on it, one after another.
type setUp struct {
	start    func(*testing.T) *site
	backends []targets.Target
	slow     bool // it runs only with -clusters
}

// setUps has the sites by name. A file that has further ones adds them in init.
var setUps = map[string]setUp{
	"mysql":     {start: single(servers.MySQL), backends: strategies(targets.MySQL)},
	"mariadb":   {start: single(servers.MariaDB), backends: strategies(targets.MariaDB)},
	"postgres":  {start: riggedPostgres, backends: append(strategies(targets.Postgres), targets.PostgresPQ)},
	"pgbouncer": {start: pooled, backends: []targets.Target{targets.PgBouncer, targets.PgBouncer.Using("row")}},
	"standby":   {start: replicated, backends: []targets.Target{{Name: "postgres", Kind: servers.Postgres}}},
	"sqlite":    {start: func(*testing.T) *site { return new(site) }, backends: []targets.Target{targets.SQLite}},
	"redis":     {start: single(servers.Redis), backends: []targets.Target{{Name: "redis", Kind: servers.Redis}}},
	"redlock":   {start: redlock, backends: []targets.Target{{Name: "redlock", Kind: servers.Redis}}},
	"zookeeper": {start: single(servers.ZooKeeper), backends: []targets.Target{{Name: "zookeeper", Kind: servers.ZooKeeper}}},

	// These have a clock that steps, and sessions that start at the strictest
	// isolation. Each has one backend, since the scenes need the clock as it was:
	// under libfaketime, Postgres checks its timeouts against the real one.
	"postgres-clock":     {start: withClock(strictPostgres), backends: []targets.Target{targets.Postgres}},
	"postgres-row-clock": {start: withClock(strictPostgres), backends: []targets.Target{targets.Postgres.Using("row")}},
	"mariadb-clock":      {start: withClock(strictMariaDB), backends: []targets.Target{targets.MariaDB}},
}

var (
	strictPostgres = single(servers.Postgres, "-c", "default_transaction_isolation=serializable", "-N", "300")
	strictMariaDB  = single(servers.MariaDB, "--transaction-isolation=SERIALIZABLE")
)

func strategies(t targets.Target) []targets.Target {
	return []targets.Target{t, t.Using("row"), t.Using("advisory")}
}

func single(kind servers.Kind, flags ...string) func(*testing.T) *site {
	return func(t *testing.T) *site {
		s := servers.Private(t, kind, flags...)
		return &site{servers: []*servers.Server{s}, entries: []string{s.Addr}, url: s.URL, faults: []fault{fullServer}}
	}
}

func riggedPostgres(t *testing.T) *site {
	s := single(servers.Postgres, "-c", "wal_writer_delay=10s", "-N", "300")(t)
	s.rigged = true
	return s
}

func launch(t *testing.T, recipe servers.Recipe) *servers.Server {
	s, err := servers.Launch(recipe)
	servers.Need(t, err)
	t.Cleanup(s.Close)
	return s
}

func pooled(t *testing.T) *site {
	postgres := servers.Private(t, servers.Postgres)
	bouncer := launch(t, servers.Bouncer(postgres, "default_pool_size = 60"))
	// The mode is for the clients' own statements.
	return &site{servers: []*servers.Server{postgres, bouncer}, entries: []string{bouncer.Addr}, url: bouncer.URL + "&default_query_exec_mode=exec"}
}

func redlock(t *testing.T) *site {
	s := new(site)
	for range 5 {
		server := servers.Private(t, servers.Redis)
		s.servers, s.entries = append(s.servers, server), append(s.entries, server.Addr)
	}
	s.url = "redis://" + strings.Join(s.entries, ",") + "?mode=redlock"
	return s
}

// replicated is a primary and a synchronous standby, behind one address.
func replicated(t *testing.T) *site {
	exec := func(t *testing.T, s *servers.Server, statements ...string) {
		check.OK(t, targets.Store{Target: targets.Postgres, URL: s.URL}.Exec(statements...))
	}
	primary := servers.Private(t, servers.Postgres)
	exec(t, primary, "ALTER SYSTEM SET synchronous_standby_names = '*'")
	primary.Stop()
	check.OK(t, primary.Start())
	standby := launch(t, servers.Standby(primary))
	door, err := proxy.New(primary.Addr)
	check.OK(t, err)
	t.Cleanup(door.Close)

	s := &site{servers: []*servers.Server{primary}, entries: []string{door.Addr()}, url: strings.Replace(primary.URL, primary.Addr, door.Addr(), 1)}
	s.faults = []fault{{"promotion", everyone, always, func(r *run, _ *seat, _ *rand.Rand) {
		s.servers[0].Close()
		exec(r.t, standby, "SELECT pg_promote()")
		door.Redirect(standby.Addr)
		s.servers[0], standby = standby, launch(t, servers.Standby(standby))
	}}}
	return s
}
