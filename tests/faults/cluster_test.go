//go:build linux

package faults_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// cluster is a site that replaces its leader by itself.
type cluster struct {
	site
	*wiring
	// members are the machines that can lead.
	members []machine
	// leads asks a member whether it takes writes.
	leads func(context.Context, machine) bool
	// whole asks the leader whether the cluster could lose it now.
	whole func(context.Context, machine) bool
	// divert, if set, closes the clients' connections and sends them to a new
	// leader, so that none stays with an old one that goes on answering reads.
	divert func(machine)
	// lease is one that outlasts a failover.
	lease time.Duration
}

// clusterKinds has the clusters by the name of their site.
var clusterKinds = map[string]struct {
	start func(*testing.T) *cluster
	kind  servers.Kind
}{
	"patroni":           {patroni, servers.Postgres},
	"group-replication": {groupReplication, servers.MySQL},
	"sentinel":          {sentinel, servers.Redis},
	"redis-cluster":     {redisCluster, servers.Redis},
	"ensemble":          {ensemble, servers.ZooKeeper},
}

func init() {
	for name, k := range clusterKinds {
		setUps[name] = setUp{
			start:    func(t *testing.T) *site { return k.start(t).asSite(t) },
			backends: []targets.Target{{Name: string(k.kind), Kind: k.kind}},
			slow:     true,
		}
	}
	setUps["lagging-standby"] = setUp{start: lagging, backends: []targets.Target{targets.Postgres}, slow: true}
}

// mishap is something that befalls a leader, until mend is called.
type mishap struct {
	name   string
	strike func(*testing.T, *cluster, machine) (mend func())
}

var mishaps = []mishap{
	{"killed", func(t *testing.T, _ *cluster, m machine) func() {
		m.kill()
		return func() { check.OK(t, m.Start()) }
	}},
	{"frozen", func(_ *testing.T, _ *cluster, m machine) func() {
		m.signal(syscall.SIGSTOP)
		return func() { m.signal(syscall.SIGCONT) }
	}},
	// Clients still reach it, which is when two leaders could both grant.
	{"cut off", func(_ *testing.T, c *cluster, m machine) func() { return c.part(m) }},
}

// asSite gives the storm a fault for each mishap. None excuses a second holder.
func (c *cluster) asSite(t *testing.T) *site {
	c.settle(t)
	c.staleReads = c.divert == nil
	for _, m := range mishaps {
		c.faults = append(c.faults, fault{"the leader is " + m.name, everyone, always, func(r *run, _ *seat, _ *rand.Rand) {
			old := c.settle(r.t)
			defer c.settle(r.t)
			defer m.strike(r.t, c, old)()
			next := c.successor(r.t, old)
			if c.divert != nil {
				c.divert(next)
			}
			r.progress(*between)
		}})
	}
	return &c.site
}

// find waits for a member, other than except, of which is says yes.
func (c *cluster) find(t *testing.T, what string, except machine, is func(context.Context, machine) bool) (found machine) {
	check.Eventually(t, what, func() bool {
		time.Sleep(200 * time.Millisecond)
		return slices.ContainsFunc(c.members, func(m machine) bool {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			found = m
			return m != except && is(ctx, m)
		})
	})
	return found
}

// settle waits until the cluster is whole, and returns its leader.
func (c *cluster) settle(t *testing.T) machine {
	return c.find(t, "the cluster to be whole", machine{}, func(ctx context.Context, m machine) bool { return c.leads(ctx, m) && c.whole(ctx, m) })
}

func (c *cluster) successor(t *testing.T, old machine) machine {
	return c.find(t, "a new leader", old, c.leads)
}

func (c *cluster) addrs() (addrs []string) {
	for _, m := range c.members {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

func freePort(t *testing.T) string {
	port, err := servers.FreePort()
	check.OK(t, err)
	return port
}

func prepare(t *testing.T, recipe servers.Recipe) *servers.Server {
	s, err := servers.Prepare(recipe)
	servers.Need(t, err)
	t.Cleanup(s.Close)
	return s
}

// rewire starts a server again behind the wiring, with flags that bind it inside.
func (w *wiring) rewire(s *servers.Server, flags []string, morePorts ...string) machine {
	s.Stop()
	s.Command = append(s.Command, flags...)
	m := w.plug(s, append(morePorts, s.Port)...)
	check.OK(w.t, m.Start())
	return m
}
