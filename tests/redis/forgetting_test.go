package redis_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/servers"
)

// restartWait is what the manual gives.
const restartWait = 30 * time.Second

func starting(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, sqllock.ErrLocked) || !strings.Contains(err.Error(), "just started") || !strings.Contains(err.Error(), "best_effort") {
		t.Fatalf("got %v, want a busy name, with the cause and the way out", err)
	}
}

// The servers are durable until they restart, which spares the test the wait of
// a first start. All modes then share one wait.
func TestRestartOfAStockServer(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), restartWait+patience)
	defer cancel()
	alone, group, nodes := private(t), several(t, 3), cluster(ctx, t)
	urls := []string{alone.URL + "?db=0", urlOf(group, "mode=redlock"), urlOf(nodes, "mode=cluster")}
	var holders []*sqllock.Lock
	var rivals []*sqllock.Locker
	for _, url := range urls {
		rival := open(t, url)
		holders, rivals = append(holders, free(ctx, t, open(t, url), "job", sqllock.WithLease(restartWait))), append(rivals, rival)
		busy(ctx, t, rival, "job") // so it has seen the server as it was
	}
	restart := time.Now()
	for _, s := range append(nodes, alone, group[0], group[1]) {
		s.Crash()
		s.Command = append(s.Command, servers.StockRedis...)
		must(t, s.Start())
	}
	for _, s := range nodes {
		knowsAllSlots(ctx, t, dial(t, s.Addr))
	}

	for i, url := range urls {
		for _, l := range []*sqllock.Locker{rivals[i], open(t, url)} {
			_, err := persistently(ctx, t, l, "job")
			starting(t, err)
		}
		free(ctx, t, open(t, url+"&best_effort=true"), "cheap")
	}
	if left := keys(ctx, t, dial(t, alone.Addr), lockKey("job")); len(left) > 0 {
		t.Errorf("a refused try has left %q", left)
	}
	agree(ctx, t, urls[0], "durability")
	agree(ctx, t, urls[1], "majority")
	agree(ctx, t, urls[2], "durability")

	for i, l := range rivals {
		next, err := l.Acquire(ctx, "job")
		must(t, err)
		if holders[i].Err() == nil || time.Since(restart) < restartWait {
			t.Errorf("%s: granted %v after the restart, when the earlier holder had %v", urls[i], time.Since(restart), holders[i].Err())
		}
		rises(t, holders[i].Token(), next.Token())
		if next.Lease() > restartWait {
			t.Errorf("%s: a lease of %v would outlast the wait after the next restart", urls[i], next.Lease())
		}
		agree(ctx, t, urls[i])

		ran, err := l.Once(ctx, "tick", time.Now(), succeed)
		if ran || !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "appendonly") {
			t.Errorf("%s: Once gave %v, %v", urls[i], ran, err)
		}
		_, err = l.TryAcquire(ctx, "long", sqllock.WithoutRenewal())
		is(t, err, errors.ErrUnsupported)
		short := free(ctx, t, l, "short", sqllock.WithoutRenewal(), sqllock.WithLease(restartWait/2))
		is(t, short.Extend(ctx, time.Hour), errors.ErrUnsupported)
		must(t, short.Extend(ctx, restartWait*2/3))
	}
	if ran, err := open(t, alone.URL+"?best_effort=true").Once(ctx, "tick", time.Now(), succeed); !ran || err != nil {
		t.Errorf("Once with best effort gave %v, %v", ran, err)
	}
}

func TestServerThatMayForgetWaitsAfterItsStart(t *testing.T) {
	ctx, name := begin(t)
	for _, flags := range [][]string{servers.StockRedis, {"--appendfsync", "everysec"}, {"--rename-command", "config", ""}} {
		_, err := open(t, private(t, flags...).URL).Acquire(ctx, name, sqllock.WithMaxWait(50*time.Millisecond))
		starting(t, err)
	}
}

func TestEvictionIsRefused(t *testing.T) {
	ctx, name := begin(t)
	flags := []string{"--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"}
	evicting := several(t, 2, flags...)
	for url, topic := range map[string]string{
		evicting[0].URL + "?": "eviction",
		urlOf(append(several(t, 1), evicting...), "mode=redlock&"): "majority",
		urlOf(cluster(ctx, t, flags...), "mode=cluster&"):          "eviction",
	} {
		_, err := open(t, url).Acquire(ctx, name)
		broken(t, err, false, "noeviction", "best_effort")
		agree(ctx, t, url, topic)
		agree(ctx, t, url+"best_effort=true")
	}
	agree(ctx, t, urlOf(append(several(t, 2), evicting[0]), "mode=redlock"))

	// A Locker follows the setting as it changes.
	s := private(t, "--maxmemory-policy", "allkeys-lru")
	l, admin := open(t, s.URL), dial(t, s.Addr)
	free(ctx, t, l, name)
	must(t, admin.ConfigSet(ctx, "maxmemory", "64mb").Err())
	eventually(ctx, t, "a refusal", func() bool {
		_, err := l.TryAcquire(ctx, name)
		return strings.Contains(err.Error(), "noeviction")
	})
	must(t, admin.ConfigSet(ctx, "maxmemory", "0").Err())
	free(ctx, t, l, name+"2")
}

func TestOldMasterGrantsNothingOnceItsReplicaIsPromoted(t *testing.T) {
	for _, replicas := range []int{1, 2} {
		t.Run(strings.Repeat("replica", replicas), func(t *testing.T) {
			ctx, name := begin(t)
			master := private(t)
			admin, d := dial(t, master.Addr), store(t, master.URL).Driver
			var replica *servers.Server
			for range replicas {
				replica = replicaOf(ctx, t, master, master.Addr)
			}
			eventually(ctx, t, "the replicas", func() bool { return strings.Count(admin.Info(ctx).Val(), "state=online") == replicas })
			var g driver.Grant
			req := request(name)
			eventually(ctx, t, "a grant", func() bool {
				var err error
				g, err = d.Acquire(ctx, req)
				return err == nil
			})

			must(t, dial(t, replica.Addr).Do(ctx, "replicaof", "no", "one").Err())
			eventually(ctx, t, "the replica to leave", func() bool { return strings.Count(admin.Info(ctx).Val(), "state=online") < replicas })
			busy(ctx, t, open(t, replica.URL), name)
			free(ctx, t, open(t, replica.URL), name+"2")
			broken(t, d.Renew(ctx, []driver.Grant{g})[0], true, "replicas", "SET sqllock:{00}:replicas")
			agree(ctx, t, master.URL, "replicas")
			agree(ctx, t, master.URL+"?best_effort=true")

			master.Crash()
			must(t, master.Start())
			_, err := open(t, master.URL).TryAcquire(ctx, name+"2")
			broken(t, err, true, "replicas")
			must(t, admin.Set(ctx, "sqllock:{00}:replicas", 0, 0).Err())
			free(ctx, t, open(t, master.URL), name+"3")
		})
	}
}

func TestMasterThatRestartsFromASnapshotKeepsItsCount(t *testing.T) {
	ctx, _ := begin(t)
	master := private(t, servers.StockRedis...)
	replica := replicaOf(ctx, t, master, master.Addr)
	agree(ctx, t, master.URL, "durability")
	must(t, dial(t, master.Addr).Save(ctx).Err())
	replica.Crash()
	master.Crash()
	must(t, master.Start())
	agree(ctx, t, master.URL, "durability", "replicas")
}

func TestReplicaThatNoClientSawCounts(t *testing.T) {
	ctx, name := begin(t)
	master := private(t)
	admin, l := dial(t, master.Addr), open(t, master.URL)
	alone := func() bool { return strings.Contains(admin.Info(ctx).Val(), "connected_slaves:0") }
	must(t, master.Run("redis-cli", "-p", master.Port, "--rdb", "backup.rdb"))
	eventually(ctx, t, "the backup to leave", alone)
	free(ctx, t, l, name)

	must(t, dial(t, replicaOf(ctx, t, master, master.Addr).Addr).Do(ctx, "replicaof", "no", "one").Err())
	eventually(ctx, t, "the replica to leave", alone)
	_, err := l.TryAcquire(ctx, name+"2")
	broken(t, err, true, "0 of 1 replicas")
}

func TestRedlockHearsASlowServerBesideOneThatHasJustStarted(t *testing.T) {
	ctx, name := begin(t)
	d, links := behindProxies(t, append(several(t, 2), private(t, servers.StockRedis...)))
	links[0].Latency(300 * time.Millisecond)
	free(ctx, t, locker(t, d), name)
}
