package faults_test

import (
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// site is servers of a test's own, which it may restart and crash.
type site struct {
	servers []*servers.Server // those that may be restarted
	entries []string          // the addresses that clients use
	url     string
	promote func(*testing.T) // set if there is a standby
}

// setUp is a kind of site, and the backends that run on it, one after another.
type setUp struct {
	start    func(*testing.T) *site
	backends []targets.Target
}

// With this, Redis promises as much as the others.
var durableRedis = []string{"--appendonly", "yes", "--appendfsync", "always", "--save", ""}

var setUps = map[string]setUp{
	"mysql":     {single(servers.MySQL), strategies(targets.MySQL)},
	"mariadb":   {single(servers.MariaDB), strategies(targets.MariaDB)},
	"postgres":  {single(servers.Postgres), append(strategies(targets.Postgres), targets.PostgresPQ)},
	"pgbouncer": {pooled, []targets.Target{targets.PgBouncer, targets.PgBouncer.Using("row")}},
	"standby":   {replicated, []targets.Target{{Name: "postgres-standby", Kind: servers.Postgres}}},
	"sqlite":    {func(*testing.T) *site { return new(site) }, []targets.Target{targets.SQLite}},
	"redis":     {single(servers.Redis, durableRedis...), []targets.Target{{Name: "redis", Kind: servers.Redis}}},
	"redlock":   {redlock, []targets.Target{{Name: "redlock", Kind: servers.Redis}}},
	"zookeeper": {single(servers.ZooKeeper), []targets.Target{{Name: "zookeeper", Kind: servers.ZooKeeper}}},
}

func strategies(t targets.Target) []targets.Target {
	return []targets.Target{t, t.Using("row"), t.Using("advisory")}
}

func single(kind servers.Kind, flags ...string) func(*testing.T) *site {
	return func(t *testing.T) *site {
		s := servers.Private(t, kind, flags...)
		return &site{servers: []*servers.Server{s}, entries: []string{s.Addr}, url: s.URL}
	}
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
		server := servers.Private(t, servers.Redis, durableRedis...)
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
	s.promote = func(t *testing.T) {
		s.servers[0].Close()
		exec(t, standby, "SELECT pg_promote()")
		door.Redirect(standby.Addr)
		s.servers[0], standby = standby, launch(t, servers.Standby(standby))
	}
	return s
}

// store makes a migrated store on the site.
func (s *site) store(t *testing.T, target targets.Target) targets.Store {
	if target == targets.SQLite {
		return target.Fresh(t)
	}
	store, _, err := target.CreateOn(&servers.Server{URL: s.url})
	check.OK(t, err)
	check.OK(t, store.Migrate())
	return store
}
