//go:build linux

package faults_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// Clients learn the servers' addresses from the servers, so these sites have no
// entries. Each master has two replicas, so that one is left to confirm a grant
// when the other has been promoted.
const confirmed = "replicas=1&replica_timeout=250ms"

// redisMachines has a client for each machine.
type redisMachines map[machine]*goredis.Client

func (r redisMachines) dial(t *testing.T, m machine) machine {
	client := goredis.NewClient(&goredis.Options{Addr: m.Addr, ContextTimeoutEnabled: true, MaxRetries: -1})
	t.Cleanup(func() { _ = client.Close() })
	r[m] = client
	return m
}

func (r redisMachines) start(w *wiring, flags []string, morePorts ...string) machine {
	s := servers.Private(w.t, servers.Redis, "--repl-diskless-sync-delay", "0")
	return r.dial(w.t, w.rewire(s, append(flags, "--bind", inside), morePorts...))
}

func (r redisMachines) leads(ctx context.Context, m machine) bool { return r.replicas(ctx, m) >= 0 }

// replicas counts those that a master has in step. It is -1 for any other server.
func (r redisMachines) replicas(ctx context.Context, m machine) int {
	info := r[m].Info(ctx, "replication").Val()
	if !strings.Contains(info, "role:master") {
		return -1
	}
	return strings.Count(info, "state=online")
}

// sentinel is a master, two replicas and three Sentinels.
func sentinel(t *testing.T) *cluster {
	c, r := &cluster{wiring: newWiring(t), lease: 30 * time.Second}, redisMachines{}
	for range 3 {
		c.members = append(c.members, r.start(c.wiring, nil))
	}
	master := c.members[0]
	for _, m := range c.members[1:] {
		check.OK(t, r[m].Do(t.Context(), "replicaof", "127.0.0.1", master.Port).Err())
	}
	var (
		addrs     []string
		sentinels []*goredis.SentinelClient
	)
	for range 3 {
		s := prepare(t, func(s *servers.Server) error {
			config, err := s.Write("sentinel.conf", fmt.Sprintf("bind %s\nport %s\ndir %s\nsentinel monitor locks 127.0.0.1 %s 2\n"+
				"sentinel down-after-milliseconds locks 3000\nsentinel failover-timeout locks 6000\n", inside, s.Port, s.Dir, master.Port))
			s.Command = []string{master.Command[0], config, "--sentinel"}
			s.Ready = func(ctx context.Context) error { return s.Ask(ctx, "PING\r\nQUIT\r\n", "+PONG") }
			return err
		})
		check.OK(t, c.plug(s, s.Port).Start())
		client := goredis.NewSentinelClient(&goredis.Options{Addr: s.Addr})
		t.Cleanup(func() { _ = client.Close() })
		addrs, sentinels = append(addrs, s.Addr), append(sentinels, client)
	}
	c.leads = r.leads
	c.whole = func(ctx context.Context, m machine) bool {
		return r.replicas(ctx, m) == 2 && !slices.ContainsFunc(sentinels, func(s *goredis.SentinelClient) bool {
			view := s.Master(ctx, "locks").Val()
			sound := slices.DeleteFunc(s.Replicas(ctx, "locks").Val(), func(replica map[string]string) bool {
				return replica["flags"] != "slave" || replica["master-link-status"] != "ok"
			})
			return view["port"] != m.Port || view["flags"] != "master" || view["num-other-sentinels"] != "2" || len(sound) != 2
		})
	}
	c.url, c.recovery = "redis://"+strings.Join(addrs, ",")+"?master_name=locks&"+confirmed, 5*time.Second
	return c
}

// redisCluster is three masters with two replicas each. Its members are the
// three servers that have the names of TestFailover.
func redisCluster(t *testing.T) *cluster {
	c, r, ctx := &cluster{wiring: newWiring(t), lease: 30 * time.Second}, redisMachines{}, t.Context()
	var (
		nodes []machine
		addrs []string
	)
	for range 9 {
		bus := freePort(t)
		m := r.start(c.wiring, []string{
			"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-announce-ip", "127.0.0.1", "--cluster-node-timeout", "3000",
			"--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no",
		}, bus)
		for _, other := range nodes {
			check.OK(t, r[other].Do(ctx, "cluster", "meet", "127.0.0.1", m.Port, bus).Err())
		}
		nodes, addrs = append(nodes, m), append(addrs, m.Addr)
	}
	for i, shard := range slices.Collect(slices.Chunk(nodes, 3)) {
		first, next := i*16384/3, (i+1)*16384/3
		check.OK(t, r[shard[0]].ClusterAddSlotsRange(ctx, first, next-1).Err())
		for _, m := range shard[1:] {
			check.Eventually(t, "a replica to know its master", func() bool {
				return r[m].ClusterReplicate(ctx, r[shard[0]].ClusterMyID(ctx).Val()).Err() == nil
			})
		}
		if slot := r.slot(ctx, shard[0], failoverName); slot >= first && slot < next {
			c.members = shard
		}
	}
	c.leads = r.leads
	c.whole = func(ctx context.Context, _ machine) bool {
		return !slices.ContainsFunc(nodes, func(m machine) bool {
			view, replicas := r[m].ClusterNodes(ctx).Val(), r.replicas(ctx, m)
			return replicas == 0 || replicas == 1 || strings.Count(view, "slave") != 6 || strings.Contains(view, "fail") ||
				!strings.Contains(r[m].ClusterInfo(ctx).Val(), "cluster_state:ok\r\ncluster_slots_assigned:16384")
		})
	}
	c.faults = []fault{{"slots move", everyone, always, func(storm *run, _ *seat, random *rand.Rand) {
		c.settle(storm.t)
		masters := slices.DeleteFunc(slices.Clone(nodes), func(m machine) bool { return !r.leads(ctx, m) })
		for _, name := range accounts() {
			r.move(storm.t, r.slot(ctx, masters[0], name), shuffled(random, masters), func() { storm.progress(5) })
		}
	}}}
	c.url, c.recovery = "redis://"+strings.Join(addrs, ",")+"?mode=cluster&"+confirmed, 5*time.Second
	return c
}

func (r redisMachines) slot(ctx context.Context, m machine, name string) int {
	return int(r[m].ClusterKeySlot(ctx, fmt.Sprintf("{%02x}", byte(crc32.ChecksumIEEE([]byte(name))))).Val())
}

// move gives a slot to another master as redis-cli does, but one key at a time,
// and calls meanwhile after each of the first few.
func (r redisMachines) move(t *testing.T, slot int, masters []machine, meanwhile func()) {
	ctx := check.Context(t)
	id := func(m machine) string { return r[m].ClusterMyID(ctx).Val() }
	owner := slices.IndexFunc(masters, func(m machine) bool {
		return slices.ContainsFunc(r[m].ClusterSlots(ctx).Val(), func(s goredis.ClusterSlot) bool { //nolint:staticcheck // Redis 6.2 has no other
			return s.Start <= slot && slot <= s.End && s.Nodes[0].Addr == m.Addr
		})
	})
	from, to := masters[owner], masters[(owner+1)%len(masters)]
	check.OK(t, r[to].Do(ctx, "cluster", "setslot", slot, "importing", id(from)).Err())
	check.OK(t, r[from].Do(ctx, "cluster", "setslot", slot, "migrating", id(to)).Err())
	for moved := 0; ; moved++ {
		keys, err := r[from].ClusterGetKeysInSlot(ctx, slot, 1).Result()
		check.OK(t, err)
		if len(keys) == 0 {
			break
		}
		check.OK(t, r[from].Migrate(ctx, "127.0.0.1", to.Port, keys[0], 0, check.Patience).Err())
		if moved < 3 {
			meanwhile()
		}
	}
	for _, m := range append([]machine{to, from}, masters...) {
		check.OK(t, r[m].Do(ctx, "cluster", "setslot", slot, "node", id(to)).Err())
	}
}
