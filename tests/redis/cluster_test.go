package redis_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/servers"
)

// node starts a Cluster node that has met the given ones.
func node(ctx context.Context, t *testing.T, others []*servers.Server, flags ...string) *servers.Server {
	bus, err := servers.FreePort()
	must(t, err)
	s := private(t, append([]string{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no"}, flags...)...)
	for _, other := range others {
		must(t, dial(t, other.Addr).Do(ctx, "cluster", "meet", "127.0.0.1", s.Port, bus).Err())
	}
	return s
}

// cluster starts three masters.
func cluster(ctx context.Context, t *testing.T, flags ...string) (nodes []*servers.Server) {
	for i := range 3 {
		s := node(ctx, t, nodes, flags...)
		client := dial(t, s.Addr)
		must(t, client.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		nodes = append(nodes, s)
	}
	for _, s := range nodes {
		knowsAllSlots(ctx, t, dial(t, s.Addr))
	}
	return nodes
}

// knowsAllSlots waits until a node can give a client the whole map of slots.
func knowsAllSlots(ctx context.Context, t *testing.T, node *goredis.Client) {
	eventually(ctx, t, "the Cluster to form", func() bool {
		info := node.ClusterInfo(ctx).Val()
		return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
	})
}

// nameOn returns a name whose keys are on the ith master of a new cluster.
func nameOn(ctx context.Context, t *testing.T, nodes []*servers.Server, i int) (name string, slot int) {
	client := dial(t, nodes[0].Addr)
	for _, name := range numbered("name", 100) {
		if slot := int(client.ClusterKeySlot(ctx, lockKey(name)).Val()); slot >= i*16384/3 && slot < (i+1)*16384/3 {
			return name, slot
		}
	}
	t.Fatalf("no name falls on master %d", i)
	return "", 0
}

func TestClusterSpreadsNames(t *testing.T) {
	ctx, name := begin(t)
	nodes := cluster(ctx, t)
	url, names := urlOf(nodes[:1], "mode=cluster"), numbered(name, 300)
	a, b := open(t, url), open(t, url)
	if first, second := len(tryAll(ctx, t, a, names)), len(tryAll(ctx, t, b, names)); first != len(names) || second != 0 {
		t.Errorf("of %d names, one client got %d and the next %d", len(names), first, second)
	}
	if infos, err := b.List(ctx, name); err != nil || len(infos) != len(names) {
		t.Errorf("listed %d of %d names: %v", len(infos), len(names), err)
	}
	var onEach []string
	for i, s := range nodes {
		if n := len(keys(ctx, t, dial(t, s.Addr), "*:lock:*")); n < len(names)/6 {
			t.Errorf("master %d has %d of %d locks", i, n, len(names))
		}
		name, _ := nameOn(ctx, t, nodes, i)
		onEach = append(onEach, name)
	}
	releaseWakes(ctx, t, url, onEach...)

	_, err := open(t, nodes[0].URL).Acquire(ctx, onEach[1])
	broken(t, err, false, "mode=cluster")
	for _, s := range nodes {
		if found := fmt.Sprint(diagnose(t, s.URL)); !strings.Contains(found, "mode=cluster") {
			t.Errorf("the doctor passes a single node: %s", found)
		}
	}
	if found := diagnose(t, url); len(found) != 3*5 {
		t.Errorf("want five findings for each master, got %v", found)
	}
}

func TestClusterLockFollowsItsSlot(t *testing.T) {
	ctx, _ := begin(t)
	nodes := cluster(ctx, t)
	url := urlOf(nodes, "mode=cluster")
	name, slot := nameOn(ctx, t, nodes, 0)
	d := store(t, url).Driver
	g, err := d.Acquire(ctx, request(name))
	must(t, err)

	from, to := dial(t, nodes[0].Addr), dial(t, nodes[1].Addr)
	must(t, to.Do(ctx, "cluster", "setslot", slot, "importing", from.ClusterMyID(ctx).Val()).Err())
	must(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", to.ClusterMyID(ctx).Val()).Err())
	for _, k := range []string{lockKey(name), key(name, "token")} {
		must(t, from.Migrate(ctx, "127.0.0.1", nodes[1].Port, k, 0, patience).Err())
		must(t, d.Renew(ctx, []driver.Grant{g})[0])
		_, err = open(t, url).TryAcquire(ctx, name, sqllock.WithLease(time.Second))
		broken(t, err, true)
	}
	for _, client := range []*goredis.Client{to, from} {
		must(t, client.Do(ctx, "cluster", "setslot", slot, "node", to.ClusterMyID(ctx).Val()).Err())
	}
	l := locker(t, d)
	busy(ctx, t, l, name)
	must(t, d.Release(ctx, g))
	rises(t, g.Token, free(ctx, t, l, name).Token())
}

func TestClusterWithASilentMaster(t *testing.T) {
	ctx, name := begin(t)
	nodes := cluster(ctx, t)
	l := open(t, urlOf(nodes, "mode=cluster"))
	locks := tryAll(ctx, t, l, numbered(name, 30), sqllock.WithLease(4*time.Second))
	client := dial(t, nodes[0].Addr)
	silenced := keys(ctx, t, client, "*:lock:*")
	must(t, client.Do(ctx, "client", "pause", 6000, "write").Err())
	for _, lock := range locks {
		if slices.Contains(silenced, lockKey(lock.Name())) {
			await(ctx, t, lock.Context().Done(), "the loss of a lock on the silent master")
		}
	}
	for _, lock := range locks {
		if !slices.Contains(silenced, lockKey(lock.Name())) {
			must(t, lock.Release(ctx))
		}
	}
}

func TestClusterWaitsForTheRightReplica(t *testing.T) {
	ctx, _ := begin(t)
	nodes := cluster(ctx, t)
	replica := dial(t, node(ctx, t, nodes).Addr)
	id := dial(t, nodes[0].Addr).ClusterMyID(ctx).Val()
	eventually(ctx, t, "the replica to know its master", func() bool { return replica.ClusterReplicate(ctx, id).Err() == nil })
	inStep(ctx, t, nodes[0])
	// A client reloads its map from any node, the new one included.
	knowsAllSlots(ctx, t, replica)
	eventually(ctx, t, "all to know the replica", func() bool {
		return !slices.ContainsFunc(nodes, func(s *servers.Server) bool {
			return !strings.Contains(dial(t, s.Addr).ClusterNodes(ctx).Val(), "slave")
		})
	})

	client := closing(t, goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{nodes[0].Addr}}))
	covered, _ := nameOn(ctx, t, nodes, 0)
	bare, _ := nameOn(ctx, t, nodes, 1)
	patient, hasty := locker(t, redis.New(client, redis.WithReplicas(1, 4*time.Second))), locker(t, redis.New(client, redis.WithReplicas(1, 20*time.Millisecond)))
	for range 5 {
		must(t, free(ctx, t, patient, covered).Release(ctx))
		_, err := hasty.Acquire(ctx, bare)
		broken(t, err, true, "0 of 1 replicas")
	}

	// With no option, each master waits for its own replicas.
	must(t, replica.Do(ctx, "client", "pause", 3000, "write").Err())
	_, err := open(t, urlOf(nodes, "mode=cluster")).Acquire(ctx, covered)
	broken(t, err, true, "0 of 1 replicas")
	must(t, replica.ClientUnpause(ctx).Err())
	free(ctx, t, open(t, urlOf(nodes, "mode=cluster")), bare)

	lock, err := patient.Acquire(ctx, covered)
	must(t, err)
	nodes[0].Crash()
	must(t, replica.Do(ctx, "cluster", "failover", "takeover").Err())
	_, err = persistently(ctx, t, hasty, covered)
	is(t, err, sqllock.ErrLocked)
	must(t, lock.Release(ctx))
}
